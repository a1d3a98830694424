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
use super::snapshot::{Snapshot, whole};
use crate::cluster::Pin;

/// An epoch that has been computed.
pub struct Sealed {
    pub epoch: Epoch,
    pub clock: i64,
    pub last_commit: u64,
    pub catalog: Arc<Catalog>,
    /// In a cluster, this node's part.
    pub writes: WriteSet,
    pub pin: Option<Arc<Pin>>,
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
            for mut epoch in sealed {
                if let Err(error) = commit(&shared, &mut epoch, &publisher) {
                    // The operators are now ahead of the disk. Reads go on from the last snapshot.
                    return shared.fail(error);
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

/// After an error it leaves the waiters, who must not look for the cause before that is known.
fn commit(
    shared: &Shared,
    sealed: &mut Sealed,
    publisher: &watch::Sender<Arc<Snapshot>>,
) -> Result<()> {
    let Sealed { epoch, clock, last_commit, catalog, writes, pin, waiters } = sealed;
    let (started, cluster) = (Instant::now(), shared.cluster.as_ref().zip(pin.as_ref()));
    cluster.map_or(Ok(()), |(leader, _)| leader.await_prepared())?;
    crash_point("before-epoch-commit");
    shared.disk.commit(writes)?;
    crash_point("after-epoch-commit");
    cluster.map_or(Ok(()), |(leader, pin)| leader.announce(pin))?;
    publisher.send_replace(Arc::new(Snapshot {
        epoch: *epoch,
        clock: *clock,
        last_commit: *last_commit,
        catalog: catalog.clone(),
        state: whole(&shared.store, pin.as_ref()),
        pin: pin.take(),
        current: Arc::default(),
    }));
    shared.meters.note_commit(*epoch, started.elapsed());
    for waiter in waiters.drain(..) {
        // A client may have gone.
        let _ = waiter.send(());
    }
    Ok(())
}
