//! `frazil backup` and `frazil restore`.
//!
//! A backup is a [`checkpoint`] of the data directory, copied to an [`archive`]. It holds one epoch, so
//! a restored server is one that crashed at that moment, and its sources and sinks go on as such.

mod archive;
mod checkpoint;
mod progress;
mod restoration;

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use aws_lc_rs::digest;
use bytesize::ByteSize;
use clap::Args;
use frazil_storage::{Placement, VNODES};
use uuid::Uuid;

pub(crate) use self::archive::{Archive, Manifest, Membership, Stored, root_of};
use self::checkpoint::Checkpoint;
pub(crate) use self::checkpoint::{WAREHOUSE, make_checkpoint, offer_checkpoints};
pub(crate) use self::restoration::Restoration;
use self::restoration::UNFINISHED;
use crate::cli::KeyArgs;
use crate::cluster::Roll;
use crate::engine::KEY_FILE;

#[derive(Args)]
pub struct BackupArgs {
    /// The data directory. For a cluster, that of node 0, which must be running.
    #[arg(long, value_name = "DIR", default_value = "frazil-data", env = "FRAZIL_DATA_DIR")]
    data_dir: PathBuf,
    /// A folder, or a place in a bucket whose keys are in the environment: s3://bucket/path.
    #[arg(long, value_name = "URL")]
    to: String,
    /// Then remove all but this many of the backups that are there.
    #[arg(long, value_name = "N")]
    keep: Option<NonZeroUsize>,
}

#[derive(Args)]
pub struct RestoreArgs {
    /// The data directory to make. It must be empty or missing.
    #[arg(long, value_name = "DIR", default_value = "frazil-data", env = "FRAZIL_DATA_DIR")]
    data_dir: PathBuf,
    /// What `frazil backup` was given as --to.
    #[arg(long, value_name = "URL")]
    from: String,
    /// Which one. [default: the newest]
    #[arg(long, value_name = "NAME")]
    backup: Option<String>,
    /// Make only this node's part of a cluster.
    #[arg(long, value_name = "I", requires = "nodes", env = "FRAZIL_NODE")]
    node: Option<usize>,
    /// How many nodes that cluster is to have.
    #[arg(long, value_name = "N", requires = "node")]
    nodes: Option<usize>,
    #[command(flatten)]
    key: KeyArgs,
}

pub async fn back_up(args: &BackupArgs) -> anyhow::Result<()> {
    let archive = Archive::at(&args.to)?.with_progress();
    let mut checkpoint = Checkpoint::of(&args.data_dir).await?;
    let name = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ").to_string();
    let (cluster, members) = checkpoint.store_members(&archive.root).await?;
    let own = archive.store_files(checkpoint.path(), 0).await?;
    let copied = members.iter().chain([&own]).map(|part| part.copied).sum();
    let manifest =
        Manifest::new(args.data_dir.canonicalize()?.join(WAREHOUSE), cluster, own, members);
    archive.publish(&name, &manifest).await?;
    println!(
        "Backup {name} holds {}, of which {} was new.",
        ByteSize(manifest.bytes()),
        ByteSize(copied)
    );
    if checkpoint.path().join(KEY_FILE).exists() {
        println!("It has {KEY_FILE}, so whoever can read it can read the secrets too.");
    }
    if let Some(keep) = args.keep {
        println!("Removed {} older backups.", archive.keep_newest(keep.get()).await?);
    }
    Ok(())
}

pub async fn restore(args: &RestoreArgs) -> anyhow::Result<()> {
    let (archive, key) = (Archive::at(&args.from)?.with_progress(), args.key.read()?);
    let (name, manifest) = archive.find(args.backup.as_deref()).await?;
    let placement = Placement { node: args.node.unwrap_or(0), nodes: args.nodes.unwrap_or(1) };
    ensure!(placement.nodes <= VNODES, "a cluster has at most {VNODES} nodes");
    ensure!(placement.node < placement.nodes, "--node counts from 0, and must be below --nodes");
    let directory = empty_directory(&args.data_dir)?;
    // It is a new cluster, which no node of the old one can join. All its nodes work out the same id.
    let old = manifest.cluster.map(|it| it.cluster).unwrap_or_default();
    let id = digest::digest(&digest::SHA256, &[old.as_bytes(), name.as_bytes()].concat());
    let id = Uuid::from_slice(&id.as_ref()[..size_of::<Uuid>()])?;
    let roll =
        (manifest.cluster.is_some() || args.node.is_some()).then(|| Roll::new(id, 0, placement));
    Restoration::make((&archive, &manifest), &directory, roll, key.as_deref()).await?.install()?;
    println!("Restored backup {name} in {}.", directory.display());
    Ok(())
}

/// It may have what an interrupted restore has left.
fn empty_directory(path: &Path) -> anyhow::Result<PathBuf> {
    fs::create_dir_all(path).with_context(|| format!("could not create {}", path.display()))?;
    for entry in fs::read_dir(path)? {
        let name = entry?.file_name();
        ensure!(name == "lost+found" || name == UNFINISHED, "{} is not empty", path.display());
    }
    Ok(path.canonicalize()?)
}
