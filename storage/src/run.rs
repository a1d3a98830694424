//! Runs: writes that are sorted by key and not yet committed.
//!
//! RocksDB takes sorted keys at about half the cost, and a sorted run can be read by binary search
//! while it waits for its commit.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use frazil_types::{Error, Result};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::ByteBuf;

use crate::key_order::{FEW, key_order};
use crate::keyspace::Prefix;
use crate::{KeyRange, Placement};

#[derive(Clone, Copy, Debug)]
struct Entry {
    /// The start of the key, which decides most comparisons with no look at the bytes.
    head: Head,
    start: usize,
    key_len: u32,
    /// Or `DELETED`.
    value_len: u32,
}

const DELETED: u32 = u32::MAX;

type Head = u128;

/// The first 16 bytes of a key, padded with zeros: a prefix and a `bigint` fit. Heads that differ are
/// ordered as their keys are.
#[inline]
pub fn head_of(key: &[u8]) -> Head {
    if let Some(head) = key.first_chunk() {
        return Head::from_be_bytes(*head);
    }
    // The two ends overlap, and need no call of `memcpy`.
    if let (Some(start), Some(end)) = (key.first_chunk(), key.last_chunk()) {
        let [start, end] = [start, end].map(|word| Head::from(u64::from_be_bytes(*word)));
        return start << 64 | end << (8 * (size_of::<Head>() - key.len()));
    }
    (0..).zip(key).fold(0, |head, (at, &byte)| head | Head::from(byte) << (120 - 8 * at))
}

impl Entry {
    /// `bytes` has its key already.
    fn new(bytes: &[u8], key: Range<usize>, value_len: u32) -> Self {
        Self { start: key.start, key_len: key.len() as u32, value_len, head: head_of(&bytes[key]) }
    }

    fn compare(self, bytes: &[u8], (head, key): (Head, &[u8])) -> Ordering {
        self.head.cmp(&head).then_with(|| self.key(bytes).cmp(key))
    }

    fn size(self) -> usize {
        self.key_len as usize + if self.value_len == DELETED { 0 } else { self.value_len as usize }
    }

    fn key(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.start..][..self.key_len as usize]
    }

    fn value(self, bytes: &[u8]) -> Option<&[u8]> {
        (self.value_len != DELETED)
            .then(|| &bytes[self.start..][self.key_len as usize..self.size()])
    }
}

/// Collects writes in any order. The last write to a key wins. Keys are given in parts.
#[derive(Debug, Default)]
pub struct RunBuilder {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
}

impl RunBuilder {
    pub fn with_capacity(keys: usize, bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), entries: Vec::with_capacity(keys) }
    }

    #[inline]
    pub fn put(&mut self, key: &[&[u8]], value: &[u8]) {
        self.write(key, Some(value));
    }

    pub fn delete(&mut self, key: &[&[u8]]) {
        self.write(key, None);
    }

    #[inline]
    pub fn write(&mut self, key: &[&[u8]], value: Option<&[u8]>) {
        let start = self.bytes.len();
        key.iter().for_each(|part| self.bytes.extend_from_slice(part));
        self.entries.push(Entry::new(&self.bytes, start..self.bytes.len(), length_of(value)));
        self.bytes.extend_from_slice(value.unwrap_or_default());
    }

    /// The size of the keys and values so far.
    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn memory_size(&self) -> usize {
        self.bytes.len() + self.entries.len() * size_of::<Entry>()
    }

    pub fn finish(self) -> Run {
        let Self { bytes, mut entries } = self;
        entries.sort_unstable_by_key(|entry| entry.head);
        for alike in entries.chunk_by_mut(|a, b| a.head == b.head).filter(|alike| alike.len() > 1) {
            if alike.len() <= FEW {
                alike.sort_unstable_by_key(|entry| entry.key(&bytes));
            } else if !alike.is_sorted_by_key(|entry| entry.key(&bytes)) {
                let order = key_order(alike.len(), |at| alike[at].key(&bytes));
                alike.copy_from_slice(&Vec::from_iter(order.iter().map(|&at| alike[at as usize])));
            }
        }
        entries.dedup_by(|next, kept| {
            let is_same = next.head == kept.head && next.key(&bytes) == kept.key(&bytes);
            if is_same && next.start > kept.start {
                *kept = *next;
            }
            is_same
        });
        Run { bytes, entries }
    }
}

fn length_of(value: Option<&[u8]>) -> u32 {
    value.map_or(DELETED, |value| value.len() as u32)
}

/// Writes to distinct keys, in key order.
#[derive(Clone, Debug, Default)]
pub struct Run {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
}

impl Run {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// How many keys it writes.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// The size of its keys and values.
    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Its writes and those of `newer`, which win.
    pub(crate) fn merged(&self, newer: &Self) -> Self {
        let mut bytes = Vec::with_capacity(self.bytes() + newer.bytes());
        let mut entries = Vec::with_capacity(self.len() + newer.len());
        let mut copy = |entry: &Entry, from: &Self| {
            entries.push(Entry { start: bytes.len(), ..*entry });
            bytes.extend_from_slice(&from.bytes[entry.start..][..entry.size()]);
        };
        let mut older = self.entries.iter().peekable();
        for entry in &newer.entries {
            let order =
                |old: &Entry| old.compare(&self.bytes, (entry.head, entry.key(&newer.bytes)));
            while let Some(old) = older.next_if(|old| order(old).is_lt()) {
                copy(old, self);
            }
            older.next_if(|old| order(old).is_eq());
            copy(entry, newer);
        }
        older.for_each(|old| copy(old, self));
        Self { bytes, entries }
    }

