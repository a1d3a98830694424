//! Event time in the engine: the watermarks of sources and tables, late rows, and rows that expire.
//!
//! A late row is dropped once, where it enters, so every view sees the same rows. A source's
//! watermark moves here, in the epoch loop, as its reader reports (`partitions.rs`). A table's moves
//! in the line of writes (`table.rs`), since a late row must be kept out of the table too. Both are
//! stored with the epoch, and never go back.

mod expiry_index;
mod late;
mod partitions;
mod report;
mod sweeper;
mod table;
mod timeline;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use frazil_connectors::SourceBatch;
use frazil_dataflow::time::{LateRows, SharedWatermarks};
use frazil_dataflow::{ViewOutcome, Workers};
use frazil_functions::Environment;
use frazil_planner::catalog::{Catalog, Object, ObjectId, ObjectKind};
use frazil_storage::StateView;
use frazil_types::{Result, TimeZone};

use self::late::LateLog;
pub use self::late::{LateRow, take_late_rows};
pub use self::partitions::with_watermark;
pub use self::report::watermark_rows;
pub use self::sweeper::{Sweeps, sweep};
pub use self::table::{Settled, TimeNote, drop_late, settle};
use self::timeline::Timeline;
use super::draft::Draft;

/// The epoch loop's side of time.
pub struct Times {
    watermarks: SharedWatermarks,
    catalog: Arc<Catalog>,
    /// Of the sources that have a watermark, and the views that have a retention.
    timelines: BTreeMap<ObjectId, (Timeline, Arc<Object>)>,
    /// The views whose rows have a watermark, each after its inputs.
    views: Vec<(Arc<Object>, Environment)>,
    /// The watermarks that this epoch has moved, by object and column.
    moved: BTreeMap<(ObjectId, usize), i64>,
    unsaved: HashSet<ObjectId>,
    /// Whether those of the views must be worked out again, though no input's has moved.
    is_stale: bool,
    late: LateLog,
}

impl Times {
    pub fn recover(
        watermarks: SharedWatermarks,
        catalog: &Arc<Catalog>,
        state: &StateView,
    ) -> Result<Self> {
        let mut times = Self {
            watermarks,
            catalog: catalog.clone(),
            timelines: BTreeMap::new(),
            views: Vec::new(),
            moved: BTreeMap::new(),
            unsaved: HashSet::new(),
            is_stale: true,
            late: LateLog::default(),
        };
        times.read_catalog(state)?;
        Ok(times)
    }

    /// `state` is that after the epoch before.
    pub fn open_epoch(
        &mut self,
        catalog: &Arc<Catalog>,
        state: &StateView,
        loading: HashSet<ObjectId>,
    ) -> Result<()> {
        if !Arc::ptr_eq(&self.catalog, catalog) {
            self.catalog = catalog.clone();
            self.read_catalog(state)?;
        }
        let mut watermarks = self.watermarks.write();
        watermarks.held.extend(&loading);
        watermarks.loading = loading;
        Ok(())
    }

    fn read_catalog(&mut self, state: &StateView) -> Result<()> {
        let mut watermarks = self.watermarks.write();
        watermarks.columns.clear();
        self.timelines.clear();
        self.views.clear();
        self.is_stale = true;
        let mut placed = HashSet::new();
        for object in self.catalog.objects() {
            place_view(object, &self.catalog, &mut placed, &mut self.views);
            if object.watermark_rule().is_none() && object.row_retention().is_none() {
                continue;
            }
            let timeline = Timeline::read(state, object.id)?;
            let column = object.watermark_rule().map(|rule| (object.id, rule.column));
            watermarks.columns.extend(column.zip(timeline.watermark));
            if !matches!(object.kind, ObjectKind::Table(_)) {
                self.timelines.insert(object.id, (timeline, object.clone()));
            }
        }
        Ok(())
    }

    /// Takes the late rows out of a source's batch, and moves its watermark.
    pub fn admit_batch(
        &mut self,
        source: ObjectId,
        batch: &mut SourceBatch,
        draft: &mut Draft,
    ) -> Result<()> {
        let Some((timeline, object)) = self.timelines.get_mut(&source) else { return Ok(()) };
        let Some(rule) = object.watermark_rule() else { return Ok(()) };
        // The node that has parked rows looks through them itself.
        let late = match batch.parked {
            None => take_late_rows(object, &self.watermarks.read(), batch)?,
            Some(_) => Vec::new(),
        };
        if let Some(watermark) = batch.event_times.and_then(|times| timeline.advance(times)) {
            self.moved.insert((source, rule.column), watermark);
        }
        self.note_late(source, late, draft)
    }

