//! Readers that take turns at the ranges of a table, so that these can be committed in their order.
//! One on another node sends its rows to the first, which writes all tables.

use frazil_types::{Error, Result};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::Change;
use crate::Line;

const BATCHES_AHEAD: usize = 8;

/// `None` ends a range.
pub type Copied = Result<Option<Change>>;

/// Its readers end when it is dropped.
#[derive(Default)]
pub struct Turns {
    readers: JoinSet<()>,
    queues: Vec<mpsc::Receiver<Copied>>,
    turn: usize,
}

impl Turns {
    pub fn add<F>(&mut self, read: impl FnOnce(mpsc::Sender<Copied>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (out, queue) = mpsc::channel(BATCHES_AHEAD);
        self.readers.spawn(read(out));
        self.queues.push(queue);
    }

    /// After the end of a range it is the next reader's turn.
    pub async fn next(&mut self) -> Copied {
        let ended = || Error::internal("a reader ended before its range");
        let queue = self.queues.get_mut(self.turn).ok_or_else(ended)?;
        let change = queue.recv().await.ok_or_else(ended)??;
        if change.is_none() {
            self.turn = (self.turn + 1) % self.queues.len();
        }
        Ok(change)
    }
}

/// Sends all that `read` copies to the first node.
pub async fn send_copied<F: Future<Output = ()>>(
    line: &mut Line,
    read: impl FnOnce(mpsc::Sender<Copied>) -> F,
) -> Result<()> {
    let (out, mut queue) = mpsc::channel(1);
    let sending = async move {
        while let Some(copied) = queue.recv().await {
            line.send(&copied).await?;
        }
        Ok(())
    };
    tokio::join!(read(out), sending).1
}

pub fn warn_of_idle_node(node: usize, error: &Error) {
    tracing::warn!("node {node} takes no part in a load: {error}");
}
