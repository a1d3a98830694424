//! The HTTP port: the console and its SQL, the built-in Iceberg catalog, metrics and health checks.
//!
//! Every route but the health checks and the one that gives out tokens lies behind `login.rs`.

mod console;
mod lake;
mod listener;
mod login;
mod metrics;
mod sql;

use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use frazil_types::{Error, SqlState};
use rustls::ServerConfig;
use serde_json::json;

use self::listener::{Listener, Peer};
use crate::access::Gate;
use crate::door::Door;

pub async fn serve(door: Door, gate: Gate) {
    let catalog = frazil_lakehouse::rest_router(gate.engine.builtin_catalog());
    let router = console::routes()
        .route("/sql", post(sql::run))
        .route("/metrics", get(metrics::serve))
        .nest_service("/iceberg", catalog.layer(from_fn_with_state(gate.clone(), lake::permit)))
        .layer(from_fn_with_state(gate.clone(), login::identify))
        .route("/iceberg/v1/oauth/tokens", post(lake::issue_token))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .with_state(gate.clone());
    let service = router.into_make_service_with_connect_info::<Peer>();
    if let Err(error) = axum::serve(Listener::new(door, gate.tls), service).await {
        tracing::error!("the HTTP port has closed: {error}");
    }
}

/// Tells every client `why` it cannot be served. Each must connect again, to reach whatever comes next.
pub async fn refuse_all(
    door: Door,
    tls: Option<Arc<ServerConfig>>,
    why: impl Fn() -> Error + Clone + Send + Sync + 'static,
) {
    let (close, why_not_ready) = ([(header::CONNECTION, "close")], why.clone());
    let not_ready = move || {
        std::future::ready((StatusCode::SERVICE_UNAVAILABLE, format!("{}\n", why_not_ready())))
    };
    let router = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(not_ready))
        .fallback(move || std::future::ready(Refusal(why())))
        .layer(axum::middleware::map_response(move |it: Response| {
            std::future::ready((close.clone(), it))
        }));
    drop(axum::serve(Listener::new(door, tls), router).await);
}

async fn readiness(State(gate): State<Gate>) -> (StatusCode, String) {
    match gate.engine.failure().or_else(|| gate.engine.disk().check_room().err()) {
        None => (StatusCode::OK, "ok\n".into()),
        Some(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")),
    }
}

/// An error, in the body that Iceberg's protocol gives them, with Postgres's fields added.
struct Refusal(Error);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (Self(error), code) = (&self, self.0.state.code());
        let (status, kind) = match &code[..2] {
            "28" => (StatusCode::UNAUTHORIZED, "NotAuthorizedException"),
            _ if error.state == SqlState::InsufficientPrivilege => {
                (StatusCode::FORBIDDEN, "ForbiddenException")
            }
            _ if matches!(error.state, SqlState::CannotConnectNow | SqlState::CrashShutdown) => {
                (StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailableException")
            }
            "53" => (StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailableException"),
            "58" | "XX" => (StatusCode::INTERNAL_SERVER_ERROR, "ServiceFailureException"),
            _ => (StatusCode::BAD_REQUEST, "BadRequestException"),
        };
        let body = json!({ "error": {
            "message": error.message, "type": kind, "code": status.as_u16(),
            "sqlstate": code, "detail": error.detail, "hint": error.hint, "position": error.position,
        }});
        let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"Frazil\", charset=\"UTF-8\"")];
        (status, (status == StatusCode::UNAUTHORIZED).then_some(challenge), Json(body))
            .into_response()
    }
}
