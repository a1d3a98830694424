//! RocksDB itself: its settings, and the atomic commit.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use frazil_types::{Error, Result, SqlState};
use rocksdb::checkpoint::Checkpoint;
use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, BottommostLevelCompaction, Cache, CompactOptions, DB,
    DBCompressionType, DEFAULT_COLUMN_FAMILY_NAME, ErrorKind, IngestExternalFileOptions, Options,
    WriteBatch, WriteOptions,
};

use crate::directory::{DataDirectory, Space};
use crate::layer::Layer;
use crate::row_cache::RowCache;
use crate::spill::RunFile;
use crate::{KeyRange, Placement, Scratch, StateView, WriteSet};

pub struct Store {
    db: Arc<DB>,
    rows: Arc<RowCache>,
    scratch: Scratch,
    pub(crate) directory: DataDirectory,
    most_unmerged: u64,
    /// How often it has prepared since it was opened.
    pub(crate) prepares: AtomicUsize,
}

/// The sizes that follow from RocksDB's share of the memory.
#[derive(Clone, Copy)]
struct Sizes {
    cache: usize,
    row_cache: usize,
    write_buffer: usize,
    /// How many files of level 0 start a compaction. Each spans its tables, so that rewrites the next
    /// level whole, which is worth it only for enough bytes.
    merged_at: i32,
}

impl Sizes {
    const WRITE_BUFFERS: usize = 3;

    fn of(memory: usize) -> Self {
        // A larger one leaves the processor's caches, and at 64 MiB a key costs twice as much.
        let write_buffer = (memory / 2 / Self::WRITE_BUFFERS).clamp(1 << 20, 16 << 20);
        let row_cache = memory / 16;
        let cache =
            memory.saturating_sub(Self::WRITE_BUFFERS * write_buffer + row_cache).max(8 << 20);
        let merged_at = ((128 << 20) / write_buffer).clamp(8, 24) as i32;
        Self { cache, row_cache, write_buffer, merged_at }
    }

    /// How many files of level 0 show that compaction is behind.
    fn most_unmerged(self) -> i32 {
        3 * self.merged_at + 16
    }
}

impl Store {
    /// Opens or creates a data directory. `memory` covers the caches and write buffers.
    pub fn open(path: &Path, memory: usize) -> Result<Self> {
        let directory = DataDirectory::lock(path)?;
        // After a full disk, RocksDB goes on only once it has room for a write buffer.
        let memory = memory.min((directory.space()?.total / 8).try_into().unwrap_or(usize::MAX));
        let sizes = Sizes::of(memory);
        // Batched reads need a handle on the one column family.
        let (options, state) = (options(sizes)?, path.join("state"));
        let family = [(DEFAULT_COLUMN_FAMILY_NAME, options.clone())];
        let db = DB::open_cf_with_opts(&options, state, family).map_err(storage_error)?;
        directory.sync()?;
        let scratch = Scratch::emptied(path.join("scratch"))?;
        let most_unmerged = sizes.most_unmerged().unsigned_abs().into();
        let (db, rows) = (Arc::new(db), Arc::new(RowCache::new(sizes.row_cache)));
        Ok(Self { db, rows, scratch, directory, most_unmerged, prepares: 0.into() })
    }

    /// From here on, writes that spill are kept apart by node.
    pub fn place(&mut self, placement: Placement) {
        self.scratch.placement = placement;
    }

    /// Grows with every commit that writes a key.
    pub fn version(&self) -> u64 {
        self.db.latest_sequence_number()
    }

    /// Whether bulk input should wait for compaction. RocksDB holds back only write batches, so
    /// ingested files would pile up until it stopped every small write.
    pub fn is_behind(&self) -> Result<bool> {
        let files = self.db.property_int_value("rocksdb.num-files-at-level0");
        Ok(files.map_err(storage_error)?.is_some_and(|files| files >= self.most_unmerged))
    }

    pub fn scratch(&self) -> &Scratch {
        &self.scratch
    }

    pub fn space(&self) -> Result<Space> {
        self.directory.space()
    }

    /// Makes `path`, on the same file system, a state of its own with all that is committed.
    pub fn checkpoint(&self, path: &Path) -> Result<()> {
        Checkpoint::new(&*self.db).and_then(|it| it.create_checkpoint(path)).map_err(storage_error)
    }

    /// About how much of a range is in table files, as they are compressed. It may miss a block of each
    /// file, however large a value has made that.
    pub fn filed_bytes(&self, KeyRange { start, end }: &KeyRange) -> u64 {
        self.db.get_approximate_sizes(&[rocksdb::Range::new(start, end)]).iter().sum()
    }

    /// Leaves no trace on disk of the values that a range had before. It blocks.
    pub fn purge(&self, KeyRange { start, end }: &KeyRange) -> Result<()> {
        let mut options = CompactOptions::default();
        options.set_bottommost_level_compaction(BottommostLevelCompaction::Force);
        self.db.flush().map_err(storage_error)?;
        self.db.compact_range_opt(Some(start), Some(end), &options);
        Ok(())
    }

