//! `DISTINCT` over an append-only input: a call is shown a value only when that first comes.
//!
//! Calls with the same arguments share one set of values, though their `FILTER`s differ. Each value
//! has a bit for each call that has seen it. The set is kept in memory while it fits, and a later
//! copy then costs one look at a hash table.
//!
//! State: group key ++ the value's key, to one byte of those bits.

use arrow::array::{Array, UInt32Array};
use frazil_planner::stream::{AggregateMethod, StreamAggregate};
use frazil_storage::{ByteRows, RunBuilder, RunStack, StateId};
use frazil_types::{ChangeBatch, Error, Result, SqlType};

use super::calls::{CallState, passing};
use super::groups::Groups;
use crate::context::Context;
use crate::exchange::KeyColumns;
use crate::operators::Blueprint;
use crate::operators::key_set::KeySet;
use crate::operators::sorted::most_unspilled;

const GROUP_BYTES: usize = size_of::<u32>();

pub struct FirstCopies {
    state: StateId,
    args: KeyColumns,
    /// For each bit, the number of its call and the column of that call's `FILTER`.
    calls: Vec<(usize, Option<usize>)>,
    /// Group ++ the value's key.
    values: KeySet,
    /// By the number of the value.
    seen_by: Vec<u8>,
    /// Whether `values` has all that have come since their groups were brought into memory.
    is_whole: bool,
    /// The open epoch's writes: the newest, and those that were sorted to make room.
    writes: RunBuilder,
    earlier_writes: Option<RunStack>,
}

