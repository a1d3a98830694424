//! The running sources, as the epoch loop sees them.
//!
//! Each has one reader, whether no view reads it or many, so a message is decoded, and perhaps
//! rejected, once. Its offsets are committed with the epoch that its rows went into.
//!
//! An Iceberg source is the exception. It may be large, and there only for queries, so it is read
//! only while a view or a sink takes its rows.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use frazil_connectors::{Offsets, Sharing, skips_unread_columns};
use frazil_dataflow::Workers;
use frazil_planner::catalog::{Catalog, Object, ObjectId};
use frazil_types::{ChangeBatch, Result};

use super::Shared;
use super::draft::Draft;
use super::feed::{Demand, Event, Feed, Intake};
use super::records::{self, SourceProgress};

pub struct Sources {
    shared: Arc<Shared>,
    running: BTreeMap<ObjectId, Running>,
}

struct Running {
    object: Arc<Object>,
    feed: Option<Feed>,
    demand: Demand,
    progress: SourceProgress,
    is_unsaved: bool,
    /// Whether it waits for a sink downstream to make room in its outbox.
    is_held_back: bool,
    /// Whether it waits for a new view to catch up with it.
    is_awaiting_view: bool,
}

impl Running {
    fn may_go_on(&self) -> bool {
        !self.is_stopped() && !self.is_awaiting_view
    }

    fn has_input(&self) -> bool {
        self.feed.as_ref().is_some_and(Feed::has_input)
    }

    fn start_feed(&mut self, shared: &Arc<Shared>) -> Result<()> {
        let from = self.progress.offsets.clone();
        self.feed =
            Some(Feed::start(shared, &self.object, &self.object, from, None, self.demand.clone())?);
        Ok(())
    }

    fn is_stopped(&self) -> bool {
        let controls = &self.object.controls;
        self.is_held_back || controls.is_paused || controls.source_rate_limit == Some(0)
    }
}

impl Sources {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, running: BTreeMap::new() }
    }

    pub fn create(&mut self, source: &Arc<Object>, start: Offsets) {
        self.resume(source, SourceProgress::at(start))
    }

    /// It is read from the next call of [`Self::follow_demand`] on.
    pub fn resume(&mut self, source: &Arc<Object>, progress: SourceProgress) {
        let running = Running {
            object: source.clone(),
            feed: None,
            demand: Demand::default(),
            progress,
            is_unsaved: true,
            is_held_back: false,
            is_awaiting_view: false,
        };
        self.running.insert(source.id, running);
    }

    /// Starts the feeds that are needed, anew if they must meet another demand. An Iceberg source that
    /// has lost its last reader stops. It will start afresh, unless its watermark would make the same
    /// rows late.
    pub fn follow_demand(&mut self, catalog: &Catalog) -> Result<()> {
        for (&id, source) in &mut self.running {
            let is_wanted = !source.object.is_iceberg_source() || catalog.has_followers(id);
            let is_spread = self.shared.node_count() > 1;
            let takes = if is_spread { sharings(&source.object, catalog) } else { &[] };
            let demand = Demand { unread: unread_columns(&source.object, catalog), takes };
            if is_wanted && (source.feed.is_none() || demand != source.demand) {
                source.demand = demand;
                source.start_feed(&self.shared)?;
            } else if !is_wanted
                && source.feed.take().is_some()
                && source.object.watermark_rule().is_none()
            {
                source.progress.offsets.clear();
                source.is_unsaved = true;
            }
        }
        Ok(())
    }

    /// Reads on with the new definition. What the old reader had queued is read again.
    pub fn replace(&mut self, source: &Arc<Object>, offsets: Option<Offsets>) -> Result<()> {
        if let Some(running) = self.running.get_mut(&source.id) {
            if let Some(offsets) = offsets {
                (running.progress.start, running.progress.offsets) = (offsets.clone(), offsets);
                running.is_unsaved = true;
            }
            running.object = source.clone();
            if running.feed.is_some() {
                running.start_feed(&self.shared)?;
            }
        }
        Ok(())
    }

    pub fn remove(&mut self, id: ObjectId) {
        self.running.remove(&id);
    }

    pub fn progress(&self, id: ObjectId) -> Option<&SourceProgress> {
        self.running.get(&id).map(|source| &source.progress)
    }

    /// Whether a source has read up to `offsets`, or cannot be expected to soon.
    pub fn has_reached(&self, id: ObjectId, offsets: &Offsets) -> bool {
        let Some(source) = self.running.get(&id) else { return true };
        let reached =
            |(partition, offset)| source.progress.offsets.get(partition).unwrap_or(&0) >= offset;
        offsets.iter().all(reached)
            || source.is_stopped()
            || source.object.controls.source_rate_limit.is_some()
            || (self.shared.troubles.get(id).is_some() && !source.has_input())
    }

    pub fn await_views(&mut self, sources: &HashSet<ObjectId>) {
        self.running
            .iter_mut()
            .for_each(|(id, source)| source.is_awaiting_view = sources.contains(id));
    }

    pub fn have_input(&self) -> bool {
        self.running.values().any(|source| source.may_go_on() && source.has_input())
    }

    /// Feeds the workers at most one batch of each source.
    pub fn take_input(
        &mut self,
        workers: &mut Workers,
        times: &mut super::time::Times,
        intake: &mut Intake,
        draft: &mut Draft,
    ) -> Result<()> {
        for (&id, source) in self.running.iter_mut().filter(|(_, source)| source.may_go_on()) {
            let Some(Event::Batch(mut batch)) =
                source.feed.as_ref().and_then(|feed| feed.take(intake))
            else {
                continue;
            };
            source.is_unsaved = true;
            source.progress.rows_read += batch.rows.len() as i64;
            times.admit_batch(id, &mut batch, draft)?;
            source.progress.offsets.extend(batch.offsets);
            source.progress.rows_rejected += batch.rejected.len() as i64;
            draft.log_rejected(id, batch.rejected)?;
            if let Some(parked) = batch.parked {
                parked.feed()?;
                workers.wake(id);
            } else if !batch.rows.is_empty() {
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

/// One reader holds a source to its rate.
fn sharings(source: &Object, catalog: &Catalog) -> &'static [Sharing] {
    let needs_order = |reader: &Arc<Object>| {
        let plan = reader.stream_plan();
        plan.is_some_and(|it| it.ordered_inputs(!reader.is_blackhole()).contains(&source.id))
    };
    if source.controls.source_rate_limit.is_some() {
        &[]
    } else if catalog.dependants(source.id).any(needs_order) {
        &[Sharing::Freely]
    } else {
        &[Sharing::Freely, Sharing::OutOfOrder]
    }
}

/// Positions among the source's given columns.
fn unread_columns(source: &Object, catalog: &Catalog) -> Vec<usize> {
    if !source.connector().is_some_and(|(options, _)| skips_unread_columns(options)) {
        return Vec::new();
    }
    let plans = catalog.dependants(source.id).filter_map(|reader| reader.stream_plan());
    let scans = plans.flat_map(|plan| plan.scan_nodes()).filter(|(it, _)| it.object == source.id);
    let mut read: HashSet<_> = scans.flat_map(|(scan, _)| scan.columns.clone()).collect();
    let rule = source.watermark_rule();
    read.extend(rule.map(|rule| rule.column));
    for formula in source.generated().values().chain(rule.map(|rule| &rule.value)) {
        formula.expr.visit_columns(&mut |&column| _ = read.insert(column));
    }
    let given = source.given_columns().into_iter().enumerate();
    given.filter(|(_, column)| !read.contains(column)).map(|(place, _)| place).collect()
}
