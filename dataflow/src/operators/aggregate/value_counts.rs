//! How many rows of each group have each value of an argument. `DISTINCT` needs this to know when
//! a value comes or goes, and `min` and `max` to find the next best when the best is deleted.
//!
//! State: group key ++ rank, to the count (little-endian `i64`, above zero) ++ the value as an
//! encoded row. A rank is a byte string that the caller makes from the value's key.

use std::collections::BTreeMap;

use frazil_storage::{KeyRange, RunBuilder, StateId, Visit, add_copies, decode_count};
use frazil_types::Result;

use super::groups::Groups;
use crate::context::Context;
use crate::operators::{ENTRY_OVERHEAD, too_many_rows};

const COUNT_BYTES: usize = size_of::<i64>();

pub struct ValueCounts {
    state: StateId,
    /// The open epoch's changes, by group (big-endian) ++ rank.
    changes: BTreeMap<Box<[u8]>, Change>,
    changes_size: usize,
    scratch: Vec<u8>,
}

struct Change {
    weight: i64,
    row: Box<[u8]>,
}

/// A value with its rank.
#[derive(Clone)]
pub struct Ranked {
    pub rank: Box<[u8]>,
    pub row: Box<[u8]>,
}

/// A value that a group has gained its first row of, or lost its last.
pub struct Crossing {
    pub group: u32,
    pub value: Ranked,
    pub appeared: bool,
}

impl ValueCounts {
    pub fn new(state: StateId) -> Self {
        Self { state, changes: BTreeMap::new(), changes_size: 0, scratch: Vec::new() }
    }

    pub fn add(&mut self, group: u32, rank: &[u8], row: &[u8], weight: i64) -> Result<()> {
        self.scratch.clear();
        self.scratch.extend_from_slice(&group.to_be_bytes());
        self.scratch.extend_from_slice(rank);
        match self.changes.get_mut(&self.scratch[..]) {
            Some(Change { weight: sum, .. }) => {
                *sum = sum.checked_add(weight).ok_or_else(too_many_rows)?
            }
            None => {
                self.changes_size += rank.len() + row.len() + 2 * ENTRY_OVERHEAD;
                self.changes.insert(self.scratch[..].into(), Change { weight, row: row.into() });
            }
        }
        Ok(())
    }

    pub fn memory_size(&self) -> usize {
        self.changes_size
    }

    /// Writes the epoch's changes. Returns the crossings, by group and then by rank.
    pub fn settle(&mut self, groups: &Groups, context: &mut Context) -> Result<Vec<Crossing>> {
        let (mut run, mut crossings) = (RunBuilder::default(), Vec::new());
        self.changes_size = 0;
        for (entry, Change { weight, row }) in std::mem::take(&mut self.changes) {
            let Some((group, rank)) = entry.split_first_chunk().filter(|_| weight != 0) else {
                continue;
            };
            let group = u32::from_be_bytes(*group);
            let key = [&self.prefix(groups.key(group)), rank].concat();
            let stored = if groups[group].exists { context.state.get(&key)? } else { None };
            // A value must leave as it came, though a row that spells it otherwise goes last.
            let (before, row) = match &stored {
                Some(stored) => (decode_count(stored)?, &stored[COUNT_BYTES..]),
                None => (0, &*row),
            };
            let after = add_copies(before, weight)?;
            run.write(
                &[&key],
                (after > 0).then(|| [&after.to_le_bytes(), row].concat()).as_deref(),
            );
            if before == 0 || after == 0 {
                let value = Ranked { rank: rank.into(), row: row.into() };
                crossings.push(Crossing { group, value, appeared: before == 0 });
            }
        }
        context.outcome.state.push(run.finish());
        Ok(crossings)
    }

    /// The first value from rank `from` on that a group had before this epoch, and that `keep`s.
    pub fn first_stored(
        &self,
        group_key: &[u8],
        from: &[u8],
        context: &Context,
        keep: impl Fn(&[u8]) -> bool,
    ) -> Result<Option<Ranked>> {
        let prefix = self.prefix(group_key);
        let range = KeyRange::with_prefix(&prefix).starting_at(&[&prefix, from].concat());
        let mut first = None;
        context.state.scan(&range, |key, value| {
            let rank = &key[prefix.len()..];
            if !keep(rank) {
                return Ok(Visit::Next);
            }
            decode_count(value)?;
            first = Some(Ranked { rank: rank.into(), row: value[COUNT_BYTES..].into() });
            Ok(Visit::Stop)
        })?;
        Ok(first)
    }

    fn prefix(&self, group_key: &[u8]) -> Vec<u8> {
        [&self.state.prefix_for(group_key), group_key].concat()
    }
}
