//! What a data directory knows of its cluster. It is a record in slot 6 of object 0, which only a
//! directory that has been in a cluster has.

use frazil_storage::{Placement, RunBuilder, StateId, Store, WriteSet};
use frazil_types::Result;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::network::unfit;
use crate::engine::records::{decode, encode};

const ROLL: StateId = StateId { object: 0, slot: 6 };

#[derive(Clone, Serialize, Deserialize)]
pub struct Roll {
    pub cluster: Uuid,
    /// Grows each time that the cluster is rebuilt from a checkpoint.
    pub history: u64,
    pub node: usize,
    /// For each node, the mark of the last writes that it must have: mostly an epoch. Only the leader's
    /// copy is current, and its commit of that copy is the decision.
    pub marks: Vec<u64>,
}

impl Roll {
    pub fn new(cluster: Uuid, history: u64, Placement { node, nodes }: Placement) -> Self {
        Self { cluster, history, node, marks: vec![0; nodes] }
    }

    pub fn read(store: &Store) -> Result<Option<Self>> {
        store.snapshot().get(&ROLL.key(&[]))?.map(|record| decode(&record)).transpose()
    }

    pub fn writes(&self) -> Result<WriteSet> {
        let mut record = RunBuilder::default();
        record.put(&[&ROLL.key(&[])], &encode(self)?);
        Ok(record.into())
    }

    /// Makes a store that of this roll's node, at its mark.
    pub fn stamp(&self, store: &Store) -> Result<()> {
        let mark = self.marks.get(self.node).copied().unwrap_or(0);
        store.prepare(mark, &self.writes()?).and_then(|_| store.settle(mark))
    }

    /// How many nodes the keys are spread over.
    pub fn size(&self) -> usize {
        self.marks.len()
    }

    /// Refuses a store that has only a part of a database.
    pub fn check_whole(store: &Store) -> Result<()> {
        match Self::read(store)? {
            Some(roll) if roll.node > 0 || roll.size() > 1 => Err(unfit(format!(
                "the data directory is that of node {} of a cluster, and has only a part of the \
                 database: start it with --node and --peers",
                roll.node
            ))),
            _ => Ok(()),
        }
    }
}
