//! How the rest of the server asks the epoch loop for a change, and learns that it is durable.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use frazil_connectors::{Delivery, Offsets, Rejected};
use frazil_planner::catalog::{Catalog, Object, ObjectId};
use frazil_storage::{Run, WriteSet};
use frazil_types::{Error, Result, SqlState};
use tokio::sync::oneshot;

use super::records::OutboxProgress;
use super::time::Settled;

#[expect(clippy::large_enum_variant, reason = "nearly all are commits")]
pub enum Work {
    /// With what it did to the watermarks and the expiry of tables.
    Commit(Commit, Vec<Settled>),
    /// A sink has delivered this many bytes of its outbox.
    Delivered {
        sink: ObjectId,
        delivery: Delivery,
        bytes: u64,
    },
    /// The sender only wants to know when all before it is committed.
    Nothing,
    Stop,
}

pub type TableChanges = Vec<(ObjectId, super::Held)>;

/// A transaction that has passed its checks.
pub struct Commit {
    pub number: u64,
    /// The catalog after it.
    pub catalog: Arc<Catalog>,
    pub catalog_changes: Vec<CatalogChange>,
    /// Its writes to tables, and the same again as changes for the views.
    pub runs: Vec<Arc<Run>>,
    pub changes: TableChanges,
    /// In the place of `runs`, if they were too many for memory.
    pub spilled: WriteSet,
    pub receipt: Option<Receipt>,
}

/// Where the rows of a commit came from, if not from a statement.
pub enum Receipt {
    /// A table's connector, which could not use these messages.
    Read { table: ObjectId, rejected: Vec<Rejected> },
    /// A sink into a table, as in [`Work::Delivered`].
    Delivered { sink: ObjectId, delivery: Delivery, bytes: u64 },
}

pub enum CatalogChange {
    Create {
        object: Arc<Object>,
        encoded: Vec<u8>,
        start: Start,
    },
    /// `offsets` are where a source goes on, if not where it is.
    Replace {
        object: Arc<Object>,
        encoded: Vec<u8>,
        offsets: Option<Offsets>,
    },
    Drop(ObjectId),
}

/// What `CREATE` learned from outside, for the object to start with.
pub enum Start {
    /// The object does not run.
    Nothing,
    Source(Offsets),
    /// Where a table's connector begins.
    Table(Offsets),
    /// `backlogs` has the present end of each source that the view reads.
    View {
        backlogs: HashMap<ObjectId, Offsets>,
        outbox: Option<OutboxProgress>,
    },
}

pub struct Request {
    pub work: Work,
    pub committed: oneshot::Sender<()>,
}

pub struct Mailbox {
    requests: Sender<Request>,
    doorbell: Sender<()>,
    failure: Arc<OnceLock<Error>>,
}

/// The loop's end of the mailbox.
pub struct Inbox {
    pub requests: Receiver<Request>,
    /// Rings when there may be something to do, be it a request or a source's batch.
    pub doorbell: Receiver<()>,
}

impl Mailbox {
    pub fn new() -> (Self, Inbox) {
        let ((send, requests), (ring, doorbell)) = (unbounded(), bounded(1));
        (
            Self { requests: send, doorbell: ring, failure: Arc::default() },
            Inbox { requests, doorbell },
        )
    }

    /// Queues the work at once. The future ends when its epoch is committed and can be read.
    pub fn send(&self, work: Work) -> impl Future<Output = Result<()>> + use<> {
        let (committed, outcome) = oneshot::channel();
        // If the loop has ended, the request is dropped, and `outcome` tells.
        let _ = self.requests.send(Request { work, committed });
        self.ring();
        let failure = self.failure.clone();
        async move { outcome.await.map_err(|_| failure.get().cloned().unwrap_or_else(shutting_down)) }
    }

    pub fn ring(&self) {
        // It is full if it is ringing already.
        let _ = self.doorbell.try_send(());
    }

    pub fn fail(&self, error: Error) {
        tracing::error!("no more writes until the server is restarted: {error}");
        self.close(error.with_hint("Writes are refused until the server is restarted."));
    }

    /// Says what to tell those whose work will not be committed.
    pub fn close(&self, error: Error) {
        self.failure.get_or_init(|| error);
    }

    pub fn failure(&self) -> Option<Error> {
        self.failure.get().cloned()
    }
}

pub fn shutting_down() -> Error {
    Error::new(SqlState::AdminShutdown, "the server is shutting down")
}
