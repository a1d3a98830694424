//! The rows that clients have read by key, which spares the next reader RocksDB's search.
//!
//! Writes to the store are numbered, and a snapshot knows the last that it has. Before a write begins,
//! it takes its keys out of the cache; and what a snapshot has read goes in only if no later write has
//! touched that table and vnode. So an entry is true of every snapshot from the one that read it on.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;

use crate::keyspace::{Prefix, vnode_of};
use crate::{KeyRange, VNODES, WriteSet};

/// What an entry takes besides its key and value, with the room that its table keeps free.
const ENTRY_OVERHEAD: usize = 112;

pub(crate) struct RowCache {
    /// One for each vnode.
    shards: Box<[Mutex<Shard>]>,
    most_shard_bytes: usize,
    begun: AtomicU64,
    ended: AtomicU64,
}

/// The number of the last write that a snapshot has.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(u64);

#[derive(Default)]
struct Shard {
    tables: HashMap<Prefix, Table>,
    bytes: usize,
}

struct Table {
    /// No later write has touched it.
    written: Version,
    rows: HashMap<Box<[u8]>, Entry>,
}

/// The snapshot that read a value, and that value.
type Entry = (Version, Box<[u8]>);

impl RowCache {
    pub fn new(bytes: usize) -> Self {
        let shards = (0..VNODES).map(|_| Mutex::default()).collect();
        Self { shards, most_shard_bytes: bytes / VNODES, begun: 0.into(), ended: 0.into() }
    }

    /// A snapshot that is taken during a write has no version, and does without the cache.
    pub fn take_snapshot<T>(&self, take: impl FnOnce() -> T) -> (T, Option<Version>) {
        let (ended, snapshot) = (self.ended.load(SeqCst), take());
        (snapshot, (self.begun.load(SeqCst) == ended).then_some(Version(ended)))
    }

    pub fn get(&self, key: &[u8], snapshot: Version) -> Option<Vec<u8>> {
        let prefix = key.first_chunk()?;
        let shard = self.shards[vnode_of(prefix)].lock();
        let (read_by, value) = shard.tables.get(prefix)?.rows.get(key)?;
        (*read_by <= snapshot).then(|| value.to_vec())
    }

    /// A full shard starts afresh.
    pub fn offer(&self, key: &[u8], value: &[u8], snapshot: Version) {
        let bytes = entry_bytes(key, value);
        let Some(prefix) = key.first_chunk().filter(|_| bytes <= self.most_shard_bytes / 8) else {
            return;
        };
        let shard = &mut *self.shards[vnode_of(prefix)].lock();
        if shard.bytes + bytes > self.most_shard_bytes {
            *shard = Shard::default();
        }
        let table = shard.tables.entry(*prefix).or_insert_with(|| {
            shard.bytes += ENTRY_OVERHEAD;
            Table { written: Version(self.begun.load(SeqCst)), rows: HashMap::new() }
        });
        if table.written <= snapshot
            && table.rows.insert(key.into(), (snapshot, value.into())).is_none()
        {
            shard.bytes += bytes;
        }
    }

    /// Runs `write`, which changes the keys in `writes`, or any keys if that is `None`.
    pub fn around_write<T>(&self, writes: Option<&WriteSet>, write: impl FnOnce() -> T) -> T {
        let version = Version(self.begun.fetch_add(1, SeqCst) + 1);
        match writes {
            Some(writes) => self.forget(writes, version),
            None => self.shards.iter().for_each(|shard| *shard.lock() = Shard::default()),
        }
        let outcome = write();
        self.ended.fetch_add(1, SeqCst);
        outcome
    }

    fn forget(&self, writes: &WriteSet, version: Version) {
        for run in &writes.runs {
            for (prefix, places) in run.by_prefix() {
                let shard = &mut *self.shards[vnode_of(&prefix)].lock();
                let Some(table) = shard.tables.get_mut(&prefix) else { continue };
                table.written = table.written.max(version);
                for (key, _) in places.map(|place| run.entry(place)) {
                    let removed = table.rows.remove(key);
                    shard.bytes -= removed.map_or(0, |(_, value)| entry_bytes(key, &value));
                }
                if table.rows.len() < table.rows.capacity() / 4 {
                    table.rows.shrink_to_fit();
                }
            }
        }
        for range in &writes.cleared {
            let shards =
                &self.shards[range.only_vnode().map_or(0..VNODES, |vnode| vnode..vnode + 1)];
            shards.iter().for_each(|shard| shard.lock().forget_tables_in(range));
        }
    }
}

