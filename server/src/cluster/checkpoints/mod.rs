//! Checkpoints: a backup of the whole cluster every so often, from which a lost disk is rebuilt.
//!
//! A rebuild takes every node back to the last one. So nothing that cannot be taken back may pass it: a
//! sink's delivery, the confirmation of a slot, or the removal of a dropped table's files.

mod histories;

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use frazil_types::{Epoch, Error, Result, SqlState, now_micros};
use tokio::sync::{Notify, OnceCell, watch};

pub use self::histories::{Found, Histories};
use super::Cut;
use super::network::{End, unfit};
use super::node::io_failure;
use crate::backup::{Archive, Manifest, WAREHOUSE};
use crate::engine::Engine;

const RETRY_DELAY: Duration = Duration::from_secs(1);
/// One more than is needed, for a rebuild that has just chosen the one before.
const KEPT: usize = 2;

pub struct Checkpoints {
    histories: Histories,
    history: u64,
    interval: Duration,
    claim: OnceCell<()>,
    state: watch::Sender<State>,
    is_wanted: Notify,
    /// That of the leader's store in the last one.
    version: AtomicU64,
}

#[derive(Clone, Default)]
pub struct State {
    /// The epoch of the last one since the cluster formed, and when that was complete.
    pub last: Option<(Epoch, i64)>,
    /// Why the last try failed.
    pub error: Option<Error>,
}

impl State {
    pub fn epoch(&self) -> Epoch {
        self.last.map_or(0, |(epoch, _)| epoch)
    }
}

impl Checkpoints {
    pub(super) fn new(histories: Histories, history: u64, interval: Duration) -> Self {
        let (claim, state, is_wanted) = Default::default();
        Self { histories, history, interval, claim, state, is_wanted, version: u64::MAX.into() }
    }

    pub fn follow_every_commit(&self) -> bool {
        self.interval.is_zero()
    }

    pub fn state(&self) -> State {
        self.state.borrow().clone()
    }

    /// Returns once one has this epoch. Each costs a flush on every node, so it asks for one only when
    /// the last is `spacing` old.
    pub async fn reach(&self, epoch: Epoch, spacing: Duration) -> Result<()> {
        let (mut states, last) = (self.state.subscribe(), self.state().last);
        let age = last.and_then(|(_, at)| u64::try_from(now_micros() - at).ok());
        let ask = async {
            let wait = age.map(|age| spacing.saturating_sub(Duration::from_micros(age)));
            tokio::time::sleep(wait.unwrap_or_default()).await;
            self.is_wanted.notify_one();
            std::future::pending().await
        };
        let state = tokio::select! {
            biased;
            state = states.wait_for(|it| it.epoch() >= epoch || it.error.is_some()) => state,
            never = ask => never,
        };
        let state = state.map_err(Error::internal)?;
        state.error.clone().filter(|_| state.epoch() < epoch).map_or(Ok(()), Err)
    }

    /// Takes one whenever it is due, and something has changed. It blocks for ever.
    pub(super) fn keep_taking(
        &self,
        engine: &Engine,
        runtime: &tokio::runtime::Handle,
    ) -> Result<()> {
        loop {
            let (started, mut pause) = (Instant::now(), self.interval.max(RETRY_DELAY));
            if engine.store().version() == self.version.load(Ordering::Relaxed) {
                // Nothing has been written.
            } else if self.follow_every_commit() {
                runtime.block_on(engine.flush())?;
            } else {
                let taken = runtime.block_on(engine.cut()).and_then(|cut| self.upload(&cut));
                if taken.inspect_err(|error| self.note_failure(error)).is_err() {
                    pause = RETRY_DELAY;
                }
                // However many ask, the nodes get as much time without one.
                std::thread::sleep(started.elapsed().min(RETRY_DELAY));
            }
            let wanted = async { tokio::time::timeout(pause, self.is_wanted.notified()).await };
            drop(runtime.block_on(wanted));
        }
    }

    /// Tries until this one is stored.
    pub(super) fn insist(&self, cut: &Cut) -> Result<()> {
        while let Err(error) = self.upload(cut) {
            cut.pin.node.network.check()?;
            self.note_failure(&error);
            std::thread::sleep(RETRY_DELAY);
        }
        Ok(())
    }

    fn note_failure(&self, error: &Error) {
        let error = Error::new(SqlState::IoError, format!("could not store a checkpoint: {error}"));
        self.state.send_modify(|state| {
            if state.error.replace(error.clone()).as_ref() != Some(&error) {
                tracing::error!("{error}");
            }
        });
    }

    fn upload(&self, cut: &Cut) -> Result<()> {
        let (node, location) = (&cut.pin.node, self.histories.archive_of(self.history));
        let (archive, name) = (node.archive(&location)?, format!("{:020}", cut.pin.epoch));
        node.runtime.block_on(self.claim.get_or_try_init(async || {
            let newest = archive.newest().await.map_err(io_failure)?;
            if newest.is_some_and(|(newest, it)| {
                newest > name && it.is_some_and(|it| it.cluster == cut.membership.cluster)
            }) {
                return Err(self.outdone(cut, "is older than its own checkpoints"));
            }
            self.histories.claim(self.history, cut.membership.cluster).await
        }))?;
        let members = cut.store_members(&location)?;
        node.runtime.block_on(async {
            let own = archive.store_files(cut.folder.path(), 0).await.map_err(io_failure)?;
            let warehouse = node.data_dir.canonicalize().map_err(Error::internal)?.join(WAREHOUSE);
            let manifest = Manifest::new(warehouse, Some(cut.membership), own, members);
            archive.publish(&name, &manifest).await.map_err(io_failure)?;

            let claimed = self.histories.claimed().await?;
            if claimed.last().is_some_and(|&newest| newest > self.history) {
                return Err(self.outdone(cut, "has been replaced by one that was rebuilt"));
            }
            self.version.store(cut.version, Ordering::Relaxed);
            let last = Some((cut.pin.epoch, now_micros()));
            self.state.send_replace(State { last, error: None });
            if let Err(error) = self.tidy(&archive, &claimed).await {
                tracing::warn!("could not remove old checkpoints: {error}");
            }
            Ok(())
        })
    }

    async fn tidy(&self, archive: &Archive, claimed: &[u64]) -> Result<()> {
        for &older in claimed.iter().filter(|&&history| history < self.history) {
            self.histories.remove(older).await?;
        }
        archive.keep_newest(KEPT).await.map(drop).map_err(io_failure)
    }

    /// Stops the leader, since the place has a later state of this cluster than its own.
    fn outdone(&self, cut: &Cut, how: &str) -> Error {
        let error = unfit(format!(
            "this cluster {how}: empty the data directory of node 0 to be rebuilt from {}, or give \
             it another --checkpoints",
            self.histories.root
        ));
        cut.pin.node.network.end(End::Failed(error.clone()));
        error
    }
}
