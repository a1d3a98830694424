//! The life of captures and mirrors: what `CREATE` checks, what is stored, how a statement waits for
//! a load, and what `DROP` gives back. `filling::capture` moves their rows.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use frazil_connectors::{Cursor, Database, Mirror, SlotHealth};
use frazil_dataflow::layout;
use frazil_planner::catalog::{Catalog, Object, ObjectId};
use frazil_storage::{Run, RunBuilder, StateView};
use frazil_types::{Column, Error, Notice, Result, SqlState};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::feed::retry_delays;
use super::jobs::Job;
use super::records::{decode, encode};
use super::request::shutting_down;
use super::snapshot::Snapshot;
use super::{Engine, Shared};

/// Keys in an object's progress. The second is there if the capture found its slot made.
const PROGRESS: &[u8] = &[1];
const BORROWS_SLOT: &[u8] = &[2];

/// The captures that may have a connection upstream, and what each last heard of its slot.
pub type Captures = Mutex<HashMap<ObjectId, Option<SlotHealth>>>;

#[derive(Default, Serialize, Deserialize)]
pub struct MirrorProgress {
    pub cursor: Cursor,
    /// The definition that the cursor goes with. Under another, the table is loaded again.
    edition: Edition,
    pub rows_read: i64,
    pub rows_rejected: i64,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Edition {
    columns: Vec<Column>,
    key: Option<Vec<usize>>,
    resyncs: u32,
}

impl Edition {
    fn of(table: &Object) -> Self {
        let resyncs = table.mirror().map_or(0, |mirror| mirror.resyncs);
        let columns = table.given_columns().into_iter().map(|at| table.columns[at].clone());
        Self { columns: columns.collect(), key: table.key(), resyncs }
    }
}

impl MirrorProgress {
    pub fn read(table: &Object, state: &StateView) -> Result<Self> {
        let stored = state.get(&layout::progress(table.id).key(PROGRESS))?;
        let mut progress: Self =
            stored.map(|bytes| decode(&bytes)).transpose()?.unwrap_or_default();
        let edition = Edition::of(table);
        if progress.edition != edition {
            progress.edition = edition;
            progress.cursor.reload();
        }
        Ok(progress)
    }

    pub fn write(&self, table: ObjectId, run: &mut RunBuilder) -> Result<()> {
        run.put(&[&layout::progress(table).key(PROGRESS)], &encode(self)?);
        Ok(())
    }

    /// Why the table has stopped, and what to do.
    pub fn stopped(&self, table: &Object) -> Option<String> {
        let kind = table.kind.noun().to_uppercase();
        Some(format!("{} ALTER {kind} ... RESYNC then loads it again.", self.cursor.stopped()?))
    }
}

impl Shared {
    /// It does no I/O.
    pub(super) fn database(&self, capture: &Object) -> Result<(Database, Vec<Notice>)> {
        let own_slot = format!("frazil_{}_{:x}", capture.id.0, capture.connected_at());
        let (options, _) = capture.connector().ok_or_else(|| Error::internal("no connector"))?;
        let options = self.connectors.resolve(capture, options);
        options
            .and_then(|options| Database::new(&options, own_slot))
            .map(|(database, notices)| (database.with_crew(self.connectors.crew()), notices))
            .map_err(|it| capture.redact(it))
    }
}

impl Engine {
    /// The columns of an upstream table, and the names of those in its key.
    pub async fn describe(
        &self,
        capture: &Object,
        table: &str,
    ) -> Result<(Vec<Column>, Vec<String>)> {
        let (database, _) = self.shared.database(capture)?;
        database.columns(&database.table_name(table)?).await.map_err(|error| capture.redact(error))
    }

    /// Checks that a new definition of a mirror fits its upstream table.
    pub async fn check_mirror(&self, table: &Object) -> Result<()> {
        prepare_table(&self.shared, table, &self.catalog()).await
    }
}

pub(super) fn as_captured(table: &Object, database: &Database) -> Result<Mirror> {
    let mirror = table.mirror().ok_or_else(|| Error::internal("not a mirror"))?;
    let given = table.given_columns();
    let place = |column: &usize| {
        let place = given.iter().position(|given| given == column);
        place.ok_or_else(|| Error::unsupported("a generated column in the key of a CDC table"))
    };
    let key = table.as_table().and_then(|table| table.primary_key.as_ref());
    Ok(Mirror {
        id: table.id.0,
        upstream: database.table_name(&mirror.table)?,
        columns: Edition::of(table).columns,
        key: key.map(|key| key.columns.iter().map(place).collect()).transpose()?,
        skips_existing_rows: mirror.skips_existing_rows,
    })
}

/// Checks upstream for a new capture or mirror, and gives what to store with it. The slot is made
/// only after the commit, so a `CREATE` that is rolled back leaves none.
pub(super) async fn prepare(
    shared: &Shared,
    object: &Object,
    catalog: &Catalog,
) -> Result<(Run, Vec<Notice>)> {
    let (mut run, mut notices) = (RunBuilder::default(), Vec::new());
    if object.is_capture() {
        let database;
        (database, notices) = shared.database(object)?;
        if database.prepare().await? {
            run.put(&[&layout::progress(object.id).key(BORROWS_SLOT)], &[]);
        }
    }
    prepare_table(shared, object, catalog).await?;
    Ok((run.finish(), notices))
}

async fn prepare_table(shared: &Shared, table: &Object, catalog: &Catalog) -> Result<()> {
    let Some(capture) = table.mirror().and_then(|mirror| catalog.get(mirror.capture)) else {
        return Ok(());
    };
    let (database, _) = shared.database(capture)?;
    let prepared = database.prepare_table(&as_captured(table, &database)?).await;
    prepared.map_err(|error| capture.redact(error))
}

/// Whether a change to a mirror makes it load again.
pub(super) fn reloads(old: &Object, new: &Object) -> bool {
    new.mirror().is_some() && Edition::of(old) != Edition::of(new)
}

/// The captures among `objects` that have made their own slots.
pub(super) fn slot_owners<'a>(
    objects: impl Iterator<Item = &'a Arc<Object>>,
    state: &StateView,
) -> Result<Vec<Arc<Object>>> {
    let mut owners = Vec::new();
    for capture in objects.filter(|object| object.is_capture()) {
        if state.get(&layout::progress(capture.id).key(BORROWS_SLOT))?.is_none() {
            owners.push(capture.clone());
        }
    }
    Ok(owners)
}

