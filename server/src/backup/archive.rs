//! Where backups are kept.
//!
//! ```text
//! backups/20260102T030405.678Z.json    a manifest, which is written last
//! files/<SHA-256 of the contents>      shared by every backup that has such a file
//! ```
//!
//! In a cluster's backup, the paths of each member's files begin with `nodes/` and its number.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, ensure};
use aws_lc_rs::digest;
use frazil_lakehouse::{FileStore, OrCannot, check_location, sync_directories};
use frazil_storage::{FORMAT_VERSION, is_readable_format};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::checkpoint::files_in;
use super::progress::Progress;

const PIECE_BYTES: u64 = 8 << 20;
const FILES_AT_ONCE: usize = 8;
const NODES: &str = "nodes";

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    /// Where the data directory had its warehouse, whose tables name their files by absolute path.
    pub warehouse: PathBuf,
    #[serde(default)]
    pub cluster: Option<Membership>,
    files: Vec<Entry>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub cluster: Uuid,
    pub nodes: usize,
}

/// One node's files, which are in the archive and not yet in a manifest.
#[derive(Serialize, Deserialize)]
pub struct Stored {
    files: Vec<Entry>,
    /// The size of those that were new.
    pub copied: u64,
}

impl Manifest {
    pub fn new(
        warehouse: PathBuf,
        cluster: Option<Membership>,
        first: Stored,
        members: Vec<Stored>,
    ) -> Self {
        let files = [first].into_iter().chain(members).flat_map(|part| part.files).collect();
        Self { format: FORMAT_VERSION, warehouse, cluster, files }
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.size).sum()
    }

    /// With the paths that they have in that node's data directory.
    fn files_of(&self, node: usize) -> impl Iterator<Item = (&Path, &Entry)> {
        let own = self.files.iter().filter(move |it| it.path.starts_with(NODES) == (node > 0));
        own.filter_map(move |it| Some((it.path.strip_prefix(folder_of(node)).ok()?, it)))
    }
}

fn folder_of(node: usize) -> PathBuf {
    if node == 0 { PathBuf::new() } else { Path::new(NODES).join(node.to_string()) }
}

/// A folder's path is made absolute.
pub fn root_of(location: &str) -> anyhow::Result<String> {
    let root = match location.contains("://") {
        true => location.to_owned(),
        false => std::path::absolute(location)?.to_string_lossy().into_owned(),
    };
    check_location(&root)?;
    Ok(root.trim_end_matches('/').to_owned())
}

#[derive(Serialize, Deserialize)]
struct Entry {
    path: PathBuf,
    size: u64,
    /// In nanoseconds. With the path and the size, it spares reading a file that has not changed.
    modified: i64,
    mode: u32,
    hash: String,
}

pub struct Archive {
    pub root: String,
    store: FileStore,
    shows_progress: bool,
}

impl Archive {
    pub fn at(location: &str) -> anyhow::Result<Self> {
        Ok(Self {
            root: root_of(location)?,
            store: FileStore::new(HashMap::new()),
            shows_progress: false,
        })
    }

    pub fn with_progress(self) -> Self {
        Self { shows_progress: true, ..self }
    }

    fn progress(&self, total: u64) -> Option<Progress> {
        self.shows_progress.then(|| Progress::new(total))
    }

    fn manifest_at(&self, name: &str) -> String {
        format!("{}/backups/{name}.json", self.root)
    }

    fn file_at(&self, hash: &str) -> String {
        format!("{}/files/{hash}", self.root)
    }

    /// Oldest first.
    async fn names(&self) -> anyhow::Result<Vec<String>> {
        let files = self.store.list(&format!("{}/backups", self.root)).await?;
        let mut names = Vec::from_iter(
            files.iter().filter_map(|it| Some(it.strip_suffix(".json")?.to_owned())),
        );
        names.sort();
        Ok(names)
    }

    async fn read(&self, name: &str) -> anyhow::Result<Manifest> {
        let json = self.store.read(&self.manifest_at(name)).await?;
        let manifest: Manifest =
            serde_json::from_slice(&json).with_context(|| format!("backup {name} is damaged"))?;
        let format = manifest.format;
        ensure!(
            is_readable_format(format),
            "backup {name} has format {format}, and this Frazil reads format {FORMAT_VERSION}"
        );
        let is_inside = |part: Component| matches!(part, Component::Normal(_));
        let is_sound =
            |it: &Entry| it.path.components().all(is_inside) && hex::decode(&it.hash).is_ok();
        ensure!(
            manifest.files.iter().all(is_sound),
            "backup {name} is damaged: it names a file outside itself"
        );
        Ok(manifest)
    }

