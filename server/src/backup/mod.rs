//! `frazil backup` and `frazil restore`.
//!
//! A backup is a [`checkpoint`] of the data directory, copied to an [`archive`]. It holds one epoch, so
//! a restored server is one that crashed at that moment, and its sources and sinks go on as such.

mod archive;
mod checkpoint;
mod progress;

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use clap::Args;

use self::archive::Archive;
pub(crate) use self::checkpoint::offer_checkpoints;
use self::checkpoint::{Checkpoint, WAREHOUSE};
use crate::cli::KeyArgs;
use crate::engine::{KEY_FILE, Moved, settle_restored};

/// Inside the new data directory, until all is there.
const UNFINISHED: &str = "restoring";

#[derive(Args)]
pub struct BackupArgs {
    /// The data directory.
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
    #[command(flatten)]
    key: KeyArgs,
}

pub async fn back_up(args: &BackupArgs) -> anyhow::Result<()> {
    let archive = Archive::at(&args.to)?;
    let checkpoint = Checkpoint::of(&args.data_dir).await?;
    let warehouse = args.data_dir.canonicalize()?.join(WAREHOUSE);
    let (name, copied, all) = archive.add(checkpoint.path(), warehouse).await?;
    println!("Backup {name} holds {}, of which {} was new.", ByteSize(all), ByteSize(copied));
    if checkpoint.path().join(KEY_FILE).exists() {
        println!("It has {KEY_FILE}, so whoever can read it can read the secrets too.");
    }
    if let Some(keep) = args.keep {
        println!("Removed {} older backups.", archive.keep_newest(keep.get()).await?);
    }
    Ok(())
}

pub async fn restore(args: &RestoreArgs) -> anyhow::Result<()> {
    let (archive, key) = (Archive::at(&args.from)?, args.key.read()?);
    let (name, manifest) = archive.find(args.backup.as_deref()).await?;
    let directory = empty_directory(&args.data_dir)?;
    let unfinished = directory.join(UNFINISHED);
    archive.fetch(&manifest, &unfinished).await?;

    let moved = Moved {
        from: manifest.warehouse,
        to: directory.join(WAREHOUSE),
        files: unfinished.join(WAREHOUSE),
    };
    for warning in settle_restored(&unfinished, key.as_deref(), &moved).await? {
        eprintln!("frazil: {warning}");
    }
    // The file of the format goes last, since a server opens nothing without it.
    let mut names = fs::read_dir(&unfinished)?
        .map(|entry| Ok(entry?.file_name()))
        .collect::<std::io::Result<Vec<_>>>()?;
    names.sort_by_key(|name| name == "FORMAT");
    rustix::fs::syncfs(fs::File::open(&directory)?)?;
    for name in names {
        fs::rename(unfinished.join(&name), directory.join(&name))?;
    }
    fs::remove_dir(&unfinished)?;
    fs::File::open(&directory)?.sync_all()?;
    println!("Restored backup {name} in {}.", directory.display());
    Ok(())
}

/// Clears what an interrupted restore has left, and nothing else.
fn empty_directory(path: &Path) -> anyhow::Result<PathBuf> {
    fs::create_dir_all(path).with_context(|| format!("could not create {}", path.display()))?;
    for entry in fs::read_dir(path)? {
        let name = entry?.file_name();
        ensure!(name == "lost+found" || name == UNFINISHED, "{} is not empty", path.display());
    }
    if path.join(UNFINISHED).exists() {
        fs::remove_dir_all(path.join(UNFINISHED))?;
    }
    Ok(path.canonicalize()?)
}
