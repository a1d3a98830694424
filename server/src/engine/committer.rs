//! Makes epochs durable, on a thread of its own, so that the next computes during the disk's sync.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;

use crossbeam_channel::{Sender, bounded};
use frazil_planner::catalog::Catalog;
use frazil_storage::{WriteSet, crash_point};
use frazil_types::{Epoch, Error, Result};
use tokio::sync::{oneshot, watch};

use super::Shared;
use super::snapshot::Snapshot;

/// An epoch that has been computed.
pub struct Sealed {
    pub epoch: Epoch,
    pub clock: i64,
    pub last_commit: u64,
    pub catalog: Arc<Catalog>,
    pub writes: WriteSet,
    pub waiters: Vec<oneshot::Sender<()>>,
}

pub struct Committer {
    epochs: Sender<Sealed>,
    thread: JoinHandle<()>,
}

impl Committer {
    pub fn start(shared: Arc<Shared>, publisher: watch::Sender<Arc<Snapshot>>) -> Result<Self> {
        // With no queue, writers that arrive during one sync all share the next.
        let (epochs, sealed) = bounded(0);
        let thread = super::spawn("committer", move || {
            for Sealed { epoch, clock, last_commit, catalog, writes, waiters } in sealed {
                crash_point("before-epoch-commit");
                let started = Instant::now();
                if let Err(error) = shared.disk.commit(&writes) {
                    // The operators are now ahead of the disk. Reads go on from the last snapshot.
                    return shared.mailbox.fail(error);
                }
                crash_point("after-epoch-commit");
                publisher.send_replace(Arc::new(Snapshot {
                    epoch,
                    clock,
                    last_commit,
                    catalog,
                    state: shared.store.snapshot(),
                    current: Arc::default(),
                }));
                shared.meters.note_commit(epoch, started.elapsed());
                for waiter in waiters {
                    // A client may have gone.
                    let _ = waiter.send(());
                }
            }
        })?;
        Ok(Self { epochs, thread })
    }

    /// Waits until the epoch before is committed, and no longer.
    pub fn commit(&self, epoch: Sealed) -> Result<()> {
        self.epochs.send(epoch).map_err(|_| Error::internal("the committer has stopped"))
    }

    /// Waits until the last epoch is committed.
    pub fn finish(self) -> Result<()> {
        drop(self.epochs);
        self.thread.join().map_err(|panic| frazil_dataflow::panic_error(&*panic))
    }
}
