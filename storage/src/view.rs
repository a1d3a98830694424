//! Reading the state as of one moment: a RocksDB snapshot, under runs that are not yet committed.

use std::sync::Arc;

use frazil_types::Result;
use rocksdb::{DB, ReadOptions, Snapshot};

use crate::store::storage_error;
use crate::{KeyRange, Run};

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
    snapshot: Arc<OwnedSnapshot>,
    /// Oldest first.
    runs: Arc<[Arc<Run>]>,
}

impl StateView {
    pub(crate) fn new(db: Arc<DB>) -> Self {
        Self {
            snapshot: Arc::new(OwnedSnapshot::new(db, |db| db.snapshot())),
            runs: Arc::default(),
        }
    }

    /// This state as it will be after `runs`, given oldest first.
    pub fn with_runs<'a>(&self, runs: impl IntoIterator<Item = &'a Arc<Run>>) -> Self {
        let runs = self.runs.iter().cloned().chain(runs.into_iter().cloned()).collect();
        Self { snapshot: self.snapshot.clone(), runs }
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        match self.runs.iter().rev().find_map(|run| run.get(key)) {
            Some(written) => Ok(written.map(<[u8]>::to_vec)),
            None => self.snapshot.borrow_dependent().get(key).map_err(storage_error),
        }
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
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<Visit>,
    ) -> Result<()> {
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(range.end.as_slice());
        let mut stored = self.snapshot.borrow_dependent().raw_iterator_opt(options);
        stored.seek(&range.start);
        let mut runs: Vec<_> = self.runs.iter().map(|run| run.range(range).peekable()).collect();
        runs.retain_mut(|run| run.peek().is_some());

        loop {
            let committed = stored.item();
            if committed.is_none() {
                stored.status().map_err(storage_error)?;
            }
            // Among equal keys the first is kept, so go from the newest run.
            let heads = runs.iter_mut().rev().filter_map(|run| run.peek().copied());
            let heads = heads.chain(committed.map(|(key, value)| (key, Some(value))));
            let Some((key, value)) = heads.min_by_key(|&(key, _)| key) else { return Ok(()) };
            if let Some(value) = value
                && visit(key, value)? == Visit::Stop
            {
                return Ok(());
            }
            for run in &mut runs {
                run.next_if(|&(head, _)| head == key);
            }
            if committed.is_some_and(|(head, _)| head == key) {
                stored.next();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::{RunBuilder, RunStack, Store, WriteSet};

    #[test]
    fn runs_over_a_snapshot_read_as_a_map() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path(), 64 << 20).unwrap();
        let mut rng = StdRng::seed_from_u64(7);
        let (mut model, mut pending) = (BTreeMap::new(), RunStack::default());
        for round in 0..300 {
            let mut run = RunBuilder::default();
            for _ in 0..rng.random_range(0..20) {
                let key = vec![1, rng.random_range(0..40u8)];
                let value = rng.random_bool(0.6).then(|| vec![rng.random::<u8>()]);
                run.write(&[&key], value.as_deref());
                model.insert(key, value);
            }
            pending.push(run.finish());
            if round % 17 == 0 {
                let runs = std::mem::take(&mut pending).runs().to_vec();
                store.commit(&WriteSet { runs, cleared: Vec::new() }).unwrap();
            }

            let view = store.snapshot().with_runs(pending.runs());
            let start = vec![1, rng.random_range(0..20)];
            let range = KeyRange { start, end: vec![1, rng.random_range(20..45)] };
            let mut scanned = Vec::new();
            view.scan(&range, |key, value| {
                scanned.push((key.to_vec(), Some(value.to_vec())));
                Ok(Visit::Next)
            })
            .unwrap();
            let live = model.range(range.start..range.end).filter(|(_, value)| value.is_some());
            assert_eq!(scanned, live.map(|(k, v)| (k.clone(), v.clone())).collect::<Vec<_>>());
            for (key, value) in &model {
                assert_eq!(&view.get(key).unwrap(), value);
            }
        }
    }
}
