//! `/metrics`, for Prometheus. Each scrape reads the figures afresh, so those of a dropped object go.

use std::sync::atomic::AtomicU64;

use axum::Extension;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use frazil_planner::catalog::Power;
use frazil_types::{Error, Result};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use super::Refusal;
use super::login::User;
use crate::access::Gate;
use crate::cluster::{NodeFigures, resident_bytes};
use crate::engine::{Stage, StageKind};
use crate::session::count_sessions;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve(
    State(gate): State<Gate>,
    Extension(User(user)): Extension<User>,
) -> Result<impl IntoResponse, Refusal> {
    gate.engine.catalog().rights(user).require_power(Power::Monitor, "read the metrics")?;
    let text =
        tokio::task::spawn_blocking(move || render(&gate)).await.map_err(Error::internal)??;
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], text))
}

fn render(gate: &Gate) -> Result<String> {
    let (mut registry, engine) = (Registry::with_prefix("frazil"), &gate.engine);
    let (epoch, stages) = engine.stages()?;
    registry.register("epochs", "Epochs committed", ConstCounter::new(epoch));
    register_server(&mut registry, gate)?;
    register_nodes(&mut registry, gate)?;
    let mut figures = Figures { registry, stages };
    figures.of_sources();
    figures.of_views(engine.meters().staleness().as_secs_f64());
    figures.of_sinks();
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &figures.registry)
        .map_err(Error::internal)?;
    Ok(text)
}

fn register_server(registry: &mut Registry, gate: &Gate) -> Result<()> {
    let (engine, meters) = (&gate.engine, gate.engine.meters());
    for (name, help, histogram) in [
        ("epoch_seconds", "Time to take in and compute an epoch", &meters.epochs),
        ("commit_seconds", "Time to make an epoch durable", &meters.commits),
        ("view_latency_seconds", "From an epoch's oldest input to the views", &meters.to_view),
        ("sink_latency_seconds", "From a change in a view to its delivery", &meters.to_sink),
    ] {
        registry.register(name, help, histogram.clone());
    }
    let (space, can_write) =
        (engine.disk().space()?, engine.failure().is_none() && engine.disk().check_room().is_ok());
    for (name, help, value) in [
        ("writable", "1 while writes are taken", Some(can_write.into())),
        ("sessions", "Open sessions", Some(count_sessions(None) as u64)),
        ("max_sessions", "--max-connections", Some(gate.max_connections as u64)),
        ("disk_free_bytes", "Room on the disk of the data directory", Some(space.free)),
        ("disk_size_bytes", "The size of that disk", Some(space.total)),
        ("memory_bytes", "Resident memory", resident_bytes()),
        ("memory_limit_bytes", "--memory-limit", Some(engine.memory().0 as u64)),
        (
            "open_files",
            "Open files and sockets",
            std::fs::read_dir("/proc/self/fd").ok().map(|it| it.count() as u64),
        ),
    ] {
        value
            .into_iter()
            .for_each(|value| registry.register(name, help, ConstGauge::new(value as i64)));
    }
    Ok(())
}

fn register_nodes(registry: &mut Registry, gate: &Gate) -> Result<()> {
    type Figure = fn(&NodeFigures) -> Option<f64>;
    let (nodes, label) = (gate.engine.nodes()?, |it: &NodeFigures| [("node", it.node.to_string())]);
    let gauges: [(_, _, Figure); 4] = [
        ("node_vnodes", "How many of the 256 it owns", |it| Some(it.vnodes.len() as f64)),
        ("node_stored_bytes", "About what its state takes on disk", |it| {
            Some(it.stored_bytes as f64)
        }),
        ("node_disk_free_bytes", "Room on its disk", |it| Some(it.disk_free_bytes as f64)),
        ("node_memory_bytes", "Its resident memory", |it| it.memory_bytes.map(|it| it as f64)),
    ];
    for (name, help, of) in gauges {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        nodes
            .iter()
            .for_each(|it| _ = of(it).map(|value| family.get_or_create(&label(it)).set(value)));
        registry.register(name, help, family);
    }
    let counters: [(_, _, Figure); 3] = [
        ("node_cpu_seconds", "The processor time of its process", |it| it.cpu_seconds),
        ("node_sent_bytes", "Sent to other nodes", |it| Some(it.sent_bytes as f64)),
        ("node_received_bytes", "Received from other nodes", |it| Some(it.received_bytes as f64)),
    ];
    for (name, help, of) in counters {
        let family = Family::<Labels, Counter<f64, AtomicU64>>::default();
        nodes
            .iter()
            .for_each(|it| _ = of(it).map(|value| family.get_or_create(&label(it)).inc_by(value)));
        registry.register(name, help, family);
    }
    if let Some(state) = gate.engine.checkpoints().map(|it| it.state()) {
        let failing = ConstGauge::new(i64::from(state.error.is_some()));
        registry.register("checkpoint_failing", "1 while no checkpoint can be stored", failing);
        let behind = gate.engine.epoch().saturating_sub(state.epoch()) as i64;
        registry.register(
            "checkpoint_lag_epochs",
            "Epochs that are in none",
            ConstGauge::new(behind),
        );
    }
    Ok(())
}

