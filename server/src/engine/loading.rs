//! Loading: how a new view comes to hold the rows that were there before it, while writes go on.
//!
//! Each scan keeps a cursor, committed with the epochs, so a load resumes after a crash.
//!
//! - Stored rows are read a few pages an epoch, each page as of the epoch that it enters. Changes
//!   behind the cursor pass a gate; those ahead of it are dropped, and a later page sees their effect.
//! - A source's past is replayed by a reader of the view's own. Most views join the source's reader
//!   at once, which bounds the replay. An append-only one keeps its rows in order, for a sink that
//!   takes the newest row of each key, so it catches up first and joins then.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use frazil_connectors::Offsets;
use frazil_dataflow::{Gate, ScanId, Workers, layout};
use frazil_planner::catalog::{Catalog, Object, ObjectId};
use frazil_storage::{Layout, Log, StateView};
use frazil_types::{ChangeBatch, Epoch, Error, Result, SqlState};

use super::Shared;
use super::draft::Draft;
use super::feed::{Event, Feed, Intake};
use super::records::ScanLoad;
use super::sources::Sources;

/// Few enough that a client who shares the epoch does not wait long.
const PAGES_AN_EPOCH: usize = 4;
/// How often a view replays what a busy source has read meanwhile, before the source waits for it.
const CHASES: usize = 2;

/// What each scan of a new view has to load.
pub fn plan(
    view: &Object,
    catalog: &Catalog,
    sources: &Sources,
    backlogs: &HashMap<ObjectId, Offsets>,
) -> Result<Vec<ScanLoad>> {
    let plan_scan = |input: Arc<Object>| {
        if let Some(source) = sources.progress(input.id) {
            return ScanLoad::Source {
                next: source.start.clone(),
                until: source.offsets.clone(),
                backlog: backlogs.get(&input.id).cloned().unwrap_or_default(),
                is_joined: !view.is_append_only(),
            };
        }
        let rows = layout::rows(&input);
        let range = if rows.layout == Layout::Log {
            Log(rows.state).epochs(0..Epoch::MAX)
        } else {
            rows.state.range()
        };
        ScanLoad::Stored { cursor: range.start }
    };
    Ok(inputs(view, catalog)?.into_iter().map(plan_scan).collect())
}

fn inputs(view: &Object, catalog: &Catalog) -> Result<Vec<Arc<Object>>> {
    let find = |id| {
        catalog.get(id).cloned().ok_or_else(|| Error::internal("a view has outlived its input"))
    };
    view.inputs().into_iter().map(find).collect()
}

/// A load in progress.
pub struct Loader {
    shared: Arc<Shared>,
    scans: Vec<Scan>,
    /// Its first epoch reads no stored rows: that epoch may also change their layout.
    is_first_epoch: bool,
}

struct Scan {
    id: ScanId,
    input: Arc<Object>,
    left: ScanLoad,
    replay: Option<Feed>,
    chases: usize,
}

/// What the loads bring to the start of an epoch.
#[derive(Default)]
pub struct Pages {
    pub rows: Vec<(ScanId, ChangeBatch)>,
    pub gates: HashMap<ScanId, Gate>,
    /// Sources that must stand still, for a view to catch up with them.
    pub awaited: HashSet<ObjectId>,
}

impl Loader {
    pub fn start(
        shared: &Arc<Shared>,
        view: &Object,
        loads: &[ScanLoad],
        catalog: &Catalog,
    ) -> Result<Self> {
        let mut scans = Vec::new();
        for (index, (input, left)) in inputs(view, catalog)?.into_iter().zip(loads).enumerate() {
            let id = ScanId { view: view.id, index };
            let mut scan = Scan { id, input, left: left.clone(), replay: None, chases: 0 };
            scan.start_replay(shared)?;
            scans.push(scan);
        }
        Ok(Self { shared: shared.clone(), scans, is_first_epoch: true })
    }

    pub fn progress(&self) -> Vec<ScanLoad> {
        self.scans.iter().map(|scan| scan.left.clone()).collect()
    }

    pub fn has_input(&self) -> bool {
        self.scans.iter().any(|scan| match (&scan.left, &scan.replay) {
            (_, Some(replay)) => replay.has_input(),
            (ScanLoad::Source { is_joined, .. }, None) => !is_joined,
            (left, None) => matches!(left, ScanLoad::Stored { .. }),
        })
    }

    pub fn is_done(&self, sources: &Sources) -> bool {
        self.scans.iter().all(|scan| match &scan.left {
            ScanLoad::Stored { .. } => false,
            ScanLoad::Source { backlog, is_joined, .. } => {
                *is_joined && scan.replay.is_none() && sources.has_reached(scan.input.id, backlog)
            }
            ScanLoad::Done => true,
        })
    }

