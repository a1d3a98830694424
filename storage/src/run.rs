//! Runs: writes that are sorted by key and not yet committed.
//!
//! RocksDB takes sorted keys at about half the cost, and a sorted run can be read by binary search
//! while it waits for its commit.

use std::sync::Arc;

use crate::KeyRange;

#[derive(Clone, Copy, Debug)]
struct Entry {
    start: usize,
    key_len: u32,
    /// `None` deletes the key.
    value_len: Option<u32>,
}

impl Entry {
    fn key(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.start..][..self.key_len as usize]
    }

    fn value(self, bytes: &[u8]) -> Option<&[u8]> {
        Some(&bytes[self.start + self.key_len as usize..][..self.value_len? as usize])
    }
}

/// Collects writes in any order. The last write to a key wins. Keys are given in parts.
#[derive(Debug, Default)]
pub struct RunBuilder {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
}

impl RunBuilder {
    pub fn put(&mut self, key: &[&[u8]], value: &[u8]) {
        self.write(key, Some(value));
    }

    pub fn delete(&mut self, key: &[&[u8]]) {
        self.write(key, None);
    }

    pub fn write(&mut self, key: &[&[u8]], value: Option<&[u8]>) {
        let start = self.bytes.len();
        key.iter().for_each(|part| self.bytes.extend_from_slice(part));
        let key_len = (self.bytes.len() - start) as u32;
        self.bytes.extend_from_slice(value.unwrap_or_default());
        self.entries.push(Entry { start, key_len, value_len: value.map(|v| v.len() as u32) });
    }

    pub fn finish(self) -> Run {
        let Self { bytes, mut entries } = self;
        entries
            .sort_unstable_by(|a, b| a.key(&bytes).cmp(b.key(&bytes)).then(b.start.cmp(&a.start)));
        entries.dedup_by(|older, newer| older.key(&bytes) == newer.key(&bytes));
        Run { bytes, entries }
    }
}

/// Writes to distinct keys, in key order.
#[derive(Debug, Default)]
pub struct Run {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
}

impl Run {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The size of its keys and values.
    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        self.entries_of(&self.entries)
    }

    pub(crate) fn range(&self, range: &KeyRange) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let rest = &self.entries[self.rank(&range.start)..];
        let inside = rest.partition_point(|entry| entry.key(&self.bytes) < &range.end[..]);
        self.entries_of(&rest[..inside])
    }

    /// The run's write to `key`, if it has one.
    pub(crate) fn get(&self, key: &[u8]) -> Option<Option<&[u8]>> {
        let entry = self.entries.get(self.rank(key))?;
        (entry.key(&self.bytes) == key).then(|| entry.value(&self.bytes))
    }

    /// How many keys are below `key`.
    fn rank(&self, key: &[u8]) -> usize {
        // Most runs belong to another object altogether.
        match self.entries.as_slice() {
            [first, ..] if key <= first.key(&self.bytes) => 0,
            [.., last] if key > last.key(&self.bytes) => self.entries.len(),
            entries => entries.partition_point(|entry| entry.key(&self.bytes) < key),
        }
    }

    fn entries_of<'a>(
        &'a self,
        entries: &'a [Entry],
    ) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> {
        entries.iter().map(|entry| (entry.key(&self.bytes), entry.value(&self.bytes)))
    }
}

/// Runs in the order written, merged as they come so that there are only logarithmically many.
#[derive(Clone, Debug, Default)]
pub struct RunStack(Vec<Arc<Run>>);

impl RunStack {
    pub fn push(&mut self, mut newest: Run) {
        while let Some(older) = self.0.pop_if(|older| older.bytes() <= 2 * newest.bytes()) {
            let mut merged = RunBuilder::default();
            older.iter().chain(newest.iter()).for_each(|(key, value)| merged.write(&[key], value));
            newest = merged.finish();
        }
        self.0.push(Arc::new(newest));
    }

    /// Oldest first.
    pub fn runs(&self) -> &[Arc<Run>] {
        &self.0
    }
}
