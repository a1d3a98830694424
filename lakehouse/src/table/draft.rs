//! A snapshot in the making: new data files, position deletes, and files to drop.
//!
//! The `iceberg` crate's own transactions can only append, so manifests are put together here. The
//! parent's manifests are carried over unread, unless a file is dropped.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray};
use frazil_types::{BATCH_ROWS, Batch, Result, now_micros};
use iceberg::spec::{
    DataContentType, DataFile, ManifestContentType, ManifestFile, ManifestListWriter,
    ManifestWriter, ManifestWriterBuilder, NestedFieldRef, Operation, PartitionSpec, Snapshot,
    SnapshotSummaryCollector,
};
use uuid::Uuid;

use super::{LiveFile, ManifestCache, RollingWriter, Summary, Table, misuse};
use crate::store::{OrCannot, Store, sync_directories};

/// Each total of a snapshot's summary, with the counts that raise and lower it.
const TOTALS: [(&str, &str, &str); 6] = [
    ("total-data-files", "added-data-files", "deleted-data-files"),
    ("total-delete-files", "added-delete-files", "removed-delete-files"),
    ("total-records", "added-records", "deleted-records"),
    ("total-files-size", "added-files-size", "removed-files-size"),
    ("total-position-deletes", "added-position-deletes", "removed-position-deletes"),
    ("total-equality-deletes", "added-equality-deletes", "removed-equality-deletes"),
];

pub struct Draft {
    pub data: RollingWriter,
    deletes: RollingWriter,
    /// Data files of the parent snapshot that the new one leaves out.
    dropped: HashSet<String>,
    /// The manifests and the manifest list of the last attempt.
    metadata_paths: Vec<String>,
    store: Store,
}

/// What the files of one attempt at a snapshot have in common.
struct Attempt<'a> {
    table: &'a Table,
    snapshot_id: i64,
    name: Uuid,
    counts: SnapshotSummaryCollector,
}

impl Draft {
    /// `fields` are the columns of the rows that will be written.
    pub fn new(table: &Table, fields: Vec<NestedFieldRef>) -> Result<Self> {
        Ok(Self {
            data: RollingWriter::for_data(table, fields)?,
            deletes: RollingWriter::for_position_deletes(table)?,
            dropped: HashSet::new(),
            metadata_paths: Vec::new(),
            store: table.store.clone(),
        })
    }

    /// Whether the snapshot would change nothing. The writers must be closed.
    pub fn is_empty(&self) -> bool {
        self.data.closed.is_empty() && self.deletes.closed.is_empty() && self.dropped.is_empty()
    }

    /// Writes the snapshot's position deletes, sorted by path and position as the spec requires.
    pub async fn delete_rows(&mut self, rows: BTreeMap<String, Vec<Range<u64>>>) -> Result<()> {
        for (path, mut ranges) in rows {
            ranges.sort_unstable_by_key(|range| range.start);
            let positions: Int64Array = ranges.into_iter().flatten().map(|at| at as i64).collect();
            let repeated = std::iter::repeat_n(&path, positions.len().min(BATCH_ROWS));
            let paths = StringArray::from_iter_values(repeated);
            for start in (0..positions.len()).step_by(BATCH_ROWS) {
                let len = BATCH_ROWS.min(positions.len() - start);
                let columns: Vec<ArrayRef> =
                    vec![Arc::new(paths.slice(0, len)), Arc::new(positions.slice(start, len))];
                self.deletes.write(&Batch::new(columns, len)).await?;
            }
        }
        self.deletes.close().await.map(drop)
    }

    /// Leaves out a data file that has no live row, be it the parent's or one just written.
    pub async fn drop_file(&mut self, path: String) {
        match self.data.closed.iter().position(|file| file.file_path() == path) {
            Some(index) => {
                self.data.closed.remove(index);
                self.store.discard(&[path]).await;
            }
            None => drop(self.dropped.insert(path)),
        }
    }

