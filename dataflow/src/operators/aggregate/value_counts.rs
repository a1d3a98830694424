//! How many rows of each group have each value of an argument, in order. `DISTINCT` needs this to
//! know when a value comes or goes, `min` and `max` to find the next best when the best is deleted,
//! and the holistic aggregates to read the values that decide them.
//!
//! A hot group may get more values in one epoch than fit in memory. Those go to disk, and are settled
//! a page at a time.
//!
//! State: group key ++ rank, to the count (little-endian `i64`, above zero) ++ the value as an
//! encoded row. A rank is a byte string that the caller makes from the value's key.

use arrow::array::Array;
use frazil_storage::{
    ByteRows, KeyRange, RunBuilder, StateId, StateView, Visit, add_copies, decode_count,
    encode_rows,
};
use frazil_types::{Batch, Result, SqlType, canonical_type};

use super::groups::Groups;
use crate::context::Context;
use crate::operators::key_set::KeySet;
use crate::operators::sorted::{self, Changes, Cursor, RowKey};
use crate::operators::{ENTRY_OVERHEAD, too_many_rows};

const COUNT_BYTES: usize = size_of::<i64>();

pub struct ValueCounts {
    state: StateId,
    changes: EpochChanges,
    /// Those of them that went to disk, with the row as the note.
    spilled: Changes,
    scratch: Vec<u8>,
}

/// What the open epoch adds to the count of each value.
#[derive(Default)]
struct EpochChanges {
    /// Group (big-endian) ++ rank.
    keys: KeySet,
    /// By the number of the key.
    weights: Vec<i64>,
    rows: ByteRows,
}

impl EpochChanges {
    #[inline]
    fn add(&mut self, key: &[u8], row: &[u8], weight: i64) -> Result<()> {
        let (number, is_new) = self.keys.insert(key);
        if is_new {
            self.weights.push(0);
            self.rows.push(&[row]);
        }
        let sum = &mut self.weights[number as usize];
        *sum = sum.checked_add(weight).ok_or_else(too_many_rows)?;
        Ok(())
    }

    fn get(&self, number: u32) -> (&[u8], &[u8], i64) {
        (self.keys.key(number), self.rows.get(number as usize), self.weights[number as usize])
    }

    /// With what it takes to settle them.
    fn memory_size(&self) -> usize {
        self.keys.memory_size() + self.rows.memory_size() + self.weights.len() * ENTRY_OVERHEAD
    }
}

/// A value with its rank.
#[derive(Clone)]
pub struct Ranked {
    pub rank: Box<[u8]>,
    pub row: Box<[u8]>,
}

/// A value of a group whose count the epoch has changed.
pub struct Recount {
    pub group: u32,
    pub value: Ranked,
    pub before: i64,
    pub after: i64,
}

/// The values of one group, as the epoch leaves them.
pub struct Values<'a> {
    pub group: u32,
    /// By rank.
    pub recounts: &'a [Recount],
    /// `None` if the group had no stored state.
    prefix: Option<Vec<u8>>,
    state: &'a StateView,
}

impl ValueCounts {
    pub fn new(state: StateId) -> Self {
        let (changes, spilled, scratch) = Default::default();
        Self { state, changes, spilled, scratch }
    }

    pub fn add(&mut self, group: u32, rank: &[u8], row: &[u8], weight: i64) -> Result<()> {
        self.scratch.clear();
        self.scratch.extend_from_slice(&group.to_be_bytes());
        self.scratch.extend_from_slice(rank);
        self.changes.add(&self.scratch, row, weight)
    }

    /// Counts the rows of `args`, but for those in which the column `unless_null` is NULL.
    pub fn add_all(
        &mut self,
        args: &Batch,
        unless_null: Option<usize>,
        ranks: &ByteRows,
        groups: &[u32],
        weights: &[i64],
    ) -> Result<()> {
        let (nulls, rows) =
            (unless_null.and_then(|arg| args.column(arg).nulls()), encode_rows(args)?);
        for (index, (&group, &weight)) in groups.iter().zip(weights).enumerate() {
            if weight != 0 && nulls.is_none_or(|nulls| nulls.is_valid(index)) {
                self.add(group, ranks.get(index), rows.get(index), weight)?;
            }
        }
        Ok(())
    }

    pub fn memory_size(&self) -> usize {
        self.changes.memory_size()
    }

    pub fn spill(&mut self, context: &Context) -> Result<()> {
        let held = std::mem::take(&mut self.changes);
        let changes = (0..held.keys.len() as u32).map(|number| {
            let (key, row, weight) = held.get(number);
            let key = RowKey { bytes: key.into(), order_end: 0 };
            sorted::Change { key, partition_end: 0, note: row.into(), weight }
        });
        self.spilled.extend(changes, context)?;
        self.spilled.spill(context)
    }

    /// Whether `settle` may have to be called more than once.
    pub fn has_spilled(&self) -> bool {
        self.spilled.has_spilled()
    }

    fn read_page(&mut self, context: &Context) -> Result<()> {
        if !self.changes.weights.is_empty() {
            self.spill(context)?;
        }
        self.spilled.start_reading()?;
        while self.changes.memory_size() < context.memory.dose
            && let Some(change) = self.spilled.pop()?
        {
            self.changes.add(&change.key.bytes, &change.note, change.weight)?;
        }
        Ok(())
    }

