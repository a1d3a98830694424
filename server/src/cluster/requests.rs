//! What any node may ask of another, a round trip at a time. Most of all: its keys as of an epoch.

use std::sync::Arc;

use frazil_storage::{ByteRows, Elsewhere, KeyPage, KeyRange, Placement, Run, StateView};
use frazil_types::{Epoch, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::runtime::{Handle, RuntimeFlavor};

use super::network::{Link, Purpose};
use super::node::io_failure;
use super::{Node, NodeFigures};
use crate::backup::Stored;

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    LookUp(Epoch, ByteRows),
    Page {
        epoch: Epoch,
        range: KeyRange,
        backward: bool,
        bytes: usize,
    },
    FiledBytes(KeyRange),
    Reclaim {
        ranges: Vec<KeyRange>,
        least: u64,
    },
    Figures,
    /// Copies the node's checkpoint of that epoch to an archive.
    Upload {
        epoch: Epoch,
        location: String,
    },
}

impl Node {
    /// If the node cannot be reached, the attempt has ended before this returns. So an operator that
    /// meets the error fails no view for good.
    pub(super) fn ask<T: DeserializeOwned>(&self, node: usize, request: &Request) -> Result<T> {
        let idle = self.idle_links.lock().extract_if(.., |link| link.node() == node).next();
        let ask = || {
            let mut link = idle.map_or_else(|| self.network.link(node, Purpose::Requests), Ok)?;
            let answer = link.send(request).and_then(|()| link.receive())?;
            self.idle_links.lock().push(link);
            answer
        };
        // Other sessions then move to another thread, and do not wait for this round trip.
        match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
            Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(ask),
            _ => ask(),
        }
    }

    pub(super) fn answer_requests(&self, mut link: Link) -> Result<()> {
        loop {
            match link.receive()? {
                Request::LookUp(epoch, keys) => {
                    link.send(&self.own_state(epoch).and_then(|state| state.look_up(&keys)))
                }
                Request::Page { epoch, range, backward, bytes } => link
                    .send(&self.own_state(epoch).and_then(|it| it.page(&range, backward, bytes))),
                Request::FiledBytes(range) => {
                    link.send(&Result::<_>::Ok(self.store.filed_bytes(&range)))
                }
                Request::Reclaim { ranges, least } => {
                    link.send(&self.store.reclaim(&ranges, least))
                }
                Request::Figures => link.send(&self.own_figures()),
                Request::Upload { epoch, location } => link.send(&self.upload(epoch, &location)),
            }?;
        }
    }

    fn upload(&self, epoch: Epoch, location: &str) -> Result<Stored> {
        let (folder, archive) = (self.shelf.checkpoint(epoch)?, self.archive(location)?);
        let stored = archive.store_files(folder.path(), self.placement.node);
        self.runtime.block_on(stored).map_err(io_failure)
    }

    /// As the store's own, for the other nodes together.
    pub fn filed_elsewhere(&self, range: &KeyRange) -> Result<u64> {
        self.others().map(|node| self.ask::<u64>(node, &Request::FiledBytes(range.clone()))).sum()
    }

    pub fn reclaim_elsewhere(&self, ranges: Vec<KeyRange>, least: u64) -> Result<()> {
        let request = Request::Reclaim { ranges, least };
        self.others().try_for_each(|node| self.ask(node, &request))
    }

    pub fn all_figures(&self) -> Result<Vec<NodeFigures>> {
        let others = self.others().map(|node| self.ask(node, &Request::Figures));
        std::iter::once(self.own_figures()).chain(others).collect()
    }
}

/// The whole cluster as of one epoch. While the leader has one, every node keeps that epoch.
pub struct Pin {
    pub node: Arc<Node>,
    pub epoch: Epoch,
}

impl Pin {
    pub fn state(self: &Arc<Self>) -> Result<StateView> {
        Ok(self.node.own_state(self.epoch)?.spread(self.clone()))
    }
}

impl Elsewhere for Pin {
    fn placement(&self) -> Placement {
        self.node.placement
    }

    fn look_up(&self, node: usize, keys: ByteRows) -> Result<Run> {
        self.node.ask(node, &Request::LookUp(self.epoch, keys))
    }

    fn page(&self, node: usize, range: KeyRange, backward: bool, bytes: usize) -> Result<KeyPage> {
        self.node.ask(node, &Request::Page { epoch: self.epoch, range, backward, bytes })
    }
}
