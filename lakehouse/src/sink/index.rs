//! The index from a key to its rows' places in the table, as one delivery reads and changes it.
//!
//! Entries name data files by number, and a number is never used again. So when a file leaves the
//! table, only its record is removed, and entries drop their places in it when they are next read.
//!
//! ```text
//! "f" ++ file number (u64, big-endian) -> live rows (u64, little-endian) ++ path
//! "k" ++ key                           -> entry (see entry.rs)
//! ```
//!
//! A key is the storage crate's encoding of the key's columns, or else the whole row's digest.

use std::collections::{BTreeMap, BTreeSet};

use frazil_connectors::Outbox;
use frazil_storage::{ByteRows, encode_keys};
use frazil_types::{Batch, Error, Result, SqlType};
use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::merge::Digest;

const FILE_PREFIX: u8 = b'f';
const KEY_PREFIX: u8 = b'k';
/// Past this, a delivery ends as soon as it can.
const CHANGED_BYTES: usize = 96 << 20;
/// About what a changed entry costs beyond its bytes.
const OVERHEAD_BYTES: usize = 96;

pub type StateChange = (Vec<u8>, Option<Vec<u8>>);

/// The index's counters, which are stored with the sink's progress.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Extent {
    next_file: u64,
    /// No stored key is higher, which spares a first load, and keys that grow, their lookups.
    highest_key: Vec<u8>,
}

pub struct IndexedFile {
    pub path: String,
    pub live_rows: u64,
}

pub struct Index<'a> {
    stored: &'a dyn Outbox,
    extent: Extent,
    files: BTreeMap<u64, IndexedFile>,
    changed_files: BTreeSet<u64>,
    changed: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    changed_bytes: usize,
}

impl<'a> Index<'a> {
    pub fn open(stored: &'a dyn Outbox, extent: Extent) -> Result<Self> {
        let files = stored.scan_state(&[FILE_PREFIX]).map(|record| {
            let (key, value) = record?;
            decode_file(&key, &value).ok_or_else(|| Error::corrupt("an Iceberg sink's file list"))
        });
        Ok(Self {
            stored,
            extent,
            files: files.collect::<Result<_>>()?,
            changed_files: BTreeSet::new(),
            changed: BTreeMap::new(),
            changed_bytes: 0,
        })
    }

    /// Fills `entry` with what is known of a key from [`state_keys`].
    pub fn read(&self, key: &[u8], entry: &mut Entry) -> Result<()> {
        match self.changed.get(key) {
            Some(changed) => entry.decode(changed.as_deref())?,
            None if key > self.extent.highest_key.as_slice() => entry.decode(None)?,
            None => entry.decode(self.stored.state(key)?.as_deref())?,
        }
        // Files that are still being written have the numbers that come next.
        let is_live = |file| file >= self.extent.next_file || self.files.contains_key(&file);
        entry.held.retain(|held| is_live(held.file));
        Ok(())
    }

    pub fn write(&mut self, key: &[u8], entry: &Entry) {
        let value = entry.encode();
        let size = key.len() + value.as_ref().map_or(0, Vec::len) + OVERHEAD_BYTES;
        if self.changed.insert(key.to_vec(), value).is_none() {
            self.changed_bytes += size;
        }
    }

    pub fn is_full(&self) -> bool {
        self.changed_bytes > CHANGED_BYTES
    }

    pub fn files(&self) -> &BTreeMap<u64, IndexedFile> {
        &self.files
    }

    /// The number that the next file added will get.
    pub fn next_file(&self) -> u64 {
        self.extent.next_file
    }

    pub fn add_file(&mut self, path: &str, live_rows: u64) {
        self.files.insert(self.extent.next_file, IndexedFile { path: path.to_owned(), live_rows });
        self.changed_files.insert(self.extent.next_file);
        self.extent.next_file += 1;
    }

    pub fn remove_file(&mut self, number: u64) {
        self.files.remove(&number);
        self.changed_files.insert(number);
    }

    /// Takes deleted rows off a file's count.
    pub fn count_deletes(&mut self, number: u64, rows: u64) -> Result<&IndexedFile> {
        let damaged = || Error::corrupt("an Iceberg sink's index has rows that its files lack");
        let file = self.files.get_mut(&number).ok_or_else(damaged)?;
        file.live_rows = file.live_rows.checked_sub(rows).ok_or_else(damaged)?;
        self.changed_files.insert(number);
        Ok(file)
    }

    /// The new counters, and the changes to the sink's state in the order of their keys.
    pub fn finish(mut self) -> (Extent, Vec<StateChange>) {
        if let Some((last, _)) = self.changed.last_key_value()
            && *last > self.extent.highest_key
        {
            self.extent.highest_key.clone_from(last);
        }
        let files = self.changed_files.iter().map(|number| {
            let encode =
                |file: &IndexedFile| [&file.live_rows.to_le_bytes(), file.path.as_bytes()].concat();
            (
                [&[FILE_PREFIX], &number.to_be_bytes()[..]].concat(),
                self.files.get(number).map(encode),
            )
        });
        (self.extent, files.chain(self.changed).collect())
    }
}

fn decode_file(key: &[u8], value: &[u8]) -> Option<(u64, IndexedFile)> {
    let number = u64::from_be_bytes(key.get(1..)?.try_into().ok()?);
    let (live_rows, path) = value.split_first_chunk()?;
    let path = String::from_utf8(path.to_vec()).ok()?;
    Some((number, IndexedFile { path, live_rows: u64::from_le_bytes(*live_rows) }))
}

/// The key in the sink's state for each of the rows, which have these types and digests.
pub fn state_keys(
    key: Option<&[usize]>,
    rows: &Batch,
    types: &[SqlType],
    digests: impl Iterator<Item = Digest>,
) -> Result<ByteRows> {
    let mut keys = ByteRows::default();
    match key {
        Some(key) => {
            let types: Vec<_> = key.iter().map(|&column| types[column].clone()).collect();
            let encoded = encode_keys(&rows.project(key), &types)?;
            encoded.iter().for_each(|key| keys.push(&[&[KEY_PREFIX], key]));
        }
        None => digests.for_each(|digest| keys.push(&[&[KEY_PREFIX], &digest.to_le_bytes()])),
    }
    Ok(keys)
}
