//! How each node is doing: for `SHOW CLUSTER`, `frazil.nodes` and the metrics.

use std::ops::Range;
use std::sync::atomic::Ordering;

use frazil_storage::{KeyRange, Placement, Store};
use frazil_types::Result;
use serde::{Deserialize, Serialize};

use super::Node;

#[derive(Serialize, Deserialize)]
pub struct NodeFigures {
    pub node: usize,
    /// For other nodes. A server that runs alone has none.
    pub address: Option<String>,
    pub vnodes: Range<usize>,
    pub workers: usize,
    pub stored_bytes: u64,
    pub disk_free_bytes: u64,
    pub memory_bytes: Option<u64>,
    /// Since the process began.
    pub cpu_seconds: Option<f64>,
    /// Since the cluster last formed. Clients that a node passes on are not counted.
    pub sent_bytes: u64,
    pub received_bytes: u64,
}

impl NodeFigures {
    pub fn of_lone_server(store: &Store, workers: usize) -> Result<Self> {
        Ok(Self {
            node: 0,
            address: None,
            vnodes: Placement::ALONE.vnodes(),
            workers,
            stored_bytes: store.filed_bytes(&KeyRange::of_all_objects()),
            disk_free_bytes: store.space()?.free,
            memory_bytes: resident_bytes(),
            cpu_seconds: cpu_seconds(),
            sent_bytes: 0,
            received_bytes: 0,
        })
    }
}

impl Node {
    pub(super) fn own_figures(&self) -> Result<NodeFigures> {
        let (node, traffic) = (self.placement.node, &self.network.traffic);
        Ok(NodeFigures {
            node,
            address: self.network.peers.get(node).cloned(),
            vnodes: self.placement.vnodes(),
            sent_bytes: traffic.sent.load(Ordering::Relaxed),
            received_bytes: traffic.received.load(Ordering::Relaxed),
            ..NodeFigures::of_lone_server(&self.store, self.workers)?
        })
    }
}

pub fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    Some(status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

fn cpu_seconds() -> Option<f64> {
    /// Linux's `USER_HZ`.
    const TICKS_A_SECOND: f64 = 100.0;
    /// Of `utime`, among the fields after the name. `stime` follows.
    const PLACE: usize = 11;
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(PLACE).take(2);
    times.map(|ticks| Some(ticks.parse::<f64>().ok()? / TICKS_A_SECOND)).sum()
}
