//! Keeps keys and tokens out of errors, which may quote whatever a server sent back.

use std::collections::BTreeSet;

use frazil_types::Error;
use iceberg::io::{S3_ACCESS_KEY_ID, S3_SECRET_ACCESS_KEY, S3_SESSION_TOKEN};

use crate::store::Properties;

/// Hiding anything shorter would garble ordinary words, and reveal it by doing so.
const MIN_BYTES: usize = 6;
pub const KEY_SETTINGS: [&str; 3] = [S3_ACCESS_KEY_ID, S3_SECRET_ACCESS_KEY, S3_SESSION_TOKEN];
const KEY_VARIABLES: [&str; 2] = ["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];

#[derive(Default)]
pub struct Secrets {
    fixed: BTreeSet<String>,
    /// Replaced at each load of the table, since a catalog may vend new ones each time.
    storage_keys: Vec<String>,
}

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        self.fixed.insert(secret.to_owned());
    }

    pub fn set_storage_keys(&mut self, storage: &Properties) {
        let given = KEY_SETTINGS.iter().filter_map(|name| storage.get(*name).cloned());
        let inherited = KEY_VARIABLES.iter().filter_map(|name| std::env::var(name).ok());
        self.storage_keys = given.chain(inherited).collect();
    }

    /// Details and hints are Frazil's own words, so only the message needs this.
    pub fn hide_in(&self, error: Error) -> Error {
        let secrets = self.fixed.iter().chain(&self.storage_keys);
        let message = (secrets.filter(|secret| secret.len() >= MIN_BYTES))
            .fold(error.message.clone(), |message, secret| message.replace(secret, "[hidden]"));
        if message == error.message { error } else { Error::new(error.state, message) }
    }
}
