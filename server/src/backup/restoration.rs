//! Makes one node's state from a backup, beside whatever its data directory has, and then puts it in
//! place. The backup may be of any number of nodes.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use frazil_storage::{Placement, Store};

use super::checkpoint::{STORE_MEMORY, WAREHOUSE, unless_missing};
use super::{Archive, Manifest};
use crate::cluster::Roll;
use crate::engine::{Moved, settle_restored};

/// Inside the data directory, until all is there.
pub const UNFINISHED: &str = "restoring";
const STATE: &str = "state";

pub struct Restoration {
    directory: PathBuf,
}

impl Restoration {
    /// With no roll, it is of a server that runs alone.
    pub async fn make(
        (archive, manifest): (&Archive, &Manifest),
        data_dir: &Path,
        roll: Option<Roll>,
        key: Option<&str>,
    ) -> anyhow::Result<Self> {
        let directory = data_dir.canonicalize()?;
        let unfinished = directory.join(UNFINISHED);
        unless_missing(fs::remove_dir_all(&unfinished))?;
        let own = roll
            .as_ref()
            .map_or(Placement::ALONE, |it| Placement { node: it.node, nodes: it.size() });
        let was = Placement { nodes: manifest.cluster.map_or(1, |it| it.nodes), ..own };
        if was.overlaps(own) {
            archive.fetch((manifest, own.node), &unfinished, &directory).await?;
        }

        if let Some(roll) = roll {
            let (store, part) = (Store::open(&unfinished, STORE_MEMORY)?, unfinished.join("part"));
            for node in (0..was.nodes).filter(|&it| it != own.node && was.of(it).overlaps(own)) {
                archive.fetch((manifest, node), &part, &directory).await?;
                Store::open(&part, STORE_MEMORY)?.hand_over(own, |page| store.take_over(page))?;
                fs::remove_dir_all(&part)?;
            }
            store.keep_only(own).and_then(|_| roll.stamp(&store))?;
        }
        if own.node == 0 {
            let (from, files) = (manifest.warehouse.clone(), unfinished.join(WAREHOUSE));
            let moved = Moved { from, to: directory.join(WAREHOUSE), files };
            for warning in settle_restored(&unfinished, key, &moved).await? {
                tracing::warn!("{warning}");
            }
        }
        rustix::fs::syncfs(File::open(&directory)?)?;
        Ok(Self { directory })
    }

    /// In one step. No store may have it open.
    pub fn remove_old_state(&self) -> anyhow::Result<()> {
        let old = self.directory.join("scratch").join(STATE);
        unless_missing(fs::rename(self.directory.join(STATE), old))?;
        Ok(File::open(&self.directory)?.sync_all()?)
    }

    pub fn install(self) -> anyhow::Result<()> {
        self.remove_old_state()?;
        let unfinished = self.directory.join(UNFINISHED);
        let names = fs::read_dir(&unfinished)?.map(|entry| Ok(entry?.file_name()));
        let mut names = names.collect::<std::io::Result<Vec<_>>>()?;
        // A node with no state is rebuilt again, and a new directory with no format is not opened.
        names.sort_by_key(|name| (name == "FORMAT", name == STATE));
        for name in names {
            let target = self.directory.join(&name);
            if target.is_dir() {
                fs::remove_dir_all(&target)?;
            }
            fs::rename(unfinished.join(&name), target)?;
            File::open(&self.directory)?.sync_all()?;
        }
        Ok(fs::remove_dir(unfinished)?)
    }
}
