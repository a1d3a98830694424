//! Writes a draft's manifests, manifest list and summary.
//!
//! The `iceberg` crate's own transactions can only append, so they are put together here. A
//! manifest of the parent is written again if it loses a file, or if it is not much larger than what
//! is being written anyway. So manifests stay few, and the others are carried over unread.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use frazil_types::{Result, now_micros};
use iceberg::spec::{
    DataContentType, DataFile, DataFileFormat, Literal, ManifestContentType, ManifestFile,
    ManifestListWriter, ManifestWriterBuilder, PrimitiveLiteral, PrimitiveType, Snapshot,
    StructType,
};

use super::file_set::FileKind;
use super::manifests::copy_measures;
use super::{Draft, FileRef, LiveFile, ManifestCache, Summary, Table, concurrently, misuse};
use crate::store::OrCannot;

/// A manifest this small is always merged.
const FEW_ENTRIES: usize = 16;
/// Removing one file writes at most this many entries again.
const MOST_ENTRIES: usize = 1024;

/// Each total of a snapshot's summary, with the counts that raise and lower it.
const TOTALS: [[&str; 3]; 6] = [
    ["total-data-files", "added-data-files", "deleted-data-files"],
    ["total-records", "added-records", "deleted-records"],
    ["total-delete-files", "added-delete-files", "removed-delete-files"],
    ["total-position-deletes", "added-position-deletes", "removed-position-deletes"],
    ["total-equality-deletes", "added-equality-deletes", "removed-equality-deletes"],
    ["total-files-size", "added-files-size", "removed-files-size"],
];

/// What a file adds to each of [`TOTALS`].
fn measure(live: &LiveFile) -> [u64; 6] {
    let rows = live.rows();
    let bytes = match live.file.file_format() {
        DataFileFormat::Puffin => live.file.content_size_in_bytes().unwrap_or(0).unsigned_abs(),
        _ => live.file.file_size_in_bytes(),
    };
    match live.file.content_type() {
        DataContentType::Data => [1, rows, 0, 0, 0, bytes],
        DataContentType::PositionDeletes => [0, 0, 1, rows, 0, bytes],
        DataContentType::EqualityDeletes => [0, 0, 1, 0, rows, bytes],
    }
}

/// A manifest lists data or deletes, of one partition spec.
type Kind = (bool, i32);

fn kind_of(manifest: &ManifestFile) -> Kind {
    (manifest.content == ManifestContentType::Data, manifest.partition_spec_id)
}

/// The snapshot, and the paths of the files written for it.
pub async fn write_snapshot(
    draft: &Draft,
    table: &Table,
    cache: &mut ManifestCache,
    merges_manifests: bool,
    summary: Summary,
) -> Result<(Snapshot, Vec<String>)> {
    let mut carried = table.manifests().await?;
    cache.forget_all_but(&carried);
    let mut entries: BTreeMap<Kind, Vec<FileRef>> = BTreeMap::new();
    for file in &draft.added {
        entries.entry((file.is_data(), file.spec_id)).or_default().push(file.clone());
    }
    if !draft.removed.is_empty() {
        let paths: HashSet<_> = draft.removed.values().map(|file| file.path()).collect();
        let mut contents = cache.load(&table.store, &carried).await?.into_iter();
        carried.retain(|manifest| {
            let files = contents.next().unwrap_or_default();
            let is_removed = |file: &FileRef| {
                paths.contains(file.path()) && draft.removed.contains_key(&file.id())
            };
            let loses_a_file = files.iter().any(is_removed);
            if loses_a_file {
                entries.entry(kind_of(manifest)).or_default().extend_from_slice(&files);
            }
            !loses_a_file
        });
    }
    if merges_manifests {
        let small = take_small_manifests(&mut carried, &entries);
        for (manifest, files) in small.iter().zip(cache.load(&table.store, &small).await?) {
            entries.entry(kind_of(manifest)).or_default().extend_from_slice(&files);
        }
    }

    let pieces = entries.values().flat_map(|files| files.chunks(MOST_ENTRIES));
    let writes = pieces.map(|files| write_manifest(draft, table, files)).collect();
    let mut manifests = concurrently(writes).await?;
    let mut paths: Vec<_> = manifests.iter().map(|file| file.manifest_path.clone()).collect();
    manifests.extend(carried);
    let snapshot = write_list(draft, table, manifests, summary).await?;
    paths.push(snapshot.manifest_list().to_owned());
    Ok((snapshot, paths))
}

