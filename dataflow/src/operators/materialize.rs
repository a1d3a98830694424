//! The end of every dataflow: writes an epoch's changes to a view's rows or a sink's outbox.
//!
//! Equal rows are summed first, so that a row inserted and retracted within the epoch is neither
//! stored nor passed on to the views that read this one. Append-only input needs no summing.

use arrow::array::BooleanArray;
use foldhash::{HashMap, HashMapExt};
use frazil_planner::stream::StreamNode;
use frazil_storage::{Layout, Log, RunBuilder, StoredRelation, encode_rows};
use frazil_types::{Batch, ChangeBatch, Error, Result};

use super::{Finish, Operator};
use crate::context::Context;
use crate::exchange::KeyColumns;

pub(crate) struct Materialize {
    relation: StoredRelation,
    /// Columns on which the changes to one stored key agree. `None` if they need not meet.
    meet_on: Option<Vec<usize>>,
    changes: Vec<ChangeBatch>,
    bytes: usize,
}

impl Materialize {
    pub fn new(relation: StoredRelation, input: &StreamNode) -> Self {
        let all_columns = || (0..input.types.len()).collect();
        let meet_on = (!input.append_only).then(|| input.key.clone().unwrap_or_else(all_columns));
        Self { relation, meet_on, changes: Vec::new(), bytes: 0 }
    }

    pub fn key(&self) -> Option<KeyColumns> {
        self.meet_on.as_ref().map(|columns| KeyColumns::new(columns, &self.relation.types))
    }

    /// This worker's share of the changes of the epoch that has just finished.
    pub fn take_changes(&mut self) -> Vec<ChangeBatch> {
        self.bytes = 0;
        std::mem::take(&mut self.changes)
    }
}

impl Operator for Materialize {
    fn name(&self) -> &'static str {
        "Materialize"
    }

    fn push(
        &mut self,
        _: usize,
        changes: ChangeBatch,
        _: &mut Context,
        _: &mut Vec<ChangeBatch>,
    ) -> Result<()> {
        for column in changes.to_weighted().columns() {
            self.bytes += column.to_data().get_slice_memory_size()?;
        }
        if self.meet_on.is_none() && changes.weights().iter().any(|&weight| weight < 0) {
            return Err(Error::internal("a row of an append-only view was retracted"));
        }
        self.changes.push(changes);
        Ok(())
    }

    fn pending_size(&self) -> usize {
        self.bytes
    }

    fn finish_epoch(&mut self, context: &mut Context, _: &mut Vec<ChangeBatch>) -> Result<Finish> {
        if self.changes.is_empty() {
            return Ok(Finish::Done);
        }
        let weighted: Vec<_> =
            self.changes.drain(..).map(|changes| changes.to_weighted()).collect();
        let mut changes = ChangeBatch::from_weighted(Batch::concat(&weighted)?)?;
        drop(weighted);
        if self.meet_on.is_some() {
            changes = consolidate(&changes)?;
        }

        let mut run = RunBuilder::default();
        if self.relation.layout == Layout::Log {
            Log(self.relation.state)
                .writer(context.epoch, context.place.worker as u16)
                .append(&changes, &mut run)?;
        } else {
            self.relation.apply(&changes, context.state, &mut run)?;
        }
        context.outcome.output.push(run.finish());
        self.changes = changes.chunks().collect();
        Ok(Finish::Done)
    }
}

/// Each distinct row once, with the sum of its weights, unless that is zero.
fn consolidate(changes: &ChangeBatch) -> Result<ChangeBatch> {
    let rows = encode_rows(changes.rows())?;
    let mut first_seen = HashMap::with_capacity(rows.len());
    let mut sums = vec![0i64; rows.len()];
    for (index, (row, &weight)) in rows.iter().zip(changes.weights()).enumerate() {
        let sum = &mut sums[*first_seen.entry(row).or_insert(index)];
        *sum = sum.checked_add(weight).ok_or_else(super::too_many_rows)?;
    }
    let keep: BooleanArray = sums.iter().map(|&sum| sum != 0).collect::<Vec<_>>().into();
    ChangeBatch::new(changes.rows().clone(), sums).filter(&keep)
}
