//! The running sources, as the epoch loop sees them.
//!
//! Each has one reader, whether no view reads it or many, so a message is decoded, and perhaps
//! rejected, once. Its offsets are committed with the epoch that its rows went into.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use frazil_connectors::Offsets;
use frazil_dataflow::Workers;
use frazil_planner::catalog::{Object, ObjectId};
use frazil_types::{ChangeBatch, Result};

use super::Shared;
use super::draft::Draft;
use super::feed::{Event, Feed, Intake};
use super::records::{self, SourceProgress};

pub struct Sources {
    shared: Arc<Shared>,
    running: BTreeMap<ObjectId, Running>,
}

struct Running {
    feed: Feed,
    progress: SourceProgress,
    is_unsaved: bool,
    /// Whether it waits for a sink downstream to make room in its outbox.
    is_held_back: bool,
    /// Whether it waits for a new view to catch up with it.
    is_awaiting_view: bool,
}

impl Running {
    fn may_go_on(&self) -> bool {
        !self.is_held_back && !self.is_awaiting_view
    }
}

impl Sources {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, running: BTreeMap::new() }
    }

    pub fn create(&mut self, source: &Arc<Object>, start: Offsets) -> Result<()> {
        self.resume(
            source,
            SourceProgress { offsets: start.clone(), start, rows_read: 0, rows_rejected: 0 },
        )
    }

    pub fn resume(&mut self, source: &Arc<Object>, progress: SourceProgress) -> Result<()> {
        let feed = Feed::start(&self.shared, source, source.id, progress.offsets.clone(), None)?;
        self.running.insert(
            source.id,
            Running {
                feed,
                progress,
                is_unsaved: true,
                is_held_back: false,
                is_awaiting_view: false,
            },
        );
        Ok(())
    }

    pub fn remove(&mut self, id: ObjectId) {
        self.running.remove(&id);
    }

    pub fn progress(&self, id: ObjectId) -> Option<&SourceProgress> {
        self.running.get(&id).map(|source| &source.progress)
    }

    /// Whether a source has read up to `offsets`, or has read all that it can for now.
    pub fn has_reached(&self, id: ObjectId, offsets: &Offsets) -> bool {
        let Some(source) = self.running.get(&id) else { return true };
        let reached =
            |(partition, offset)| source.progress.offsets.get(partition).unwrap_or(&0) >= offset;
        offsets.iter().all(reached)
            || source.is_held_back
            || (self.shared.troubles.get(id).is_some() && !source.feed.has_input())
    }

    pub fn await_views(&mut self, sources: &HashSet<ObjectId>) {
        self.running
            .iter_mut()
            .for_each(|(id, source)| source.is_awaiting_view = sources.contains(id));
    }

    pub fn have_input(&self) -> bool {
        self.running.values().any(|source| source.may_go_on() && source.feed.has_input())
    }

    /// Feeds the workers at most one batch of each source.
    pub fn take_input(
        &mut self,
        workers: &mut Workers,
        intake: &mut Intake,
        draft: &mut Draft,
    ) -> Result<()> {
        for (&id, source) in self.running.iter_mut().filter(|(_, source)| source.may_go_on()) {
            let Some(Event::Batch(batch)) = source.feed.take(intake) else { continue };
            source.is_unsaved = true;
            source.progress.offsets.extend(batch.offsets);
            source.progress.rows_read += batch.rows.len() as i64;
            source.progress.rows_rejected += batch.rejected.len() as i64;
            draft.log_rejected(id, batch.rejected)?;
            if !batch.rows.is_empty() {
                workers.feed(id, ChangeBatch::inserts(batch.rows))?;
            }
        }
        Ok(())
    }

    pub fn close_epoch(&mut self, held_back: &HashSet<ObjectId>, draft: &mut Draft) -> Result<()> {
        for (&id, source) in &mut self.running {
            source.is_held_back = held_back.contains(&id);
            if std::mem::take(&mut source.is_unsaved) {
                records::write_progress(&mut draft.records, id, &source.progress)?;
            }
        }
        Ok(())
    }
}
