//! RocksDB itself: its settings, and the atomic commit.

use std::path::Path;
use std::sync::Arc;

use frazil_types::{Error, Result, SqlState};
use rocksdb::{
    BlockBasedOptions, Cache, DB, DBCompressionType, ErrorKind, Options, WriteBatch, WriteOptions,
};

use crate::directory::DataDirectory;
use crate::{KeyRange, Run, StateView};

/// What one commit writes.
#[derive(Debug, Default)]
pub struct WriteSet {
    /// Oldest first.
    pub runs: Vec<Arc<Run>>,
    /// Deleted after the runs are written.
    pub cleared: Vec<KeyRange>,
}

impl WriteSet {
    pub fn add(&mut self, run: Run) {
        if !run.is_empty() {
            self.runs.push(Arc::new(run));
        }
    }
}

pub struct Store {
    db: Arc<DB>,
    _directory: DataDirectory,
}

impl Store {
    /// Opens or creates a data directory. `memory` covers RocksDB's cache and write buffers.
    pub fn open(path: &Path, memory: usize) -> Result<Self> {
        let directory = DataDirectory::lock(path)?;
        let db = DB::open(&options(memory), path.join("state")).map_err(storage_error)?;
        directory.sync()?;
        Ok(Self { db: Arc::new(db), _directory: directory })
    }

    /// All that has been committed so far.
    pub fn snapshot(&self) -> StateView {
        StateView::new(self.db.clone())
    }

    /// Ends RocksDB's background work, which would abort a process that exits under it. Sessions
    /// may still hold snapshots, so the database cannot simply be closed.
    pub fn stop_compacting(&self) {
        self.db.cancel_all_background_work(true);
    }

    /// Writes all or nothing, and returns once it is on disk.
    pub fn commit(&self, writes: &WriteSet) -> Result<()> {
        let bytes: usize = writes.runs.iter().map(|run| run.bytes()).sum();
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
        options.set_sync(true);
        self.db.write_opt(batch, &options).map_err(storage_error)
    }
}

fn options(memory: usize) -> Options {
    const WRITE_BUFFERS: usize = 3;
    let write_buffer = (memory / 2 / WRITE_BUFFERS).clamp(1 << 20, 64 << 20);

    let mut blocks = BlockBasedOptions::default();
    blocks.set_block_cache(&Cache::new_lru_cache((memory / 2).max(8 << 20)));
    blocks.set_cache_index_and_filter_blocks(true);
    blocks.set_pin_l0_filter_and_index_blocks_in_cache(true);
    blocks.set_bloom_filter(10.0, false);

    let mut options = Options::default();
    options.create_if_missing(true);
    options.set_block_based_table_factory(&blocks);
    options.set_compression_type(DBCompressionType::Lz4);
    options.set_write_buffer_size(write_buffer);
    options.set_max_write_buffer_number(WRITE_BUFFERS as i32);
    // Operators mostly look for keys that are not there.
    options.set_memtable_whole_key_filtering(true);
    options.set_memtable_prefix_bloom_ratio(0.02);
    options.set_max_open_files(512);
    options.set_keep_log_file_num(4);
    options
}

pub(crate) fn storage_error(error: rocksdb::Error) -> Error {
    match error.kind() {
        ErrorKind::Corruption => Error::corrupt(error),
        _ => Error::new(SqlState::IoError, format!("storage failed: {error}")),
    }
}
