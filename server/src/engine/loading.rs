//! Loading: how a new view comes to hold the rows that were there before it, while writes go on.
//!
//! Each scan keeps a cursor, committed with the epochs, so a load resumes after a crash.
//!
//! - Rows that can change are read a few pages an epoch, each page as of the epoch that it enters.
//!   Changes behind the cursor pass a gate; those ahead of it are dropped, and a later page sees
//!   their effect.
//! - A log or a source only grows. The view takes all that is added from its first epoch on, and
//!   reads what came before that on its own.

use std::collections::HashMap;
use std::sync::Arc;

use frazil_connectors::Offsets;
use frazil_dataflow::{Gate, ScanId, Workers, layout};
use frazil_planner::catalog::{Catalog, Object, ObjectId};
use frazil_storage::{KeyRange, Layout, Log, StateView};
use frazil_types::{ChangeBatch, Epoch, Error, Result};

use super::Shared;
use super::feed::{Event, Feed, Intake};
use super::records::ScanLoad;
use super::sources::Sources;

/// Few enough that a client who shares the epoch does not wait long.
const PAGES_AN_EPOCH: usize = 4;

/// What each scan of a view that is created in `epoch` has to load.
pub fn plan(
    view: &Object,
    epoch: Epoch,
    catalog: &Catalog,
    sources: &Sources,
    backlogs: &HashMap<ObjectId, Offsets>,
) -> Result<Vec<ScanLoad>> {
    let plan_scan = |input: Arc<Object>| {
        if let Some(source) = sources.progress(input.id) {
            let backlog = backlogs.get(&input.id).cloned().unwrap_or_default();
            return ScanLoad::Source {
                next: source.start.clone(),
                until: source.offsets.clone(),
                backlog,
            };
        }
        let rows = layout::rows(&input);
        let KeyRange { start, end } = match rows.layout {
            Layout::Log => Log(rows.state).epochs(0..epoch),
            _ => rows.state.range(),
        };
        ScanLoad::Stored { cursor: start, end }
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
    scans: Vec<Scan>,
    /// In its first epoch a load reads nothing: that epoch may also change its input's layout.
    is_waiting: bool,
}

struct Scan {
    id: ScanId,
    input: Arc<Object>,
    left: ScanLoad,
    replay: Option<Feed>,
}

/// The stored rows that loads read in one epoch, and the gates that go with them.
#[derive(Default)]
pub struct Pages {
    pub rows: Vec<(ScanId, ChangeBatch)>,
    pub gates: HashMap<ScanId, Gate>,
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
            let replay = match left {
                ScanLoad::Source { next, until, .. } if next != until => {
                    Some(Feed::start(shared, &input, view.id, next.clone(), Some(until.clone()))?)
                }
                _ => None,
            };
            scans.push(Scan {
                id: ScanId { view: view.id, index },
                input,
                left: left.clone(),
                replay,
            });
        }
        Ok(Self { scans, is_waiting: true })
    }

    pub fn progress(&self) -> Vec<ScanLoad> {
        self.scans.iter().map(|scan| scan.left.clone()).collect()
    }

    pub fn has_input(&self) -> bool {
        let has_input = |scan: &Scan| {
            matches!(scan.left, ScanLoad::Stored { .. })
                || scan.replay.as_ref().is_some_and(Feed::has_input)
        };
        self.scans.iter().any(has_input)
    }

    pub fn is_done(&self, sources: &Sources) -> bool {
        self.scans.iter().all(|scan| match &scan.left {
            ScanLoad::Stored { .. } => false,
            ScanLoad::Source { backlog, .. } => {
                scan.replay.is_none() && sources.has_reached(scan.input.id, backlog)
            }
            ScanLoad::Done => true,
        })
    }

    /// Reads on from `state`, which is that before the epoch.
    pub fn read_pages(&mut self, state: &StateView, pages: &mut Pages) -> Result<()> {
        let is_waiting = std::mem::take(&mut self.is_waiting);
        for scan in
            self.scans.iter_mut().filter(|scan| matches!(scan.left, ScanLoad::Stored { .. }))
        {
            let relation = layout::rows(&scan.input);
            for _ in 0..if is_waiting { 0 } else { PAGES_AN_EPOCH } {
                let ScanLoad::Stored { cursor, end } = &mut scan.left else { break };
                let page = relation
                    .read_page(state, &KeyRange { start: cursor.clone(), end: end.clone() })?;
                pages.rows.push((scan.id, page.rows));
                match page.next {
                    Some(next) => *cursor = next,
                    None => scan.left = ScanLoad::Done,
                }
            }
            if let ScanLoad::Stored { cursor, .. } = &scan.left
                && relation.layout != Layout::Log
            {
                let is_unread = *cursor == relation.state.range().start;
                let gate = if is_unread {
                    Gate::Closed
                } else {
                    Gate::Below { relation, cursor: cursor.clone() }
                };
                pages.gates.insert(scan.id, gate);
            }
        }
        Ok(())
    }

    /// Feeds the workers at most one batch of each replay.
    pub fn take_replays(&mut self, workers: &mut Workers, intake: &mut Intake) -> Result<()> {
        for scan in &mut self.scans {
            let (Some(replay), ScanLoad::Source { next, until, .. }) =
                (&scan.replay, &mut scan.left)
            else {
                continue;
            };
            match replay.take(intake) {
                // The source's own reader has recorded the rejected messages already.
                Some(Event::Batch(batch)) => {
                    next.extend(batch.offsets);
                    workers.load(scan.id, ChangeBatch::inserts(batch.rows))?;
                }
                Some(Event::End) => (*next, scan.replay) = (until.clone(), None),
                None => {}
            }
        }
        Ok(())
    }
}
