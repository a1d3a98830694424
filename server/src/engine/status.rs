//! How the sources, views and sinks are doing: their committed progress, and any present trouble.

use std::collections::HashMap;
use std::sync::Arc;

use frazil_connectors::Offsets;
use frazil_planner::catalog::{Object, ObjectId, ObjectKind};
use frazil_types::{Epoch, Error, Result};
use parking_lot::Mutex;

use super::records::ViewState;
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

pub struct Status {
    pub epoch: Epoch,
    pub sources: Vec<SourceStatus>,
    pub views: Vec<Health>,
    pub sinks: Vec<SinkStatus>,
}

pub struct Health {
    pub object: Arc<Object>,
    pub name: String,
    /// One of loading, running, failing (it is retrying) and failed (for good).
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
    pub(super) fn at(snapshot: &Snapshot, troubles: &Troubles) -> Result<Self> {
        let mut status = Self {
            epoch: snapshot.epoch,
            sources: Vec::new(),
            views: Vec::new(),
            sinks: Vec::new(),
        };
        for object in snapshot.catalog.objects() {
            let trouble = troubles.get(object.id).map(|error| error.to_string());
            let health = |state: ViewState| {
                let (state, error) = match (state, trouble) {
                    (ViewState::Failed { reason }, _) => ("failed", Some(reason)),
                    (ViewState::Loading(_), trouble) => ("loading", trouble),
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
                ObjectKind::Source(_) => {
                    let progress = snapshot.source_progress(object)?;
                    status.sources.push(SourceStatus {
                        health: health(ViewState::Running),
                        rows_read: progress.rows_read,
                        rows_rejected: progress.rows_rejected,
                        offsets: progress.offsets,
                    });
                }
                ObjectKind::MaterializedView(_) | ObjectKind::Sink(_) => {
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
        Ok(status)
    }
}
