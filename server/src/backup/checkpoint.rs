//! A checkpoint: a data directory of its own, in `scratch/`, made of links to the real one's files.
//!
//! A running server makes one when its own user, or root, connects to its socket. It answers with a line
//! of JSON, and removes the checkpoint when the caller hangs up.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use frazil_storage::{FORMAT_VERSION, Store};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use crate::engine::KEY_FILE;

pub const WAREHOUSE: &str = "warehouse";
const STORE_MEMORY: usize = 64 << 20;

pub enum Checkpoint {
    Lent {
        path: PathBuf,
        _connection: UnixStream,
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
        let mut connection = match UnixStream::connect(socket_of(data_dir)?).await {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                let store = Store::open(data_dir, STORE_MEMORY)?;
                let folder = make(&store, data_dir);
                store.stop_compacting();
                return Ok(Self::Own { folder: folder?, _store: store });
            }
            connection => {
                connection.with_context(|| format!("could not reach the server of {shown}"))?
            }
        };
        check_peer(&connection, data_dir)?;
        let mut line = String::new();
        BufReader::new(&mut connection).read_line(&mut line).await?;
        let reply: Result<PathBuf, String> =
            serde_json::from_str(&line).context("the server has stopped")?;
        let path = data_dir.join("scratch").join(reply.map_err(|error| anyhow!(error))?);
        Ok(Self::Lent { path, _connection: connection })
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

pub async fn offer_checkpoints(store: Arc<Store>, data_dir: PathBuf) {
    let mut listener = match socket_of(&data_dir).and_then(UnixListener::bind) {
        Ok(listener) => listener,
        Err(error) => {
            return tracing::warn!("no backup can be made while this server runs: {error}");
        }
    };
    loop {
        let (caller, _) = axum::serve::Listener::accept(&mut listener).await;
        tokio::spawn(lend(caller, store.clone(), data_dir.clone()));
    }
}

async fn lend(mut caller: UnixStream, store: Arc<Store>, data_dir: PathBuf) -> anyhow::Result<()> {
    let made = match check_peer(&caller, &data_dir) {
        Ok(()) => tokio::task::spawn_blocking(move || make(&store, &data_dir)).await?,
        Err(refusal) => Err(refusal),
    };
    let reply = made
        .as_ref()
        .map(|it| it.path().file_name().map(Path::new))
        .map_err(|error| format!("{error:#}"));
    caller.write_all(format!("{}\n", serde_json::to_string(&reply)?).as_bytes()).await?;
    drop(caller.read_u8().await);
    Ok(tokio::task::spawn_blocking(|| drop(made)).await?)
}

fn make(store: &Store, data_dir: &Path) -> anyhow::Result<TempDir> {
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

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