impl FirstCopies {
    /// One for each set of values that the calls need.
    pub fn of<'a>(
        calls: impl Iterator<Item = &'a StreamAggregate>,
        input_types: &[SqlType],
        blueprint: &Blueprint,
    ) -> Vec<Self> {
        let mut sets = Vec::<Self>::new();
        for (number, call) in calls.enumerate() {
            let AggregateMethod::FirstCopies { state } = call.method else { continue };
            let state = blueprint.state(state);
            match sets.iter_mut().find(|set| set.state == state) {
                Some(set) => set.calls.push((number, call.filter)),
                None => sets.push(Self {
                    state,
                    args: KeyColumns::new(&call.args, input_types),
                    calls: vec![(number, call.filter)],
                    values: KeySet::default(),
                    seen_by: Vec::new(),
                    is_whole: true,
                    writes: RunBuilder::default(),
                    earlier_writes: None,
                }),
            }
        }
        sets
    }

    /// Shows each call the rows whose values are new to it. `assigned` has the group of each row.
    pub fn update(
        &mut self,
        changes: &ChangeBatch,
        (groups, assigned): (&Groups, &[u32]),
        totals: &mut [Box<dyn CallState>],
        context: &Context,
    ) -> Result<()> {
        let offered = self.offered(changes);
        let (mut rows, mut keys) = (Vec::new(), ByteRows::default());
        for (row, value) in self.args.encode(changes.rows())?.iter().enumerate() {
            if offered[row] != 0 {
                rows.push(row);
                keys.push(&[&assigned[row].to_ne_bytes(), value]);
            }
        }
        let numbers = self.bring_in(&keys, groups, context)?;

        let (mut firsts, mut news) = (Vec::new(), Vec::new());
        for ((row, key), number) in rows.into_iter().zip(keys.iter()).zip(numbers) {
            let seen_by = &mut self.seen_by[number as usize];
            let new_to = offered[row] & !*seen_by;
            if new_to != 0 {
                *seen_by |= new_to;
                let group = groups.key(assigned[row]);
                let stored_key = [&self.state.prefix_for(group), group, &key[GROUP_BYTES..]];
                self.writes.put(&stored_key, &[*seen_by]);
                firsts.push(row as u32);
                news.push(new_to);
            }
        }
        let assigned = Vec::from_iter(firsts.iter().map(|&row| assigned[row as usize]));
        let args = changes.rows().project(&self.args.columns).take(&UInt32Array::from(firsts))?;
        for (bit, &(call, _)) in self.calls.iter().enumerate() {
            let weights = Vec::from_iter(news.iter().map(|new_to| i64::from(new_to >> bit & 1)));
            totals[call].update(&args, &assigned, &weights)?;
        }
        if self.writes.memory_size() > most_unspilled(context) {
            self.sort_writes(context)?;
        }
        Ok(())
    }

    /// For each row, the bits of the calls that take it.
    fn offered(&self, changes: &ChangeBatch) -> Vec<u8> {
        let mut offered = vec![0; changes.len()];
        for (bit, &(_, filter)) in self.calls.iter().enumerate() {
            match filter.map(|column| passing(changes, column)) {
                Some(passes) => passes.set_indices().for_each(|row| offered[row] |= 1 << bit),
                None => offered.iter_mut().for_each(|bits| *bits |= 1 << bit),
            }
        }
        let first = self.args.columns.first().map(|&column| changes.rows().column(column));
        if let Some(nulls) = first.and_then(|values| values.nulls()) {
            (!nulls.inner()).set_indices().for_each(|row| offered[row] = 0);
        }
        offered
    }

    /// The number of each value. Those that were not in memory get their stored bits.
    fn bring_in(
        &mut self,
        keys: &ByteRows,
        groups: &Groups,
        context: &Context,
    ) -> Result<Vec<u32>> {
        let known = self.values.len();
        let found = self.values.find_all(keys).into_iter().zip(keys.iter());
        let numbers =
            Vec::from_iter(found.map(|(it, key)| it.unwrap_or_else(|| self.values.insert(key).0)));
        self.seen_by.resize(self.values.len(), 0);

        let (mut wanted, mut stored_keys) = (Vec::new(), ByteRows::default());
        for number in known..self.values.len() {
            let parts = self.values.key(number as u32).split_first_chunk();
            let (group, value) = parts.ok_or_else(|| Error::internal("a value has no group"))?;
            let group = u32::from_ne_bytes(*group);
            let may_be_stored = match self.is_whole {
                true => groups[group].was_restored,
                false => groups[group].exists || self.earlier_writes.is_some(),
            };
            if may_be_stored {
                let group = groups.key(group);
                wanted.push(number);
                stored_keys.push(&[&self.state.prefix_for(group), group, value]);
            }
        }
        if !wanted.is_empty() {
            let own = self.earlier_writes.as_ref().map(|writes| context.state.with_stack(writes));
            own.as_ref().unwrap_or(context.state).get_many(&stored_keys, |at, stored| {
                let bits = stored.first().ok_or_else(|| Error::corrupt("a value has no bits"))?;
                self.seen_by[wanted[at]] = *bits;
                Ok(())
            })?;
        }
        Ok(numbers)
    }

    fn sort_writes(&mut self, context: &Context) -> Result<()> {
        let earlier = self.earlier_writes.get_or_insert_default();
        earlier.push(std::mem::take(&mut self.writes).finish());
        if earlier.bytes_in_memory() > context.memory.dose {
            earlier.spill(context.scratch)?;
        }
        Ok(())
    }

    /// Frees the values, at any moment. They are read again as they come.
    pub fn forget(&mut self, context: &Context) -> Result<()> {
        (self.values, self.seen_by, self.is_whole) = (KeySet::default(), Vec::new(), false);
        self.sort_writes(context)
    }

    pub fn settle(&mut self, context: &mut Context) -> Result<()> {
        let newest = std::mem::take(&mut self.writes).finish();
        match self.earlier_writes.take() {
            None => context.outcome.state.push(newest),
            Some(mut all) => {
                all.push(newest);
                context.outcome.state.absorb(all.to_writes(context.scratch)?);
            }
        }
        Ok(())
    }

    /// What `forget` frees.
    pub fn remembered_bytes(&self) -> usize {
        self.values.memory_size() + self.seen_by.capacity()
    }

    pub fn unwritten_bytes(&self) -> usize {
        self.writes.memory_size()
            + self.earlier_writes.as_ref().map_or(0, RunStack::bytes_in_memory)
    }
}
