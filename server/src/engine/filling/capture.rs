//! Commits what a capture reports: all between two boundaries in one transaction, with the cursors.
//!
//! Changes wait here for their boundary, on disk if they are many, so the writer is never held
//! while upstream is being read. Any change to the capture or its mirrors starts it again, from the
//! cursors that are committed.

mod apply;

use std::collections::{HashMap, VecDeque};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use frazil_connectors::{Boundary, Capture, Captured, Change, Lane, Unchanged};
use frazil_planner::catalog::{Catalog, Object};
use frazil_storage::{RunBuilder, crash_point};
use frazil_types::{Epoch, Result};

use self::apply::Applying;
use super::{Filler, PATIENCE};
use crate::engine::catch_panic;
use crate::engine::mirrors::{MirrorProgress, as_captured};
use crate::engine::request::Receipt;
use crate::engine::spool::{Held, Spool, size_of_rows};
use crate::engine::throttle::Throttle;

const LONGEST_LOAD_STEP: Duration = Duration::from_secs(2);

pub(super) fn run(filler: &mut Filler) -> Result<()> {
    let (shared, id) = (filler.engine.shared.clone(), filler.object.id);
    shared.captures.lock().insert(id, None);
    let ended = catch_panic(|| run_each_definition(filler));
    shared.captures.lock().remove(&id);
    ended
}

fn run_each_definition(filler: &mut Filler) -> Result<()> {
    let shared = filler.engine.shared.clone();
    loop {
        filler.land(0)?;
        let snapshot = shared.snapshot();
        let (catalog, state) = (snapshot.catalog.clone(), snapshot.state.clone());
        drop(snapshot);
        if !filler.refresh(&catalog) {
            return Ok(());
        }
        if filler.object.controls.is_paused {
            drop(state);
            let mut snapshots = shared.snapshots.clone();
            let altered = snapshots.wait_for(|snapshot| !Arc::ptr_eq(&snapshot.catalog, &catalog));
            drop(filler.block_on(altered));
            continue;
        }
        let mut run = Run::new(filler, catalog);
        let ((database, _), mut tables) = (shared.database(&run.filler.object)?, Vec::new());
        for table in &run.mirrors {
            let progress = MirrorProgress::read(table, &state)?;
            tables.push((as_captured(table, &database)?, progress.cursor.clone()));
            run.progress.insert(table.id.0, progress);
        }
        drop(state);
        let ended = run.follow(database.capture(tables)?);
        shared.captures.lock().insert(filler.object.id, None);
        ended.map_err(|error| filler.object.redact(error))?;
    }
}

/// One capture, for as long as its definitions stay the same.
struct Run<'a> {
    filler: &'a mut Filler,
    /// The newest that is known to have those definitions.
    catalog: Arc<Catalog>,
    mirrors: Vec<Arc<Object>>,
    progress: HashMap<u32, MirrorProgress>,
    backlogs: HashMap<Lane, Backlog>,
    throttle: Throttle,
    /// The rows that the running load has committed.
    rows_loaded: usize,
    /// Positions in upstream's log, each with an epoch that has all before it.
    unconfirmed: VecDeque<(Epoch, u64)>,
}

/// The changes of one lane since its last boundary.
struct Backlog {
    parts: HashMap<u32, Vec<Part>>,
    rows: usize,
    bytes: usize,
    since: Instant,
    spool: Spool,
}

enum Part {
    Rows(Held, Vec<Unchanged>),
    Truncate,
}

impl<'a> Run<'a> {
    fn new(filler: &'a mut Filler, catalog: Arc<Catalog>) -> Self {
        let mirrors = catalog.mirrors_of(filler.object.id).cloned().collect();
        let (progress, backlogs, throttle, unconfirmed) = Default::default();
        Self { filler, catalog, mirrors, progress, backlogs, throttle, rows_loaded: 0, unconfirmed }
    }

    fn follow(&mut self, mut capture: Capture) -> Result<()> {
        let (shared, id) = (self.filler.engine.shared.clone(), self.filler.object.id);
        while shared.snapshots.has_changed().is_ok() && self.holds_in(&self.filler.engine.catalog())
        {
            while let Some((_, position)) =
                self.unconfirmed.pop_front_if(|(at, _)| *at <= shared.secured())
            {
                capture.confirm(position);
            }
            if let Some(health) = capture.health() {
                shared.troubles.clear(id);
                shared.captures.lock().insert(id, Some(health));
            }
            let is_held = self.mirrors.iter().any(|it| shared.held_back.lock().contains(&it.id));
            let rest = self.throttle.wait(self.filler.object.controls.source_rate_limit);
            if is_held || !rest.is_zero() {
                std::thread::sleep(if is_held { PATIENCE } else { rest.min(PATIENCE) });
                continue;
            }
            match capture.next(PATIENCE) {
                None => {}
                Some(Captured::Change(lane, table, change)) => self.hold(lane, table, change)?,
                Some(Captured::Boundary(Lane::Load, boundary)) if self.may_pass(&boundary) => {}
                Some(Captured::Boundary(lane, boundary)) => {
                    let ControlFlow::Continue(()) = self.commit(lane, boundary)? else {
                        break;
                    };
                }
                Some(Captured::Failed(error)) => return Err(error),
            }
        }
        Ok(())
    }