    /// Writes the epoch's changes, or a page of them. Returns those, by group and then by rank.
    pub fn settle(&mut self, groups: &Groups, context: &mut Context) -> Result<Vec<Recount>> {
        let mut recounts = Vec::new();
        self.settle_each(groups, context, |group, [rank, row], [before, after]| {
            let value = Ranked { rank: rank.into(), row: row.into() };
            recounts.push(Recount { group, value, before, after });
            Ok(())
        })?;
        Ok(recounts)
    }

    /// The same, showing `visit` each group, the rank and row of its value, and the two counts.
    pub fn settle_each(
        &mut self,
        groups: &Groups,
        context: &mut Context,
        mut visit: impl FnMut(u32, [&[u8]; 2], [i64; 2]) -> Result<()>,
    ) -> Result<()> {
        if self.has_spilled() {
            self.read_page(context)?;
        }
        let (changes, mut run) = (std::mem::take(&mut self.changes), RunBuilder::default());
        let (key, mut value) = (&mut self.scratch, Vec::new());
        for (entry, row, weight) in changes.keys.sorted().into_iter().map(|it| changes.get(it)) {
            let Some((group, rank)) = entry.split_first_chunk().filter(|_| weight != 0) else {
                continue;
            };
            let group = u32::from_be_bytes(*group);
            key.clear();
            for part in [&self.state.prefix_for(groups.key(group)), groups.key(group), rank] {
                key.extend_from_slice(part);
            }
            let stored = if groups.may_have_values(group) { context.state.get(key)? } else { None };
            // A value must leave as it came, though a row that spells it otherwise goes last.
            let (before, row) = match &stored {
                Some(stored) => (decode_count(stored)?, &stored[COUNT_BYTES..]),
                None => (0, row),
            };
            let after = add_copies(before, weight)?;
            value.clear();
            value.extend_from_slice(&after.to_le_bytes());
            value.extend_from_slice(row);
            run.write(&[key], (after > 0).then_some(&value));
            visit(group, [rank, row], [before, after])?;
        }
        context.outcome.state.push(run.finish());
        Ok(())
    }

    /// The values of each group that has some of `recounts`.
    pub fn changed<'a>(
        &self,
        recounts: &'a [Recount],
        groups: &Groups,
        state: &'a StateView,
    ) -> Vec<Values<'a>> {
        let groups_changed = recounts.chunk_by(|a, b| a.group == b.group);
        groups_changed.map(|own| self.values(own[0].group, own, groups, state)).collect()
    }

    /// `recounts` are all those of the group.
    pub fn values<'a>(
        &self,
        group: u32,
        recounts: &'a [Recount],
        groups: &Groups,
        state: &'a StateView,
    ) -> Values<'a> {
        let prefix = groups.may_have_values(group).then(|| self.prefix(groups.key(group)));
        Values { group, recounts, prefix, state }
    }

    fn prefix(&self, group_key: &[u8]) -> Vec<u8> {
        [&self.state.prefix_for(group_key), group_key].concat()
    }
}

impl Values<'_> {
    /// Shows `visit` the rank, row and count of each value from the rank `from` on, or of each one
    /// before it in descending order.
    pub fn visit(
        &self,
        from: &[u8],
        is_backward: bool,
        mut visit: impl FnMut(&[u8], &[u8], i64) -> Result<Visit>,
    ) -> Result<()> {
        let prefix = self.prefix.as_deref().unwrap_or_default();
        let (all, split) = (KeyRange::with_prefix(prefix), [prefix, from].concat());
        let (before, after) =
            self.recounts.split_at(self.recounts.partition_point(|r| *r.value.rank < *from));
        let (range, mut recounts) = match is_backward {
            true => (KeyRange { end: split, ..all }, before),
            false => (KeyRange { start: split, ..all }, after),
        };
        let mut stored =
            self.prefix.as_ref().map(|_| Cursor::new(range, is_backward, 2)).unwrap_or_default();
        loop {
            let next = if is_backward { recounts.split_last() } else { recounts.split_first() };
            let key = next.map(|(recount, _)| [prefix, &recount.value.rank].concat());
            let step = match (stored.next_beside(key.as_deref(), self.state)?, next) {
                ((_, true), Some((Recount { value, after, .. }, rest))) => {
                    recounts = rest;
                    if *after > 0 { visit(&value.rank, &value.row, *after)? } else { Visit::Next }
                }
                ((Some(entry), _), _) => {
                    let count = decode_count(&entry.value)?;
                    visit(&entry.key[prefix.len()..], &entry.value[COUNT_BYTES..], count)?
                }
                _ => Visit::Stop,
            };
            if step == Visit::Stop {
                return Ok(());
            }
        }
    }

    pub fn first_from(&self, from: &[u8]) -> Result<Option<Ranked>> {
        let mut first = None;
        self.visit(from, false, |rank, row, _| {
            first = Some(Ranked { rank: rank.into(), row: row.into() });
            Ok(Visit::Stop)
        })?;
        Ok(first)
    }
}

/// Whether equal values may differ, as 1.0 and 1.00 do.
pub fn has_spellings(types: &[SqlType]) -> bool {
    types.iter().any(|ty| canonical_type(ty).is_some())
}

/// Each key, followed by its row of `args`.
pub fn with_rows(keys: &ByteRows, args: &Batch) -> Result<ByteRows> {
    let mut ranks = ByteRows::default();
    keys.iter().zip(encode_rows(args)?.iter()).for_each(|(key, row)| ranks.push(&[key, row]));
    Ok(ranks)
}