    /// With no name, the newest.
    pub async fn find(&self, wanted: Option<&str>) -> anyhow::Result<(String, Manifest)> {
        let names = self.names().await?;
        ensure!(!names.is_empty(), "there is no backup in {}", self.root);
        let found = names.iter().rfind(|name| wanted.is_none_or(|wanted| wanted == *name));
        let name = found
            .with_context(|| format!("there is no such backup, only: {}", names.join(", ")))?;
        Ok((name.clone(), self.read(name).await?))
    }

    /// Its name, and the cluster that it is of.
    pub async fn newest(&self) -> anyhow::Result<Option<(String, Option<Membership>)>> {
        let Some(name) = self.names().await?.pop() else { return Ok(None) };
        self.read(&name).await.map(|manifest| Some((name, manifest.cluster)))
    }

    /// Copies those files of a node's checkpoint that no backup has.
    pub async fn store_files(&self, checkpoint: &Path, node: usize) -> anyhow::Result<Stored> {
        let (mut last, mut kept) = (None, HashSet::new());
        for name in self.names().await? {
            let manifest = last.insert(self.read(&name).await?);
            kept.extend(manifest.files.iter().map(|it| it.hash.clone()));
        }
        // A file that no manifest names may be what is left of an interrupted copy.
        let there = self.hashes().await?;
        kept.retain(|hash| there.contains(hash));
        let mut files = describe(checkpoint, last.iter().flat_map(|it| it.files_of(node)))?;
        let new = Vec::from_iter(files.iter().filter(|file| kept.insert(file.hash.clone())));
        let copied = new.iter().map(|it| it.size).sum();

        let progress = self.progress(copied);
        let uploads =
            stream::iter(&new).map(|file| self.upload(checkpoint, file, progress.as_ref()));
        uploads.buffer_unordered(FILES_AT_ONCE).try_collect::<()>().await?;
        sync_directories(&[self.file_at("any")]).await?;
        files.iter_mut().for_each(|file| file.path = folder_of(node).join(&file.path));
        Ok(Stored { files, copied })
    }

    /// Makes a backup of files that are stored.
    pub async fn publish(&self, name: &str, manifest: &Manifest) -> anyhow::Result<()> {
        if manifest.cluster.is_some() {
            let there = self.hashes().await?;
            ensure!(
                manifest.files.iter().all(|file| there.contains(&file.hash)),
                "{} is not the same place on every node: give a bucket, or a folder that they share",
                self.root
            );
        }
        Ok(self
            .store
            .replace(&self.manifest_at(name), serde_json::to_vec(manifest)?.into())
            .await?)
    }

    async fn hashes(&self) -> anyhow::Result<HashSet<String>> {
        Ok(self.store.list(&format!("{}/files", self.root)).await?.into_iter().collect())
    }

    async fn upload(
        &self,
        checkpoint: &Path,
        entry: &Entry,
        progress: Option<&Progress>,
    ) -> anyhow::Result<()> {
        let location = self.file_at(&entry.hash);
        let output = self.store.io().new_output(&location).or_cannot("write", &location)?;
        let mut output = output.writer().await.or_cannot("write", &location)?;
        for piece in pieces(&checkpoint.join(&entry.path), entry.size)? {
            let piece = piece?;
            progress.inspect(|progress| progress.add(piece.len() as u64));
            output.write(piece.into()).await.or_cannot("write", &location)?;
        }
        Ok(output.close().await.map(drop).or_cannot("write", &location)?)
    }

