//! The HTTP port: the built-in Iceberg catalog, metrics and health checks.

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use frazil_types::{Error, Result};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use crate::engine::{Engine, Health, Status};

pub async fn serve(listener: TcpListener, engine: Engine) {
    let router = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .with_state(engine.clone())
        .nest("/iceberg", frazil_lakehouse::rest_router(engine.builtin_catalog()));
    if let Err(error) = axum::serve(listener, router).await {
        tracing::error!("the HTTP port has closed: {error}");
    }
}

async fn readiness(State(engine): State<Engine>) -> (StatusCode, String) {
    match engine.failure() {
        None => (StatusCode::OK, "ok\n".into()),
        Some(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")),
    }
}

async fn metrics(State(engine): State<Engine>) -> Response {
    const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    match engine.status().and_then(|status| render(&status)) {
        Ok(text) => ([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")).into_response(),
    }
}

type Labels = [(&'static str, String); 1];

/// Every figure is of one committed epoch, so counters do not start again with the server.
fn render(status: &Status) -> Result<String> {
    let epochs = Counter::<u64>::default();
    let [read, rejected] = [(); 2].map(|()| Family::<Labels, Counter>::default());
    let pending = Family::<Labels, Gauge>::default();
    epochs.inc_by(status.epoch);
    for source in &status.sources {
        let labels = label("source", &source.health);
        read.get_or_create(&labels).inc_by(source.rows_read as u64);
        rejected.get_or_create(&labels).inc_by(source.rows_rejected as u64);
    }
    for sink in &status.sinks {
        pending.get_or_create(&label("sink", &sink.health)).set(sink.pending_bytes as i64);
    }

    let mut registry = Registry::with_prefix("frazil");
    registry.register("epochs", "Epochs committed", epochs);
    registry.register("source_rows", "Rows read from a source", read);
    registry.register("source_rejected_rows", "Messages of a source that gave no row", rejected);
    registry.register("sink_pending_bytes", "Changes that a sink has yet to deliver", pending);
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).map_err(Error::internal)?;
    Ok(text)
}

/// The encoder writes a label's value as it is given, so a quoted name must be escaped here.
fn label(key: &'static str, of: &Health) -> Labels {
    [(key, of.name.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))]
}
