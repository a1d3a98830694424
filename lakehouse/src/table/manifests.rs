//! The live files of a snapshot. A manifest never changes, so each is read once.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Bound;
use std::sync::Arc;

use frazil_types::Result;
use iceberg::metadata_columns::RESERVED_FIELD_ID_DELETE_FILE_PATH;
use iceberg::spec::{DataContentType, DataFile, Datum, Manifest, ManifestFile, PrimitiveLiteral};

use crate::store::{OrCannot, Store};

/// A manifest's entry, with what it inherits from the manifest list filled in.
pub struct LiveFile {
    pub file: DataFile,
    pub snapshot_id: i64,
    /// Decides which deletes apply to which data.
    pub data_sequence: i64,
    /// That of the snapshot which added the file.
    pub file_sequence: i64,
}

impl LiveFile {
    pub fn path(&self) -> &str {
        self.file.file_path()
    }

    pub fn is_data(&self) -> bool {
        self.file.content_type() == DataContentType::Data
    }

    /// Whether this file of position deletes may name one of `paths`, going by its statistics.
    pub fn may_delete_from(&self, paths: &BTreeSet<&str>) -> bool {
        if let Some(path) = self.file.referenced_data_file() {
            return paths.contains(path.as_str());
        }
        fn path_in(bounds: &HashMap<i32, Datum>) -> Option<&str> {
            match bounds.get(&RESERVED_FIELD_ID_DELETE_FILE_PATH)?.literal() {
                PrimitiveLiteral::String(path) => Some(path),
                _ => None,
            }
        }
        let lowest = path_in(self.file.lower_bounds()).unwrap_or_default();
        let first = paths.range::<str, _>((Bound::Included(lowest), Bound::Unbounded)).next();
        first.is_some_and(|path| path_in(self.file.upper_bounds()).is_none_or(|last| *path <= last))
    }
}

#[derive(Default)]
pub struct ManifestCache {
    by_path: HashMap<String, Arc<[LiveFile]>>,
}

impl ManifestCache {
    /// The live files of each manifest. Forgets all other manifests.
    pub async fn load(
        &mut self,
        store: &Store,
        manifests: &[ManifestFile],
    ) -> Result<Vec<Arc<[LiveFile]>>> {
        let paths: HashSet<_> = manifests.iter().map(|file| &file.manifest_path).collect();
        self.by_path.retain(|path, _| paths.contains(path));
        let mut loaded = Vec::with_capacity(manifests.len());
        for manifest in manifests {
            let files = match self.by_path.get(&manifest.manifest_path) {
                Some(files) => Arc::clone(files),
                None => read_manifest(store, manifest).await?,
            };
            self.by_path.insert(manifest.manifest_path.clone(), Arc::clone(&files));
            loaded.push(files);
        }
        Ok(loaded)
    }
}

async fn read_manifest(store: &Store, manifest: &ManifestFile) -> Result<Arc<[LiveFile]>> {
    let avro = store.read(&manifest.manifest_path).await?;
    let parsed = Manifest::parse_avro(&avro).or_cannot("parse", &manifest.manifest_path)?;
    let live = parsed.entries().iter().filter(|entry| entry.is_alive()).map(|entry| {
        let data_sequence = entry.sequence_number.unwrap_or(manifest.sequence_number);
        LiveFile {
            file: entry.data_file.clone(),
            snapshot_id: entry.snapshot_id.unwrap_or(manifest.added_snapshot_id),
            data_sequence,
            file_sequence: entry.file_sequence_number.unwrap_or(manifest.sequence_number),
        }
    });
    Ok(live.collect())
}
