//! Users of the built-in Iceberg catalog: their tokens, and what they may do there.

use std::sync::Arc;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Form, Json};
use frazil_lakehouse::Permit;
use frazil_planner::catalog::{Catalog, DEFAULT_DATABASE, ObjectId, Privilege};
use serde::Deserialize;
use serde_json::json;

use super::login::{User, basic, log_in};
use super::{Peer, Refusal};
use crate::access::{Gate, TOKEN_SECONDS};

const ACCESS_TOKEN: &str = "urn:ietf:params:oauth:token-type:access_token";

struct Client(Arc<Catalog>, ObjectId);

impl Permit for Client {
    fn may_use_table(&self, namespace: &str, name: &str, writes: bool) -> bool {
        self.0.rights(self.1).may_use_lake_table(namespace, name, writes)
    }

    fn may_change_namespace(&self, namespace: &str) -> bool {
        self.0.rights(self.1).may_create_in_lake(namespace)
    }
}

pub async fn permit(
    State(gate): State<Gate>,
    Extension(User(user)): Extension<User>,
    mut request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let catalog = gate.engine.catalog();
    if let Some(database) = catalog.database(DEFAULT_DATABASE) {
        catalog.rights(user).require(Privilege::Connect, database)?;
    }
    request.extensions_mut().insert::<Arc<dyn Permit>>(Arc::new(Client(catalog, user)));
    Ok(next.run(request).await)
}

#[derive(Deserialize)]
pub struct TokenRequest {
    grant_type: String,
    client_id: Option<String>,
    client_secret: Option<String>,
    subject_token: Option<String>,
}

/// OAuth2, with a user as the client. Java's Iceberg renews a token by exchanging it.
pub async fn issue_token(
    State(gate): State<Gate>,
    ConnectInfo(Peer(peer)): ConnectInfo<Peer>,
    headers: HeaderMap,
    Form(request): Form<TokenRequest>,
) -> Response {
    let refusal = |status: StatusCode, error: &str, why: &str| {
        (status, Json(json!({ "error": error, "error_description": why }))).into_response()
    };
    let client = request.client_id.zip(request.client_secret).or_else(|| basic(&headers));
    let user = match (request.grant_type.as_str(), client, request.subject_token) {
        (_, Some((name, password)), _) => log_in(&gate, &name, password, peer, &headers).await,
        ("urn:ietf:params:oauth:grant-type:token-exchange", None, Some(token)) => {
            gate.check_token(&token, peer)
        }
        _ => {
            let why = "give a user as client_id, and its password as client_secret";
            return refusal(StatusCode::BAD_REQUEST, "invalid_request", why);
        }
    };
    let token = match user {
        Ok(user) => gate.issue_token(user),
        Err(error) => return refusal(StatusCode::UNAUTHORIZED, "invalid_client", &error.message),
    };
    let body = json!({
        "access_token": token, "token_type": "bearer", "expires_in": TOKEN_SECONDS,
        "issued_token_type": ACCESS_TOKEN,
    });
    ([(header::CACHE_CONTROL, "no-store")], Json(body)).into_response()
}