    /// One node's files. Table files that the data directory `near` still has are linked instead.
    pub async fn fetch(
        &self,
        (manifest, node): (&Manifest, usize),
        into: &Path,
        near: &Path,
    ) -> anyhow::Result<()> {
        fs::create_dir_all(into.join("state"))?;
        let is_linked = |path: &Path, entry: &Entry| {
            let is_same = |it: Metadata| (it.len(), modified(&it)) == (entry.size, entry.modified);
            path.extension().is_some_and(|it| it == "sst")
                && fs::metadata(near.join(path)).is_ok_and(is_same)
                && fs::hard_link(near.join(path), into.join(path)).is_ok()
        };
        let wanted =
            Vec::from_iter(manifest.files_of(node).filter(|(path, it)| !is_linked(path, it)));
        let progress = self.progress(wanted.iter().map(|(_, file)| file.size).sum());
        let download = |(path, file)| self.download(file, into.join(path), progress.as_ref());
        stream::iter(wanted).map(download).buffer_unordered(FILES_AT_ONCE).try_collect().await
    }

    async fn download(
        &self,
        entry: &Entry,
        path: PathBuf,
        progress: Option<&Progress>,
    ) -> anyhow::Result<()> {
        let location = self.file_at(&entry.hash);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut file =
            File::options().write(true).create_new(true).mode(entry.mode & 0o666).open(&path)?;
        let input = self.store.io().new_input(&location).or_cannot("read", &location)?;
        let (input, mut hash) = (
            input.reader().await.or_cannot("read", &location)?,
            digest::Context::new(&digest::SHA256),
        );
        for start in (0..entry.size).step_by(PIECE_BYTES as usize) {
            let piece = input
                .read(start..entry.size.min(start + PIECE_BYTES))
                .await
                .or_cannot("read", &location)?;
            hash.update(&piece);
            file.write_all(&piece)
                .with_context(|| format!("could not write {}", path.display()))?;
            progress.inspect(|progress| progress.add(piece.len() as u64));
        }
        ensure!(
            hex::encode(hash.finish()) == entry.hash,
            "{location}, the copy of {}, is damaged",
            entry.path.display()
        );
        Ok(())
    }

    /// Gives the number of those that it has removed.
    pub async fn keep_newest(&self, count: usize) -> anyhow::Result<usize> {
        let (names, mut unneeded) = (self.names().await?, HashSet::new());
        let (old, new) = names.split_at(names.len().saturating_sub(count));
        for name in old {
            unneeded.extend(self.read(name).await?.files.into_iter().map(|file| file.hash));
        }
        for name in new {
            self.read(name).await?.files.iter().for_each(|file| _ = unneeded.remove(&file.hash));
        }
        let manifests = old.iter().map(|name| self.manifest_at(name));
        for location in manifests.chain(unneeded.iter().map(|hash| self.file_at(hash))) {
            self.store.io().delete(&location).await.or_cannot("remove", &location)?;
        }
        Ok(old.len())
    }
}

fn modified(file: &Metadata) -> i64 {
    file.mtime().saturating_mul(1_000_000_000) + file.mtime_nsec()
}

fn describe<'a>(
    checkpoint: &Path,
    last: impl Iterator<Item = (&'a Path, &'a Entry)>,
) -> anyhow::Result<Vec<Entry>> {
    let known: HashMap<_, _> =
        last.map(|(path, it)| ((path, it.size, it.modified), &it.hash)).collect();
    let entries = files_in(checkpoint)?.into_iter().map(|path| {
        let about = fs::metadata(checkpoint.join(&path))?;
        let (size, modified) = (about.len(), modified(&about));
        let hash = match known.get(&(&*path, size, modified)) {
            Some(&hash) => hash.clone(),
            None => {
                let mut hash = digest::Context::new(&digest::SHA256);
                pieces(&checkpoint.join(&path), size)?
                    .try_for_each(|it| it.map(|it| hash.update(&it)))?;
                hex::encode(hash.finish())
            }
        };
        Ok(Entry { path, size, modified, mode: about.mode(), hash })
    });
    entries.collect()
}

/// The first `size` bytes. A file that a sink is still writing may have more by now.
fn pieces(
    path: &Path,
    size: u64,
) -> anyhow::Result<impl Iterator<Item = std::io::Result<Vec<u8>>> + use<>> {
    let mut file =
        File::open(path).with_context(|| format!("could not read {}", path.display()))?;
    Ok((0..size).step_by(PIECE_BYTES as usize).map(move |start| {
        let mut piece = vec![0; PIECE_BYTES.min(size - start) as usize];
        file.read_exact(&mut piece).map(|()| piece)
    }))
}
