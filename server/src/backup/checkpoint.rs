//! A checkpoint: a data directory of its own, in `scratch/`, made of links to the real one's files.
//!
//! A running server makes one when its own user, or root, connects to its socket. It answers with a line
//! of JSON, and removes the checkpoint when the caller hangs up. A cluster's leader makes one on every
//! node, and has the members store theirs wherever the caller then says.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use frazil_storage::{FORMAT_VERSION, Store};
use frazil_types::SqlState;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::spawn_blocking;

use super::{Membership, Stored};
use crate::cluster::Roll;
use crate::engine::{Engine, KEY_FILE};

pub const WAREHOUSE: &str = "warehouse";
pub const STORE_MEMORY: usize = 64 << 20;

pub enum Checkpoint {
    Lent {
        path: PathBuf,
        cluster: Option<Membership>,
        connection: BufReader<UnixStream>,
    },
    /// With the lock, which keeps a server from starting and clearing it away.
    Own {
        folder: TempDir,
        _store: Store,
    },
}

impl Checkpoint {
    pub async fn of(data_dir: &Path) -> anyhow::Result<Self> {
        let shown = data_dir.display();
        ensure!(
            data_dir.join("FORMAT").try_exists()?,
            "{shown} is not a data directory of Frazil's"
        );
        let connection = match UnixStream::connect(socket_of(data_dir)?).await {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                let store =
                    Store::open(data_dir, STORE_MEMORY).map_err(|error| match error.state {
                        SqlState::ObjectInUse => {
                            anyhow!("{error}: back up a cluster from node 0, while it serves")
                        }
                        _ => error.into(),
                    })?;
                ensure!(
                    Roll::check_whole(&store).is_ok(),
                    "{shown} has only a part of a cluster: back that up from node 0, while it serves"
                );
                let folder = make_checkpoint(&store, data_dir);
                store.stop_compacting();
                return Ok(Self::Own { folder: folder?, _store: store });
            }
            connection => {
                connection.with_context(|| format!("could not reach the server of {shown}"))?
            }
        };
        check_peer(&connection, data_dir)?;
        let mut connection = BufReader::new(connection);
        let (name, cluster): (PathBuf, _) = hear(&mut connection).await?;
        Ok(Self::Lent { path: data_dir.join("scratch").join(name), cluster, connection })
    }

    /// If it is a cluster's, has the members copy their parts to an archive.
    pub async fn store_members(
        &mut self,
        root: &str,
    ) -> anyhow::Result<(Option<Membership>, Vec<Stored>)> {
        let Self::Lent { cluster: cluster @ Some(_), connection, .. } = self else {
            return Ok((None, Vec::new()));
        };
        say(connection, Ok(root)).await?;
        Ok((*cluster, hear(connection).await?))
    }

    pub fn path(&self) -> &Path {
        match self {
            Self::Lent { path, .. } => path,
            Self::Own { folder, .. } => folder.path(),
        }
    }
}

/// An abstract address, since a socket among the files would trip the tools that copy a directory.
fn socket_of(data_dir: &Path) -> io::Result<String> {
    fs::metadata(data_dir).map(|it| format!("\0frazil-backup-{}-{}", it.dev(), it.ino()))
}

/// Anyone can use such an address, so each side checks the other. The server has made `scratch`.
fn check_peer(connection: &UnixStream, data_dir: &Path) -> anyhow::Result<()> {
    let trusted = [0, fs::metadata(data_dir.join("scratch"))?.uid()];
    ensure!(
        trusted.contains(&connection.peer_cred()?.uid()),
        "a backup and its server must run as the same user"
    );
    Ok(())
}

pub async fn offer_checkpoints(engine: Engine, data_dir: PathBuf) {
    let mut listener = match socket_of(&data_dir).and_then(UnixListener::bind) {
        Ok(listener) => listener,
        Err(error) => {
            return tracing::warn!("no backup can be made while this server runs: {error}");
        }
    };
    loop {
        let (caller, _) = axum::serve::Listener::accept(&mut listener).await;
        tokio::spawn(lend(BufReader::new(caller), engine.clone(), data_dir.clone()));
    }
}

