//! What happens as the disk fills.
//!
//! Below a reserve, statements that write are refused and sources wait, which leaves room for `DROP`
//! and for RocksDB's own work. If a commit finds no room all the same, it is tried until there is.

use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use frazil_storage::{Space, Store, WriteSet};
use frazil_types::{Error, Result, SqlState};
use tokio::sync::watch;

use super::Engine;
use crate::cluster::Leader;

const LARGEST_RESERVE: u64 = 256 << 20;
/// A small disk keeps this part of itself free.
const RESERVE_DIVISOR: u64 = 10;
const PAUSE: Duration = Duration::from_millis(250);

pub struct Disk {
    store: Arc<Store>,
    cluster: Option<Arc<Leader>>,
    /// Whether a commit is waiting for room.
    is_stalled: watch::Sender<bool>,
}

impl Disk {
    pub fn new(store: Arc<Store>, cluster: Option<Arc<Leader>>) -> Self {
        Self { store, cluster, is_stalled: watch::Sender::new(false) }
    }

    pub fn space(&self) -> Result<Space> {
        self.store.space()
    }

    pub fn check_room(&self) -> Result<()> {
        let reserve = |space: &Space| (space.total / RESERVE_DIVISOR).min(LARGEST_RESERVE);
        let own = Some((0, self.space()?))
            .filter(|(_, it)| it.free < reserve(it) || *self.is_stalled.borrow());
        let mut members = self.cluster.iter().flat_map(|leader| leader.spaces());
        let Some((node, space)) = own.or_else(|| members.find(|(_, it)| it.free < reserve(it)))
        else {
            return Ok(());
        };
        let (free, reserve) = (space.free, reserve(&space));
        let whose =
            self.cluster.as_ref().map_or("the data directory".into(), |_| format!("node {node}"));
        Err(Error::new(SqlState::DiskFull, format!("the disk of {whose} is full"))
            .with_detail(format!(
                "It has {} free, and writes need {}.",
                ByteSize(free),
                ByteSize(reserve)
            ))
            .with_hint(
                "Make room, or DROP something. Writes and sources then go on by themselves.",
            ))
    }

    /// Ends with the error for a client whose commit has begun to wait for room.
    pub async fn stall(&self) -> Error {
        drop(self.is_stalled.subscribe().wait_for(|is_stalled| *is_stalled).await);
        Error::new(SqlState::TransactionResolutionUnknown, "the disk of the data directory is full")
            .with_detail("The transaction may still be committed, once there is room.")
    }

    pub(super) fn commit(&self, writes: &WriteSet) -> Result<()> {
        until_there_is_room(|| {
            let outcome = self.store.commit(writes);
            let is_full = outcome.as_ref().is_err_and(|error| error.state == SqlState::DiskFull);
            self.is_stalled.send_if_modified(|was| std::mem::replace(was, is_full) != is_full);
            outcome
        })
    }
}

/// RocksDB recovers by itself when there is room, and to write a set twice does no harm.
pub fn until_there_is_room<T>(write: impl Fn() -> Result<T>) -> Result<T> {
    loop {
        match write() {
            Err(error) if error.state == SqlState::DiskFull => std::thread::sleep(PAUSE),
            outcome => return outcome,
        }
    }
}

/// Starts an epoch whenever the disk fills or has room again, so that sources hear of it.
pub async fn watch(engine: Engine) {
    let mut was_full = false;
    loop {
        tokio::time::sleep(PAUSE).await;
        let room = engine.disk().check_room();
        if std::mem::replace(&mut was_full, room.is_err()) != room.is_err() {
            match room {
                Ok(()) => tracing::info!("the disk has room again"),
                Err(error) => tracing::error!("writes and sources have stopped: {error}"),
            }
            drop(engine.shared.mailbox.send(super::Work::Nothing));
        }
    }
}
