//! Incremental `GROUP BY`.
//!
//! Changes update the groups in memory as they arrive. When an epoch first touches a group, its
//! old output row is retracted; when the epoch ends, its new row is inserted and its state written.
//! So a million changes to one group in an epoch give two output rows and one write.
//!
//! With no grouping columns there is one group, which exists even while it has no rows.
//!
//! A group whose key starts with a time is freed when the watermark has passed that. Its row stays.
//!
//! State: group key, to the group's saved form (see `groups.rs`) ++ that of each call.

mod calls;
mod distinct;
mod first_copies;
mod groups;
mod holistic;
mod percentile;
mod value_counts;

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::BooleanArray;
use calls::{CallState, call_state};
use first_copies::FirstCopies;
use frazil_planner::stream::{self, AggregateMethod, StreamAggregate, StreamNode};
use frazil_storage::{ByteRows, RowDecoder, RunBuilder, RunStack, StateId, encode_rows, vnode};
use frazil_types::{BATCH_ROWS, Batch, ChangeBatch, Failures, Result, SqlType};
use groups::Groups;
use value_counts::has_spellings;

use super::sorted::{Closing, most_unspilled};
use super::{Blueprint, Built, Finish, Operator};
use crate::context::Context;
use crate::exchange::KeyColumns;

pub(super) fn build(plan: &stream::Aggregate, node: &StreamNode, blueprint: &Blueprint) -> Built {
    let stream::Aggregate { input, group, calls, state } = plan;
    let key = KeyColumns::new(group, &input.types);
    let slots = node.slots().into_iter();
    let is_transient = node.append_only && !calls.is_empty();
    let stored_key = if is_transient { &[] } else { &group[..] };
    let mut aggregate = Aggregate {
        blueprint: *blueprint,
        state: blueprint.state(*state),
        closing: Closing::new(input, stored_key, slots.map(|slot| blueprint.state(slot)).collect()),
        key: key.clone(),
        calls: calls.iter().cloned().zip(node.types[group.len()..].iter().cloned()).collect(),
        input_types: input.types.clone(),
        groups: Groups::default(),
        call_states: Vec::new(),
        distinct_sets: Vec::new(),
        complete: false,
        touched: Vec::new(),
        owes_first_row: blueprint.is_new && group.is_empty(),
        append_only: node.append_only,
        is_transient,
        size_before: 0,
    };
    aggregate.evict();
    aggregate.complete |= blueprint.is_new;
    Built::new(aggregate, vec![Some(key)])
}

struct Aggregate {
    blueprint: Blueprint,
    state: StateId,
    closing: Closing,
    key: KeyColumns,
    /// Each with the type of its result.
    calls: Vec<(StreamAggregate, SqlType)>,
    input_types: Vec<SqlType>,
    groups: Groups,
    call_states: Vec<Box<dyn CallState>>,
    distinct_sets: Vec<FirstCopies>,
    /// Whether a group that is not in memory is known not to exist.
    complete: bool,
    /// The groups that the open epoch has changed.
    touched: Vec<u32>,
    /// Whether the row of an aggregate with no grouping columns is still to be inserted.
    owes_first_row: bool,
    /// Whether the row for a group is given once and for all.
    append_only: bool,
    /// Whether all the rows of a group come in one epoch, so that nothing need be stored.
    is_transient: bool,
    /// What `cache_size` was when the epoch began.
    size_before: usize,
}

impl Aggregate {
    /// The group of each row, brought into memory if need be, with its rows counted.
    fn assign_groups(&mut self, changes: &ChangeBatch, context: &Context) -> Result<Vec<u32>> {
        let keys = self.key.encode(changes.rows())?;
        let (found, known) = (self.groups.find_all(&keys), self.groups.len());
        let has_spellings = has_spellings(&self.key.types);
        let spellings = if has_spellings || found.contains(&None) {
            encode_rows(&changes.rows().project(&self.key.columns))?
        } else {
            Default::default()
        };
        let assigned = Vec::from_iter(found.into_iter().enumerate().map(|(row, found)| {
            found.unwrap_or_else(|| self.groups.insert(keys.get(row), spellings.get(row)))
        }));
        self.fetch_groups(known, context)?;

        for (row, (&group, &weight)) in assigned.iter().zip(changes.weights()).enumerate() {
            self.touch(group);
            self.groups[group].add_rows(has_spellings.then(|| spellings.get(row)), weight)?;
        }
        Ok(assigned)
    }

    /// Gives the groups from the number `first` on, which have just been added, their stored state.
    fn fetch_groups(&mut self, first: usize, context: &Context) -> Result<()> {
        self.make_room_in_calls();
        if self.complete || first == self.groups.len() {
            return Ok(());
        }
        let mut stored_keys = ByteRows::default();
        for key in (first..self.groups.len()).map(|group| self.groups.key(group as u32)) {
            stored_keys.push(&[&self.state.prefix_for(key), key]);
        }
        context.state.get_many(&stored_keys, |at, saved| self.restore((first + at) as u32, saved))
    }