impl Shard {
    fn forget_tables_in(&mut self, KeyRange { start, end }: &KeyRange) {
        let overlaps = |prefix: &Prefix| {
            prefix[..] < end[..] && (start[..] <= prefix[..] || start.starts_with(prefix))
        };
        for (_, table) in self.tables.extract_if(|prefix, _| overlaps(prefix)) {
            let rows = table.rows.iter().map(|(key, (_, value))| entry_bytes(key, value));
            self.bytes -= ENTRY_OVERHEAD + rows.sum::<usize>();
        }
    }
}

fn entry_bytes(key: &[u8], value: &[u8]) -> usize {
    key.len() + value.len() + ENTRY_OVERHEAD
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::{RunBuilder, StateId, Store};

    fn any_key(rng: &mut StdRng) -> Vec<u8> {
        let table = StateId { object: rng.random_range(1..3), slot: 0 };
        [&table.prefix(rng.random_range(0..3))[..], &[rng.random_range(0..6)]].concat()
    }

    fn any_writes(rng: &mut StdRng, store: &Store) -> WriteSet {
        let mut run = RunBuilder::default();
        for _ in 0..rng.random_range(0..6) {
            let value = rng.random::<[u8; 4]>();
            run.write(&[&any_key(rng)], rng.random_bool(0.9).then_some(&value));
        }
        let mut writes = WriteSet::from(run);
        match rng.random_range(0..40) {
            0 => writes.cleared.push(KeyRange::of_object(rng.random_range(1..3))),
            1..5 => {
                let mut ends = [any_key(rng), any_key(rng)];
                ends.sort();
                let [start, end] = ends;
                writes.cleared.push(KeyRange { start, end });
            }
            5 => writes.spill(store.scratch()).unwrap(),
            _ => {}
        }
        writes
    }

    #[test]
    fn old_and_new_snapshots_read_the_same_with_it_as_without() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path(), 64 << 20).unwrap();
        let (mut rng, mut snapshots) = (StdRng::seed_from_u64(3), Vec::new());
        for _ in 0..600 {
            store.commit(&any_writes(&mut rng, &store)).unwrap();
            snapshots.push(store.snapshot());
            for _ in 0..30 {
                let state =
                    snapshots[snapshots.len().saturating_sub(4)..].choose(&mut rng).unwrap();
                let key = any_key(&mut rng);
                assert_eq!(state.get_and_keep(&key).unwrap(), state.get(&key).unwrap());
            }
        }
    }

    #[test]
    fn a_row_outlasts_writes_to_others_and_not_to_itself() {
        let cache = RowCache::new(1 << 20);
        let key = |number| StateId { object: 1, slot: 0 }.key(&[number]);
        let now = || cache.take_snapshot(|| ()).1;
        let write = |number| {
            let mut run = RunBuilder::default();
            run.put(&[&key(number)], b"new");
            cache.around_write(Some(&run.into()), || assert!(now().is_none()));
            now().unwrap()
        };
        let first = now().unwrap();
        cache.offer(&key(1), b"old", first);
        assert_eq!(cache.get(&key(1), write(2)), Some(b"old".to_vec()));
        let last = write(1);
        cache.offer(&key(1), b"old", first);
        assert_eq!(cache.get(&key(1), last), None);
    }

    #[test]
    fn it_stays_within_its_size() {
        let cache = RowCache::new(1 << 20);
        let key = |number: u32| StateId { object: 1, slot: 0 }.key(&number.to_be_bytes());
        (0..1000).for_each(|number| cache.offer(&key(number), &[0; 100], Version(0)));
        let kept = (0..1000).filter(|&number| cache.get(&key(number), Version(0)).is_some());
        assert!((1..=(1 << 20) / VNODES / 100).contains(&kept.count()));
    }
}
