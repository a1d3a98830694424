//! A transaction: one snapshot, its own writes over it, and a commit in one epoch.
//!
//! An exclusive transaction holds the writer throughout, so nothing can change under it. An
//! optimistic one notes what it reads, and takes the writer only to check that and commit.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::Int64Array;
use frazil_dataflow::layout;
use frazil_planner::catalog::{Catalog, Object, ObjectId, ObjectKind};
use frazil_planner::statement::NewObject;
use frazil_storage::{ByteRows, RowDecoder, RunBuilder, RunStack, StateView};
use frazil_types::{Batch, ChangeBatch, Error, Notice, Result, SqlState};
use tokio::sync::OwnedMutexGuard;

use super::records::{self, SourceProgress, ViewProgress, ViewState};
use super::request::{CatalogChange, Work, shutting_down};
use super::snapshot::{self, Snapshot};
use super::writer::Writer;
use super::{Engine, RowSource, constraints, system_tables};

pub struct Transaction {
    engine: Engine,
    turn: Option<OwnedMutexGuard<Writer>>,
    snapshot: Arc<Snapshot>,
    /// The snapshot's catalog and state, with this transaction's changes.
    catalog: Arc<Catalog>,
    state: StateView,
    reads: HashMap<ObjectId, Read>,
    catalog_changes: Vec<CatalogChange>,
    runs: RunStack,
    changes: Vec<(ObjectId, ChangeBatch)>,
    written_bytes: usize,
}

/// What an optimistic transaction has relied on in one table or source.
enum Read {
    Keys(ByteRows),
    Everything,
}

impl Transaction {
    pub(super) fn optimistic(engine: Engine) -> Self {
        let snapshot = engine.shared.snapshot();
        Self::new(engine, None, snapshot)
    }

    pub(super) fn exclusive(
        engine: Engine,
        turn: OwnedMutexGuard<Writer>,
        snapshot: Snapshot,
    ) -> Self {
        Self::new(engine, Some(turn), Arc::new(snapshot))
    }

    fn new(engine: Engine, turn: Option<OwnedMutexGuard<Writer>>, snapshot: Arc<Snapshot>) -> Self {
        Self {
            engine,
            turn,
            catalog: snapshot.catalog.clone(),
            state: snapshot.state.clone(),
            snapshot,
            reads: HashMap::new(),
            catalog_changes: Vec::new(),
            runs: RunStack::default(),
            changes: Vec::new(),
            written_bytes: 0,
        }
    }

    pub fn catalog(&self) -> &Arc<Catalog> {
        &self.catalog
    }