async fn lend(
    mut caller: BufReader<UnixStream>,
    engine: Engine,
    data_dir: PathBuf,
) -> anyhow::Result<()> {
    let name = |folder: &TempDir| folder.path().file_name().map(PathBuf::from);
    let made: Box<dyn Send> = if let Err(refusal) = check_peer(caller.get_ref(), &data_dir) {
        return say(&mut caller, Err::<(), _>(&refusal)).await;
    } else if engine.cluster().is_some() {
        let cut = engine.cut().await.map_err(anyhow::Error::from);
        say(&mut caller, cut.as_ref().map(|it| (name(&it.folder), Some(it.membership)))).await?;
        let (cut, root): (_, String) = (cut?, hear(&mut caller).await?);
        let (stored, cut) = spawn_blocking(move || (cut.store_members(&root), cut)).await?;
        say(&mut caller, stored.map_err(anyhow::Error::from).as_ref()).await?;
        Box::new(cut)
    } else {
        let folder = spawn_blocking(move || make_checkpoint(engine.store(), &data_dir)).await?;
        say(&mut caller, folder.as_ref().map(|it| (name(it), None::<Membership>))).await?;
        Box::new(folder)
    };
    drop(caller.read_u8().await);
    Ok(spawn_blocking(|| drop(made)).await?)
}

async fn say(
    to: &mut BufReader<UnixStream>,
    what: Result<impl Serialize, &anyhow::Error>,
) -> anyhow::Result<()> {
    let line = serde_json::to_string(&what.map_err(|error| format!("{error:#}")))? + "\n";
    Ok(to.write_all(line.as_bytes()).await?)
}

async fn hear<T: DeserializeOwned>(from: &mut BufReader<UnixStream>) -> anyhow::Result<T> {
    let mut line = String::new();
    from.read_line(&mut line).await?;
    let heard: Result<T, String> = serde_json::from_str(&line).context("the server has stopped")?;
    heard.map_err(|error| anyhow!(error))
}

pub fn make_checkpoint(store: &Store, data_dir: &Path) -> anyhow::Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("backup-").permissions(Permissions::from_mode(0o700));
    let folder = builder.tempdir_in(data_dir.join("scratch"))?;
    let link_warehouse = || link_all(&data_dir.join(WAREHOUSE), &folder.path().join(WAREHOUSE));
    // The state names files that may be removed just after it is taken, or be added just before.
    link_warehouse()?;
    store.checkpoint(&folder.path().join("state"))?;
    link_warehouse()?;
    unless_missing(fs::hard_link(data_dir.join(KEY_FILE), folder.path().join(KEY_FILE)))?;
    fs::write(folder.path().join("FORMAT"), format!("{FORMAT_VERSION}\n"))?;
    Ok(folder)
}

fn link_all(from: &Path, to: &Path) -> anyhow::Result<()> {
    for file in files_in(from)? {
        let link = to.join(&file);
        if !link.exists() {
            link.parent().map_or(Ok(()), fs::create_dir_all)?;
            let linked = unless_missing(fs::hard_link(from.join(&file), link));
            linked.with_context(|| format!("could not link {}", from.join(&file).display()))?;
        }
    }
    Ok(())
}

/// Their paths from `root`, in order. Files and folders may go meanwhile.
pub fn files_in(root: &Path) -> io::Result<Vec<PathBuf>> {
    let (mut files, mut pending) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(folder) = pending.pop() {
        for entry in unless_missing(fs::read_dir(root.join(&folder)))?.into_iter().flatten() {
            let entry = entry?;
            if entry.file_type()?.is_dir() { &mut pending } else { &mut files }
                .push(folder.join(entry.file_name()));
        }
    }
    files.sort();
    Ok(files)
}

pub fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