/// Drops the slot of a capture that is gone.
pub(super) async fn release(shared: &Shared, capture: &Object) -> Result<()> {
    // Until its thread has noticed, that may still make the slot.
    while shared.captures.lock().contains_key(&capture.id) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    shared.database(capture)?.0.drop_slot().await.map_err(|error| capture.redact(error))
}

/// The same in the background, once a checkpoint has the drop. Until then a rebuild would bring the
/// capture back.
pub(super) fn release_once_secured(shared: &Arc<Shared>, capture: Arc<Object>) {
    let (shared, epoch) = (shared.clone(), shared.snapshot().epoch);
    shared.runtime.clone().spawn(async move {
        for delay in retry_delays() {
            if shared.secure(epoch, Duration::ZERO).await.is_ok() {
                break;
            }
            tokio::time::sleep(delay).await;
        }
        // A capture that was created meanwhile may have borrowed it.
        let slot = |it: &Object| it.connector()?.0.get("slot.name").cloned();
        let is_borrowed = slot(&capture).is_some()
            && shared.snapshot().catalog.objects().any(|other| slot(other) == slot(&capture));
        if !is_borrowed && let Err(error) = release(&shared, &capture).await {
            tracing::warn!("could not drop the replication slot of {capture}: {error}");
        }
    });
}

/// A mirror has no readers until it has once equalled upstream.
pub(super) fn check_loaded(table: &Object, state: &StateView) -> Result<()> {
    let progress = MirrorProgress::read(table, state)?;
    if progress.cursor.is_loaded() {
        return Ok(());
    }
    Err(stop_of(table, &progress).unwrap_or_else(|| {
        Error::new(SqlState::ObjectNotInPrerequisiteState, format!("{table} is still loading"))
            .with_hint("WAIT returns when it is ready.")
    }))
}

/// The mirrors that a new view reads, and that have yet to finish their first load.
pub(super) fn loading_inputs(view: &Object, snapshot: &Snapshot) -> Result<Vec<Arc<Object>>> {
    let inputs = view.inputs().into_iter().filter_map(|id| snapshot.catalog.get(id));
    let mirrors = inputs.filter(|input| input.mirror().is_some() && view.owner.is_none());
    let jobs = mirrors.filter_map(|table| job(table, snapshot).transpose());
    jobs.map(|job| Ok(job?.object)).collect()
}

/// The first load of a mirror, unless that is done.
pub(super) fn job(table: &Arc<Object>, snapshot: &Snapshot) -> Result<Option<Job>> {
    let MirrorProgress { cursor, rows_read, .. } = MirrorProgress::read(table, &snapshot.state)?;
    let job = Job { object: table.clone(), rows: rows_read as u64, fraction: cursor.fraction() };
    Ok((!cursor.is_loaded()).then_some(job))
}

/// Waits until a mirror has loaded, or loaded again, and has caught up with the others.
pub(super) async fn wait_until_current(shared: &Shared, table: &Object) -> Result<()> {
    let mut snapshots = shared.snapshots.clone();
    loop {
        let snapshot = snapshots.borrow_and_update().clone();
        let Some(table) = snapshot.catalog.get(table.id).cloned() else {
            let message = format!("\"{}\" was dropped while it was loading", table.name);
            return Err(Error::new(SqlState::QueryCanceled, message));
        };
        let progress = MirrorProgress::read(&table, &snapshot.state)?;
        if let Some(stop) = stop_of(&table, &progress) {
            return Err(stop);
        } else if progress.cursor.is_current() {
            return Ok(());
        }
        drop(snapshot);
        let stopped = |_| shared.mailbox.failure().unwrap_or_else(shutting_down);
        snapshots.changed().await.map_err(stopped)?;
    }
}

fn stop_of(table: &Object, progress: &MirrorProgress) -> Option<Error> {
    let message = format!("{table} could not be loaded: {}", progress.cursor.stopped()?);
    Some(Error::new(SqlState::ObjectNotInPrerequisiteState, message))
}
