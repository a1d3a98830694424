//! How the workers hold back whoever gives them more than they can take. Timely's channels have no
//! bound, so the bytes in them are counted here, and nodes tell each other their counts.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone)]
pub struct Pressure(Arc<Gauges>);

struct Gauges {
    node: usize,
    /// Sent between this node's workers, and not yet taken.
    within: AtomicUsize,
    nodes: Box<[Flow]>,
    is_crowded: AtomicBool,
}

/// The bytes between this node and another, since the start.
#[derive(Default)]
struct Flow {
    sent: AtomicUsize,
    /// Those of them that it has taken, by its last report.
    arrived: AtomicUsize,
    taken: AtomicUsize,
}

/// What one node tells another now and then.
#[derive(Default, Serialize, Deserialize)]
pub struct PressureReport {
    taken: usize,
    is_crowded: bool,
}

/// Counts for as long as its parcel is on its way within the node.
pub(crate) struct Postage(Pressure, usize);

impl Pressure {
    /// How long to wait before looking again.
    pub(crate) const PAUSE: Duration = Duration::from_millis(1);

    pub fn new(node: usize, nodes: usize) -> Self {
        let nodes = (0..nodes).map(|_| Flow::default()).collect();
        Self(Arc::new(Gauges { node, within: 0.into(), nodes, is_crowded: false.into() }))
    }

    pub fn report_to(&self, node: usize) -> PressureReport {
        let taken = self.0.nodes.get(node).map_or(0, |flow| flow.taken.load(Relaxed));
        PressureReport { taken, is_crowded: self.is_crowded() }
    }

    pub fn hear(&self, node: usize, report: &PressureReport) {
        self.0.nodes.get(node).into_iter().for_each(|it| it.arrived.store(report.taken, Relaxed));
        if report.is_crowded && self.0.node == 0 {
            self.set_crowded(true);
        }
    }

    pub(crate) fn node(&self) -> usize {
        self.0.node
    }

    pub(crate) fn nodes(&self) -> usize {
        self.0.nodes.len()
    }

    /// Whether more input in the open epoch would soon have to wait on disk.
    pub(crate) fn is_crowded(&self) -> bool {
        self.0.is_crowded.load(Relaxed)
    }

    pub(crate) fn set_crowded(&self, is_crowded: bool) {
        self.0.is_crowded.store(is_crowded, Relaxed);
    }

    pub(crate) fn in_transit(&self) -> usize {
        let between = |it: &Flow| it.sent.load(Relaxed).saturating_sub(it.arrived.load(Relaxed));
        self.0.within.load(Relaxed) + self.0.nodes.iter().map(between).sum::<usize>()
    }

    pub(crate) fn send_within(&self, bytes: usize) -> Postage {
        self.0.within.fetch_add(bytes, Relaxed);
        Postage(self.clone(), bytes)
    }

    pub(crate) fn send_to(&self, node: usize, bytes: usize) {
        self.0.nodes[node].sent.fetch_add(bytes, Relaxed);
    }

    pub(crate) fn take_from(&self, node: usize, bytes: usize) {
        self.0.nodes[node].taken.fetch_add(bytes, Relaxed);
    }
}

impl Drop for Postage {
    fn drop(&mut self) {
        self.0.0.within.fetch_sub(self.1, Relaxed);
    }
}
