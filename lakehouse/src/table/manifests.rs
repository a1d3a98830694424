//! The files that manifests list. A manifest never changes, so each is read once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use frazil_types::Result;
use iceberg::metadata_columns::RESERVED_FIELD_ID_DELETE_FILE_PATH;
use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, Datum, Manifest, ManifestContentType, ManifestFile,
    PrimitiveLiteral, Struct,
};

use super::concurrently;
use crate::store::{OrCannot, Store};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Partition {
    pub spec_id: i32,
    pub values: Struct,
}

/// A manifest's entry, with what it inherits from the manifest list filled in.
pub struct LiveFile {
    pub file: DataFile,
    pub spec_id: i32,
    pub snapshot_id: i64,
    /// Decides which deletes apply to which data.
    pub data_sequence: i64,
    /// That of the snapshot which added the file.
    pub file_sequence: i64,
    /// In format 3, the id of the row at position 0, unless the row has its own.
    pub first_row_id: Option<i64>,
}

pub type FileRef = Arc<LiveFile>;

impl LiveFile {
    /// A file that is in no snapshot yet, and so is newer than all that are.
    pub fn uncommitted(file: DataFile, spec_id: i32) -> FileRef {
        let (snapshot_id, data_sequence, file_sequence) = (-1, i64::MAX, i64::MAX);
        let first_row_id = None;
        Arc::new(Self { file, spec_id, snapshot_id, data_sequence, file_sequence, first_row_id })
    }

    pub fn is_uncommitted(&self) -> bool {
        self.file_sequence == i64::MAX
    }

    pub fn path(&self) -> &str {
        self.file.file_path()
    }

    /// Tells entries apart. Several deletion vectors may lie in one file.
    pub fn id(&self) -> (String, Option<i64>) {
        (self.path().to_owned(), self.file.content_offset())
    }

    pub fn rows(&self) -> u64 {
        self.file.record_count()
    }

    pub fn partition(&self) -> Partition {
        Partition { spec_id: self.spec_id, values: self.file.partition().clone() }
    }

    pub fn is_data(&self) -> bool {
        self.file.content_type() == DataContentType::Data
    }

    pub fn deletes_by_value(&self) -> bool {
        self.file.content_type() == DataContentType::EqualityDeletes
    }

    pub fn manifest_content(&self) -> ManifestContentType {
        if self.is_data() { ManifestContentType::Data } else { ManifestContentType::Deletes }
    }

    /// The one data file that these position deletes name, if there is known to be only one.
    pub fn only_target(&self) -> Option<String> {
        self.file.referenced_data_file().or_else(|| match self.target_bounds() {
            (Some(lowest), Some(highest)) if lowest == highest => Some(lowest.to_owned()),
            _ => None,
        })
    }

    /// Whether these position deletes may name `data`, a file of the same partition.
    pub fn may_delete_from(&self, data: &Self) -> bool {
        let (lowest, highest) = self.target_bounds();
        data.data_sequence <= self.data_sequence
            && lowest.is_none_or(|lowest| lowest <= data.path())
            && highest.is_none_or(|highest| data.path() <= highest)
    }

    fn target_bounds(&self) -> (Option<&str>, Option<&str>) {
        fn path_in(bounds: &HashMap<i32, Datum>) -> Option<&str> {
            match bounds.get(&RESERVED_FIELD_ID_DELETE_FILE_PATH)?.literal() {
                PrimitiveLiteral::String(path) => Some(path),
                _ => None,
            }
        }
        (path_in(self.file.lower_bounds()), path_in(self.file.upper_bounds()))
    }
}

#[derive(Default)]
pub struct ManifestCache {
    by_path: HashMap<String, Arc<[FileRef]>>,
}

impl ManifestCache {
    /// The live files of each manifest.
    pub async fn load(
        &mut self,
        store: &Store,
        manifests: &[ManifestFile],
    ) -> Result<Vec<Arc<[FileRef]>>> {
        let read = async |manifest: &ManifestFile| match self.by_path.get(&manifest.manifest_path) {
            Some(files) => Ok(files.clone()),
            None => read_manifest(store, manifest).await,
        };
        let loaded = concurrently(manifests.iter().map(&read).collect()).await?;
        let paths = manifests.iter().map(|manifest| manifest.manifest_path.clone());
        self.by_path.extend(paths.zip(loaded.iter().cloned()));
        Ok(loaded)
    }

    pub fn forget_all_but(&mut self, manifests: &[ManifestFile]) {
        let paths: HashSet<_> = manifests.iter().map(|file| &file.manifest_path).collect();
        self.by_path.retain(|path, _| paths.contains(path));
    }
}

pub async fn read_manifest(store: &Store, manifest: &ManifestFile) -> Result<Arc<[FileRef]>> {
    let avro = store.read(&manifest.manifest_path).await?;
    let parsed = Manifest::parse_avro(&avro).or_cannot("parse", &manifest.manifest_path)?;
    let mut next_row_id = manifest.first_row_id.map(|id| id as i64);
    let live = parsed.entries().iter().filter(|entry| entry.is_alive()).map(|entry| {
        let file = entry.data_file.clone();
        let first_row_id = file.first_row_id().or_else(|| {
            let after = next_row_id?.saturating_add_unsigned(file.record_count());
            next_row_id.replace(after)
        });
        Arc::new(LiveFile {
            file,
            spec_id: manifest.partition_spec_id,
            snapshot_id: entry.snapshot_id.unwrap_or(manifest.added_snapshot_id),
            data_sequence: entry.sequence_number.unwrap_or(manifest.sequence_number),
            file_sequence: entry.file_sequence_number.unwrap_or(manifest.sequence_number),
            first_row_id,
        })
    });
    Ok(live.collect())
}

/// Begins an entry with the name, kind, counts, sizes and bounds of `file`.
pub fn copy_measures(file: &DataFile) -> DataFileBuilder {
    let mut entry = DataFileBuilder::default();
    entry
        .content(file.content_type())
        .file_path(file.file_path().to_owned())
        .file_format(file.file_format())
        .record_count(file.record_count())
        .file_size_in_bytes(file.file_size_in_bytes())
        .column_sizes(file.column_sizes().clone())
        .value_counts(file.value_counts().clone())
        .null_value_counts(file.null_value_counts().clone())
        .nan_value_counts(file.nan_value_counts().clone())
        .lower_bounds(file.lower_bounds().clone())
        .upper_bounds(file.upper_bounds().clone())
        .split_offsets(file.split_offsets().map(<[i64]>::to_vec));
    entry
}