    fn make_room_in_calls(&mut self) {
        self.call_states.iter_mut().for_each(|call| call.resize(self.groups.len()));
    }

    fn restore(&mut self, group: u32, mut saved: &[u8]) -> Result<()> {
        self.groups[group].restore(&mut saved)?;
        self.call_states.iter_mut().try_for_each(|call| call.restore(group, &mut saved))
    }

    /// Drops from memory the groups that are empty or have a key below `first`, if most are such.
    fn tidy(&mut self, first: &[u8]) -> Result<()> {
        let is_open = |&group: &u32| self.groups[group].exists && self.groups.key(group) >= first;
        let open = Vec::from_iter((0..self.groups.len() as u32).filter(is_open));
        if open.len() > self.groups.len() / 2 {
            return Ok(());
        }
        let (groups, calls) =
            (std::mem::take(&mut self.groups), std::mem::take(&mut self.call_states));
        let (complete, mut saved) = (self.complete, Vec::new());
        self.evict();
        self.complete = complete;
        for old in open {
            save(&groups, &calls, old, &mut saved);
            let group = self.groups.insert(groups.key(old), groups[old].shown());
            self.make_room_in_calls();
            self.restore(group, &saved)?;
        }
        Ok(())
    }

    fn remembered_bytes(&self) -> usize {
        self.distinct_sets.iter().map(FirstCopies::remembered_bytes).sum()
    }

    #[inline]
    fn touch(&mut self, group: u32) {
        if !std::mem::replace(&mut self.groups[group].touched, true) {
            self.touched.push(group);
        }
    }

    fn settle_calls(&mut self, context: &mut Context) -> Result<()> {
        self.distinct_sets.iter_mut().try_for_each(|set| set.settle(context))?;
        for call in &mut self.call_states {
            let has_spilled = |call: &mut Box<dyn CallState>| {
                call.counts().is_some_and(|counts| counts.has_spilled())
            };
            if !has_spilled(call) {
                call.settle(&self.groups, context)?;
                continue;
            }
            let (other_writes, mut pages) =
                (std::mem::take(&mut context.outcome.state), RunStack::default());
            self.groups.is_paging = true;
            while has_spilled(call) {
                let (state, vnodes) = (&context.state.with_stack(&pages), context.vnodes.clone());
                call.settle(
                    &self.groups,
                    &mut Context { state, vnodes, outcome: context.outcome, ..*context },
                )?;
                context
                    .outcome
                    .state
                    .runs
                    .drain(..)
                    .filter_map(Arc::into_inner)
                    .for_each(|run| pages.push(run));
                if pages.bytes_in_memory() > context.memory.dose {
                    pages.spill(context.scratch)?;
                }
            }
            self.groups.is_paging = false;
            context.outcome.state = other_writes;
            context.outcome.state.absorb(pages.to_writes(context.scratch)?);
        }
        Ok(())
    }

    /// Writes the groups that the epoch has changed, and gives their new rows.
    fn settle(&mut self, context: &mut Context, output: &mut Vec<ChangeBatch>) -> Result<()> {
        self.owes_first_row = false;
        context.touched(self.touched.len());
        self.settle_calls(context)?;

        let first_open = self.closing.first_open(context)?;
        let (mut run, mut saved, mut live) = (RunBuilder::default(), Vec::new(), Vec::new());
        for number in std::mem::take(&mut self.touched) {
            let group = &mut self.groups[number];
            let exists = group.settle()? || self.key.columns.is_empty();
            let existed = std::mem::replace(&mut group.exists, exists);
            group.touched = false;

            let key = self.groups.key(number);
            let stored_key = [&self.state.prefix_for(key), key];
            if exists {
                if *key >= *first_open {
                    save(&self.groups, &self.call_states, number, &mut saved);
                    run.put(&stored_key, &saved);
                }
                self.closing.note(key);
                live.extend((!existed || !self.append_only).then_some(number));
            } else if existed {
                run.delete(&stored_key);
            }
        }
        context.outcome.state.push(run.finish());
        for groups in live.chunks(BATCH_ROWS) {
            output.push(self.output_rows(groups, 1, context)?);
        }
        Ok(())
    }

    /// The present output rows of `groups`, each with `weight`.
    fn output_rows(
        &self,
        groups: &[u32],
        weight: i64,
        context: &mut Context,
    ) -> Result<ChangeBatch> {
        let mut keys = RowDecoder::new(&self.key.types)?;
        groups.iter().try_for_each(|&group| keys.push(self.groups[group].shown()))?;
        let mut columns = keys.finish()?.into_columns();
        let mut failures = Failures::collecting();
        for call in &self.call_states {
            columns.push(call.values(groups, &mut failures)?);
        }
        for (_, error) in failures.take() {
            context.outcome.errors.record(error, weight, || None);
        }
        Ok(ChangeBatch::new(Batch::new(columns, groups.len()), vec![weight; groups.len()]))
    }
}

