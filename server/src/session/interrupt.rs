//! Stops a running statement when the client cancels it or `statement_timeout` passes.
//!
//! Only work that can be abandoned is guarded. A commit is not: its outcome is always reported.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use frazil_types::{Error, Result, SqlState};
use futures::FutureExt;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until};

/// Cancels what a session is running, from any task.
#[derive(Clone)]
pub struct Canceller {
    cancels: watch::Sender<()>,
    ends: Arc<Notify>,
}

impl Canceller {
    pub fn cancel(&self) {
        self.cancels.send_replace(());
    }

    /// Also has the connection closed.
    pub fn terminate(&self) {
        self.cancel();
        self.ends.notify_one();
    }

    pub async fn terminated(&self) {
        self.ends.notified().await;
    }
}

pub struct Interrupt {
    canceller: Canceller,
    cancels: watch::Receiver<()>,
    deadline: Option<Instant>,
}

impl Interrupt {
    pub fn new() -> Self {
        let (sender, cancels) = watch::channel(());
        Self {
            canceller: Canceller { cancels: sender, ends: Arc::default() },
            cancels,
            deadline: None,
        }
    }

    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }

    pub fn forget_cancel(&mut self) {
        self.cancels.mark_unchanged();
    }

    pub fn start_clock(&mut self, timeout: Option<Duration>) {
        self.deadline = timeout.map(|timeout| Instant::now() + timeout);
    }

    /// Lets other tasks run between two steps of long work, and fails if it is interrupted.
    pub async fn pause(&mut self) -> Result<()> {
        self.guard(tokio::task::yield_now().map(Ok)).await
    }

    /// Runs `work`, or drops it at the first interruption.
    pub async fn guard<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let cause = tokio::select! {
            biased;
            _ = self.cancels.changed() => "user request",
            () = expiry(self.deadline) => "statement timeout",
            result = work => return result,
        };
        Err(Error::new(SqlState::QueryCanceled, format!("canceling statement due to {cause}")))
    }
}

async fn expiry(deadline: Option<Instant>) {
    match deadline {
        // Timers fire late on a busy runtime, so the clock is read as well.
        Some(deadline) if deadline <= Instant::now() => {}
        Some(deadline) => sleep_until(deadline).await,
        None => pending().await,
    }
}
