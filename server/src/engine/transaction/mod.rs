//! A transaction: one snapshot, its own writes over it, and a commit in one epoch.
//!
//! An exclusive transaction holds the writer throughout, so nothing can change under it. An
//! optimistic one notes what it reads, and takes the writer only to check that and commit.

mod commit;
mod conflicts;
mod define;
mod lake;
mod read_set;
mod spill;
mod stream;
mod time;
mod write;

use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray};
use frazil_dataflow::layout;
use frazil_planner::catalog::{Catalog, Object, ObjectId, ObjectKind};
use frazil_planner::query::IndexRead;
use frazil_storage::{ByteRows, KeyRange, Layout, RunStack, StateView, StoredRelation};
use frazil_types::{Batch, Error, Result, SqlState};
use tokio::sync::OwnedMutexGuard;

pub use self::commit::NewViews;
use self::read_set::ReadSet;
pub(super) use self::stream::{Streamed, without};
use super::records::ViewState;
use super::request::{CatalogChange, TableChanges};
use super::snapshot::Snapshot;
use super::time::TimeNote;
use super::writer::Writer;
use super::{Engine, RowSource, Spool, mirrors, system_tables};
use crate::cluster::Pin;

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
    changes: TableChanges,
    spool: Spool,
    time_notes: Vec<(ObjectId, TimeNote)>,
    /// Since it last moved its writes to disk.
    written_bytes: usize,
}

/// A point that a transaction can go back to. What it read after that still counts at its commit.
#[derive(Clone)]
pub struct Savepoint {
    catalog: Arc<Catalog>,
    catalog_changes: usize,
    runs: RunStack,
    changes: usize,
    time_notes: usize,
    written_bytes: usize,
}

