//! What every running node has, the leader and the members alike.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use frazil_connectors::{Crew, Line, Trade};
use frazil_dataflow::{Doomed, Pressure};
use frazil_storage::{Placement, StateView, Store};
use frazil_types::{Epoch, Error, Result, SqlState};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::runtime::Handle;

use super::forming::Site;
use super::network::{Link, Network, Purpose};
use super::shelf::Shelf;
use super::watch::Vitals;
use crate::backup::{Archive, make_checkpoint};

pub struct Node {
    pub placement: Placement,
    pub workers: usize,
    pub store: Arc<Store>,
    pub doomed: Doomed,
    pub(super) network: Arc<Network>,
    pub(super) data_dir: PathBuf,
    /// The server's.
    pub(super) runtime: Handle,
    pub(super) shelf: Shelf,
    pub(super) pressure: Pressure,
    /// By node, as of its last heartbeat.
    pub(super) vitals: Mutex<Vec<Vitals>>,
    pub(super) idle_links: Mutex<Vec<Link>>,
    idle_lines: Mutex<Vec<Line>>,
    last_archive: Mutex<Option<(String, Arc<Archive>)>>,
    turns: AtomicUsize,
}

impl Node {
    pub(super) fn new(site: Site, workers: usize, epoch: Epoch) -> Arc<Self> {
        let placement = site.placement();
        let Site { network, mut store, data_dir, runtime, .. } = site;
        store.place(placement);
        Arc::new(Self {
            placement,
            workers,
            shelf: Shelf::new(epoch, store.snapshot()),
            store: Arc::new(store),
            doomed: Doomed::default(),
            network,
            data_dir,
            runtime,
            pressure: Pressure::new(placement.node, placement.nodes),
            vitals: vec![Vitals::default(); placement.nodes].into(),
            idle_links: Mutex::default(),
            idle_lines: Mutex::default(),
            last_archive: Mutex::default(),
            turns: 0.into(),
        })
    }

    pub fn others(&self) -> impl Iterator<Item = usize> + use<> {
        let Placement { node: own, nodes } = self.placement;
        (0..nodes).filter(move |&node| node != own)
    }

    /// This node's keys alone. It may block until the node has come so far.
    pub fn own_state(&self, epoch: Epoch) -> Result<StateView> {
        self.shelf.state(epoch)
    }

    pub(super) fn checkpoint(&self) -> Result<TempDir> {
        make_checkpoint(&self.store, &self.data_dir).map_err(io_failure)
    }

    /// The last one is kept, since a new one must find its keys again.
    pub(super) fn archive(&self, location: &str) -> Result<Arc<Archive>> {
        let mut last = self.last_archive.lock();
        if let Some((_, archive)) = last.as_ref().filter(|(own, _)| own == location) {
            return Ok(archive.clone());
        }
        let archive = Arc::new(Archive::at(location).map_err(io_failure)?);
        Ok(last.insert((location.into(), archive)).1.clone())
    }

    /// One that runs fragments of queries. It may be given back once a fragment has ended.
    pub async fn fragment_line(&self, node: usize) -> Result<Line> {
        let idle = self.idle_lines.lock().extract_if(.., |line| line.node == node).next();
        match idle {
            Some(line) => Ok(line),
            None => self.network.line(node, Purpose::Fragments).await,
        }
    }

    pub fn give_back(&self, line: Line) {
        self.idle_lines.lock().push(line);
    }
}

#[async_trait]
impl Crew for Node {
    fn nodes(&self) -> usize {
        self.placement.nodes
    }

    fn next_node(&self) -> usize {
        self.turns.fetch_add(1, Ordering::Relaxed) % self.nodes()
    }

    async fn hire(&self, node: usize, trade: Trade) -> Result<Line> {
        self.network.line(node, Purpose::Hire(trade)).await
    }
}

impl std::fmt::Debug for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.placement.fmt(f)
    }
}

pub(super) fn io_failure(error: anyhow::Error) -> Error {
    Error::new(SqlState::IoError, format!("{error:#}"))
}