    fn holds_in(&mut self, catalog: &Arc<Catalog>) -> bool {
        let capture = &self.filler.object;
        let holds = Arc::ptr_eq(&self.catalog, catalog)
            || (catalog.get(capture.id) == Some(capture)
                && catalog.mirrors_of(capture.id).eq(&self.mirrors));
        self.catalog = catalog.clone();
        holds
    }

    fn hold(&mut self, lane: Lane, table: u32, change: Change) -> Result<()> {
        let shared = &self.filler.engine.shared;
        let backlog = self.backlogs.entry(lane).or_insert_with(|| Backlog {
            parts: HashMap::new(),
            rows: 0,
            bytes: 0,
            since: Instant::now(),
            spool: Spool::new(&shared.scratch),
        });
        let parts = backlog.parts.entry(table).or_default();
        let Change::Rows { changes, unchanged } = change else {
            *parts = vec![Part::Truncate];
            return Ok(());
        };
        backlog.rows += changes.len();
        backlog.bytes += size_of_rows(changes.rows())?;
        let fits = backlog.bytes <= shared.memory.epoch_input();
        let held = if fits { Held::Memory(changes) } else { backlog.spool.put(&changes)? };
        parts.push(Part::Rows(held, unchanged));
        Ok(())
    }

    /// Whether a boundary in the middle of a load can wait for the next. Its rows lie all over the
    /// table, so each commit adds to what RocksDB must merge: they start small, and grow.
    fn may_pass(&self, boundary: &Boundary) -> bool {
        let most_bytes = self.filler.engine.memory().epoch_input() * 3 / 4;
        self.filler.object.controls.source_rate_limit.is_none()
            && is_midway(boundary)
            && self.backlogs.get(&Lane::Load).is_some_and(|backlog| {
                backlog.rows < 2 * self.rows_loaded
                    && backlog.bytes < most_bytes
                    && backlog.since.elapsed() < LONGEST_LOAD_STEP
            })
    }

    /// Breaks if the capture must start again: the definitions are new, or a table has refused a row.
    fn commit(&mut self, lane: Lane, boundary: Boundary) -> Result<ControlFlow<()>> {
        if lane == Lane::Load && self.rows_loaded > 0 {
            // The last commit was written while these rows were read.
            self.filler.land(0)?;
            crash_point("after-load-boundary");
        }
        let mut transaction = self.filler.take_turn()?;
        if !self.holds_in(transaction.catalog()) {
            drop(transaction);
            // They may not be committed yet.
            return self.filler.block_on(self.filler.engine.flush()).map(ControlFlow::Break);
        }
        let mut parts =
            self.backlogs.remove(&lane).map(|backlog| backlog.parts).unwrap_or_default();
        let (mut records, mut rejected, mut rows) = (RunBuilder::default(), Vec::new(), 0);
        let mut next = ControlFlow::Continue(());
        let goes_on = is_midway(&boundary);
        for (id, mut cursor) in boundary.cursors {
            let table = self.mirrors.iter().find(|table| table.id.0 == id);
            let (Some(table), Some(progress)) = (table, self.progress.get_mut(&id)) else {
                continue;
            };
            if let Some(parts) = parts.remove(&id).filter(|_| cursor.stands()) {
                let environment = self.filler.environment(table, &self.catalog)?;
                match Applying::all(&mut transaction, table, environment, parts)? {
                    Ok(applied) => {
                        progress.rows_read += applied.rows as i64;
                        progress.rows_rejected += applied.rejected.len() as i64;
                        rows += applied.rows;
                        rejected.extend(applied.rejected);
                    }
                    Err(refusal) => {
                        cursor = progress.cursor.clone();
                        cursor.stop(&refusal);
                        next = ControlFlow::Break(());
                    }
                }
            }
            progress.cursor = cursor;
            progress.write(table.id, &mut records)?;
        }
        transaction.keep(records.finish());
        self.filler
            .submit(transaction, Receipt::Read { table: self.filler.object.id, rejected })?;
        self.throttle.took(rows);

        if let Some(position) = boundary.confirm {
            self.filler.land(0)?;
            self.unconfirmed.push_back((self.filler.engine.epoch(), position));
        } else if lane == Lane::Load {
            self.rows_loaded = if goes_on { self.rows_loaded + rows } else { 0 };
        }
        Ok(next)
    }
}

/// Whether a load has more rows to come after this boundary of its own.
fn is_midway(boundary: &Boundary) -> bool {
    boundary.cursors.iter().all(|(_, cursor)| cursor.wants_load())
}