    /// Writes the manifests of a child of the table's current snapshot, and makes every file
    /// durable. Call it again only once the snapshot of the last call is known to have been refused.
    pub async fn snapshot(
        &mut self,
        table: &Table,
        cache: &mut ManifestCache,
        mut summary: Summary,
    ) -> Result<Snapshot> {
        self.store.discard(&std::mem::take(&mut self.metadata_paths)).await;
        let metadata = &table.metadata;
        let name = Uuid::new_v4();
        let (high, low) = name.as_u64_pair();
        let snapshot_id = ((high ^ low) >> 1) as i64;
        let counts = SnapshotSummaryCollector::default();
        let mut attempt = Attempt { table, snapshot_id, name, counts };

        let mut manifests = Vec::new();
        let added = [
            (ManifestContentType::Data, self.data.closed.clone()),
            (ManifestContentType::Deletes, self.deletes.closed.clone()),
        ];
        for (content, files) in added {
            if !files.is_empty() {
                manifests.push(self.write_added(&mut attempt, content, files).await?);
            }
        }
        manifests.extend(self.carry_over(&mut attempt, cache).await?);

        let (parent, sequence) = (metadata.current_snapshot_id(), metadata.next_sequence_number());
        let path = format!("{}/snap-{snapshot_id}-1-{name}.avro", table.metadata_directory());
        self.metadata_paths.push(path.clone());
        let output = self.store.io().new_output(&path).or_cannot("write", &path)?;
        let output = output.writer().await.or_cannot("write", &path)?;
        let mut list = ManifestListWriter::v2(output, snapshot_id, parent, sequence);
        list.add_manifests(manifests.into_iter()).or_cannot("write", &path)?;
        list.close().await.or_cannot("write", &path)?;
        sync_directories(&self.paths()).await?;

        summary.extend(attempt.counts.build());
        let previous = metadata.current_snapshot().map(|parent| parent.summary());
        add_totals(&mut summary, previous.map(|previous| &previous.additional_properties));
        let operation = self.operation();
        Ok(Snapshot::builder()
            .with_snapshot_id(snapshot_id)
            .with_parent_snapshot_id(parent)
            .with_sequence_number(sequence)
            // Catalogs refuse a snapshot from before their last change.
            .with_timestamp_ms(metadata.last_updated_ms().max(now_micros() / 1000))
            .with_manifest_list(path)
            .with_summary(iceberg::spec::Summary { operation, additional_properties: summary })
            .with_schema_id(metadata.current_schema_id())
            .build())
    }

    /// Removes every file. Only for a draft that no catalog has committed, or still could.
    pub async fn discard(self) {
        let paths = self.paths();
        let Self { store, data, deletes, .. } = self;
        drop((data, deletes));
        store.discard(&paths).await;
    }

    fn paths(&self) -> Vec<String> {
        [&self.data.paths[..], &self.deletes.paths, &self.metadata_paths].concat()
    }

    fn operation(&self) -> Operation {
        let removes = !self.deletes.closed.is_empty() || !self.dropped.is_empty();
        match (removes, self.data.closed.is_empty()) {
            (false, _) => Operation::Append,
            (true, true) => Operation::Delete,
            (true, false) => Operation::Overwrite,
        }
    }

    async fn write_added(
        &mut self,
        attempt: &mut Attempt<'_>,
        content: ManifestContentType,
        files: Vec<DataFile>,
    ) -> Result<ManifestFile> {
        let metadata = &attempt.table.metadata;
        let (schema, spec) = (metadata.current_schema(), metadata.default_partition_spec());
        let (mut writer, path) = self.begin_manifest(attempt, content, spec)?;
        for file in files {
            attempt.counts.add_file(&file, schema.clone(), spec.clone());
            // `add_delete_file` would record a file's removal, not add a file of deletes.
            writer.add_file(file, metadata.next_sequence_number()).map_err(misuse)?;
        }
        writer.write_manifest_file().await.or_cannot("write", &path)
    }