    /// All that has been committed so far.
    pub fn snapshot(&self) -> StateView {
        StateView::new(self.db.clone(), &self.rows)
    }

    /// Ends RocksDB's background work, which would abort a process that exits under it. Sessions
    /// may still hold snapshots, so the database cannot simply be closed.
    pub fn stop_compacting(&self) {
        self.db.cancel_all_background_work(true);
        // Nor must the thread that lets go of the last snapshot close it as the process exits.
        std::mem::forget(self.db.clone());
    }

    /// Gives the disk back what was cleared from these ranges, unless a snapshot still sees it. A
    /// range delete only hides keys, and an idle store would keep them for ever. It blocks.
    ///
    /// Ranges with fewer than `least` [`Self::filed_bytes`] are left.
    pub fn reclaim(&self, cleared: &[KeyRange], least: u64) -> Result<()> {
        let mut options = CompactOptions::default();
        options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
        self.db.flush().map_err(storage_error)?;
        for range in cleared.iter().filter(|range| self.filed_bytes(range) >= least) {
            self.db.compact_range_opt(Some(&range.start), Some(&range.end), &options);
        }
        Ok(())
    }

    /// Writes all or nothing, and returns once it is on disk.
    pub fn commit(&self, writes: &WriteSet) -> Result<()> {
        match self.files_for_rest(writes)? {
            Some(rest) => {
                self.ingest(writes.files.iter().chain(&rest).map(|it| &*it.path).collect())
            }
            None => self.write(writes, Durability::Synced),
        }
    }

    /// If the writes had better go in as table files: those for all that has not spilled, since files
    /// are not taken in atomically with a write batch.
    pub(crate) fn files_for_rest(&self, writes: &WriteSet) -> Result<Option<Vec<RunFile>>> {
        /// A table file takes a key at a third of the cost of the log and the write buffer, but it
        /// takes more syncs.
        const KEYS_WORTH_A_FILE: usize = 200_000;
        const BYTES_WORTH_A_FILE: usize = 24 << 20;
        // An epoch is no larger for being shared, so each node's part of it is smaller.
        let parts = self.scratch.placement.nodes.min(4);
        let keys = parts * writes.runs.iter().map(|run| run.len()).sum::<usize>();
        if !writes.has_spilled()
            && keys < KEYS_WORTH_A_FILE
            && parts * writes.bytes() < BYTES_WORTH_A_FILE
        {
            return Ok(None);
        }
        let layers = Vec::from_iter(writes.runs.iter().cloned().map(Layer::Memory));
        let mut files = RunFile::of_layers(&layers, &self.scratch)?;
        let cleared = writes.cleared.iter().filter(|range| range.start < range.end);
        let cleared: Vec<_> = cleared.cloned().collect();
        if !cleared.is_empty() {
            files.push(RunFile::clearing(&cleared, &self.scratch)?);
        }
        Ok(Some(files))
    }

    pub(crate) fn write(&self, writes: &WriteSet, durability: Durability) -> Result<()> {
        let bytes = writes.bytes();
        let mut batch = WriteBatch::with_capacity_bytes(bytes + bytes / 8);
        for (key, value) in writes.runs.iter().flat_map(|run| run.iter()) {
            match value {
                Some(value) => batch.put(key, value),
                None => batch.delete(key),
            }
        }
        for range in &writes.cleared {
            batch.delete_range(&range.start, &range.end);
        }
        let mut options = WriteOptions::default();
        options.set_sync(matches!(durability, Durability::Synced));
        let write = || self.db.write_opt(batch, &options);
        self.rows.around_write(Some(writes), write).map_err(storage_error)
    }

    /// Where files overlap, the later one wins.
    pub(crate) fn ingest(&self, files: Vec<&Path>) -> Result<()> {
        let mut options = IngestExternalFileOptions::default();
        options.set_move_files(true);
        let ingest = || self.db.ingest_external_file_opts(&options, files);
        self.rows.around_write(None, ingest).map_err(storage_error)
    }
}

pub(crate) enum Durability {
    Synced,
    WithNextSync,
}

/// For a table file that is written outside RocksDB.
pub(crate) fn file_options() -> Options {
    table_options(&mut BlockBasedOptions::default())
}

fn table_options(blocks: &mut BlockBasedOptions) -> Options {
    /// A negative level is LZ4's acceleration, which soon passes over what does not compress.
    const LZ4_LEVEL: i32 = -6;
    const UNUSED_WINDOW_BITS: i32 = -14;
    blocks.set_bloom_filter(10.0, false);
    // An index or a filter that is larger than a shard of the cache would be read anew for each key.
    blocks.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
    blocks.set_partition_filters(true);
    blocks.set_block_size(8 << 10);
    blocks.set_metadata_block_size(32 << 10);
    let mut options = Options::default();
    options.set_block_based_table_factory(blocks);
    options.set_compression_type(DBCompressionType::Lz4);
    options.set_compression_options(UNUSED_WINDOW_BITS, LZ4_LEVEL, 0, 0);
    options
}

