//! One version of an Iceberg table, and the files that lead from it to the next.
//!
//! Nothing here talks to a catalog, or knows what a key is.

mod draft;
mod manifests;
mod nested;
mod reader;
mod writer;

use std::collections::HashMap;

use frazil_types::{Error, Result};
use iceberg::spec::{ManifestFile, ManifestList, SnapshotRef, TableMetadata};
use serde::{Deserialize, Serialize};

pub use draft::Draft;
pub use manifests::{LiveFile, ManifestCache};
pub use reader::{read_columns, read_deleted_positions};
pub use writer::RollingWriter;

use crate::store::{OrCannot, Store};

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

    /// Whether the current snapshot is `point` or was built on it. Where expiry has cut the line of
    /// parents short of `point`, that is the likeliest history, and the answer is yes.
    pub fn descends_from(&self, point: SnapshotPoint) -> bool {
        let parent =
            |child: &&SnapshotRef| self.metadata.snapshot_by_id(child.parent_snapshot_id()?);
        let ancestors = std::iter::successors(self.metadata.current_snapshot(), parent);
        let mut oldest = None;
        // The limit ends a cycle of parents.
        for ancestor in ancestors.take(self.metadata.snapshots().len()) {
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
        let Some(snapshot) = self.metadata.current_snapshot() else { return Ok(Vec::new()) };
        let location = snapshot.manifest_list();
        let avro = self.store.read(location).await?;
        let list = ManifestList::parse_with_version(&avro, self.metadata.format_version());
        let manifests = list.or_cannot("parse", location)?.consume_entries().into_iter();
        Ok(manifests.filter(|file| file.has_added_files() || file.has_existing_files()).collect())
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

type Summary = HashMap<String, String>;

/// For calls into the `iceberg` crate that fail only if Frazil misuses them.
pub fn misuse(error: impl std::fmt::Display) -> Error {
    Error::internal(format_args!("Iceberg: {error}"))
}