    /// `state` and `sources` are as they were after the epoch before.
    pub fn open_epoch(
        &mut self,
        state: &StateView,
        sources: &Sources,
        pages: &mut Pages,
    ) -> Result<()> {
        let is_first_epoch = std::mem::take(&mut self.is_first_epoch);
        for scan in &mut self.scans {
            if !is_first_epoch {
                scan.read_pages(state, pages)?;
            }
            scan.chase(&self.shared, sources, pages)?;
            pages.gates.extend(scan.gate().map(|gate| (scan.id, gate)));
        }
        Ok(())
    }

    /// Feeds the workers at most one batch of each replay.
    pub fn take_replays(
        &mut self,
        workers: &mut Workers,
        intake: &mut Intake,
        draft: &mut Draft,
    ) -> Result<()> {
        for scan in &mut self.scans {
            let (Some(replay), ScanLoad::Source { next, until, .. }) =
                (&scan.replay, &mut scan.left)
            else {
                continue;
            };
            match replay.take(intake) {
                Some(Event::Batch(batch)) => {
                    next.extend(batch.offsets);
                    // The source's own reader has recorded the bad messages, but it met no gap.
                    let gaps =
                        batch.rejected.into_iter().filter(|rejected| rejected.is_gap).map(|gap| {
                            let message = format!(
                                "partition {} of {}: {}",
                                gap.partition, scan.input, gap.reason
                            );
                            (Error::new(SqlState::DataException, message), None, 1)
                        });
                    draft.log_errors(scan.id.view, gaps)?;
                    workers.load(scan.id, ChangeBatch::inserts(batch.rows))?;
                }
                Some(Event::End) => (*next, scan.replay) = (until.clone(), None),
                None => {}
            }
        }
        Ok(())
    }
}

impl Scan {
    fn start_replay(&mut self, shared: &Arc<Shared>) -> Result<()> {
        if let ScanLoad::Source { next, until, .. } = &self.left
            && next != until
        {
            self.replay = Some(Feed::start(
                shared,
                &self.input,
                self.id.view,
                next.clone(),
                Some(until.clone()),
            )?);
        }
        Ok(())
    }

    /// After a replay, joins the source if it has not moved, and else replays up to where it is.
    fn chase(&mut self, shared: &Arc<Shared>, sources: &Sources, pages: &mut Pages) -> Result<()> {
        let (ScanLoad::Source { until, is_joined: is_joined @ false, .. }, Some(source)) =
            (&mut self.left, sources.progress(self.input.id))
        else {
            return Ok(());
        };
        if self.replay.is_none() {
            *is_joined = *until == source.offsets;
            until.clone_from(&source.offsets);
            self.chases += 1;
            self.start_replay(shared)?;
        }
        pages
            .awaited
            .extend((self.replay.is_some() && self.chases > CHASES).then_some(self.input.id));
        Ok(())
    }

    fn read_pages(&mut self, state: &StateView, pages: &mut Pages) -> Result<()> {
        let ScanLoad::Stored { cursor } = &mut self.left else { return Ok(()) };
        let relation = layout::rows(&self.input);
        // A log grows by an epoch in each, so reading two at least is sure to reach its end.
        let log_epoch =
            |key: &[u8]| (relation.layout == Layout::Log).then(|| Log::epoch_of(key)).transpose();
        let least_epoch = log_epoch(cursor)?.map(|epoch| epoch + 2);
        for read in 1.. {
            let page = relation.read_page(state, &relation.state.range().starting_at(cursor))?;
            pages.rows.push((self.id, page.rows));
            let Some(next) = page.next else { break };
            *cursor = next;
            if read >= PAGES_AN_EPOCH && log_epoch(cursor)? >= least_epoch {
                return Ok(());
            }
        }
        self.left = ScanLoad::Done;
        Ok(())
    }

    fn gate(&self) -> Option<Gate> {
        match &self.left {
            ScanLoad::Stored { cursor } => {
                let relation = layout::rows(&self.input);
                // All of a log's changes come after any cursor.
                let is_closed =
                    relation.layout == Layout::Log || *cursor == relation.state.range().start;
                Some(if is_closed {
                    Gate::Closed
                } else {
                    Gate::Below { relation, cursor: cursor.clone() }
                })
            }
            ScanLoad::Source { is_joined, .. } => (!is_joined).then_some(Gate::Closed),
            ScanLoad::Done => None,
        }
    }
}
