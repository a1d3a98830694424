//! The HTTP port: the console and its SQL, the built-in Iceberg catalog, metrics and health checks.
//!
//! Every route but the health checks and the one that gives out tokens lies behind `login.rs`.

mod console;
mod lake;
mod listener;
mod login;
mod metrics;
mod sql;

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use frazil_types::{Error, SqlState};
use serde_json::json;
use tokio::net::TcpListener;

use self::listener::{Listener, Peer};
use crate::access::Gate;

pub async fn serve(listener: TcpListener, gate: Gate) {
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
    if let Err(error) = axum::serve(Listener::new(listener, gate.tls), service).await {
        tracing::error!("the HTTP port has closed: {error}");
    }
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