    pub fn note_late(
        &mut self,
        source: ObjectId,
        late: Vec<LateRow>,
        draft: &mut Draft,
    ) -> Result<()> {
        let Some((timeline, _)) = self.timelines.get_mut(&source) else { return Ok(()) };
        timeline.late_rows += late.len() as u64;
        self.unsaved.insert(source);
        late::remember_offsets(source, &late, draft);
        self.late.append(source, late, draft)
    }

    /// Takes in what a transaction did to a table's time.
    pub fn admit_table(
        &mut self,
        settled: Settled,
        workers: &mut Workers,
        draft: &mut Draft,
    ) -> Result<()> {
        let Settled { table, watermark, expired, late } = settled;
        // A later transaction of this epoch may have dropped it.
        if self.catalog.get(table).is_none() {
            return Ok(());
        }
        self.moved.extend(watermark.map(|(column, watermark)| ((table, column), watermark)));
        self.late.append(table, late, draft)?;
        expired.into_iter().try_for_each(|deletes| workers.expire(table, deletes))
    }

    /// Fixes the epoch's watermarks. `loading` has the views that have old rows still to come.
    pub fn seal(&mut self, loading: HashSet<ObjectId>, workers: &mut Workers) {
        let mut watermarks = self.watermarks.write();
        let held = std::mem::replace(&mut watermarks.held, loading);
        let released: Vec<_> = held.difference(&watermarks.held).copied().collect();
        if !std::mem::take(&mut self.is_stale) && self.moved.is_empty() && released.is_empty() {
            return;
        }
        let moved = self.moved.keys().map(|&(object, _)| object);
        moved.chain(released).for_each(|object| workers.wake(object));
        watermarks.columns.extend(std::mem::take(&mut self.moved));

        for (view, environment) in &self.views {
            let columns = view.stream_plan().into_iter().flat_map(|plan| &plan.root.watermarks);
            for (column, watermark) in columns {
                let value =
                    watermark.evaluate(&|object, at| watermarks.of(object, at), environment);
                let value = value.filter(|_| !watermarks.held.contains(&view.id));
                let value = value.max(watermarks.of(view.id, *column));
                watermarks.columns.extend(value.map(|value| ((view.id, *column), value)));
            }
        }
    }

    pub fn close_epoch(
        &mut self,
        outcomes: &mut [(ObjectId, ViewOutcome)],
        draft: &mut Draft,
    ) -> Result<()> {
        for &mut (id, ref mut outcome) in
            outcomes.iter_mut().filter(|(_, outcome)| outcome.late.count > 0)
        {
            let Some((timeline, _)) = self.timelines.get_mut(&id) else { continue };
            let LateRows { count, samples } = std::mem::take(&mut outcome.late);
            timeline.late_rows += count;
            self.late.append(
                id,
                samples.into_iter().map(LateRow::past_retention).collect(),
                draft,
            )?;
            self.unsaved.insert(id);
        }
        for id in self.unsaved.drain() {
            if let Some((timeline, _)) = self.timelines.get(&id) {
                timeline.write(&mut draft.records, id)?;
            }
        }
        self.late = LateLog::default();
        Ok(())
    }
}

/// Adds a view whose rows have a watermark, after those of its inputs that do.
fn place_view(
    view: &Arc<Object>,
    catalog: &Catalog,
    placed: &mut HashSet<ObjectId>,
    views: &mut Vec<(Arc<Object>, Environment)>,
) {
    let ObjectKind::MaterializedView(definition) = &view.kind else { return };
    if definition.plan.root.watermarks.is_empty() || !placed.insert(view.id) {
        return;
    }
    for input in view.inputs().into_iter().filter_map(|input| catalog.get(input)) {
        place_view(input, catalog, placed, views);
    }
    // With a zone that is no longer known, the view fails as it starts.
    if let Ok(zone) = TimeZone::parse(&definition.plan.time_zone) {
        views.push((view.clone(), Environment::new(zone)));
    }
}
