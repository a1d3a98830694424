//! Where a cluster keeps its checkpoints, and how it shuts out a cluster that it has replaced.
//!
//! ```text
//! claims/N    the cluster's id: history N has begun, and all before it have ended
//! N/          that history's checkpoints, as an archive of backups
//! ```
//!
//! A rebuild writes its claim and then looks for the newest checkpoint. A leader writes a checkpoint and
//! then looks for a newer claim, before anything relies on it. So either the rebuild has that checkpoint,
//! or the old leader learns that it has been replaced.

use std::collections::HashMap;

use frazil_lakehouse::FileStore;
use frazil_types::Result;
use uuid::Uuid;

use crate::backup::{Archive, Membership, root_of};
use crate::cluster::network::unfit;
use crate::cluster::node::io_failure;

#[derive(Clone)]
pub struct Histories {
    pub root: String,
    store: FileStore,
}

/// A checkpoint, as a backup in an archive.
#[derive(Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Found {
    pub location: String,
    pub name: String,
    pub membership: Membership,
}

impl Histories {
    pub fn at(location: &str) -> anyhow::Result<Self> {
        Ok(Self { root: root_of(location)?, store: FileStore::new(HashMap::new()) })
    }

    pub fn archive_of(&self, history: u64) -> String {
        format!("{}/{history}", self.root)
    }

    fn claim_of(&self, history: u64) -> String {
        format!("{}/claims/{history}", self.root)
    }

    /// Oldest first.
    pub async fn claimed(&self) -> Result<Vec<u64>> {
        let names = self.store.list(&format!("{}/claims", self.root)).await?;
        let mut numbers = Vec::from_iter(names.iter().filter_map(|name| name.parse().ok()));
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// Refuses a place that another cluster uses.
    pub async fn claim(&self, history: u64, cluster: Uuid) -> Result<()> {
        if let Some(&newest) = self.claimed().await?.last()
            && self.store.read(&self.claim_of(newest)).await? != cluster.to_string()
        {
            let root = &self.root;
            return Err(unfit(format!(
                "{root} has the checkpoints of another cluster: give this one its own"
            )));
        }
        self.store.replace(&self.claim_of(history), cluster.to_string().into()).await
    }

    pub async fn newest_checkpoint(&self) -> Result<Option<Found>> {
        for history in self.claimed().await?.into_iter().rev() {
            let location = self.archive_of(history);
            let newest = async { Archive::at(&location)?.newest().await };
            if let Some((name, Some(membership))) = newest.await.map_err(io_failure)? {
                return Ok(Some(Found { location, name, membership }));
            }
        }
        Ok(None)
    }

    pub async fn remove(&self, history: u64) -> Result<()> {
        self.store.remove_directory(&self.archive_of(history)).await?;
        self.store.discard(&[self.claim_of(history)]).await;
        Ok(())
    }
}
