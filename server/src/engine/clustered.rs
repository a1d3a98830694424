//! What the engine does otherwise when it leads a cluster.

use std::sync::Arc;
use std::time::Duration;

use frazil_types::{Epoch, Error, Result};

use super::request::shutting_down;
use super::{Engine, Shared};
use crate::cluster::{Checkpoints, Cut, Leader, NodeFigures};

impl Shared {
    fn checkpoints(&self) -> Option<&Checkpoints> {
        self.cluster.as_ref()?.checkpoints.as_ref()
    }

    pub(super) fn node_count(&self) -> usize {
        self.cluster.as_ref().map_or(1, |leader| leader.node.placement.nodes)
    }

    /// The last epoch that a lost disk cannot take back.
    pub(super) fn secured(&self) -> Epoch {
        self.checkpoints().map_or(Epoch::MAX, |checkpoints| checkpoints.state().epoch())
    }

    /// Waits until this one is such. See [`Checkpoints::reach`].
    pub(super) async fn secure(&self, epoch: Epoch, spacing: Duration) -> Result<()> {
        let Some(checkpoints) = self.checkpoints() else { return Ok(()) };
        checkpoints.reach(epoch, spacing).await
    }

    pub(super) async fn secure_all(&self) -> Result<()> {
        let epoch = self.snapshot().epoch;
        self.secure(epoch, Duration::ZERO).await
    }

    /// Whether bulk input should wait for some node's compaction.
    pub(super) fn is_behind(&self) -> Result<bool> {
        Ok(self.store.is_behind()? || self.cluster.as_ref().is_some_and(|it| it.is_behind()))
    }

    /// For an error after which no epoch can be committed.
    pub(super) fn fail(&self, error: Error) {
        match &self.cluster {
            Some(leader) => self.mailbox.close(leader.give_up(error)),
            None => self.mailbox.fail(error),
        }
    }

    /// It blocks for a round trip to each.
    pub(super) fn nodes(&self) -> Result<Vec<NodeFigures>> {
        match &self.cluster {
            Some(leader) => leader.node.all_figures(),
            None => Ok(vec![NodeFigures::of_lone_server(&self.store, self.workers)?]),
        }
    }

    pub(super) fn last_checkpoint_at(&self) -> Option<i64> {
        self.checkpoints()?.state().last.map(|(_, at)| at)
    }
}

impl Engine {
    pub fn cluster(&self) -> Option<&Arc<Leader>> {
        self.shared.cluster.as_ref()
    }

    pub fn checkpoints(&self) -> Option<&Checkpoints> {
        self.shared.checkpoints()
    }

    pub fn nodes(&self) -> Result<Vec<NodeFigures>> {
        self.shared.nodes()
    }

    pub fn epoch(&self) -> Epoch {
        self.shared.snapshot().epoch
    }

    /// With every write made so far.
    pub async fn cut(&self) -> Result<Arc<Cut>> {
        let leader = self.cluster().ok_or_else(|| Error::internal("there is no cluster"))?;
        let cut = leader.next_cut();
        self.flush().await?;
        cut.await.map_err(|_| shutting_down())?
    }
}