impl Transaction {
    pub(super) fn new(
        engine: Engine,
        turn: Option<OwnedMutexGuard<Writer>>,
        snapshot: Arc<Snapshot>,
    ) -> Self {
        engine.shared.lake_tables.note_reader(&snapshot);
        Self {
            spool: engine.new_spool(),
            engine,
            turn,
            catalog: snapshot.catalog.clone(),
            state: snapshot.state.clone(),
            snapshot,
            reads: ReadSet::default(),
            catalog_changes: Vec::new(),
            runs: RunStack::default(),
            time_notes: Vec::new(),
            changes: Vec::new(),
            written_bytes: 0,
        }
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn catalog(&self) -> &Arc<Catalog> {
        &self.catalog
    }

    /// What `now()` was for the views that it sees.
    pub fn clock(&self) -> i64 {
        self.snapshot.clock
    }

    pub fn memory(&self) -> super::MemoryBudget {
        self.engine.memory()
    }

    pub fn new_spool(&self) -> Spool {
        self.engine.new_spool()
    }

    pub fn has_writes(&self) -> bool {
        !self.changes.is_empty() || !self.time_notes.is_empty() || !self.catalog_changes.is_empty()
    }

    /// Whether it writes anything but the end of objects, which gives room back.
    pub fn takes_room(&self) -> bool {
        let is_drop = |change: &_| matches!(change, CatalogChange::Drop(_));
        !self.changes.is_empty() || !self.catalog_changes.iter().all(is_drop)
    }

    pub fn savepoint(&self) -> Savepoint {
        Savepoint {
            catalog: self.catalog.clone(),
            catalog_changes: self.catalog_changes.len(),
            runs: self.runs.clone(),
            changes: self.changes.len(),
            time_notes: self.time_notes.len(),
            written_bytes: self.written_bytes,
        }
    }

    pub fn roll_back_to(&mut self, savepoint: &Savepoint) {
        self.catalog = savepoint.catalog.clone();
        self.catalog_changes.truncate(savepoint.catalog_changes);
        self.runs = savepoint.runs.clone();
        self.changes.truncate(savepoint.changes);
        self.time_notes.truncate(savepoint.time_notes);
        self.written_bytes = savepoint.written_bytes;
        self.state = self.snapshot.state.with_stack(&self.runs);
    }

    /// The stored rows of any relation, other than those of its [`Self::lake_part`].
    pub fn scan(&mut self, object: &Arc<Object>) -> Result<RowSource> {
        self.check_readable(object)?;
        self.note_everything(object.id);
        let shared = &self.engine.shared;
        match object.kind {
            ObjectKind::System(table) => system_tables::rows(table, &self.snapshot, shared),
            ObjectKind::Source(_) => {
                let progress = self.snapshot.source_progress(object)?;
                Ok(RowSource::replayed(shared.connectors.source(object)?.0, progress))
            }
            _ if object.lives_in_iceberg() => self.tail(object),
            _ => Ok(RowSource::stored(layout::rows(object), self.state.clone())),
        }
    }

    /// If the rows that [`Self::scan`] gives are spread over nodes, and each has its own as they are to
    /// this transaction: that epoch.
    pub fn spread(&self, object: &Object) -> Result<Option<Arc<Pin>>> {
        let Some(pin) = self.snapshot.pin.as_ref().filter(|it| it.node.placement.nodes > 1) else {
            return Ok(None);
        };
        let relation = layout::rows(object);
        let is_spread =
            matches!(object.kind, ObjectKind::Table(_) | ObjectKind::MaterializedView(_))
                && relation.layout != Layout::Log
                && !self.state.has_writes_to(&relation.state.range())?;
        Ok(is_spread.then(|| pin.clone()))
    }

    /// The stored rows of a table or view that have these values in `Object::key`.
    pub fn lookup(&mut self, object: &Arc<Object>, key: &Batch) -> Result<Batch> {
        self.check_readable(object)?;
        self.find(object, key)
    }

    /// The same, whether or not statements may read it yet.
    pub(super) fn find(&mut self, object: &Object, key: &Batch) -> Result<Batch> {
        let relation = layout::rows(object);
        let keys = relation.locate_keys(key)?;
        match object.kind {
            ObjectKind::Table(_) => self.note_keys(object.id, &keys),
            _ => self.note_everything(object.id),
        }
        rows_at(&relation, &keys, &self.state)
    }

    /// Whether an index has the same rows as its relation, as this transaction sees that.
    pub fn can_use(&self, index: &Object) -> Result<bool> {
        Ok(self.turn.is_none()
            && !self.has_writes()
            && matches!(self.snapshot.view_state(index)?, Some(ViewState::Running)))
    }

    /// The stored rows of a relation that are in a range of an index. Columns that a covering index
    /// lacks have no values.
    pub fn scan_index(
        &mut self,
        object: &Arc<Object>,
        read: &IndexRead,
        range: KeyRange,
    ) -> Result<RowSource> {
        self.check_readable(object)?;
        self.note_everything(object.id);
        let (relation, state) = (layout::rows(object), self.state.clone());
        let columns = read.index.as_index().map_or(&[][..], |index| index.columns());
        let place = |column| columns.iter().position(|&own| own == column);
        let places: Vec<_> = (0..relation.types.len()).map(place).collect();
        let entries =
            RowSource::part(layout::rows(&read.index), state.clone(), range, read.is_backward);
        let rows = entries.map(move |entries| {
            let absent: ArrayRef = Arc::new(NullArray::new(entries.len()));
            let columns = places.iter().map(|place| place.map_or(&absent, |at| entries.column(at)));
            Ok(Batch::new(columns.cloned().collect(), entries.len()))
        });
        if read.is_covering {
            return Ok(rows);
        }
        Ok(rows.map(move |rows| rows_at(&relation, &relation.locate_rows(&rows)?, &state)))
    }

    fn check_readable(&self, object: &Object) -> Result<()> {
        if self.catalog.get(object.id).is_none() {
            let message = format!("relation \"{}\" does not exist", object.name);
            return Err(Error::new(SqlState::UndefinedTable, message));
        }
        match object.kind {
            ObjectKind::MaterializedView(_) => self.snapshot.check_current(object),
            _ if object.mirror().is_some() => mirrors::check_loaded(object, &self.state),
            _ => Ok(()),
        }
    }

    pub(super) fn note_keys(&mut self, table: ObjectId, keys: &ByteRows) {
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

/// The rows that are stored under these keys, in their order.
fn rows_at(relation: &StoredRelation, keys: &ByteRows, state: &StateView) -> Result<Batch> {
    let (mut rows, state) = (relation.decoder()?, state.having(keys)?);
    // Many at once would only push others out of the cache.
    let get = if keys.len() == 1 { StateView::get_and_keep } else { StateView::get };
    for key in keys.iter() {
        get(&state, key)?.map_or(Ok(()), |row| rows.push(&row))?;
    }
    rows.finish()
}
