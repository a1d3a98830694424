//! Bearer tokens for the HTTP port: `role.expiry.signature`.
//!
//! None is stored. The signature covers the role's password, so a new one ends them all.

use std::net::IpAddr;

use aws_lc_rs::hmac;
use frazil_planner::catalog::ObjectId;
use frazil_types::{Error, MICROS_PER_SECOND, Result, SqlState, now_micros};

use super::Gate;

pub const TOKEN_SECONDS: i64 = 3600;

pub fn has_token_form(text: &str) -> bool {
    text.split_once('.').is_some_and(|(role, _)| role.parse::<u32>().is_ok())
}

impl Gate {
    pub fn issue_token(&self, role: ObjectId) -> String {
        let claim = format!("{}.{}", role.0, now_micros() / MICROS_PER_SECOND + TOKEN_SECONDS);
        let signature = hmac::sign(&self.engine.signing_key("token"), &self.signed(role, &claim));
        format!("{claim}.{}", hex::encode(signature))
    }

    pub fn check_token(&self, token: &str, peer: IpAddr) -> Result<ObjectId> {
        let holder = || {
            let (claim, signature) = token.rsplit_once('.')?;
            let (role, expiry) = claim.split_once('.')?;
            let (role, signature) = (ObjectId(role.parse().ok()?), hex::decode(signature).ok()?);
            hmac::verify(&self.engine.signing_key("token"), &self.signed(role, claim), &signature)
                .ok()?;
            let catalog = self.engine.catalog();
            let (object, role) = catalog.role(role)?;
            let is_valid = expiry.parse::<i64>().ok()? > now_micros() / MICROS_PER_SECOND
                && (role.password.is_some() || self.is_open_to(peer));
            is_valid.then(|| object.name.clone())
        };
        let invalid =
            || Error::new(SqlState::InvalidAuthorization, "the token is not valid, or has expired");
        self.admit(&holder().ok_or_else(invalid)?)
    }

    fn signed(&self, role: ObjectId, claim: &str) -> Vec<u8> {
        let catalog = self.engine.catalog();
        let password = catalog.role(role).and_then(|(_, role)| role.password.as_ref());
        format!("{claim} {}", password.map_or("", |it| &it.0)).into()
    }
}