    /// The parent's manifests, less the dropped data files and the deletes that only they needed.
    async fn carry_over(
        &mut self,
        attempt: &mut Attempt<'_>,
        cache: &mut ManifestCache,
    ) -> Result<Vec<ManifestFile>> {
        let mut manifests = attempt.table.manifests().await?;
        if self.dropped.is_empty() {
            return Ok(manifests);
        }
        let contents = cache.load(&self.store, &manifests).await?;
        let files = || contents.iter().flat_map(|files| files.iter());
        let is_dropped = |file: &LiveFile| self.dropped.contains(file.path());
        let kept: BTreeSet<_> = files()
            .filter(|file| file.is_data() && !is_dropped(file))
            .map(LiveFile::path)
            .collect();
        let is_removed = |file: &&LiveFile| match file.file.content_type() {
            DataContentType::Data => is_dropped(file),
            DataContentType::PositionDeletes => !file.may_delete_from(&kept),
            DataContentType::EqualityDeletes => false,
        };
        let removed: HashSet<_> = files().filter(is_removed).map(LiveFile::path).collect();
        for (manifest, files) in manifests.iter_mut().zip(&contents) {
            if files.iter().any(|file| removed.contains(file.path())) {
                *manifest = self.rewrite(attempt, manifest, files, &removed).await?;
            }
        }
        Ok(manifests)
    }

    async fn rewrite(
        &mut self,
        attempt: &mut Attempt<'_>,
        manifest: &ManifestFile,
        files: &[LiveFile],
        removed: &HashSet<&str>,
    ) -> Result<ManifestFile> {
        let metadata = &attempt.table.metadata;
        let spec = metadata.partition_spec_by_id(manifest.partition_spec_id);
        let spec = spec.ok_or("its partition spec is gone").map_err(misuse)?;
        let (mut writer, path) = self.begin_manifest(attempt, manifest.content, spec)?;
        for live in files {
            let (file, added_at) = (live.file.clone(), Some(live.file_sequence));
            let listed = if removed.contains(live.path()) {
                attempt.counts.remove_file(&file, metadata.current_schema().clone(), spec.clone());
                writer.add_delete_file(file, live.data_sequence, added_at)
            } else {
                writer.add_existing_file(file, live.snapshot_id, live.data_sequence, added_at)
            };
            listed.map_err(misuse)?;
        }
        writer.write_manifest_file().await.or_cannot("write", &path)
    }

    fn begin_manifest(
        &mut self,
        attempt: &Attempt<'_>,
        content: ManifestContentType,
        spec: &PartitionSpec,
    ) -> Result<(ManifestWriter, String)> {
        let directory = attempt.table.metadata_directory();
        let path = format!("{directory}/{}-m{}.avro", attempt.name, self.metadata_paths.len());
        self.metadata_paths.push(path.clone());
        let builder = ManifestWriterBuilder::new(
            self.store.io().new_output(&path).or_cannot("write", &path)?,
            Some(attempt.snapshot_id),
            attempt.table.metadata.current_schema().clone(),
            spec.clone(),
        );
        let writer = match content {
            ManifestContentType::Data => builder.build_v2_data(),
            ManifestContentType::Deletes => builder.build_v2_deletes(),
        };
        Ok((writer, path))
    }
}

/// A total that the parent does not state stays unknown.
fn add_totals(summary: &mut Summary, parent: Option<&Summary>) {
    let count = |summary: &Summary, name: &str| summary.get(name)?.parse::<u64>().ok();
    for (total, added, removed) in TOTALS {
        let before = parent.map_or(Some(0), |parent| count(parent, total));
        let after = before
            .and_then(|before| before.checked_add(count(summary, added).unwrap_or(0)))
            .and_then(|raised| raised.checked_sub(count(summary, removed).unwrap_or(0)));
        summary.extend(after.map(|after| (total.to_owned(), after.to_string())));
    }
}
