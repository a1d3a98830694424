//! The views and sinks, as the epoch loop sees them: their life from loading to running or failed,
//! and what becomes of each epoch's outcome. A sink is a view whose changes go to an outbox.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use frazil_connectors::Delivery;
use frazil_dataflow::{Opening, ViewOutcome, Workers, layout};
use frazil_planner::catalog::{Catalog, Object, ObjectId};
use frazil_storage::{RunBuilder, StateView};
use frazil_types::{Epoch, Error, Result, now_micros};

use super::Shared;
use super::draft::Draft;
use super::feed::Intake;
use super::loading::{Loader, Pages};
use super::records::{self, OutboxProgress, ScanLoad, ViewProgress, ViewState};
use super::sink_task::SinkTask;
use super::sources::Sources;

/// When a sink has this much to deliver, the sources that lead to it wait.
const OUTBOX_LIMIT: u64 = 1 << 30;

pub struct Views {
    shared: Arc<Shared>,
    views: BTreeMap<ObjectId, View>,
    /// In id order, so each comes after its inputs.
    loaders: BTreeMap<ObjectId, Loader>,
    unsaved: BTreeSet<ObjectId>,
    /// For the workers to hear when the next epoch opens.
    to_create: Vec<Arc<Object>>,
    to_resume: Vec<Arc<Object>>,
    to_stop: Vec<ObjectId>,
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
            to_create: Vec::new(),
            to_resume: Vec::new(),
            to_stop: Vec::new(),
        }
    }

    pub fn create(
        &mut self,
        view: &Arc<Object>,
        load: Vec<ScanLoad>,
        outbox: Option<OutboxProgress>,
        catalog: &Catalog,
    ) -> Result<()> {
        self.to_create.push(view.clone());
        self.add(view, ViewProgress { state: ViewState::Loading(load), outbox }, catalog)
    }

    pub fn resume(
        &mut self,
        view: &Arc<Object>,
        progress: ViewProgress,
        catalog: &Catalog,
    ) -> Result<()> {
        if !matches!(progress.state, ViewState::Failed { .. }) {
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
            self.loaders.insert(object.id, Loader::start(&self.shared, object, loads, catalog)?);
        }
        let _sink_task =
            progress.outbox.as_ref().map(|_| SinkTask::start(&self.shared, object)).transpose()?;
        self.views.insert(
            object.id,
            View { object: object.clone(), inputs: object.inputs(), progress, _sink_task },
        );
        Ok(())
    }

    pub fn remove(&mut self, id: ObjectId) {
        self.views.remove(&id);
        self.stop(id);
    }

    fn stop(&mut self, id: ObjectId) {
        self.loaders.remove(&id);
        self.to_create.retain(|view| view.id != id);
        self.to_resume.retain(|view| view.id != id);
        self.to_stop.push(id);
    }

    fn fail(&mut self, id: ObjectId, reason: String) {
        let Some(view) = self.views.get_mut(&id) else { return };
        tracing::error!(
            "{} \"{}\" has failed: {reason}",
            view.object.kind.noun(),
            view.object.name
        );
        view.progress.state = ViewState::Failed { reason };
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

    fn is_loaded(&self, id: ObjectId, sources: &Sources) -> bool {
        let inputs = self.views.get(&id).into_iter().flat_map(|view| &view.inputs);
        self.loaders.get(&id).is_some_and(|loader| loader.is_done(sources))
            && !inputs.into_iter().any(|input| self.loaders.contains_key(input))
    }

    /// `state` is that after the epoch before.
    pub fn open_epoch(
        &mut self,
        epoch: Epoch,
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
            state,
            stop: std::mem::take(&mut self.to_stop),
            create: std::mem::take(&mut self.to_create),
            resume: std::mem::take(&mut self.to_resume),
            gates: pages.gates,
            doomed: self.shared.doomed.clone(),
        })?;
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
        outcomes: BTreeMap<ObjectId, ViewOutcome>,
        sources: &Sources,
        draft: &mut Draft,
    ) -> Result<()> {
        for (id, outcome) in outcomes {
            match self.failed_input(id).or(outcome.failure.as_ref().map(Error::to_string)) {
                Some(reason) => self.fail(id, reason),
                None => self.accept(id, outcome, draft)?,
            }
        }
        for id in self.loaders.keys().copied().collect::<Vec<_>>() {
            let is_loaded = self.is_loaded(id, sources);
            let (Some(view), Some(loader)) = (self.views.get_mut(&id), self.loaders.get(&id))
            else {
                continue;
            };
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
        if let Some(outbox) = self.views.get_mut(&id).and_then(|view| view.progress.outbox.as_mut())
        {
            if outbox.skips_existing_rows && outbox.loaded_in.is_none() {
                outcome.output.clear();
            }
            outbox.pending_bytes +=
                outcome.output.iter().map(|run| run.bytes() as u64).sum::<u64>();
            self.unsaved.insert(id);
        }
        outcome.state.into_iter().chain(outcome.output).for_each(|run| draft.writes.add(run));
        draft.log_errors(id, outcome.errors.into_entries())
    }

    /// Forgets what a sink has delivered, and saves its state, in one commit.
    pub fn trim_outbox(
        &mut self,
        sink: ObjectId,
        delivery: Delivery,
        bytes: u64,
        draft: &mut Draft,
    ) -> Result<()> {
        let Some(outbox) = self.views.get_mut(&sink).and_then(|view| view.progress.outbox.as_mut())
        else {
            return Ok(());
        };
        let delivered = outbox.first_undelivered()..delivery.through + 1;
        if !delivered.is_empty() {
            draft.writes.cleared.push(layout::outbox(sink).epochs(delivered));
            outbox.delivered = Some((delivery.through, now_micros()));
        }
        outbox.pending_bytes = outbox.pending_bytes.saturating_sub(bytes);
        self.unsaved.insert(sink);

        let (mut state, prefix) = (RunBuilder::default(), layout::sink_state(sink).prefix(0));
        delivery
            .state
            .iter()
            .for_each(|(key, value)| state.write(&[&prefix, key], value.as_deref()));
        draft.writes.add(state.finish());
        draft.log_errors(sink, delivery.errors.into_iter().map(|error| (error, None, 1)))
    }

    /// Every object that leads to a running sink whose outbox is full.
    pub fn held_back(&self, catalog: &Catalog) -> HashSet<ObjectId> {
        let is_full = |view: &&View| {
            matches!(view.progress.state, ViewState::Running)
                && view
                    .progress
                    .outbox
                    .as_ref()
                    .is_some_and(|outbox| outbox.pending_bytes >= OUTBOX_LIMIT)
        };
        super::upstream(catalog, self.views.values().filter(is_full).map(|view| view.object.id))
    }
}
