//! How the sources, views and sinks are doing: their committed progress, and any present trouble.

use std::collections::HashMap;
use std::sync::Arc;

use frazil_connectors::Offsets;
use frazil_dataflow::{Effort, ViewOutcome};
use frazil_planner::catalog::{Catalog, Object, ObjectId, ObjectKind};
use frazil_types::{Epoch, Error, Result};
use parking_lot::Mutex;

use super::Shared;
use super::mirrors::MirrorProgress;
use super::records::{SourceProgress, ViewState};
use super::snapshot::Snapshot;

/// The error on which each reader or sink is retrying. It is not stored: it would recur.
#[derive(Default)]
pub struct Troubles(Mutex<HashMap<ObjectId, Error>>);

impl Troubles {
    pub fn report(&self, id: ObjectId, name: &str, error: Error) {
        if self.0.lock().insert(id, error.clone()).as_ref() != Some(&error) {
            tracing::warn!("\"{name}\" will retry: {error}");
        }
    }

    pub fn clear(&self, id: ObjectId) {
        self.0.lock().remove(&id);
    }

    pub fn get(&self, id: ObjectId) -> Option<Error> {
        self.0.lock().get(&id).cloned()
    }
}

/// What each view has done since the server started.
#[derive(Default)]
pub struct Tallies(Mutex<HashMap<ObjectId, Tally>>);

#[derive(Clone, Default)]
pub struct Tally {
    /// Entries of state.
    pub touched: u64,
    /// Expressions that have failed.
    pub errors: u64,
    pub efforts: Vec<Effort>,
}

impl Tallies {
    pub fn add(&self, id: ObjectId, outcome: &ViewOutcome) {
        let mut all = self.0.lock();
        let Tally { touched, errors, efforts } = all.entry(id).or_default();
        *touched += outcome.touched;
        *errors += outcome.errors.count();
        efforts.iter_mut().for_each(|effort| effort.cached = 0);
        Effort::add_all(efforts, &outcome.efforts);
    }

    pub fn remove(&self, id: ObjectId) {
        self.0.lock().remove(&id);
    }

    pub fn get(&self, id: ObjectId) -> Tally {
        self.0.lock().get(&id).cloned().unwrap_or_default()
    }
}

pub struct Status {
    pub sources: Vec<SourceStatus>,
    pub views: Vec<Health>,
    pub sinks: Vec<SinkStatus>,
}

pub struct Health {
    pub object: Arc<Object>,
    pub name: String,
    /// One of loading, running, paused, failing (it is retrying), failed (for good), for a source
    /// waiting, and for a CDC table stopped.
    pub state: &'static str,
    pub error: Option<String>,
}

pub struct SourceStatus {
    pub health: Health,
    pub rows_read: i64,
    pub rows_rejected: i64,
    pub offsets: Offsets,
}

pub struct SinkStatus {
    pub health: Health,
    pub pending_bytes: u64,
    /// The last epoch delivered, and when that was.
    pub delivered: Option<(Epoch, i64)>,
}

impl Status {
    pub(super) fn at(snapshot: &Snapshot, shared: &Shared) -> Result<Self> {
        let mut status = Self { sources: Vec::new(), views: Vec::new(), sinks: Vec::new() };
        for object in snapshot.catalog.objects().filter(|object| object.replaces().is_none()) {
            let capture = object.mirror().and_then(|it| snapshot.catalog.get(it.capture));
            let runner = capture.unwrap_or(object);
            let trouble = shared.troubles.get(runner.id).map(|error| error.to_string());
            let health = |state: ViewState| {
                let (state, error) = match (state, trouble) {
                    (ViewState::Failed { reason, .. }, _) => ("failed", Some(reason)),
                    (ViewState::Loading(_), trouble) => ("loading", trouble),
                    (ViewState::Running, _) if runner.controls.is_paused => ("paused", None),
                    (ViewState::Running, None) => ("running", None),
                    (ViewState::Running, trouble) => ("failing", trouble),
                };
                Health {
                    object: object.clone(),
                    name: snapshot.catalog.unique_name(object),
                    state,
                    error,
                }
            };
            match object.kind {
                _ if object.mirror().is_some() => {
                    let progress = MirrorProgress::read(object, &snapshot.state)?;
                    let mut health = health(ViewState::Running);
                    if let Some(reason) = progress.stopped(object) {
                        (health.state, health.error) = ("stopped", Some(reason));
                    } else if !progress.cursor.is_current() && health.state == "running" {
                        health.state = "loading";
                    }
                    let MirrorProgress { rows_read, rows_rejected, .. } = progress;
                    let offsets = Offsets::new();
                    status.sources.push(SourceStatus { health, rows_read, rows_rejected, offsets });
                }
                _ if object.connector().is_some() => {
                    let progress = match object.is_capture() {
                        true => SourceProgress::at(Offsets::new()),
                        false => snapshot.source_progress(object)?,
                    };
                    status.sources.push(SourceStatus {
                        health: health(ViewState::Running),
                        rows_read: progress.rows_read,
                        rows_rejected: progress.rows_rejected,
                        offsets: progress.offsets,
                    });
                }
                ObjectKind::MaterializedView(_) | ObjectKind::Index(_) | ObjectKind::Sink(_) => {
                    let progress = snapshot.view_progress(object)?;
                    let health = health(progress.state);
                    match progress.outbox {
                        None => status.views.push(health),
                        Some(outbox) => status.sinks.push(SinkStatus {
                            health,
                            pending_bytes: outbox.pending_bytes,
                            delivered: outbox.delivered,
                        }),
                    }
                }
                _ => {}
            }
        }
        for SourceStatus { health, .. } in &mut status.sources {
            if health.state == "running" && shared.held_back.lock().contains(&health.object.id) {
                let outbox = || "the outbox of a sink that it feeds is full".to_owned();
                let disk = shared.disk.check_room().err().map(|error| error.message.clone());
                (health.state, health.error) = ("waiting", Some(disk.unwrap_or_else(outbox)));
            }
        }
        Ok(status)
    }
}

impl Health {
    pub(super) fn connector(&self, catalog: &Catalog) -> Option<String> {
        let capture = self.object.mirror().and_then(|it| catalog.get(it.capture));
        let options = capture.unwrap_or(&self.object).options();
        let named = options.and_then(|(options, _)| options.get("connector"));
        named
            .map(|name| name.to_lowercase())
            .or_else(|| self.object.sink_target().map(|_| "table".into()))
    }
}