    pub fn has_writes(&self) -> bool {
        !self.changes.is_empty() || !self.catalog_changes.is_empty()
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

    /// Applies one statement. `deletes` are stored rows. `inserts` may lack the hidden id.
    pub fn write(
        &mut self,
        object: &Arc<Object>,
        deletes: Option<Batch>,
        inserts: Option<Batch>,
    ) -> Result<()> {
        self.check_readable(object)?;
        let ObjectKind::Table(table) = &object.kind else {
            return Err(Error::internal("a write to no table"));
        };
        let relation = layout::rows(object);
        let deletes = deletes.unwrap_or_else(|| Batch::empty(&relation.types));
        let inserts = inserts.map_or_else(
            || Batch::empty(&relation.types),
            |rows| self.with_row_ids(rows, relation.types.len()),
        );

        constraints::check_not_null(object, table, &inserts)?;
        let keys = match &table.primary_key {
            Some(key) => {
                let (keys, freed) =
                    (relation.locate_rows(&inserts)?, relation.locate_rows(&deletes)?);
                constraints::check_unique(object, key, &inserts, &keys, &freed, &self.state)?;
                keys
            }
            None => ByteRows::default(),
        };

        let changes = [ChangeBatch::deletes(deletes), ChangeBatch::inserts(inserts)];
        let mut run = RunBuilder::default();
        changes.iter().try_for_each(|changes| relation.apply(changes, &self.state, &mut run))?;
        let run = run.finish();
        self.engine.memory().check_transaction(self.written_bytes + run.bytes())?;

        self.written_bytes += run.bytes();
        self.note_keys(object.id, &keys);
        self.changes
            .extend(changes.iter().flat_map(ChangeBatch::chunks).map(|chunk| (object.id, chunk)));
        self.runs.push(run);
        self.state = self.snapshot.state.with_runs(self.runs.runs());
        Ok(())
    }

    fn with_row_ids(&self, rows: Batch, stored_columns: usize) -> Batch {
        if rows.columns().len() == stored_columns {
            return rows;
        }
        let count = rows.len();
        let first = self.engine.shared.next_row_id.fetch_add(count as i64, Ordering::Relaxed);
        let mut columns = rows.into_columns();
        columns.push(Arc::new(Int64Array::from_iter_values(first..first + count as i64)));
        Batch::new(columns, count)
    }

    pub async fn create(&mut self, object: NewObject) -> Result<Vec<Notice>> {
        let shared = self.engine.shared.clone();
        let object = Arc::new(
            object.with_id(ObjectId(shared.next_object_id.fetch_add(1, Ordering::Relaxed))),
        );
        let mut catalog = Catalog::clone(&self.catalog);
        catalog.insert(object.clone())?;
        let encoded = records::encode_object(&object)?;
        for input in object.dependencies().into_iter().filter_map(|id| catalog.get(id)) {
            if input.stream_plan().is_some() {
                is_loading(&self.snapshot, input)?;
            }
        }

        // Others must not wait on an outside system. The commit checks the catalog again.
        if !matches!(object.kind, ObjectKind::Table(_)) && !self.has_writes() {
            self.turn = None;
        }
        let (start, notices) = shared.connectors.prepare(&object, &catalog).await?;
        self.catalog = Arc::new(catalog);
        self.catalog_changes.push(CatalogChange::Create { object, encoded, start });
        Ok(notices)
    }

    /// Each must come before any of the others that it reads.
    pub fn drop_objects(&mut self, objects: &[ObjectId]) -> Result<()> {
        if objects.is_empty() {
            return Ok(());
        }
        let mut catalog = Catalog::clone(&self.catalog);
        objects.iter().try_for_each(|&id| catalog.remove(id).map(drop))?;
        self.catalog = Arc::new(catalog);
        self.catalog_changes.extend(objects.iter().copied().map(CatalogChange::Drop));
        Ok(())
    }

    /// Returns once the writes are durable and in every view, and new views have loaded.
    pub async fn commit(mut self) -> Result<()> {
        let shared = self.engine.shared.clone();
        let has_writes = self.has_writes();
        let mut writer = match self.turn.take() {
            // An answer such as "UPDATE 0" may rest on a write that is still in flight.
            Some(turn) if !has_writes && turn.has_uncommitted(&shared.snapshot()) => {
                drop(turn);
                return self.engine.flush().await;
            }
            _ if !has_writes => return Ok(()),
            Some(turn) => turn,
            None => {
                let mut writer = self.engine.writer.clone().lock_owned().await;
                let newest = writer.newest(&shared.snapshot());
                self.check_reads(&writer, &newest)?;
                writer
            }
        };

        let created = self.catalog_changes.iter().filter_map(|change| match change {
            CatalogChange::Create { object, .. } => self.catalog.get(object.id).cloned(),
            CatalogChange::Drop(_) => None,
        });
        let new_views: Vec<_> = created.filter(|object| object.stream_plan().is_some()).collect();
        let commit =
            writer.sequence(self.catalog_changes, self.runs.runs().to_vec(), self.changes)?;
        let committed = shared.mailbox.send(Work::Commit(commit));
        drop((writer, self.snapshot, self.state, self.runs));
        committed.await?;

        let mut snapshots = shared.snapshots.clone();
        for view in new_views {
            loop {
                let snapshot = snapshots.borrow_and_update().clone();
                if snapshot.catalog.get(view.id).is_none() {
                    let message = format!("\"{}\" was dropped while it was loading", view.name);
                    return Err(Error::new(SqlState::QueryCanceled, message));
                }
                if !is_loading(&snapshot, &view)? {
                    break;
                }
                drop(snapshot);
                snapshots
                    .changed()
                    .await
                    .map_err(|_| shared.mailbox.failure().unwrap_or_else(shutting_down))?;
            }
        }
        Ok(())
    }

    fn check_readable(&self, object: &Object) -> Result<()> {
        if self.catalog.get(object.id).is_none() {
            return Err(Error::new(
                SqlState::UndefinedTable,
                format!("relation \"{}\" does not exist", object.name),
            ));
        }
        match object.kind {
            ObjectKind::MaterializedView(_) => self.snapshot.check_current(object),
            _ => Ok(()),
        }
    }

    fn note_keys(&mut self, table: ObjectId, keys: &ByteRows) {
        if self.turn.is_none()
            && let Read::Keys(noted) =
                self.reads.entry(table).or_insert_with(|| Read::Keys(ByteRows::default()))
        {
            keys.iter().for_each(|key| noted.push(&[key]));
        }
    }

    fn note_everything(&mut self, object: ObjectId) {
        if self.turn.is_none() {
            self.reads.insert(object, Read::Everything);
        }
    }

    /// Fails if `newest` differs from the snapshot in anything that the transaction relied on. A
    /// view counts as changed if anything that it is computed from has.
    fn check_reads(&self, writer: &Writer, newest: &Snapshot) -> Result<()> {
        let old = &self.snapshot;
        let whole = self.reads.iter().filter(|(_, read)| matches!(read, Read::Everything));
        let whole = super::upstream(&old.catalog, whole.map(|(&id, _)| id));
        for object in whole.iter().chain(self.reads.keys()).filter_map(|&id| old.catalog.get(id)) {
            let has_changed = match (&object.kind, self.reads.get(&object.id)) {
                _ if newest.catalog.get(object.id).is_none() => true,
                (ObjectKind::Source(_), _) => {
                    let offsets = |at: &Snapshot| {
                        records::read_progress::<SourceProgress>(&at.state, object.id)
                    };
                    offsets(old)?.map(|source| source.offsets)
                        != offsets(newest)?.map(|source| source.offsets)
                }
                _ if !writer.has_written_since(object.id, old) => false,
                (_, Some(Read::Keys(keys))) if !whole.contains(&object.id) => {
                    differ(keys, &old.state, &newest.state)?
                }
                _ => true,
            };
            if has_changed {
                return Err(Error::new(
                    SqlState::SerializationFailure,
                    "could not serialize access due to concurrent update",
                )
                .with_detail(format!(
                    "\"{}\" has changed since this transaction read it.",
                    object.name
                ))
                .with_hint("The transaction might succeed if retried."));
            }
        }
        Ok(())
    }
}

fn differ(keys: &ByteRows, old: &StateView, new: &StateView) -> Result<bool> {
    for key in keys.iter() {
        if old.get(key)? != new.get(key)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether a view or sink has yet to load. It is an error if it has failed.
fn is_loading(at: &Snapshot, view: &Object) -> Result<bool> {
    match records::read_progress::<ViewProgress>(&at.state, view.id)?.map(|progress| progress.state)
    {
        Some(ViewState::Failed { reason }) => Err(snapshot::failed(view, &reason)),
        Some(ViewState::Running) => Ok(false),
        Some(ViewState::Loading(_)) | None => Ok(true),
    }
}
