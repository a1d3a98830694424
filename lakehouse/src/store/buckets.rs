//! A store's clients, one for each bucket. They are kept, because a new one must find its keys
//! again, and replaced when vended keys are half way to their end.

use std::collections::HashMap;
use std::time::Duration;

use frazil_types::Result;
use futures::future::BoxFuture;
use opendal::Operator;
use opendal::layers::{RetryEvent, RetryLayer, TimeoutLayer};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::location::{Bucket, split};
use super::{OrCannot, Properties, cause, settings};

/// Four retries end within 3 s, so that `CREATE` can say why a store fails.
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(200);
const RETRIES: usize = 4;
/// For one read, or one part of an upload.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(60);
const SOONEST_RENEWAL: Duration = Duration::from_millis(250);
const LATEST_RENEWAL: Duration = Duration::from_secs(3600);

/// Asks the catalog for a store's settings again.
pub type Renew = Box<dyn Fn() -> BoxFuture<'static, Result<Properties>> + Send + Sync>;

pub struct Buckets {
    renew: Option<Renew>,
    lease: Mutex<Lease>,
}

struct Lease {
    settings: Properties,
    renew_at: Instant,
    ends_at: Instant,
    clients: HashMap<Bucket, Operator>,
}

impl Lease {
    fn new(settings: Properties) -> Self {
        let lifetime = settings::lifetime(&settings).clamp(2 * SOONEST_RENEWAL, 2 * LATEST_RENEWAL);
        let (renew_at, ends_at) = (Instant::now() + lifetime / 2, Instant::now() + lifetime);
        Self { settings, renew_at, ends_at, clients: HashMap::new() }
    }
}

impl Buckets {
    pub fn new(settings: Properties, renew: Option<Renew>) -> Self {
        Self { renew, lease: Mutex::new(Lease::new(settings)) }
    }

    pub async fn settings(&self) -> Properties {
        self.lease.lock().await.settings.clone()
    }

    /// The client for a location, and the path that it knows the location by.
    pub async fn find<'a>(&self, location: &'a str) -> Result<(Operator, &'a str)> {
        let (bucket, path) = split(location)?;
        let mut lease = self.lease.lock().await;
        if let Some(renew) = &self.renew
            && Instant::now() >= lease.renew_at
        {
            match renew().await {
                Ok(settings) => *lease = Lease::new(settings),
                Err(error) if Instant::now() >= lease.ends_at => return Err(error),
                // The old keys still work.
                Err(_) => lease.renew_at = Instant::now() + (lease.ends_at - Instant::now()) / 2,
            }
        }
        if let Some(client) = lease.clients.get(&bucket) {
            return Ok((client.clone(), path));
        }
        let client = settings::connect(&bucket, &lease.settings).or_cannot("open", location)?;
        let retries = RetryLayer::new()
            .with_min_delay(FIRST_RETRY_DELAY)
            .with_max_times(RETRIES)
            // The default logs the URL, which may hold a token.
            .with_notify(|event: RetryEvent<'_>| {
                tracing::debug!("a request to a store is tried again: {}", cause(event.err));
            });
        let timeouts = TimeoutLayer::new().with_io_timeout(TRANSFER_TIMEOUT);
        let client = client.layer(timeouts).layer(retries);
        lease.clients.insert(bucket, client.clone());
        Ok((client, path))
    }
}
