//! Brings the index to the table's current snapshot, whoever made it and however.
//!
//! Live files are compared with the index's: those that left are forgotten, new ones are read, and
//! rows that newer position deletes name are released. Every step can be repeated, so a large
//! table is indexed over several deliveries, and an empty index can be built from the table alone.

use std::collections::{BTreeSet, HashMap};

use arrow::array::BooleanArray;
use arrow::datatypes::DataType;
use frazil_storage::encode_rows;
use frazil_types::{Error, Result, SqlType};
use futures::TryStreamExt;
use iceberg::spec::{DataContentType, NestedFieldRef};

use super::entry::Entry;
use super::index::{Index, state_keys};
use super::merge::{Digest, digest};
use crate::table::{
    LiveFile, ManifestCache, SnapshotPoint, Table, read_columns, read_deleted_positions,
};

/// How many rows' worth of new files have their deletes in memory together.
const GROUP_ROWS: u64 = 4 << 20;

pub struct CatchUp<'a> {
    table: &'a Table,
    key: Option<&'a [usize]>,
    types: &'a [SqlType],
    fields: Vec<(NestedFieldRef, DataType)>,
}

impl<'a> CatchUp<'a> {
    /// `fields` and `types` describe the sink's columns in the table.
    pub fn new(
        table: &'a Table,
        key: Option<&'a [usize]>,
        fields: &[NestedFieldRef],
        types: &'a [SqlType],
    ) -> Self {
        let fields = fields.iter().cloned().zip(types.iter().map(SqlType::arrow_type)).collect();
        Self { table, key, types, fields }
    }

    /// Returns false if the index filled up first: save it, and call again with the same `indexed`.
    pub async fn run(
        &self,
        index: &mut Index<'_>,
        indexed: Option<SnapshotPoint>,
        cache: &mut ManifestCache,
    ) -> Result<bool> {
        let manifests = cache.load(&self.table.store, &self.table.manifests().await?).await?;
        let (data, deletes): (Vec<_>, Vec<_>) =
            manifests.iter().flat_map(|files| files.iter()).partition(|file| file.is_data());
        refuse_equality_deletes(&deletes)?;

        let mut gone: HashMap<_, _> =
            index.files().iter().map(|(&number, file)| (file.path.clone(), number)).collect();
        let (mut known, mut new) = (Vec::new(), Vec::new());
        for file in data {
            match gone.remove(file.path()) {
                Some(number) => known.push((number, file)),
                None => new.push(file),
            }
        }
        gone.into_values().for_each(|number| index.remove_file(number));

        if !self.add_files(index, &new, &deletes).await? {
            return Ok(false);
        }
        let is_newer = |file: &&LiveFile| indexed.is_none_or(|at| file.file_sequence > at.sequence);
        let newer: Vec<_> = deletes.into_iter().filter(is_newer).collect();
        self.release_deleted(index, &known, &newer).await
    }

    async fn add_files(
        &self,
        index: &mut Index<'_>,
        mut files: &[&LiveFile],
        deletes: &[&LiveFile],
    ) -> Result<bool> {
        while !files.is_empty() {
            let (mut count, mut rows) = (0, 0u64);
            while count < files.len() && rows < GROUP_ROWS {
                rows = rows.saturating_add(files[count].file.record_count());
                count += 1;
            }
            let group;
            (group, files) = files.split_at(count);
            let paths: BTreeSet<_> = group.iter().map(|file| file.path()).collect();
            let deleted = read_deleted_positions(&self.table.store, deletes, &paths).await?;
            for file in group {
                if index.is_full() {
                    return Ok(false);
                }
                let deleted = deleted.get(file.path()).map_or(&[][..], Vec::as_slice);
                let number = index.next_file();
                let is_live = |position| deleted.binary_search(&position).is_err();
                let hold = |entry: &mut Entry, digest, position| {
                    entry.hold(digest, number, position);
                    true
                };
                let live_rows = self.edit_rows(index, file, is_live, hold).await?;
                index.add_file(file.path(), live_rows);
            }
        }
        Ok(true)
    }

    async fn release_deleted(
        &self,
        index: &mut Index<'_>,
        files: &[(u64, &LiveFile)],
        deletes: &[&LiveFile],
    ) -> Result<bool> {
        let paths: BTreeSet<_> = files.iter().map(|(_, file)| file.path()).collect();
        let deleted = read_deleted_positions(&self.table.store, deletes, &paths).await?;
        for &(number, file) in files {
            let Some(deleted) = deleted.get(file.path()) else { continue };
            if index.is_full() {
                return Ok(false);
            }
            let is_deleted = |position| deleted.binary_search(&position).is_ok();
            let release = |entry: &mut Entry, _, position| entry.release(number, position);
            let released = self.edit_rows(index, file, is_deleted, release).await?;
            index.count_deletes(number, released)?;
        }
        Ok(true)
    }

    /// Lets `edit` change the entry of each chosen row of a file, and counts the times that it did.
    async fn edit_rows(
        &self,
        index: &mut Index<'_>,
        file: &LiveFile,
        is_chosen: impl Fn(u64) -> bool,
        edit: impl Fn(&mut Entry, Digest, u64) -> bool,
    ) -> Result<u64> {
        let mut batches = read_columns(&self.table.store, &file.file, &self.fields).await?;
        let (mut entry, mut start, mut edits) = (Entry::default(), 0, 0);
        while let Some(batch) = batches.try_next().await? {
            let all = start..start + batch.len() as u64;
            start = all.end;
            let chosen: Vec<bool> = all.clone().map(&is_chosen).collect();
            let positions: Vec<u64> =
                all.zip(&chosen).filter(|(_, is)| **is).map(|(at, _)| at).collect();
            let rows = batch.filter(&BooleanArray::from(chosen))?;
            let digests: Vec<_> = encode_rows(&rows)?.iter().map(digest).collect();
            let keys = state_keys(self.key, &rows, self.types, digests.iter().copied())?;

            let mut order: Vec<(&[u8], usize)> = keys.iter().zip(0..).collect();
            order.sort_unstable();
            for group in order.chunk_by(|a, b| a.0 == b.0) {
                let (key, before) = (group[0].0, edits);
                index.read(key, &mut entry)?;
                for &(_, row) in group {
                    edits += u64::from(edit(&mut entry, digests[row], positions[row]));
                }
                if edits > before {
                    index.write(key, &entry);
                }
            }
            tokio::task::yield_now().await;
        }
        Ok(edits)
    }
}

/// Fails if a file deletes by value, which hides rows that the index would take for live.
pub fn refuse_equality_deletes(files: &[&LiveFile]) -> Result<()> {
    match files.iter().find(|live| live.file.content_type() == DataContentType::EqualityDeletes) {
        None => Ok(()),
        Some(file) => {
            Err(Error::unsupported("updating an Iceberg table that has equality deletes")
                .with_detail(format!("One of them is \"{}\".", file.path()))
                .with_hint("Compact the table with another engine."))
        }
    }
}
