//! The secret keys with which a second connection cancels what the first is running.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use rand::Rng;

use crate::session::Canceller;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct CancelKey {
    /// Stands for a Postgres backend's process id.
    pub id: i32,
    pub secret: Bytes,
}

#[derive(Clone, Default)]
pub struct CancelKeys(Arc<Mutex<HashMap<CancelKey, Canceller>>>);

/// Keeps a key valid until it is dropped.
pub struct Registration {
    keys: CancelKeys,
    pub key: CancelKey,
}

impl CancelKeys {
    pub fn register(&self, id: i32, canceller: Canceller, secret_bytes: usize) -> Registration {
        let mut secret = vec![0; secret_bytes];
        rand::rng().fill(secret.as_mut_slice());
        let key = CancelKey { id, secret: secret.into() };
        self.0.lock().insert(key.clone(), canceller);
        Registration { keys: self.clone(), key }
    }

    /// Does nothing if the key is wrong.
    pub fn cancel(&self, key: &CancelKey) {
        if let Some(canceller) = self.0.lock().get(key) {
            canceller.cancel();
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.keys.0.lock().remove(&self.key);
    }
}
