//! Finds out who sent a request, and keeps out those that a page on another site has caused.
//!
//! A browser sends a request for any page that asks, with the password that it remembers and from
//! inside the machine. So one that changes anything must come from this origin. And where no password
//! is asked for, the host must be one whose name no one else can point here.

use std::net::IpAddr;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, header};
use axum::middleware::Next;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use frazil_planner::catalog::{ObjectId, ROOT_NAME, denied};
use frazil_types::{Error, Result, SqlState};

use super::{Peer, Refusal};
use crate::access::{Gate, has_token_form};

/// The role that a request is made as.
#[derive(Clone, Copy)]
pub struct User(pub ObjectId);

pub async fn identify(
    State(gate): State<Gate>,
    ConnectInfo(Peer(peer)): ConnectInfo<Peer>,
    mut request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let headers = request.headers();
    check_origin(request.method(), headers)?;
    let user = match (bearer(headers), basic(headers)) {
        (Some(token), _) => gate.check_token(token, peer)?,
        (None, Some((name, password))) => log_in(&gate, &name, password, peer, headers).await?,
        (None, None) if gate.challenge(ROOT_NAME, peer).is_none() => {
            log_in(&gate, ROOT_NAME, String::new(), peer, headers).await?
        }
        (None, None) => {
            let message = "this server needs a user and a password, or a token";
            return Err(Error::new(SqlState::InvalidAuthorization, message).into());
        }
    };
    request.extensions_mut().insert(User(user));
    Ok(next.run(request).await)
}

pub async fn log_in(
    gate: &Gate,
    name: &str,
    password: String,
    peer: IpAddr,
    headers: &HeaderMap,
) -> Result<ObjectId> {
    // Other machines must use some name, so only a browser's is doubted once they are let in.
    let is_doubted = !gate.is_open_to_all || headers.contains_key(header::ORIGIN);
    if is_doubted && gate.challenge(name, peer).is_none() && !names_this_machine(headers) {
        return Err(denied("with no password, the host must be localhost or an IP address")
            .with_hint("Use that address, or give the user a password."));
    }
    gate.check_password(name, password, peer).await
}

fn text<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    headers.get(name)?.to_str().ok()
}

fn credentials<'h>(headers: &'h HeaderMap, scheme: &str) -> Option<&'h str> {
    let (given, credentials) = text(headers, "authorization")?.split_once(' ')?;
    given.eq_ignore_ascii_case(scheme).then(|| credentials.trim())
}

/// Some clients send a placeholder when they have no token, as PyIceberg does.
fn bearer(headers: &HeaderMap) -> Option<&str> {
    credentials(headers, "bearer").filter(|text| has_token_form(text))
}

pub fn basic(headers: &HeaderMap) -> Option<(String, String)> {
    let pair =
        String::from_utf8(BASE64_STANDARD.decode(credentials(headers, "basic")?).ok()?).ok()?;
    pair.split_once(':').map(|(name, password)| (name.to_owned(), password.to_owned()))
}

fn check_origin(method: &Method, headers: &HeaderMap) -> Result<()> {
    // A proxy may change the host, so the browser's own verdict comes first.
    let is_own = match (text(headers, "sec-fetch-site"), headers.get(header::ORIGIN)) {
        (Some(site), _) => matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => {
            let host = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
            host.is_some_and(|(_, host)| Some(host) == text(headers, "host"))
        }
        (None, None) => true,
    };
    (is_own || method.is_safe())
        .then_some(())
        .ok_or_else(|| denied("the request comes from another site"))
}

fn names_this_machine(headers: &HeaderMap) -> bool {
    let Some(host) = headers.get(header::HOST) else { return true };
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']).to_ascii_lowercase();
        host == "localhost" || host.ends_with(".localhost") || host.parse::<IpAddr>().is_ok()
    })
}
