//! The one line of writes. Whoever holds the [`Writer`] sees every earlier transaction, committed
//! or still in flight, and may put the next one in. That order is the serial order.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use frazil_planner::catalog::{Catalog, ObjectId};
use frazil_storage::{Run, WriteSet};
use frazil_types::Result;

use super::request::{CatalogChange, Commit, TableChanges};
use super::snapshot::Snapshot;

pub struct Writer {
    catalog: Arc<Catalog>,
    last_commit: u64,
    /// The table writes of transactions that may not be in the newest snapshot yet.
    in_flight: VecDeque<(u64, Vec<Arc<Run>>)>,
    /// The last transaction to write each table.
    last_writes: HashMap<ObjectId, u64>,
}

impl Writer {
    pub fn new(catalog: Arc<Catalog>) -> Self {
        Self { catalog, last_commit: 0, in_flight: VecDeque::new(), last_writes: HashMap::new() }
    }

    pub fn has_uncommitted(&self, committed: &Snapshot) -> bool {
        self.last_commit > committed.last_commit
    }

    pub fn has_written_since(&self, table: ObjectId, snapshot: &Snapshot) -> bool {
        self.last_writes.get(&table).is_some_and(|&number| number > snapshot.last_commit)
    }

    /// The newest snapshot, with its tables and catalog brought up to the last transaction.
    pub fn newest(&mut self, committed: &Snapshot) -> Snapshot {
        self.in_flight.retain(|(number, _)| *number > committed.last_commit);
        let state = committed.state.with_runs(self.in_flight.iter().flat_map(|(_, runs)| runs));
        Snapshot {
            epoch: committed.epoch,
            clock: committed.clock,
            last_commit: self.last_commit,
            catalog: self.catalog.clone(),
            state,
            pin: committed.pin.clone(),
            current: Arc::default(),
        }
    }

    /// Gives a transaction its place, unless its catalog changes no longer apply.
    pub fn sequence(
        &mut self,
        catalog_changes: Vec<CatalogChange>,
        runs: Vec<Arc<Run>>,
        changes: TableChanges,
    ) -> Result<Commit> {
        let mut catalog = self.catalog.clone();
        for change in &catalog_changes {
            match change {
                CatalogChange::Create { object, .. } => {
                    Arc::make_mut(&mut catalog).insert(object.clone())?
                }
                CatalogChange::Replace { object, .. } => {
                    Arc::make_mut(&mut catalog).replace(object.clone())?
                }
                CatalogChange::Drop(id) => Arc::make_mut(&mut catalog).remove(*id)?,
            }
        }
        // Two transactions may each have added half of one.
        for change in &catalog_changes {
            if let CatalogChange::Create { object, .. } | CatalogChange::Replace { object, .. } =
                change
            {
                catalog.refuse_cycle(object)?;
            }
        }
        self.catalog = catalog.clone();
        self.last_commit += 1;
        self.in_flight.push_back((self.last_commit, runs.clone()));
        self.last_writes.extend(changes.iter().map(|(table, _)| (*table, self.last_commit)));
        if !catalog_changes.is_empty() {
            self.last_writes.retain(|table, _| catalog.get(*table).is_some());
        }
        Ok(Commit {
            number: self.last_commit,
            catalog,
            catalog_changes,
            runs,
            changes,
            spilled: WriteSet::default(),
            receipt: None,
        })
    }
}
