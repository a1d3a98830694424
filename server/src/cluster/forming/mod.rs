//! How the nodes meet, at each start and after each loss.
//!
//! Every member tells the leader how its store stands. Once all are there, the leader chooses one plan:
//!
//! - **Run.** Each member applies or drops what it had prepared, as the leader's roll says.
//! - **Resize**, if `--peers` has another size than the roll. See `resize.rs`.
//! - **Rebuild**, if a store is not as the roll says, or there is no roll. See `rebuild.rs`.
//!
//! The last two end with a restart, which then runs. A kill at any point leaves one of the three to do.

mod first;
mod joining;
mod rebuild;
mod resize;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use frazil_dataflow::Duct;
use frazil_storage::{Placement, Store};
use frazil_types::{Epoch, Error, Result, SqlState};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use uuid::Uuid;

pub use self::first::lead;
pub use self::joining::{join, turn_back};
use super::checkpoints::{Found, Histories};
use super::network::{Network, Purpose};
use super::watch::Running;
use super::{Node, Roll};

/// A node before it runs.
pub struct Site {
    pub network: Arc<Network>,
    pub store: Store,
    pub data_dir: PathBuf,
    /// The server's.
    pub runtime: Handle,
    pub workers: usize,
    pub secret_key: Option<String>,
    pub checkpoints: Option<(Histories, Duration)>,
}

/// How a member's store stands.
#[derive(Serialize, Deserialize)]
struct Standing {
    roll: Option<Roll>,
    applied: u64,
    prepared: Option<u64>,
}

#[derive(Serialize, Deserialize)]
enum Call {
    /// With what the leader is waiting for.
    Wait(String),
    Refuse(String),
    Dismiss,
    /// From here on heartbeats run, and a plan follows.
    Begin {
        attempt: Uuid,
        attendees: usize,
    },
}

#[derive(Serialize, Deserialize)]
enum Plan {
    Run {
        roll: Roll,
        epoch: Epoch,
        workers: usize,
    },
    /// Each node that stays prepares `mark` once it has its new keys.
    Resize {
        roll: Roll,
        mark: u64,
    },
    Rebuild {
        history: u64,
        checkpoint: Found,
    },
}

/// A member's word that it has done a step, and the leader's that it may do the next.
#[derive(Serialize, Deserialize)]
struct Done;

impl Site {
    /// By `--peers`.
    pub fn placement(&self) -> Placement {
        Placement { node: self.network.node, nodes: self.network.peers.len() }
    }

    /// Brings the store to the last decided epoch, with no key that is another node's.
    fn settle(&self, roll: &Roll) -> Result<()> {
        let node = self.network.node;
        match roll.marks.get(node) {
            Some(&mark) => self.store.settle(mark)?,
            None => Roll { node, ..roll.clone() }.stamp(&self.store)?,
        }
        self.store.keep_only(Placement { node, nodes: roll.size() }).map(drop)
    }

    /// Gives the node, and its ducts to the others.
    fn run(self, running: &Running, workers: usize, epoch: Epoch) -> Result<(Arc<Node>, Ducts)> {
        let (network, placement) = (self.network.clone(), self.placement());
        let node = Node::new(self, workers, epoch);
        running.get_or_init(|| node.clone());
        let mut ducts = vec![None; placement.nodes];
        for peer in network.meet(0..placement.nodes, Purpose::Timely)? {
            let place = peer.node;
            ducts[place] = Some(network.link_on(peer)?.into_duct());
        }
        Ok((node, ducts))
    }
}

type Ducts = Vec<Option<Arc<dyn Duct>>>;

/// Ends the attempt because its work is done.
fn start_again(network: &Network, why: String) -> Error {
    network.lose(Error::new(SqlState::SuccessfulCompletion, why))
}
