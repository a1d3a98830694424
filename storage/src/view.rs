//! Reading the state as of one moment: a RocksDB snapshot, under runs that are not yet committed.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use frazil_types::{Error, Result};
use rocksdb::{DB, DBRawIterator, DEFAULT_COLUMN_FAMILY_NAME, ReadOptions, Snapshot};

use crate::ceilings::Ceilings;
use crate::elsewhere::Pages;
use crate::layer::{Layer, Merge};
use crate::row_cache::{RowCache, Version};
use crate::store::storage_error;
use crate::{ByteRows, Elsewhere, KeyRange, Run, RunStack};

self_cell::self_cell!(
    struct OwnedSnapshot {
        owner: Arc<DB>,
        #[covariant]
        dependent: Snapshot,
    }
);

/// Whether a scan goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visit {
    Next,
    Stop,
}

/// An unchanging picture of the state. Cloning it is cheap.
#[derive(Clone)]
pub struct StateView {
    committed: Arc<Committed>,
    /// Oldest first.
    layers: Arc<[Layer]>,
    reads: Option<Arc<AtomicU64>>,
    elsewhere: Option<Arc<dyn Elsewhere>>,
}

/// A snapshot, and what spares it reads.
struct Committed {
    snapshot: OwnedSnapshot,
    ceilings: Ceilings,
    cache: Option<(Arc<RowCache>, Version)>,
}

impl Committed {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        if self.ceilings.are_below(key) {
            return Ok(None);
        }
        let snapshot = self.snapshot.borrow_dependent();
        let value = snapshot.get(key).map_err(storage_error)?;
        if value.is_none() {
            self.ceilings.note_miss(key, snapshot);
        }
        Ok(value)
    }

    fn get_and_keep(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let Some((cache, version)) = &self.cache else { return self.get(key) };
        if let Some(value) = cache.get(key, *version) {
            return Ok(Some(value));
        }
        Ok(self.get(key)?.inspect(|value| cache.offer(key, value, *version)))
    }
}

impl StateView {
    pub(crate) fn new(db: Arc<DB>, cache: &Arc<RowCache>) -> Self {
        let (snapshot, version) =
            cache.take_snapshot(|| OwnedSnapshot::new(db, |db| db.snapshot()));
        let cache = version.map(|version| (cache.clone(), version));
        Self {
            committed: Arc::new(Committed { snapshot, ceilings: Ceilings::default(), cache }),
            layers: Arc::default(),
            reads: None,
            elsewhere: None,
        }
    }

    /// This node's state, and that of the others.
    pub fn spread(self, elsewhere: Arc<dyn Elsewhere>) -> Self {
        Self { elsewhere: Some(elsewhere), ..self }
    }

