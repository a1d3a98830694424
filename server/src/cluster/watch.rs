//! Heartbeats between every two nodes. One that stays silent is lost, whether it is frozen, cut off or
//! gone. The beats also carry what the others should know soon, and need not know exactly.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use frazil_connectors::{Line, node_lost};
use frazil_dataflow::PressureReport;
use frazil_planner::catalog::ObjectId;
use frazil_storage::Space;
use frazil_types::Result;
use serde::{Deserialize, Serialize};

use super::Node;
use super::network::{Network, Purpose};

const INTERVAL: Duration = Duration::from_millis(100);

/// Set once the node runs.
pub type Running = Arc<OnceLock<Arc<Node>>>;

#[derive(Serialize, Deserialize)]
struct Beat {
    pressure: PressureReport,
    vitals: Vitals,
    /// From the leader: the views whose `DROP` waits for the epoch to end.
    doomed: Vec<ObjectId>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Vitals {
    pub space: Option<Space>,
    /// Whether its compaction is.
    pub is_behind: bool,
}

/// Nodes that are leaving have no address, and so do not watch each other.
pub fn start(network: &Arc<Network>, attendees: usize) -> Result<Running> {
    let size = network.peers.len();
    let running = Running::default();
    let _context = network.runtime.enter();
    for peer in
        network.meet(0..if network.node < size { attendees } else { size }, Purpose::Watch)?
    {
        let (line, running) = (network.line_on(peer.node, peer.socket)?, running.clone());
        let network = network.clone();
        tokio::spawn(async move {
            watch(&network, line, &running).await.map_err(|it| network.lose(it))
        });
    }
    Ok(running)
}

async fn watch(network: &Network, mut line: Line, running: &Running) -> Result<()> {
    let peer = line.node;
    loop {
        line.send(&running.get().map(|node| beat(node, peer))).await?;
        let silence = |_| node_lost(peer, format!("it has been silent for {:?}", network.timeout));
        let heard =
            tokio::time::timeout(network.timeout, line.receive()).await.map_err(silence)??;
        if let (Some(node), Some(Beat { pressure, vitals, doomed })) = (running.get(), heard) {
            node.pressure.hear(peer, &pressure);
            node.vitals.lock()[peer] = vitals;
            if peer == 0 {
                *node.doomed.lock() = doomed.into_iter().collect();
            }
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

fn beat(node: &Node, peer: usize) -> Beat {
    let (space, is_behind) = (node.store.space().ok(), node.store.is_behind().unwrap_or(false));
    Beat {
        pressure: node.pressure.report_to(peer),
        vitals: Vitals { space, is_behind },
        doomed: node.doomed.lock().iter().copied().collect(),
    }
}
