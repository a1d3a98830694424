//! The views and sinks, as the epoch loop sees them: their life from loading to running or failed,
//! and what becomes of each epoch's outcome. A sink is a view whose changes go to an outbox.

mod engine_tables;
mod outboxes;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use frazil_dataflow::{Opening, ScanId, ViewOutcome, Workers};
use frazil_planner::catalog::{Catalog, Object, ObjectId, ObjectKind};
use frazil_planner::stream::takes_exchange;
use frazil_storage::{StateView, WriteSet};
use frazil_types::{Epoch, Result, now_micros};

use super::Shared;
use super::draft::Draft;
use super::feed::Intake;
use super::loading::{Loader, Pages};
use super::rebuild::Handover;
use super::records::{self, OutboxProgress, ScanLoad, ViewProgress, ViewState};
use super::sink_task::SinkTask;
use super::sources::Sources;

pub struct Views {
    shared: Arc<Shared>,
    views: BTreeMap<ObjectId, View>,
    loaders: BTreeMap<ObjectId, Loader>,
    unsaved: BTreeSet<ObjectId>,
    /// Those with an outbox, which every epoch looks at.
    sinks: BTreeSet<ObjectId>,
    /// For the workers to hear when the next epoch opens.
    to_create: Vec<Arc<Object>>,
    to_resume: Vec<Arc<Object>>,
    to_stop: Vec<ObjectId>,
    handovers: Vec<Handover>,
    /// The sinks of engine tables that the open epoch has changed in place.
    refitted: Vec<ObjectId>,
    /// When each view that waits for the clock is next due.
    timers: BTreeMap<ObjectId, i64>,
}

struct View {
    object: Arc<Object>,
    inputs: Vec<ObjectId>,
    progress: ViewProgress,
    _sink_task: Option<SinkTask>,
}