fn options(sizes: Sizes) -> Result<Options> {
    let mut blocks = BlockBasedOptions::default();
    blocks.set_block_cache(&Cache::new_lru_cache(sizes.cache));
    blocks.set_cache_index_and_filter_blocks(true);
    blocks.set_pin_l0_filter_and_index_blocks_in_cache(true);

    let mut options = table_options(&mut blocks);
    options.create_if_missing(true);
    options.set_write_buffer_size(sizes.write_buffer);
    options.set_max_write_buffer_number(Sizes::WRITE_BUFFERS as i32);
    // Operators mostly look for keys that are not there.
    options.set_memtable_whole_key_filtering(true);
    options.set_memtable_prefix_bloom_ratio(0.02);
    options.set_max_open_files(512);
    options.set_level_zero_file_num_compaction_trigger(sizes.merged_at);
    // These leave room for the epochs that are under way when sources begin to wait.
    options.set_level_zero_slowdown_writes_trigger(sizes.most_unmerged() + 60);
    options.set_level_zero_stop_writes_trigger(sizes.most_unmerged() + 120);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    options.set_max_background_jobs(cores.clamp(2, 8) as i32);
    options.set_keep_log_file_num(4);
    let without_setters = [
        // Runs are sorted, so the search for a key's place can begin at the last of its state table.
        "memtable_insert_with_hint_prefix_extractor=rocksdb.CappedPrefix.6",
        // Some snapshot is always held, so RocksDB would at once write each new file of the last level
        // again, only to clear its sequence numbers. Ordinary compaction mostly gets there first.
        "bottommost_file_compaction_delay=3600",
    ];
    options.get_options_from_string(without_setters.join(";")).map_err(storage_error)
}

pub(crate) fn storage_error(error: rocksdb::Error) -> Error {
    match error.kind() {
        ErrorKind::Corruption => Error::corrupt(error),
        // Its C interface gives only the text.
        _ if error.as_ref().contains("No space left on device") => {
            Error::new(SqlState::DiskFull, format!("storage failed: {error}"))
        }
        _ => Error::new(SqlState::IoError, format!("storage failed: {error}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::RunBuilder;

    #[test]
    fn it_is_behind_while_ingested_files_pile_up() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path(), 1 << 30).unwrap();
        store.db.set_options(&[("disable_auto_compactions", "true")]).unwrap();
        let mut commits = 0;
        while !store.is_behind().unwrap() {
            let (mut run, mut writes) = (RunBuilder::default(), WriteSet::default());
            run.put(&[b"key"], &[commits]);
            writes.push(run.finish());
            writes.spill(store.scratch()).unwrap();
            store.commit(&writes).unwrap();
            commits += 1;
        }
        assert!(u64::from(commits) >= store.most_unmerged);
        store.db.compact_range(None::<&[u8]>, None::<&[u8]>);
        assert!(!store.is_behind().unwrap());
    }

    #[test]
    fn spilled_writes_commit_in_their_order() {
        let run = |writes: &[(u8, Option<u8>)]| {
            let mut run = RunBuilder::default();
            for (key, value) in writes {
                run.write(&[&[*key]], value.as_ref().map(std::slice::from_ref));
            }
            run.finish()
        };
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path(), 64 << 20).unwrap();
        let mut writes = WriteSet::default();
        writes.push(run(&[(1, Some(0)), (2, Some(0)), (8, Some(0))]));
        store.commit(&writes).unwrap();
        let before = store.snapshot();

        let mut writes = WriteSet::default();
        for spilled in [&[(1, None), (3, Some(1)), (4, Some(1)), (7, Some(1))][..], &[(3, Some(2))]]
        {
            writes.push(run(spilled));
            writes.spill(store.scratch()).unwrap();
        }
        writes.push(run(&[(4, Some(3)), (9, Some(3))]));
        writes.cleared.push(KeyRange { start: vec![7], end: vec![10] });
        store.commit(&writes).unwrap();

        let all = |state: StateView| -> Vec<_> {
            let entries = state.entries(KeyRange { start: vec![0], end: vec![255] });
            entries.map(Result::unwrap).map(|(key, value)| (key[0], value[0])).collect()
        };
        assert_eq!(all(before), [(1, 0), (2, 0), (8, 0)]);
        drop((writes, store));
        let store = Store::open(directory.path(), 64 << 20).unwrap();
        assert_eq!(all(store.snapshot()), [(2, 0), (3, 2), (4, 3)]);
    }
}