fn take_small_manifests(
    carried: &mut Vec<ManifestFile>,
    entries: &BTreeMap<Kind, Vec<FileRef>>,
) -> Vec<ManifestFile> {
    let live_files = |manifest: &ManifestFile| {
        let counts = manifest.added_files_count.zip(manifest.existing_files_count);
        counts.map_or(MOST_ENTRIES, |(added, existing)| added as usize + existing as usize)
    };
    let mut counts: BTreeMap<_, _> = entries.iter().map(|(kind, new)| (*kind, new.len())).collect();
    carried.sort_by_key(live_files);
    let is_taken = |manifest: &mut ManifestFile| match counts.get_mut(&kind_of(manifest)) {
        Some(count) if live_files(manifest) <= FEW_ENTRIES.max(*count * 2) => {
            *count += live_files(manifest);
            *count <= MOST_ENTRIES
        }
        _ => false,
    };
    carried.extract_if(.., is_taken).collect()
}

/// The files, of which there is at least one, are all of one [`Kind`].
async fn write_manifest(draft: &Draft, table: &Table, files: &[FileRef]) -> Result<ManifestFile> {
    let metadata = &table.metadata;
    let spec = metadata.partition_spec_by_id(files[0].spec_id);
    let spec = spec.ok_or_else(|| misuse("a file's partition spec is gone"))?;
    // A column by which an older spec partitions may have been dropped since.
    let mut schemas = std::iter::once(metadata.current_schema()).chain(metadata.schemas_iter());
    let fitting = schemas.find_map(|schema| Some((schema, spec.partition_type(schema).ok()?)));
    let (schema, partition_type) = fitting.ok_or_else(|| misuse("a spec fits no schema"))?;

    let path = draft.files.next_path(FileKind::Manifest);
    let output = table.store.io().new_output(&path).or_cannot("write", &path)?;
    let snapshot_id = Some(draft.files.snapshot_id());
    let builder = ManifestWriterBuilder::new(
        output,
        snapshot_id,
        schema.clone(),
        Arc::unwrap_or_clone(spec.clone()),
    );
    let mut writer = match (files[0].manifest_content(), table.has_row_lineage()) {
        (ManifestContentType::Data, false) => builder.build_v2_data(),
        (ManifestContentType::Data, true) => builder.build_v3_data(),
        (ManifestContentType::Deletes, false) => builder.build_v2_deletes(),
        (ManifestContentType::Deletes, true) => builder.build_v3_deletes(),
    };
    for live in files {
        let (file, added_at) = (restate(live, &partition_type)?, Some(live.file_sequence));
        let listed = if live.is_uncommitted() {
            writer.add_file(file, metadata.next_sequence_number())
        } else if draft.removed.contains_key(&live.id()) {
            // This records a file's removal. It does not add a file of deletes.
            writer.add_delete_file(file, live.data_sequence, added_at)
        } else {
            writer.add_existing_file(file, live.snapshot_id, live.data_sequence, added_at)
        };
        listed.map_err(misuse)?;
    }
    writer.write_manifest_file().await.or_cannot("write", &path)
}