impl Views {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            views: BTreeMap::new(),
            loaders: BTreeMap::new(),
            unsaved: BTreeSet::new(),
            sinks: BTreeSet::new(),
            to_create: Vec::new(),
            to_resume: Vec::new(),
            to_stop: Vec::new(),
            handovers: Vec::new(),
            refitted: Vec::new(),
            timers: BTreeMap::new(),
        }
    }

    pub fn create(
        &mut self,
        view: &Arc<Object>,
        load: Vec<ScanLoad>,
        outbox: Option<OutboxProgress>,
        catalog: &Catalog,
    ) -> Result<()> {
        self.to_create.extend((!view.holds_only_copy()).then(|| view.clone()));
        self.add(
            view,
            ViewProgress { state: ViewState::Loading(load), outbox, rows_loaded: 0 },
            catalog,
        )
    }

    pub fn resume(
        &mut self,
        view: &Arc<Object>,
        progress: ViewProgress,
        catalog: &Catalog,
    ) -> Result<()> {
        if !matches!(progress.state, ViewState::Failed { .. }) && !view.holds_only_copy() {
            self.to_resume.push(view.clone());
        }
        self.add(view, progress, catalog)
    }

    fn add(
        &mut self,
        object: &Arc<Object>,
        progress: ViewProgress,
        catalog: &Catalog,
    ) -> Result<()> {
        if let ViewState::Loading(loads) = &progress.state {
            self.loaders.insert(
                object.id,
                Loader::start(&self.shared, object, loads, progress.rows_loaded, catalog)?,
            );
        }
        let _sink_task = progress
            .outbox
            .as_ref()
            .filter(|_| object.sink_target().is_none())
            .map(|_| SinkTask::start(&self.shared, object))
            .transpose()?;
        self.sinks.extend(progress.outbox.as_ref().map(|_| object.id));
        self.views.insert(
            object.id,
            View { object: object.clone(), inputs: object.inputs(), progress, _sink_task },
        );
        Ok(())
    }

    /// Takes a new version of a view. If it reads another view or more columns, its dataflow starts anew.
    pub fn replace(&mut self, object: &Arc<Object>) {
        let id = object.id;
        self.loaders.values_mut().for_each(|loader| loader.replace(object));
        if object.owner.is_some() {
            return self.refit(object);
        }
        let Some(view) = self.views.get_mut(&id) else { return };
        let is_wider = object.columns.len() > view.object.columns.len();
        view.object = object.clone();
        let before = std::mem::replace(&mut view.inputs, object.inputs());
        if view.inputs == before && !is_wider {
            return;
        }
        if matches!(view.progress.state, ViewState::Running) {
            self.stop(id);
            self.to_resume.push(object.clone());
        }
        let scans = object.stream_plan().into_iter().flat_map(|plan| plan.scan_nodes());
        for (index, ((scan, node), before)) in scans.zip(before).enumerate() {
            if scan.object != before
                && takes_exchange(object, scan, node)
                && let (Some(old), Some(new)) =
                    (self.views.get(&before), self.views.get(&scan.object))
            {
                let (old, new) = (old.object.clone(), new.object.clone());
                self.handovers.push(Handover { scan: ScanId { view: id, index }, old, new });
            }
        }
    }

    /// Restarts the views that failed only with one that has now been rebuilt, and have missed
    /// nothing else: all that they read stood still with them.
    pub fn revive(&mut self) {
        let mut mended: HashSet<_> =
            self.handovers.iter().map(|handover| handover.new.id).collect();
        let can_go_on = |view: &View, mended: &HashSet<_>| {
            matches!(view.progress.state, ViewState::Failed { is_intact: true, .. })
                && view.inputs.iter().all(|input| mended.contains(input))
        };
        while !mended.is_empty()
            && let Some(view) = self.views.values_mut().find(|view| can_go_on(view, &mended))
        {
            view.progress.state = ViewState::Running;
            mended.insert(view.object.id);
            self.unsaved.insert(view.object.id);
            self.to_resume.push(view.object.clone());
        }
    }

    pub fn remove(&mut self, id: ObjectId) {
        self.views.remove(&id);
        self.sinks.remove(&id);
        self.stop(id);
    }

    fn stop(&mut self, id: ObjectId) {
        self.loaders.remove(&id);
        self.to_create.retain(|view| view.id != id);
        self.to_resume.retain(|view| view.id != id);
        self.to_stop.push(id);
        self.timers.remove(&id);
    }

    fn fail(&mut self, id: ObjectId, reason: String, is_own_fault: bool) {
        let Some(view) = self.views.get_mut(&id) else { return };
        tracing::error!(
            "{} \"{}\" has failed: {reason}",
            view.object.kind.noun(),
            view.object.name
        );
        let is_intact = !is_own_fault && matches!(view.progress.state, ViewState::Running);
        view.progress.state = ViewState::Failed { reason, is_intact };
        self.unsaved.insert(id);
        self.stop(id);
    }

    pub fn have_work(&self, sources: &Sources) -> bool {
        !self.to_resume.is_empty()
            || !self.to_stop.is_empty()
            || self
                .loaders
                .iter()
                .any(|(&id, loader)| loader.has_input() || self.is_loaded(id, sources))
    }

    pub fn next_timer(&self) -> Option<i64> {
        let waits = self.loaders.values().filter_map(Loader::wait);
        let loads =
            waits.filter_map(|wait| now_micros().checked_add(wait.as_micros().try_into().ok()?));
        self.timers.values().copied().chain(loads).min()
    }

    pub fn loading(&self) -> HashSet<ObjectId> {
        self.loaders.keys().copied().collect()
    }

    /// The views that have more of the past to load than the open epoch has brought them.
    pub fn loading_on(&self) -> HashSet<ObjectId> {
        self.loaders.keys().copied().filter(|&id| self.has_past(id)).collect()
    }

    fn has_past(&self, id: ObjectId) -> bool {
        let (Some(loader), Some(view)) = (self.loaders.get(&id), self.views.get(&id)) else {
            return false;
        };
        loader.has_past() || view.inputs.iter().any(|&input| self.has_past(input))
    }

    fn is_loaded(&self, id: ObjectId, sources: &Sources) -> bool {
        let inputs = self.views.get(&id).into_iter().flat_map(|view| &view.inputs);
        self.loaders.get(&id).is_some_and(|loader| loader.is_done(sources))
            && !inputs.into_iter().any(|input| self.loaders.contains_key(input))
    }

    /// `state` is that after the epoch before.
    pub fn open_epoch(
        &mut self,
        epoch: Epoch,
        now: i64,
        state: StateView,
        sources: &mut Sources,
        workers: &mut Workers,
    ) -> Result<()> {
        let mut pages = Pages::default();
        for loader in self.loaders.values_mut() {
            loader.open_epoch(&state, sources, &mut pages)?;
        }
        sources.await_views(&pages.awaited);
        workers.open(Opening {
            epoch,
            now,
            state: state.clone(),
            stop: std::mem::take(&mut self.to_stop),
            create: std::mem::take(&mut self.to_create),
            resume: std::mem::take(&mut self.to_resume),
            gates: pages.gates,
            doomed: self.shared.doomed.clone(),
            watermarks: self.shared.watermarks.clone(),
        })?;
        for handover in std::mem::take(&mut self.handovers) {
            let reader = self.views.get(&handover.scan.view);
            if reader.is_some_and(|reader| matches!(reader.progress.state, ViewState::Running)) {
                handover.feed(&state, workers)?;
            }
        }
        self.timers.extract_if(.., |_, due| *due <= now).for_each(|(view, _)| workers.wake(view));
        pages.rows.into_iter().try_for_each(|(scan, rows)| workers.load(scan, rows))
    }

    pub fn take_replays(
        &mut self,
        workers: &mut Workers,
        intake: &mut Intake,
        draft: &mut Draft,
    ) -> Result<()> {
        self.loaders.values_mut().try_for_each(|loader| loader.take_replays(workers, intake, draft))
    }

    pub fn close_epoch(
        &mut self,
        outcomes: Vec<(ObjectId, ViewOutcome)>,
        sources: &Sources,
        draft: &mut Draft,
    ) -> Result<()> {
        for (id, outcome) in outcomes {
            match (self.failed_input(id), &outcome.failure) {
                (Some(reason), _) => self.fail(id, reason, false),
                (None, Some(error)) => self.fail(id, error.to_string(), true),
                (None, None) => self.accept(id, outcome, draft)?,
            }
        }
        for id in self.loaders.keys().copied().collect::<Vec<_>>() {
            let is_loaded = self.is_loaded(id, sources);
            let (Some(view), Some(loader)) = (self.views.get_mut(&id), self.loaders.get(&id))
            else {
                continue;
            };
            view.progress.rows_loaded = loader.rows;
            view.progress.state =
                if is_loaded { ViewState::Running } else { ViewState::Loading(loader.progress()) };
            if is_loaded {
                view.progress
                    .outbox
                    .iter_mut()
                    .for_each(|outbox| outbox.loaded_in = Some(draft.epoch));
                self.loaders.remove(&id);
            }
            self.unsaved.insert(id);
        }
        let loading: HashSet<_> = self.loaders.keys().copied().collect();
        for loader in self.loaders.values_mut() {
            loader.stop_awaiting(|input| loading.contains(&input));
        }
        self.close_outboxes(draft);
        for id in std::mem::take(&mut self.unsaved) {
            if let Some(view) = self.views.get(&id) {
                records::write_progress(&mut draft.records, id, &view.progress)?;
            }
        }
        Ok(())
    }

    fn failed_input(&self, id: ObjectId) -> Option<String> {
        let mut inputs =
            self.views.get(&id)?.inputs.iter().filter_map(|input| self.views.get(input));
        let failed =
            inputs.find(|input| matches!(input.progress.state, ViewState::Failed { .. }))?;
        Some(format!("it reads materialized view \"{}\", which has failed", failed.object.name))
    }

    fn accept(&mut self, id: ObjectId, mut outcome: ViewOutcome, draft: &mut Draft) -> Result<()> {
        // The steps of its input's load are no changes for a subscription to show.
        if let Some(view) = self.views.get(&id)
            && matches!(view.object.kind, ObjectKind::Subscription(_))
            && view.inputs.iter().any(|input| self.loaders.contains_key(input))
        {
            outcome.output = WriteSet::default();
        }
        if let Some(outbox) = self.views.get_mut(&id).and_then(|view| view.progress.outbox.as_mut())
        {
            if outbox.skips_existing_rows && outbox.loaded_in.is_none() {
                outcome.output = WriteSet::default();
            }
            outbox.pending_bytes += outcome.output.bytes() as u64;
            self.unsaved.insert(id);
        }
        match outcome.wake_at {
            Some(due) => self.timers.insert(id, due),
            None => self.timers.remove(&id),
        };
        self.shared.tallies.add(id, &outcome);
        draft.writes.absorb(outcome.state);
        draft.writes.absorb(outcome.output);
        draft.log_errors(id, outcome.errors.into_entries())
    }
}