impl Operator for Aggregate {
    fn name(&self) -> &'static str {
        "Aggregate"
    }

    fn is_eager(&self) -> bool {
        true
    }

    fn has_keys_of(&self, changes: &ChangeBatch) -> Result<Option<BooleanArray>> {
        let is_touched = |group: Option<u32>| group.is_some_and(|group| self.groups[group].touched);
        let groups = self.groups.find_all(&self.key.encode(changes.rows())?);
        Ok(Some(Vec::from_iter(groups.into_iter().map(is_touched)).into()))
    }

    fn push(
        &mut self,
        _: usize,
        changes: ChangeBatch,
        context: &mut Context,
        output: &mut Vec<ChangeBatch>,
    ) -> Result<()> {
        let touched_before = self.touched.len();
        if touched_before == 0 {
            self.size_before = self.cache_size() - self.remembered_bytes();
        }
        let groups = self.assign_groups(&changes, context)?;

        let newly_touched = self.touched[touched_before..].iter().copied();
        let outdated: Vec<u32> = newly_touched.filter(|&group| self.groups[group].exists).collect();
        if !outdated.is_empty() && !self.append_only {
            output.push(self.output_rows(&outdated, -1, context)?);
        }

        for ((call, _), state) in self.calls.iter().zip(&mut self.call_states) {
            if let AggregateMethod::FirstCopies { .. } = call.method {
                continue;
            }
            let weights = filtered_weights(&changes, call.filter);
            state.update(&changes.rows().project(&calls::columns(call)), &groups, &weights)?;
        }
        for set in &mut self.distinct_sets {
            set.update(&changes, (&self.groups, &groups), &mut self.call_states, context)?;
        }
        // Caches are trimmed only between epochs, and one may bring any number of values. The same
        // sets give way each time, since one that has never forgotten needs no reads.
        let mut remembered = self.remembered_bytes();
        for set in &mut self.distinct_sets {
            if remembered > context.memory.caches / 2 {
                remembered -= set.remembered_bytes();
                set.forget(context)?;
            }
        }
        let mut counts =
            Vec::from_iter(self.call_states.iter_mut().filter_map(|call| call.counts()));
        if counts.iter().map(|counts| counts.memory_size()).sum::<usize>() > most_unspilled(context)
        {
            counts.iter_mut().try_for_each(|counts| counts.spill(context))?;
        }
        Ok(())
    }

    fn finish_epoch(
        &mut self,
        context: &mut Context,
        output: &mut Vec<ChangeBatch>,
    ) -> Result<Finish> {
        if context.vnodes.contains(&vnode(&[]).into())
            && self.owes_first_row
            && self.touched.is_empty()
        {
            let (known, group) = (self.groups.len(), self.groups.insert(&[], &[]));
            self.fetch_groups(known, context)?;
            self.touch(group);
        }
        if self.is_transient {
            let other_writes = std::mem::take(&mut context.outcome.state);
            self.settle(context, output)?;
            context.outcome.state = other_writes;
            self.evict();
        } else if !self.touched.is_empty() {
            self.settle(context, output)?;
        }
        self.closing.free(context)?;
        if let Some(first) = self.closing.tidy_below(self.groups.len()) {
            self.tidy(&first)?;
        }
        Ok(Finish::Done)
    }

    fn pending_size(&self) -> usize {
        match self.touched.is_empty() {
            true => 0,
            false => self.cache_size().saturating_sub(self.size_before + self.remembered_bytes()),
        }
    }

    fn cache_size(&self) -> usize {
        self.groups.memory_size()
            + self.call_states.iter().map(|call| call.memory_size()).sum::<usize>()
            + self.distinct_sets.iter().map(FirstCopies::unwritten_bytes).sum::<usize>()
            + self.remembered_bytes()
    }

    fn evict(&mut self) {
        self.groups = Groups::default();
        let state = |(call, returns): &(_, _)| {
            call_state(call, &self.input_types, returns, &self.blueprint)
        };
        self.call_states = self.calls.iter().map(state).collect();
        let calls = self.calls.iter().map(|(call, _)| call);
        self.distinct_sets = FirstCopies::of(calls, &self.input_types, &self.blueprint);
        self.complete = self.is_transient;
    }
}

/// Makes `saved` the stored form of a group.
fn save(groups: &Groups, calls: &[Box<dyn CallState>], group: u32, saved: &mut Vec<u8>) {
    saved.clear();
    groups[group].save(saved);
    calls.iter().for_each(|call| call.save(group, saved));
}

/// The weights, with zero for rows at which the `FILTER` column is not true.
fn filtered_weights(changes: &ChangeBatch, filter: Option<usize>) -> Cow<'_, [i64]> {
    let Some(column) = filter else { return changes.weights().into() };
    calls::passing(changes, column)
        .iter()
        .zip(changes.weights())
        .map(|(passes, weight)| weight * i64::from(passes))
        .collect()
}
