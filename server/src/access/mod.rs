//! Who may come in, on either port. What they may then do is the planner's business.
//!
//! A role that has a password must always prove it. One that has none is let in only while the server
//! is open: to this machine until root has a password, or to everyone by `--insecure-no-password`.

mod scram;
mod token;

use std::net::IpAddr;
use std::sync::Arc;

use aws_lc_rs::hmac;
use frazil_planner::catalog::{Catalog, ObjectId, ROOT, ROOT_NAME, Role, Verifier};
use frazil_types::{Error, Result, SqlState, now_micros};
use rustls::ServerConfig;

pub use self::scram::{Exchange, MECHANISM, Secret};
pub use self::token::{TOKEN_SECONDS, has_token_form};
use crate::engine::Engine;
use crate::query::QueryRunner;
use crate::session::{Session, count_sessions};

/// Sessions beyond `--max-connections` that only a superuser may have.
const RESERVED_SESSIONS: usize = 3;

#[derive(Clone)]
pub struct Gate {
    pub engine: Engine,
    pub runner: QueryRunner,
    pub tls: Option<Arc<ServerConfig>>,
    pub is_open_to_all: bool,
    pub max_connections: usize,
}

impl Gate {
    pub fn is_open_to(&self, peer: IpAddr) -> bool {
        self.is_open_to_all
            || peer.to_canonical().is_loopback() && !has_root_password(&self.engine.catalog())
    }

    /// What a client must prove that it knows, if anything. A name that cannot come in gets a secret that
    /// nothing fits, so that it looks like any other.
    pub fn challenge(&self, name: &str, peer: IpAddr) -> Option<Secret> {
        let catalog = self.engine.catalog();
        let password = catalog.role_named(name).ok().and_then(|(_, role)| role.password.as_ref());
        if password.is_none() && self.is_open_to(peer) {
            return None;
        }
        let decoy =
            || Secret::decoy(hmac::sign(&self.engine.signing_key("decoy"), name.as_bytes()));
        Some(password.and_then(Secret::parse).unwrap_or_else(decoy))
    }

    /// For a client that has met its challenge.
    pub fn admit(&self, name: &str) -> Result<ObjectId> {
        let catalog = self.engine.catalog();
        let refused = |why: &str| {
            Error::new(SqlState::InvalidAuthorization, format!("role \"{name}\" {why}"))
        };
        let (object, role) = catalog.role_named(name).map_err(|_| {
            refused("does not exist")
                .with_hint(format!("A new server has the user \"{ROOT_NAME}\"."))
        })?;
        if has_expired(role) {
            return Err(wrong_password(name).with_detail("The password has expired."));
        }
        role.can_log_in.then_some(object.id).ok_or_else(|| refused("is not permitted to log in"))
    }

    /// For a client that sends the password itself.
    pub async fn check_password(
        &self,
        name: &str,
        password: String,
        peer: IpAddr,
    ) -> Result<ObjectId> {
        if let Some(secret) = self.challenge(name, peer)
            && !tokio::task::spawn_blocking(move || secret.fits(&password))
                .await
                .map_err(Error::internal)?
        {
            return Err(refuse_password(name, peer));
        }
        self.admit(name)
    }

    pub fn open_session(&self, user: ObjectId, database: &str) -> Result<Session> {
        let session = Session::new(self.engine.clone(), self.runner.clone(), user, database)?;
        let catalog = self.engine.catalog();
        let role = catalog.role(user).map(|(_, role)| role).filter(|role| !role.is_superuser);
        let too_many = |message: String| Err(Error::new(SqlState::TooManyConnections, message));
        if count_sessions(None) > self.max_connections + role.map_or(RESERVED_SESSIONS, |_| 0) {
            return too_many("sorry, too many clients already".into());
        } else if let Some(limit) = role.and_then(|role| role.connection_limit)
            && count_sessions(Some(user)) > limit as usize
        {
            return too_many(format!(
                "too many connections for role \"{}\"",
                catalog.role_name(user)
            ));
        }
        session.describe_setting("max_connections", &self.max_connections.to_string())?;
        session.describe_setting("ssl", if self.tls.is_some() { "on" } else { "off" })?;
        Ok(session)
    }

    /// Does nothing if that is its password already, so that tokens outlast a restart.
    pub async fn set_root_password(&self, password: &str) -> Result<()> {
        let mut transaction = self.engine.begin_exclusive(&[]).await?;
        let catalog = transaction.catalog().clone();
        let (root, role) = catalog.role(ROOT).ok_or_else(|| Error::corrupt("there is no root"))?;
        if !role.password.as_ref().and_then(Secret::parse).is_some_and(|it| it.fits(password))
            || has_expired(role)
        {
            let role =
                Role { password: Some(Verifier::of(password)), valid_until: None, ..role.clone() };
            transaction.replace(Arc::new(root.with_role(role)))?;
        }
        transaction.commit().await.map(drop)
    }
}

pub fn has_root_password(catalog: &Catalog) -> bool {
    catalog.role(ROOT).is_some_and(|(_, root)| root.password.is_some())
}

fn has_expired(role: &Role) -> bool {
    role.password.is_some() && role.valid_until.is_some_and(|end| end <= now_micros())
}

fn wrong_password(name: &str) -> Error {
    Error::new(
        SqlState::InvalidPassword,
        format!("password authentication failed for user \"{name}\""),
    )
}

pub fn refuse_password(name: &str, peer: IpAddr) -> Error {
    tracing::warn!(user = ?name, %peer, "password authentication failed");
    wrong_password(name)
}