/// An entry for a new manifest: with the row id that it inherited in the old one, and with its
/// partition in the types to which the columns have been widened.
fn restate(live: &LiveFile, partition_type: &StructType) -> Result<DataFile> {
    let file = &live.file;
    let values =
        file.partition().iter().zip(partition_type.fields()).map(|(value, field)| {
            match (value?.as_primitive_literal(), field.field_type.as_primitive_type()) {
                (Some(PrimitiveLiteral::Int(n)), Some(PrimitiveType::Long)) => {
                    Some(Literal::long(n))
                }
                (Some(PrimitiveLiteral::Float(x)), Some(PrimitiveType::Double)) => {
                    Some(Literal::double(x.0))
                }
                _ => value.cloned(),
            }
        });
    let mut entry = copy_measures(file);
    entry
        .partition(values.collect())
        .partition_spec_id(live.spec_id)
        .first_row_id(live.first_row_id)
        .key_metadata(file.key_metadata().map(<[u8]>::to_vec))
        .equality_ids(file.equality_ids())
        .referenced_data_file(file.referenced_data_file())
        .content_offset(file.content_offset())
        .content_size_in_bytes(file.content_size_in_bytes());
    if let Some(id) = file.sort_order_id() {
        entry.sort_order_id(id);
    }
    entry.build().map_err(misuse)
}

async fn write_list(
    draft: &Draft,
    table: &Table,
    manifests: Vec<ManifestFile>,
    summary: Summary,
) -> Result<Snapshot> {
    let (metadata, id) = (&table.metadata, draft.files.snapshot_id());
    let (parent, sequence) = (metadata.current_snapshot_id(), metadata.next_sequence_number());
    let path = draft.files.next_path(FileKind::ManifestList);
    let output = table.store.io().new_output(&path).or_cannot("write", &path)?;
    let output = output.writer().await.or_cannot("write", &path)?;
    let first_row_id = metadata.next_row_id();
    let mut list = match table.has_row_lineage() {
        true => ManifestListWriter::v3(output, id, parent, sequence, Some(first_row_id)),
        false => ManifestListWriter::v2(output, id, parent, sequence),
    };
    list.add_manifests(manifests.into_iter()).or_cannot("write", &path)?;
    let next_row_id = list.next_row_id();
    list.close().await.or_cannot("write", &path)?;

    let additional_properties = with_counts(summary, draft, table);
    let snapshot = Snapshot::builder()
        .with_snapshot_id(id)
        .with_parent_snapshot_id(parent)
        .with_sequence_number(sequence)
        // Catalogs refuse a snapshot from before their last change.
        .with_timestamp_ms(metadata.last_updated_ms().max(now_micros() / 1000))
        .with_manifest_list(path)
        .with_summary(iceberg::spec::Summary {
            operation: draft.operation(),
            additional_properties,
        })
        .with_schema_id(metadata.current_schema_id());
    Ok(match next_row_id {
        Some(next) => snapshot.with_row_range(first_row_id, next - first_row_id).build(),
        None => snapshot.build(),
    })
}

/// A total that the parent does not state stays unknown.
fn with_counts(mut summary: Summary, draft: &Draft, table: &Table) -> Summary {
    let parent = table.metadata.current_snapshot().map(|parent| parent.summary());
    for (index, [total, raised_by, lowered_by]) in TOTALS.into_iter().enumerate() {
        let add = |sum: u64, file: &FileRef| sum.saturating_add(measure(file)[index]);
        let (added, removed) =
            (draft.added.iter().fold(0, add), draft.removed.values().fold(0, add));
        let before = match parent {
            Some(parent) => parent.additional_properties.get(total).and_then(|n| n.parse().ok()),
            None => Some(0u64),
        };
        let after = before.and_then(|before| before.checked_add(added)?.checked_sub(removed));
        let changes =
            [(raised_by, added), (lowered_by, removed)].into_iter().filter(|(_, n)| *n > 0);
        let counts = changes.chain(after.map(|after| (total, after)));
        summary.extend(counts.map(|(name, count)| (name.to_owned(), count.to_string())));
    }
    summary
}
