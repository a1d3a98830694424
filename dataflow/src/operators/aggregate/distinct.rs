//! A running total under `DISTINCT`, which is told only when a value comes or goes.
//!
//! No value leaves an append-only input, so there only its first copy needs counting. The values
//! that have come are kept in memory, and each later copy costs one look at a hash table.

use arrow::array::{ArrayRef, UInt32Array};
use foldhash::HashSet;
use frazil_functions::Accumulators;
use frazil_storage::{ByteRows, RowDecoder, StateId, encode_keys, head_of};
use frazil_types::{Batch, Failures, Result, SqlType};

use super::calls::CallState;
use super::groups::Groups;
use super::value_counts::ValueCounts;
use crate::context::Context;
use crate::operators::key_set::KeySet;

pub struct Distinct {
    totals: Box<dyn Accumulators>,
    counts: ValueCounts,
    types: Vec<SqlType>,
    /// For an append-only input, the values that are counted.
    seen: Option<Seen>,
    /// Whether `seen` has every value that has come since its group was brought into memory.
    has_seen_all: bool,
}

impl Distinct {
    pub fn new(
        totals: Box<dyn Accumulators>,
        state: StateId,
        types: Vec<SqlType>,
        is_append_only: bool,
    ) -> Self {
        let (counts, seen) = (ValueCounts::new(state), is_append_only.then(Seen::default));
        Self { totals, counts, types, seen, has_seen_all: is_append_only }
    }
}

/// Group ++ key of each value. No key is a prefix of another, so short ones can be padded to a number,
/// which is found with one read of memory.
#[derive(Default)]
struct Seen {
    short: HashSet<u128>,
    long: KeySet,
}

impl Seen {
    /// The rows that have a weight, and a value that it lacks. Those values are added.
    fn first_copies(&mut self, values: &ByteRows, groups: &[u32], weights: &[i64]) -> Vec<u32> {
        const SHORT_BYTES: usize = size_of::<u128>() - size_of::<u32>();
        let (mut short, mut firsts, mut key) = (Vec::new(), Vec::new(), Vec::new());
        for row in (0..values.len()).filter(|&row| weights[row] != 0) {
            let (group, value) = (groups[row], values.get(row));
            if value.len() <= SHORT_BYTES {
                short.push((head_of(value) | u128::from(group), row as u32));
                continue;
            }
            key.clear();
            key.extend_from_slice(&group.to_ne_bytes());
            key.extend_from_slice(value);
            firsts.extend(self.long.insert(&key).1.then_some(row as u32));
        }
        // Reads alone overlap, where each insert would wait for the last.
        short.retain(|(key, _)| !self.short.contains(key));
        firsts.extend(short.into_iter().filter(|(key, _)| self.short.insert(*key)).map(|it| it.1));
        firsts
    }

    fn memory_size(&self) -> usize {
        self.short.capacity() * (size_of::<u128>() + 4) + self.long.memory_size()
    }
}

impl CallState for Distinct {
    fn counts(&mut self) -> Option<&mut ValueCounts> {
        Some(&mut self.counts)
    }

    fn resize(&mut self, groups: usize) {
        self.totals.resize(groups);
    }

    fn update(&mut self, args: &Batch, groups: &[u32], weights: &[i64]) -> Result<()> {
        let values = encode_keys(args, &self.types)?;
        let Some(seen) = &mut self.seen else {
            return self.counts.add_all(args, Some(0), &values, groups, weights);
        };
        let firsts = UInt32Array::from(seen.first_copies(&values, groups, weights));
        let (args, rows) = (args.take(&firsts)?, firsts.values().iter().map(|&row| row as usize));
        let (groups, weights): (Vec<_>, Vec<_>) = rows.map(|at| (groups[at], weights[at])).unzip();
        self.counts.add_all(&args, Some(0), &encode_keys(&args, &self.types)?, &groups, &weights)
    }

    fn settle(&mut self, groups: &Groups, context: &mut Context) -> Result<()> {
        let may_be_stored = |group| match self.has_seen_all {
            true => groups[group].was_restored,
            false => groups.may_have_values(group),
        };
        let mut values = RowDecoder::new(&self.types)?;
        let (mut changed, mut weights) = (Vec::new(), Vec::new());
        self.counts.settle_each(groups, context, may_be_stored, |group, [_, row], counts| {
            if !counts.contains(&0) {
                return Ok(());
            }
            changed.push(group);
            weights.push(if counts[0] == 0 { 1 } else { -1 });
            values.push(row)
        })?;
        self.totals.update(values.finish()?.columns(), &changed, &weights)
    }

    fn values(&self, groups: &[u32], failures: &mut Failures) -> Result<ArrayRef> {
        self.totals.finish(groups, failures)
    }

    fn save(&self, group: u32, saved: &mut Vec<u8>) {
        self.totals.save(group, saved);
    }

    fn restore(&mut self, group: u32, saved: &mut &[u8]) -> Result<()> {
        self.totals.merge(group, saved)
    }

    fn memory_size(&self) -> usize {
        self.totals.memory_size() + self.counts.memory_size() + self.remembered_bytes()
    }

    fn remembered_bytes(&self) -> usize {
        self.seen.as_ref().map_or(0, Seen::memory_size)
    }

    fn forget(&mut self) {
        self.seen.iter_mut().for_each(|seen| *seen = Seen::default());
        self.has_seen_all = false;
    }
}