type Labels = [(&'static str, String); 1];

/// The figures that each object has, under its name.
struct Figures {
    registry: Registry,
    stages: Vec<Stage>,
}

/// A figure of the stages of one kind: `of!(Source { rejected, .. } => Some(*rejected))`.
macro_rules! of {
    ($kind:ident $fields:tt => $figure:expr) => {
        |stage: &Stage| match &stage.kind {
            StageKind::$kind $fields => $figure,
            _ => None,
        }
    };
}

impl Figures {
    fn of_sources(&mut self) {
        let is_source = |stage: &Stage| matches!(stage.kind, StageKind::Source { .. });
        self.counter("source_rows", "Rows read", |it| it.changes.filter(|_| is_source(it)));
        self.counter(
            "source_rejected_rows",
            "Messages that gave no row",
            of!(Source { rejected, .. } => Some(*rejected)),
        );
        self.gauge(
            "source_lag_messages",
            "Offsets of its topic yet to be read",
            of!(Source { lag_messages, .. } => *lag_messages),
        );
        self.gauge(
            "source_lag_bytes",
            "Postgres's log that is yet to be read",
            of!(Source { lag_bytes, .. } => *lag_bytes),
        );
        self.gauge("source_failing", "1 while it has an error", |it| {
            is_source(it).then(|| fails(it))
        });
        let is_table = |stage: &Stage| stage.health.object.as_table().is_some();
        self.gauge("table_stored_bytes", "About what it takes on disk", |it| {
            is_table(it).then_some(it.stored_bytes)
        });
    }

    fn of_views(&mut self, staleness: f64) {
        let is_view = |stage: &Stage| matches!(stage.kind, StageKind::View { .. });
        self.counter("view_changes", "Changes to its rows", |it| {
            it.changes.filter(|_| is_view(it))
        });
        self.counter(
            "view_errors",
            "Expressions that failed and gave NULL",
            of!(View { errors, .. } => Some(*errors)),
        );
        self.gauge("view_stored_bytes", "About what its rows and state take on disk", |it| {
            is_view(it).then_some(it.stored_bytes)
        });
        self.gauge(
            "view_cache_bytes",
            "Its state in memory",
            of!(View { cached_bytes, .. } => Some(*cached_bytes)),
        );
        self.gauge("view_failing", "1 while it has an error", |it| is_view(it).then(|| fails(it)));
        self.real(
            "view_load_ratio",
            "How much it has loaded, while it loads",
            of!(View { progress, .. } => *progress),
        );
        let help = "The age of the oldest input that has been read and is not in it";
        self.real("view_staleness_seconds", help, |it| {
            (is_view(it) && it.health.state == "running").then_some(staleness)
        });
    }

    fn of_sinks(&mut self) {
        let is_sink = |stage: &Stage| matches!(stage.kind, StageKind::Sink { .. });
        self.counter("sink_changes", "Changes given to it", |it| {
            it.changes.filter(|_| is_sink(it))
        });
        self.counter(
            "sink_commits",
            "Deliveries",
            of!(Sink { figures, .. } => Some(figures.deliveries)),
        );
        self.counter(
            "sink_failures",
            "Attempts that failed",
            of!(Sink { figures, .. } => Some(figures.failures)),
        );
        self.counter(
            "sink_errors",
            "Expressions that failed and gave NULL",
            of!(Sink { errors, .. } => Some(*errors)),
        );
        self.gauge(
            "sink_pending_bytes",
            "Changes that it has yet to deliver",
            of!(Sink { pending_bytes, .. } => Some(*pending_bytes)),
        );
        self.gauge("sink_stored_bytes", "About what its state takes on disk", |it| {
            is_sink(it).then_some(it.stored_bytes)
        });
        self.gauge(
            "sink_cache_bytes",
            "Its state in memory",
            of!(Sink { cached_bytes, .. } => Some(*cached_bytes)),
        );
        self.gauge("sink_failing", "1 while it has an error", |it| is_sink(it).then(|| fails(it)));
        self.gauge(
            "sink_data_files",
            "Of its Iceberg table",
            of!(Sink { figures, .. } => figures.files.map(|it| it.data_files)),
        );
        self.gauge(
            "sink_delete_files",
            "Of its Iceberg table",
            of!(Sink { figures, .. } => figures.files.map(|it| it.delete_files)),
        );
        self.gauge(
            "sink_snapshots",
            "Of its Iceberg table",
            of!(Sink { figures, .. } => figures.files.map(|it| it.snapshots)),
        );
        self.real(
            "sink_lag_seconds",
            "The age of its oldest pending change",
            of!(Sink { figures, .. } => Some(figures.lag().as_secs_f64())),
        );
    }

    fn counter(&mut self, name: &'static str, help: &str, of: impl Fn(&Stage) -> Option<u64>) {
        let family = Family::<Labels, Counter>::default();
        self.each(name, of)
            .for_each(|(labels, value)| _ = family.get_or_create(&labels).inc_by(value));
        self.registry.register(name, help, family);
    }

    fn gauge(&mut self, name: &'static str, help: &str, of: impl Fn(&Stage) -> Option<u64>) {
        let family = Family::<Labels, Gauge>::default();
        self.each(name, of)
            .for_each(|(labels, value)| _ = family.get_or_create(&labels).set(value as i64));
        self.registry.register(name, help, family);
    }

    fn real(&mut self, name: &'static str, help: &str, of: impl Fn(&Stage) -> Option<f64>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        self.each(name, of)
            .for_each(|(labels, value)| _ = family.get_or_create(&labels).set(value));
        self.registry.register(name, help, family);
    }

    /// The label is the first word of the metric's name. The encoder writes its value as it is given.
    fn each<T>(
        &self,
        metric: &'static str,
        of: impl Fn(&Stage) -> Option<T>,
    ) -> impl Iterator<Item = (Labels, T)> {
        let label = metric.split('_').next().unwrap_or(metric);
        self.stages.iter().filter_map(move |stage| {
            let name =
                stage.health.name.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            Some(([(label, name)], of(stage)?))
        })
    }
}

fn fails(stage: &Stage) -> u64 {
    stage.health.error.is_some().into()
}
