//! Every table, source, view and sink, with what feeds it and how it is doing. The console's graph and
//! the metrics are both made from this.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use frazil_connectors::{Offsets, is_partition};
use frazil_planner::catalog::{Object, ObjectId};
use frazil_storage::{KeyRange, Visit};
use frazil_types::Result;
use parking_lot::Mutex;

use super::sink_task::SinkFigures;
use super::snapshot::Snapshot;
use super::status::{Health, SourceStatus, Status};
use super::{Engine, Job, Shared};

/// How long the ends of a topic's partitions are taken to hold.
const ENDS_LIFETIME: Duration = Duration::from_secs(3);

pub struct Stage {
    pub health: Health,
    pub connector: Option<String>,
    pub inputs: Vec<ObjectId>,
    /// A source's rows ever, or the changes of a view or sink since the server started.
    pub changes: Option<u64>,
    pub stored_bytes: u64,
    pub kind: StageKind,
}

pub enum StageKind {
    Table,
    Source {
        rejected: u64,
        lag_messages: Option<u64>,
        lag_bytes: Option<u64>,
    },
    View {
        cached_bytes: u64,
        errors: u64,
        progress: Option<f64>,
    },
    Sink {
        cached_bytes: u64,
        errors: u64,
        progress: Option<f64>,
        pending_bytes: u64,
        figures: SinkFigures,
    },
}

/// Where each Kafka topic ended, and when that was last asked. Only a look at the lag asks.
#[derive(Default)]
pub struct TopicEnds(Mutex<HashMap<ObjectId, TopicEnd>>);

type TopicEnd = (Option<Instant>, Option<Offsets>);

impl Engine {
    /// It blocks, briefly.
    pub fn stages(&self) -> Result<(u64, Vec<Stage>)> {
        let snapshot = self.shared.snapshot();
        Ok((snapshot.epoch, stages(&snapshot, &self.shared)?))
    }
}

pub(super) fn stages(snapshot: &Snapshot, shared: &Arc<Shared>) -> Result<Vec<Stage>> {
    let (catalog, status) = (&snapshot.catalog, Status::at(snapshot, shared)?);
    shared.topic_ends.0.lock().retain(|id, _| catalog.get(*id).is_some());
    let mut stages = Vec::new();
    let mut add = |health: Health, changes, kind| {
        let object = &health.object;
        let fillers =
            catalog.objects().filter(|it| it.sink_target().is_some_and(|to| to.table == object.id));
        let mut inputs = object.inputs();
        inputs.extend(fillers.map(|sink| sink.id).chain(object.mirror().map(|it| it.capture)));
        inputs.sort_unstable();
        inputs.dedup();
        let (connector, stored_bytes) =
            (health.connector(catalog), stored_bytes(object, snapshot, shared)?);
        stages.push(Stage { health, connector, inputs, changes, stored_bytes, kind });
        Result::<()>::Ok(())
    };
    let is_plain = |it: &&Arc<Object>| {
        it.as_table().is_some() && it.connector().is_none() && it.mirror().is_none()
    };
    for table in catalog.objects().filter(is_plain).filter(|table| !table.is_temporary()) {
        let health = Health {
            object: table.clone(),
            name: catalog.unique_name(table),
            state: "running",
            error: None,
        };
        add(health, None, StageKind::Table)?;
    }
    for source in status.sources {
        let lag_messages = topic_lag(&source, shared);
        let lag_bytes = shared.slot_of(&source.health.object).map(|slot| slot.lag);
        let kind =
            StageKind::Source { rejected: source.rows_rejected as u64, lag_messages, lag_bytes };
        add(source.health, Some(source.rows_read as u64), kind)?;
    }
    let sinks = status.sinks.into_iter().map(|sink| (sink.health, Some(sink.pending_bytes)));
    for (health, outbox) in status.views.into_iter().map(|view| (view, None)).chain(sinks) {
        let (object, tally) = (&health.object, shared.tallies.get(health.object.id));
        let job = Job::of(catalog.replacement_of(object.id).unwrap_or(object), snapshot)?;
        let cached_bytes = tally.efforts.iter().map(|effort| effort.cached as u64).sum();
        let (errors, progress) = (tally.errors, job.map(|job| job.fraction));
        let kind = match outbox {
            None => StageKind::View { cached_bytes, errors, progress },
            Some(pending_bytes) => {
                let figures = shared.sinks.figures(object.id);
                StageKind::Sink { cached_bytes, errors, progress, pending_bytes, figures }
            }
        };
        add(health, Some(tally.efforts.first().map_or(0, |root| root.rows)), kind)?;
    }
    Ok(stages)
}

/// RocksDB estimates only what has left its write buffer, so a small object is read instead.
fn stored_bytes(object: &Object, snapshot: &Snapshot, shared: &Shared) -> Result<u64> {
    const MOST_READ: u64 = 64 << 10;
    let (range, mut read) = (KeyRange::of_object(object.id.0), 0);
    let elsewhere = shared.cluster.as_ref().map_or(Ok(0), |it| it.node.filed_elsewhere(&range))?;
    let filed = shared.store.filed_bytes(&range) + elsewhere;
    if filed < MOST_READ {
        snapshot.state.scan(&range, |key, value| {
            read += (key.len() + value.len()) as u64;
            Ok(if read < MOST_READ { Visit::Next } else { Visit::Stop })
        })?;
    }
    Ok(filed.max(read))
}

/// By the last answer of the brokers, who are asked again in the background.
fn topic_lag(source: &SourceStatus, shared: &Arc<Shared>) -> Option<u64> {
    let object = &source.health.object;
    object.connector()?.0.get("connector").filter(|name| name.eq_ignore_ascii_case("kafka"))?;
    let mut known = shared.topic_ends.0.lock();
    let (answered_at, ends) =
        known.entry(object.id).or_insert_with(|| (Instant::now().checked_sub(ENDS_LIFETIME), None));
    if answered_at.take_if(|at| at.elapsed() >= ENDS_LIFETIME).is_some() {
        let (asking, object) = (shared.clone(), object.clone());
        shared.runtime.spawn_blocking(move || {
            let ends = asking.connectors.source(&object).and_then(|(it, _)| it.end_offsets());
            asking.topic_ends.0.lock().insert(object.id, (Some(Instant::now()), ends.ok()));
        });
    }
    let partitions = ends.as_ref()?.iter().filter(|(name, _)| is_partition(name));
    let behind = partitions.map(|(name, end)| end - source.offsets.get(name).unwrap_or(&0));
    Some(behind.map(|behind| behind.max(0) as u64).sum())
}