    /// Its writes for each node.
    pub(crate) fn split(self: &Arc<Self>, placement: Placement) -> Vec<(usize, Arc<Self>)> {
        let owner = |entry: &Entry| placement.owner(&entry.head.to_be_bytes());
        let Some(first) = self.entries.first().map(owner) else { return Vec::new() };
        if self.entries.iter().all(|entry| owner(entry) == first) {
            return vec![(first, self.clone())];
        }
        let mut parts = vec![Self::default(); placement.nodes];
        for entry in &self.entries {
            let Self { bytes, entries } = &mut parts[owner(entry)];
            entries.push(Entry { start: bytes.len(), ..*entry });
            bytes.extend_from_slice(&self.bytes[entry.start..][..entry.size()]);
        }
        parts.into_iter().map(Arc::new).enumerate().filter(|(_, run)| !run.is_empty()).collect()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        (0..self.len()).map(|place| self.entry(place))
    }

    pub(crate) fn entry(&self, place: usize) -> (&[u8], Option<&[u8]>) {
        (self.entries[place].key(&self.bytes), self.entries[place].value(&self.bytes))
    }

    /// Where its keys of each state table and vnode are.
    pub(crate) fn by_prefix(&self) -> impl Iterator<Item = (Prefix, Range<usize>)> {
        let prefix =
            |entry: &Entry| -> Prefix { std::array::from_fn(|at| entry.head.to_be_bytes()[at]) };
        self.entries.chunk_by(move |a, b| prefix(a) == prefix(b)).scan(0, move |end, alike| {
            *end += alike.len();
            Some((prefix(&alike[0]), *end - alike.len()..*end))
        })
    }

    /// Where its keys of `range` are.
    pub(crate) fn places(&self, range: Option<&KeyRange>) -> Range<usize> {
        range.map_or(0..self.len(), |range| self.rank(&range.start)..self.rank(&range.end))
    }

    /// The run's write to `key`, if it has one.
    pub(crate) fn get(&self, key: &[u8]) -> Option<Option<&[u8]>> {
        let entry = self.entries.get(self.rank(key))?;
        (entry.key(&self.bytes) == key).then(|| entry.value(&self.bytes))
    }

    /// How many keys are below `key`.
    fn rank(&self, key: &[u8]) -> usize {
        let key = (head_of(key), key);
        let is_below = |entry: &Entry| entry.compare(&self.bytes, key).is_lt();
        // Most runs belong to another object altogether.
        match self.entries.as_slice() {
            [first, ..] if !is_below(first) => 0,
            [.., last] if is_below(last) => self.entries.len(),
            entries => entries.partition_point(is_below),
        }
    }

    /// The first of these places whose key is not below `key`. It is quick if that is near their start.
    pub(crate) fn rank_within(&self, places: Range<usize>, key: &[u8]) -> usize {
        let (key, entries) = ((head_of(key), key), &self.entries[places.clone()]);
        let is_below = |entry: &Entry| entry.compare(&self.bytes, key).is_lt();
        let mut end = 1;
        while entries.get(end).is_some_and(is_below) {
            end *= 2;
        }
        places.start + entries[..end.min(entries.len())].partition_point(is_below)
    }

    /// Brings these entries into the processor's cache. They lie in the order written, and would
    /// otherwise be waited for one at a time.
    pub(crate) fn prefetch(&self, places: Range<usize>) {
        let ends = self.entries[places].iter().flat_map(|it| [it.start, it.start + it.size()]);
        std::hint::black_box(ends.fold(0, |sum, at| sum ^ self.bytes.get(at).unwrap_or(&0)));
    }

    /// Adds a write to a block for a file or another node: two lengths, then the key and the value.
    pub(crate) fn pack(key: &[u8], value: Option<&[u8]>, block: &mut Vec<u8>) {
        block.extend((key.len() as u32).to_le_bytes());
        block.extend(length_of(value).to_le_bytes());
        block.extend_from_slice(key);
        block.extend_from_slice(value.unwrap_or_default());
    }

    pub(crate) fn unpack(bytes: Vec<u8>) -> Result<Self> {
        let (mut entries, mut end) = (Vec::new(), 0);
        while let Some(&[a, b, c, d, e, f, g, h]) = bytes.get(end..).and_then(<[u8]>::first_chunk) {
            let start = end + 2 * size_of::<u32>();
            let key = start..start + u32::from_le_bytes([a, b, c, d]) as usize;
            if key.end > bytes.len() {
                break;
            }
            let entry = Entry::new(&bytes, key, u32::from_le_bytes([e, f, g, h]));
            entries.push(entry);
            end = start + entry.size();
        }
        let is_whole = end == bytes.len();
        is_whole
            .then_some(Self { bytes, entries })
            .ok_or_else(|| Error::corrupt("a block is cut short"))
    }
}

impl Serialize for Run {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut block = Vec::with_capacity(self.bytes() + self.len() * 2 * size_of::<u32>());
        self.iter().for_each(|(key, value)| Self::pack(key, value, &mut block));
        to.serialize_bytes(&block)
    }
}

impl<'de> Deserialize<'de> for Run {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let block = Self::unpack(ByteBuf::deserialize(from)?.into_vec());
        // The lengths in a block must not count in its size, by which outboxes are measured.
        block.map(|block| Self::default().merged(&block)).map_err(serde::de::Error::custom)
    }
}
