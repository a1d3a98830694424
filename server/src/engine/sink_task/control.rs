//! How sessions reach the thread of a sink: to read its figures, and to give it commands.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use frazil_connectors::{FileCounts, SinkCheck, Vacuum};
use frazil_planner::catalog::{Object, ObjectId};
use frazil_types::{Error, Result, SqlState};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::engine::snapshot::Snapshot;
use crate::engine::{Engine, Transaction};

/// Unless a sink has a limit of its own.
const OUTBOX_LIMIT: u64 = 1 << 30;

pub type Reply<T> = oneshot::Sender<Result<T>>;

/// Each begins by delivering all that is committed.
pub enum Command {
    Flush(Reply<()>),
    Vacuum(Vacuum, Reply<()>),
    Verify(Reply<(Arc<Snapshot>, Box<dyn SinkCheck>)>),
}

/// What a sink's thread has seen since the server started.
#[derive(Clone, Default)]
pub struct SinkFigures {
    /// When the oldest change that is not yet delivered was first seen.
    pub behind_since: Option<Instant>,
    pub files: Option<FileCounts>,
    pub changes: Option<u64>,
    pub deliveries: u64,
    pub failures: u64,
    pub outbox_limit: Option<u64>,
    /// The message, and when it was.
    pub last_error: Option<(String, i64)>,
}

impl SinkFigures {
    pub fn lag(&self) -> Duration {
        self.behind_since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

pub struct Handle {
    pub commands: mpsc::UnboundedSender<Command>,
    pub figures: Arc<Mutex<SinkFigures>>,
}

/// The sinks that have a thread.
#[derive(Default)]
pub struct Sinks(pub(super) Mutex<HashMap<ObjectId, Handle>>);

impl Sinks {
    pub fn figures(&self, sink: ObjectId) -> SinkFigures {
        self.0.lock().get(&sink).map(|handle| handle.figures.lock().clone()).unwrap_or_default()
    }

    /// When the sink has this many bytes to deliver, the sources that lead to it wait.
    pub fn outbox_limit(&self, sink: ObjectId) -> u64 {
        let own = self.0.lock().get(&sink).and_then(|handle| handle.figures.lock().outbox_limit);
        own.unwrap_or(OUTBOX_LIMIT)
    }

    async fn ask<T>(&self, sink: &Object, command: impl FnOnce(Reply<T>) -> Command) -> Result<T> {
        let (reply, outcome) = oneshot::channel();
        if let Some(handle) = self.0.lock().get(&sink.id) {
            // If the thread has ended, the reply is dropped, and `outcome` tells.
            let _ = handle.commands.send(command(reply));
        } else {
            drop(reply);
        }
        outcome.await.unwrap_or_else(|_| Err(is_not_running(sink)))
    }
}

pub fn is_not_running(sink: &Object) -> Error {
    let message = format!("sink \"{}\" is not running", sink.name);
    Error::new(SqlState::ObjectNotInPrerequisiteState, message)
}

impl Engine {
    /// Waits until the sink has loaded, and has delivered all that is committed.
    pub async fn flush_sink(&self, sink: &Object) -> Result<()> {
        self.shared.sinks.ask(sink, Command::Flush).await
    }

    pub async fn vacuum_sink(&self, sink: &Object, is_full: bool) -> Result<()> {
        let vacuum = if is_full { Vacuum::CompactAndExpire } else { Vacuum::Expire };
        self.shared.sinks.ask(sink, |reply| Command::Vacuum(vacuum, reply)).await
    }

    /// A transaction in which to run the sink's query, and a check of what had been delivered at
    /// that same epoch.
    pub async fn verify_sink(&self, sink: &Object) -> Result<(Transaction, Box<dyn SinkCheck>)> {
        let (snapshot, check) = self.shared.sinks.ask(sink, Command::Verify).await?;
        Ok((Transaction::new(self.clone(), None, snapshot), check))
    }
}
