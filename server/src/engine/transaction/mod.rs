//! A transaction: one snapshot, its own writes over it, and a commit in one epoch.
//!
//! An exclusive transaction holds the writer throughout, so nothing can change under it. An
//! optimistic one notes what it reads, and takes the writer only to check that and commit.

mod commit;
mod define;
mod read_set;
mod write;

use std::sync::Arc;

use frazil_dataflow::layout;
use frazil_planner::catalog::{Catalog, Object, ObjectId, ObjectKind};
use frazil_storage::{ByteRows, RowDecoder, RunStack, StateView};
use frazil_types::{Batch, ChangeBatch, Error, Result, SqlState};
use tokio::sync::OwnedMutexGuard;

use self::read_set::ReadSet;
use super::request::CatalogChange;
use super::snapshot::Snapshot;
use super::writer::Writer;
use super::{Engine, RowSource, system_tables};

pub struct Transaction {
    engine: Engine,
    turn: Option<OwnedMutexGuard<Writer>>,
    snapshot: Arc<Snapshot>,
    /// The snapshot's catalog and state, with this transaction's changes.
    catalog: Arc<Catalog>,
    state: StateView,
    reads: ReadSet,
    catalog_changes: Vec<CatalogChange>,
    runs: RunStack,
    changes: Vec<(ObjectId, ChangeBatch)>,
    written_bytes: usize,
}

/// A point that a transaction can go back to. What it read after that still counts at its commit.
#[derive(Clone)]
pub struct Savepoint {
    catalog: Arc<Catalog>,
    catalog_changes: usize,
    runs: RunStack,
    changes: usize,
    written_bytes: usize,
}

impl Transaction {
    pub(super) fn new(
        engine: Engine,
        turn: Option<OwnedMutexGuard<Writer>>,
        snapshot: Arc<Snapshot>,
    ) -> Self {
        Self {
            engine,
            turn,
            catalog: snapshot.catalog.clone(),
            state: snapshot.state.clone(),
            snapshot,
            reads: ReadSet::default(),
            catalog_changes: Vec::new(),
            runs: RunStack::default(),
            changes: Vec::new(),
            written_bytes: 0,
        }
    }

    pub fn catalog(&self) -> &Arc<Catalog> {
        &self.catalog
    }

    pub fn memory(&self) -> super::MemoryBudget {
        self.engine.memory()
    }

    pub fn has_writes(&self) -> bool {
        !self.changes.is_empty() || !self.catalog_changes.is_empty()
    }

    pub fn savepoint(&self) -> Savepoint {
        Savepoint {
            catalog: self.catalog.clone(),
            catalog_changes: self.catalog_changes.len(),
            runs: self.runs.clone(),
            changes: self.changes.len(),
            written_bytes: self.written_bytes,
        }
    }

    pub fn roll_back_to(&mut self, savepoint: &Savepoint) {
        self.catalog = savepoint.catalog.clone();
        self.catalog_changes.truncate(savepoint.catalog_changes);
        self.runs = savepoint.runs.clone();
        self.changes.truncate(savepoint.changes);
        self.written_bytes = savepoint.written_bytes;
        self.state = self.snapshot.state.with_runs(self.runs.runs());
    }

    /// The stored rows of any relation.
    pub fn scan(&mut self, object: &Arc<Object>) -> Result<RowSource> {
        self.check_readable(object)?;
        self.note_everything(object.id);
        let shared = &self.engine.shared;
        match object.kind {
            ObjectKind::System(table) => {
                system_tables::rows(table, &self.snapshot, &shared.troubles)
            }
            ObjectKind::Source(_) => {
                let progress = self.snapshot.source_progress(object)?;
                Ok(RowSource::replayed(shared.connectors.source(object)?.0, progress))
            }
            _ => Ok(RowSource::stored(layout::rows(object), self.state.clone())),
        }
    }

    /// The stored rows of a table or view that have these values in `Object::key`.
    pub fn lookup(&mut self, object: &Arc<Object>, key: &Batch) -> Result<Batch> {
        self.check_readable(object)?;
        let relation = layout::rows(object);
        let keys = relation.locate_keys(key)?;
        match object.kind {
            ObjectKind::Table(_) => self.note_keys(object.id, &keys),
            _ => self.note_everything(object.id),
        }
        let mut rows = RowDecoder::new(&relation.types)?;
        for key in keys.iter() {
            self.state.get(key)?.map_or(Ok(()), |row| rows.push(&row))?;
        }
        rows.finish()
    }

    fn check_readable(&self, object: &Object) -> Result<()> {
        if self.catalog.get(object.id).is_none() {
            let message = format!("relation \"{}\" does not exist", object.name);
            return Err(Error::new(SqlState::UndefinedTable, message));
        }
        match object.kind {
            ObjectKind::MaterializedView(_) => self.snapshot.check_current(object),
            _ => Ok(()),
        }
    }

    fn note_keys(&mut self, table: ObjectId, keys: &ByteRows) {
        if self.turn.is_none() {
            self.reads.add_keys(table, keys);
        }
    }

    fn note_everything(&mut self, object: ObjectId) {
        if self.turn.is_none() {
            self.reads.add_everything(object);
        }
    }
}
