//! One version of an Iceberg table, and the files that lead from it to the next.
//!
//! Nothing here talks to a catalog, or knows what a key is.

mod contents;
mod deletes;
mod draft;
mod equality;
mod evolved;
mod file_set;
mod garbage;
mod layout;
mod manifests;
mod nested;
mod parquet_file;
mod reader;
mod remote_file;
mod rewrite;
mod snapshot;
mod writer;

use std::collections::HashMap;

use frazil_types::{Error, Result};
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{
    FormatVersion, MAIN_BRANCH, ManifestFile, ManifestList, SnapshotRef, SnapshotReference,
    SnapshotRetention, TableMetadata,
};
use serde::{Deserialize, Serialize};

pub use contents::Contents;
pub use deletes::{Positions, read_deleted};
pub use draft::Draft;
pub use file_set::{FileSet, remove_files};
pub use garbage::{Expired, find_garbage, written_for};
pub use layout::check_partition_field;
pub use manifests::{FileRef, LiveFile, ManifestCache, Partition};
pub use parquet_file::codecs;
pub use reader::{ParquetReader, read_columns};
pub use remote_file::write_for_first_node;
pub use rewrite::{Input, Rewritten, liveness, rewrite};
pub use writer::{DataWriter, FILE_ROWS, FileSettings, Place};

use crate::store::{OrCannot, Store};

/// How many files one piece of work reads, writes or removes at a time.
const CONCURRENT_FILES: usize = 8;

#[derive(Clone)]
pub struct Table {
    pub metadata: TableMetadata,
    pub store: Store,
}

/// A snapshot, with enough to place it in the table's history even after it has expired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotPoint {
    pub id: i64,
    pub sequence: i64,
}

impl Table {
    pub fn current(&self) -> Option<SnapshotPoint> {
        let snapshot = self.metadata.current_snapshot()?;
        Some(SnapshotPoint { id: snapshot.snapshot_id(), sequence: snapshot.sequence_number() })
    }

    /// The current snapshot, its parent and so on, as far as they have not expired.
    pub fn ancestors(&self) -> impl Iterator<Item = &SnapshotRef> {
        self.line_from(self.metadata.current_snapshot_id())
    }

    /// The same, from the head of any branch.
    pub fn line_from(&self, head: Option<i64>) -> impl Iterator<Item = &SnapshotRef> {
        let find = |id: Option<i64>| self.metadata.snapshot_by_id(id?);
        let ancestors =
            std::iter::successors(find(head), move |child| find(child.parent_snapshot_id()));
        // The limit ends a cycle of parents.
        ancestors.take(self.metadata.snapshots().len())
    }

    /// Whether the current snapshot is `point` or was built on it. Where expiry has cut the line of
    /// parents short of `point`, that is the likeliest history, and the answer is yes.
    pub fn descends_from(&self, point: SnapshotPoint) -> bool {
        let mut oldest = None;
        for ancestor in self.ancestors() {
            if ancestor.sequence_number() <= point.sequence {
                return ancestor.snapshot_id() == point.id;
            }
            oldest = Some(ancestor);
        }
        // A line that has a beginning, and is not through a `point` that still exists, replaced it.
        oldest.is_some_and(|oldest| {
            oldest.parent_snapshot_id().is_some()
                || self.metadata.snapshot_by_id(point.id).is_none()
        })
    }

    /// The manifests of the current snapshot that list a live file.
    pub async fn manifests(&self) -> Result<Vec<ManifestFile>> {
        self.manifests_of(self.metadata.current_snapshot()).await
    }

    /// The same, of any snapshot.
    pub async fn manifests_of(&self, snapshot: Option<&SnapshotRef>) -> Result<Vec<ManifestFile>> {
        let Some(snapshot) = snapshot else { return Ok(Vec::new()) };
        let mut manifests = self.read_manifest_list(snapshot.manifest_list()).await?;
        manifests.retain(|file| file.has_added_files() || file.has_existing_files());
        Ok(manifests)
    }

    pub async fn read_manifest_list(&self, location: &str) -> Result<Vec<ManifestFile>> {
        let avro = self.store.read(location).await?;
        let list = ManifestList::parse_with_version(&avro, self.metadata.format_version());
        Ok(list.or_cannot("parse", location)?.consume_entries().into_iter().collect())
    }

    pub fn has_row_lineage(&self) -> bool {
        self.metadata.format_version() >= FormatVersion::V3
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        self.metadata.properties().get(name).map(String::as_str)
    }

    /// The branches and tags. The `iceberg` crate shows them only in the metadata's JSON.
    pub fn references(&self) -> Result<HashMap<String, SnapshotReference>> {
        #[derive(Deserialize)]
        struct Json {
            refs: Option<HashMap<String, SnapshotReference>>,
        }
        let json = serde_json::to_vec(&self.metadata).map_err(misuse)?;
        Ok(serde_json::from_slice::<Json>(&json).map_err(misuse)?.refs.unwrap_or_default())
    }

    /// What the user has set for the main branch, which moving it would otherwise erase.
    pub fn main_retention(&self) -> Result<SnapshotRetention> {
        let unset = SnapshotRetention::branch(None, None, None);
        let Some(current) = self.current() else { return Ok(unset) };
        // If setting nothing changes nothing, that spares the JSON of every snapshot.
        let builder = self.metadata.clone().into_builder(None);
        let builder =
            builder.set_ref(MAIN_BRANCH, SnapshotReference::new(current.id, unset.clone()));
        if builder.and_then(|builder| builder.build()).is_ok_and(|built| built.changes.is_empty()) {
            return Ok(unset);
        }
        Ok(self.references()?.remove(MAIN_BRANCH).map_or(unset, |main| main.retention))
    }

    /// Whether a file lies where the table keeps its own. Others may be shared with other tables.
    fn owns(&self, path: &str) -> bool {
        let location = self.metadata.location().trim_end_matches('/').to_owned();
        [location, self.data_directory(), self.metadata_directory()].iter().any(|directory| {
            let rest = path.strip_prefix(directory).and_then(|rest| rest.strip_prefix('/'));
            rest.is_some_and(|rest| rest.split('/').all(|part| part != ".."))
        })
    }

    pub fn data_directory(&self) -> String {
        self.directory("write.data.path", "data")
    }

    fn metadata_directory(&self) -> String {
        self.directory("write.metadata.path", "metadata")
    }

    fn directory(&self, property: &str, default: &str) -> String {
        match self.metadata.properties().get(property) {
            Some(path) => path.trim_end_matches('/').to_owned(),
            None => format!("{}/{default}", self.metadata.location().trim_end_matches('/')),
        }
    }
}

pub type Summary = HashMap<String, String>;

/// Runs a few at a time, and gives the results in order.
async fn concurrently<T>(work: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    stream::iter(work).buffered(CONCURRENT_FILES).try_collect().await
}

/// For calls into the `iceberg` crate that fail only if Frazil misuses them.
pub fn misuse(error: impl std::fmt::Display) -> Error {
    Error::internal(format_args!("Iceberg: {error}"))
}
