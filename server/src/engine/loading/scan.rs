//! One scan's part in a load: its cursor, its reader, and the gate that its input's changes meet.

use std::sync::Arc;

use frazil_dataflow::{Gate, ScanId, layout};
use frazil_planner::catalog::Object;
use frazil_storage::{Layout, Log, StateView};
use frazil_types::{BATCH_ROWS, Batch, ChangeBatch, Result};

use super::Pages;
use crate::engine::Shared;
use crate::engine::feed::{Demand, Feed};
use crate::engine::lake_tables::LakeLoader;
use crate::engine::records::ScanLoad;
use crate::engine::sources::Sources;

/// Few enough that a client who shares the epoch does not wait long.
const PAGES_AN_EPOCH: usize = 4;
/// How often a view replays what a busy source has read meanwhile, before the source waits for it.
const CHASES: usize = 2;

pub struct Scan {
    pub id: ScanId,
    pub input: Arc<Object>,
    pub left: ScanLoad,
    pub replay: Option<Feed>,
    pub chases: usize,
    pub lake: Option<LakeLoader>,
}

impl Scan {
    pub fn start_replay(&mut self, shared: &Arc<Shared>, view: &Arc<Object>) -> Result<()> {
        if let ScanLoad::Source { next, until, .. } = &self.left
            && next != until
        {
            self.replay = Some(Feed::start(
                shared,
                &self.input,
                view,
                next.clone(),
                Some(until.clone()),
                Demand::default(),
            )?);
        }
        Ok(())
    }

    /// After a replay, joins the source if it has not moved, and else replays up to where it is.
    pub fn chase(
        &mut self,
        shared: &Arc<Shared>,
        view: &Arc<Object>,
        sources: &Sources,
        pages: &mut Pages,
    ) -> Result<()> {
        let (ScanLoad::Source { until, is_joined: is_joined @ false, .. }, Some(source)) =
            (&mut self.left, sources.progress(self.input.id))
        else {
            return Ok(());
        };
        if self.replay.is_none() {
            *is_joined = *until == source.offsets;
            until.clone_from(&source.offsets);
            self.chases += 1;
            self.start_replay(shared, view)?;
        }
        pages
            .awaited
            .extend((self.replay.is_some() && self.chases > CHASES).then_some(self.input.id));
        Ok(())
    }

    /// Reads a few pages, or about `dose` rows. Gives their number, unless it has no more to read.
    pub fn read_pages(
        &mut self,
        shared: &Arc<Shared>,
        state: &StateView,
        dose: Option<usize>,
        pages: &mut Pages,
    ) -> Result<Option<usize>> {
        if let (ScanLoad::Lake(load), Some(lake)) = (&mut self.left, &mut self.lake) {
            let most = dose.unwrap_or(PAGES_AN_EPOCH * BATCH_ROWS);
            let (batches, is_done) = lake.read(shared, (&self.input, load), state, most)?;
            let rows = batches.iter().map(Batch::len).sum();
            pages
                .rows
                .extend(batches.into_iter().map(|rows| (self.id, ChangeBatch::inserts(rows))));
            if is_done {
                self.left = ScanLoad::Done;
            }
            return Ok(Some(rows));
        }
        let ScanLoad::Stored { cursor } = &mut self.left else { return Ok(None) };
        let relation = layout::rows(&self.input);
        // A log grows by an epoch in each, so reading two at least is sure to reach its end.
        let log_epoch =
            |key: &[u8]| (relation.layout == Layout::Log).then(|| Log::epoch_of(key)).transpose();
        let least_epoch = log_epoch(cursor)?.map(|epoch| epoch + 2);
        let (most, mut rows) = (dose.unwrap_or(usize::MAX), 0);
        for read in 1.. {
            let range = relation.state.range().starting_at(cursor);
            let page = relation.read_rows(state, &range, most.min(BATCH_ROWS), false)?;
            rows += page.rows.len();
            pages.rows.push((self.id, page.rows));
            let Some(next) = page.next else { break };
            *cursor = next;
            if (read >= PAGES_AN_EPOCH || rows >= most) && log_epoch(cursor)? >= least_epoch {
                return Ok(Some(rows));
            }
        }
        self.left = ScanLoad::Done;
        Ok(Some(rows))
    }

    pub fn gate(&self) -> Option<Gate> {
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
            ScanLoad::Lake(_) => Some(Gate::Closed),
            ScanLoad::Done => None,
        }
    }
}