    /// The same state, with these keys at hand: each other node is asked once for all of its own.
    pub fn having(&self, keys: &ByteRows) -> Result<Cow<'_, Self>> {
        let Some(elsewhere) = &self.elsewhere else { return Ok(Cow::Borrowed(self)) };
        let placement = elsewhere.placement();
        let mut wanted = vec![ByteRows::default(); placement.nodes];
        for key in keys.iter().filter(|key| placement.owner(key) != placement.node) {
            wanted[placement.owner(key)].push(&[key]);
        }
        let mut layers = Vec::new();
        for (node, keys) in wanted.into_iter().enumerate().filter(|(_, keys)| !keys.is_empty()) {
            layers.push(Layer::Memory(elsewhere.look_up(node, keys)?.into()));
        }
        layers.extend(self.layers.iter().cloned());
        Ok(Cow::Owned(Self { layers: layers.into(), ..self.clone() }))
    }

    /// Whether it has writes to this range that the node's snapshot lacks.
    pub fn has_writes_to(&self, range: &KeyRange) -> Result<bool> {
        Ok(!Merge::new(&self.layers, Some(range), false)?.is_empty())
    }

    /// This state as it will be after `runs`, given oldest first.
    pub fn with_runs<'a>(&self, runs: impl IntoIterator<Item = &'a Arc<Run>>) -> Self {
        self.with_layers(runs.into_iter().cloned().map(Layer::Memory))
    }

    pub fn with_stack(&self, stack: &RunStack) -> Self {
        self.with_layers(stack.layers())
    }

    fn with_layers(&self, layers: impl Iterator<Item = Layer>) -> Self {
        Self { layers: self.layers.iter().cloned().chain(layers).collect(), ..self.clone() }
    }

    /// This state, adding to `reads` for each seek and each entry that is read through it.
    pub fn counting(&self, reads: Arc<AtomicU64>) -> Self {
        Self { reads: Some(reads), ..self.clone() }
    }

    fn count_read(&self) {
        if let Some(reads) = &self.reads {
            reads.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.get_with(key, Committed::get)
    }

    /// As [`Self::get`], for a key that clients may well ask for again. Operators have their own caches.
    pub fn get_and_keep(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.get_with(key, Committed::get_and_keep)
    }

    fn get_with(
        &self,
        key: &[u8],
        read: impl FnOnce(&Committed, &[u8]) -> Result<Option<Vec<u8>>>,
    ) -> Result<Option<Vec<u8>>> {
        self.count_read();
        if let Some(written) = self.last_write(key)? {
            return Ok(written);
        }
        if let Some(elsewhere) = &self.elsewhere
            && let owner = elsewhere.placement().owner(key)
            && owner != elsewhere.placement().node
        {
            let mut keys = ByteRows::default();
            keys.push(&[key]);
            return Ok(elsewhere.look_up(owner, keys)?.get(key).flatten().map(<[u8]>::to_vec));
        }
        read(&self.committed, key)
    }

    /// Shows `visit` the place and the value of each of `keys` that is there, in any order. RocksDB
    /// takes them sorted, several at a time, and so goes to each file once for all of those.
    pub fn get_many(
        &self,
        keys: &ByteRows,
        mut visit: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        /// RocksDB's `MultiGetContext::MAX_BATCH_SIZE`.
        const KEYS_AT_ONCE: usize = 32;
        let Committed { snapshot, ceilings, .. } = &*self.committed;
        let (db, snapshot) = (snapshot.borrow_owner(), snapshot.borrow_dependent());
        let family = db.cf_handle(DEFAULT_COLUMN_FAMILY_NAME);
        let family = family.ok_or_else(|| Error::internal("RocksDB has no column family"))?;
        let mut options = ReadOptions::default();
        options.set_snapshot(snapshot);

        let state = self.having(keys)?;
        let (mut places, mut wanted) = (keys.order().into_iter().peekable(), Vec::new());
        while let Some(place) = places.next().map(|place| place as usize) {
            self.count_read();
            match state.last_write(keys.get(place))? {
                Some(written) => written.map_or(Ok(()), |value| visit(place, &value))?,
                None if ceilings.are_below(keys.get(place)) => {}
                None => wanted.push(place),
            }
            if wanted.len() == KEYS_AT_ONCE || places.peek().is_none() && !wanted.is_empty() {
                let asked = wanted.iter().map(|&place| keys.get(place));
                let values = db.batched_multi_get_cf_opt(family, asked, true, &options);
                for (place, value) in wanted.drain(..).zip(values) {
                    match value.map_err(storage_error)? {
                        Some(value) => visit(place, &value)?,
                        None => ceilings.note_miss(keys.get(place), snapshot),
                    }
                }
            }
        }
        Ok(())
    }

    /// The newest write to `key` that is not committed, if there is one.
    fn last_write(&self, key: &[u8]) -> Result<Option<Option<Vec<u8>>>> {
        self.layers.iter().rev().find_map(|layer| layer.get(key).transpose()).transpose()
    }

    /// The keys in `range` with their values, in order. It reads ahead a little at a time, and
    /// pins no RocksDB iterator in between.
    pub fn entries(
        &self,
        range: KeyRange,
    ) -> impl Iterator<Item = Result<(Vec<u8>, Vec<u8>)>> + Send + '_ {
        const READ_AHEAD_BYTES: usize = 256 << 10;
        let mut unread = Some(range);
        let read_ahead = move || {
            let range = unread.take()?;
            let (mut entries, mut bytes) = (Vec::new(), 0);
            let scanned = self.scan(&range, |key, value| {
                if bytes >= READ_AHEAD_BYTES {
                    unread = Some(range.starting_at(key));
                    return Ok(Visit::Stop);
                }
                bytes += key.len() + value.len();
                entries.push(Ok((key.to_vec(), value.to_vec())));
                Ok(Visit::Next)
            });
            entries.extend(scanned.err().map(Err));
            Some(entries)
        };
        std::iter::from_fn(read_ahead).flatten()
    }

    /// Shows `visit` each key in `range` with its value, in order.
    pub fn scan(
        &self,
        range: &KeyRange,
        visit: impl FnMut(&[u8], &[u8]) -> Result<Visit>,
    ) -> Result<()> {
        self.walk::<false>(range, visit)
    }

    /// As `scan`, from the last key to the first.
    pub fn scan_back(
        &self,
        range: &KeyRange,
        visit: impl FnMut(&[u8], &[u8]) -> Result<Visit>,
    ) -> Result<()> {
        self.walk::<true>(range, visit)
    }

    fn walk<const BACK: bool>(
        &self,
        range: &KeyRange,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<Visit>,
    ) -> Result<()> {
        if range.start >= range.end {
            return Ok(());
        }
        self.count_read();
        let Some(elsewhere) = &self.elsewhere else {
            return self.merge::<BACK>(range, 0..1, &mut visit).map(drop);
        };
        let mut pieces = elsewhere.placement().split(range).into_iter();
        while let Some((piece, nodes)) = if BACK { pieces.next_back() } else { pieces.next() }
            && self.merge::<BACK>(&piece, nodes, &mut visit)? == Visit::Next
        {}
        Ok(())
    }

    /// Goes through what these `nodes` have of a range, under the layers.
    fn merge<const BACK: bool>(
        &self,
        range: &KeyRange,
        nodes: Range<usize>,
        visit: &mut impl FnMut(&[u8], &[u8]) -> Result<Visit>,
    ) -> Result<Visit> {
        let (mut written, mut passed) = (Merge::new(&self.layers, Some(range), BACK)?, Vec::new());
        let mut stored = None;
        for node in nodes {
            match self.elsewhere.as_deref().filter(|it| it.placement().node != node) {
                Some(elsewhere) => written.add_node(Pages::new(elsewhere, node, range))?,
                None => stored = self.seek(range, BACK)?,
            }
        }

        loop {
            let committed = stored.as_ref().and_then(|stored| stored.item());
            if let (None, Some(stored)) = (committed, &stored) {
                stored.status().map_err(storage_error)?;
            }
            // Of equal keys, `min_by` keeps the first.
            let heads =
                written.head().into_iter().chain(committed.map(|(key, value)| (key, Some(value))));
            let next = heads.min_by(|(a, _), (b, _)| if BACK { b.cmp(a) } else { a.cmp(b) });
            let Some((key, value)) = next else { return Ok(Visit::Next) };
            if let Some(value) = value {
                self.count_read();
                if visit(key, value)? == Visit::Stop {
                    return Ok(Visit::Stop);
                }
            }
            let is_committed = committed.is_some_and(|(head, _)| head == key);
            if !written.is_empty() {
                key.clone_into(&mut passed);
                written.pass(&passed)?;
            }
            if let Some(stored) = stored.as_mut().filter(|_| is_committed) {
                if BACK { stored.prev() } else { stored.next() }
            }
        }
    }

    /// At the first committed key of `range`, or the last. `None` if there is none.
    fn seek(&self, range: &KeyRange, backward: bool) -> Result<Option<DBRawIterator<'_>>> {
        let Committed { snapshot, ceilings, .. } = &*self.committed;
        let (snapshot, is_narrow) = (snapshot.borrow_dependent(), range.only_vnode().is_some());
        if is_narrow && ceilings.are_below(&range.start) {
            return Ok(None);
        }
        let mut options = ReadOptions::default();
        options.set_iterate_lower_bound(range.start.as_slice());
        options.set_iterate_upper_bound(range.end.as_slice());
        let mut stored = snapshot.raw_iterator_opt(options);
        if backward {
            stored.seek_to_last()
        } else {
            stored.seek(&range.start)
        }
        stored.status().map_err(storage_error)?;
        if is_narrow && !stored.valid() {
            ceilings.note_miss(&range.start, snapshot);
        }
        Ok(stored.valid().then_some(stored))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::{RunBuilder, Store};

    #[test]
    fn many_reads_of_absent_keys_hide_none_that_is_there() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path(), 64 << 20).unwrap();
        let key = |slot, vnode, number: u16| {
            [&crate::StateId { object: 1, slot }.prefix(vnode)[..], &number.to_be_bytes()].concat()
        };
        // The third ends with more deleted keys than a seek will pass.
        let stored = [(0, 0, 10..20), (0, 1, 0..0), (0, 2, 0..5), (1, 0, 30..40)];
        for is_deleting in [false, true] {
            let (mut run, mut writes) = (RunBuilder::default(), crate::WriteSet::default());
            for (slot, vnode, numbers) in stored.clone() {
                numbers.for_each(|number| run.put(&[&key(slot, vnode, number)], b"x"));
            }
            (5..900).for_each(|it| run.write(&[&key(0, 2, it)], (!is_deleting).then_some(b"x")));
            writes.push(run.finish());
            store.commit(&writes).unwrap();
        }
        let state = store.snapshot();
        for (slot, vnode, numbers) in stored {
            for number in (0..60).rev() {
                let key = key(slot, vnode, number);
                assert_eq!(state.get(&key).unwrap().is_some(), numbers.contains(&number));
                let found = state.entries(KeyRange::with_prefix(&key)).count();
                assert_eq!(found, usize::from(numbers.contains(&number)));
            }
        }
        let ceilings = &state.committed.ceilings;
        assert!(ceilings.are_below(&key(0, 0, 20)) && ceilings.are_below(&key(0, 1, 0)));
        let mut run = RunBuilder::default();
        run.put(&[&key(0, 0, 50)], b"x");
        let later = state.with_runs([&Arc::new(run.finish())]);
        assert_eq!(later.entries(KeyRange::with_prefix(&key(0, 0, 50))).count(), 1);
    }

    #[test]
    fn runs_over_a_snapshot_read_as_a_map() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path(), 64 << 20).unwrap();
        let mut rng = StdRng::seed_from_u64(7);
        let (mut model, mut pending) = (BTreeMap::new(), RunStack::default());
        for round in 0..300 {
            let mut run = RunBuilder::default();
            for _ in 0..rng.random_range(0..20) {
                // Some differ only in their length, or far from their start.
                let mut key = vec![1, rng.random_range(0..40u8)];
                key.resize([2, 2, 3, 16, 17, 20][rng.random_range(0..6)], 0);
                key.extend(rng.random_bool(0.3).then(|| rng.random_range(0..2u8)));
                let value = rng
                    .random_bool(0.6)
                    .then(|| vec![rng.random::<u8>(); rng.random_range(0..4000)]);
                run.write(&[&key], value.as_deref());
                model.insert(key, value);
            }
            pending.push(run.finish());
            if rng.random_bool(0.3) {
                pending.spill(store.scratch()).unwrap();
            }
            if round % 67 == 0 {
                store
                    .commit(&std::mem::take(&mut pending).to_writes(store.scratch()).unwrap())
                    .unwrap();
            }

            let view = store.snapshot().with_stack(&pending);
            let start = vec![1, rng.random_range(0..20)];
            let range = KeyRange { start, end: vec![1, rng.random_range(20..45)] };
            let mut scanned = Vec::new();
            view.scan(&range, |key, value| {
                scanned.push((key.to_vec(), Some(value.to_vec())));
                Ok(Visit::Next)
            })
            .unwrap();
            let mut back = Vec::new();
            view.scan_back(&range, |key, value| {
                back.insert(0, (key.to_vec(), Some(value.to_vec())));
                Ok(Visit::Next)
            })
            .unwrap();
            assert_eq!(back, scanned);
            let live = model.range(range.start..range.end).filter(|(_, value)| value.is_some());
            assert_eq!(scanned, live.map(|(k, v)| (k.clone(), v.clone())).collect::<Vec<_>>());
            for (key, value) in &model {
                assert_eq!(&view.get(key).unwrap(), value);
            }
            let (mut keys, mut values) = (ByteRows::default(), vec![None; model.len()]);
            model.keys().rev().for_each(|key| keys.push(&[key]));
            view.get_many(&keys, |place, value| {
                values[place] = Some(value.to_vec());
                Ok(())
            })
            .unwrap();
            assert!(values.iter().eq(model.values().rev()));
        }
    }
}
