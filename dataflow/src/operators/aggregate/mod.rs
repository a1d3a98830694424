//! Incremental `GROUP BY`.
//!
//! Changes update the groups in memory as they arrive. When an epoch first touches a group, its
//! old output row is retracted; when the epoch ends, its new row is inserted and its state written.
//! So a million changes to one group in an epoch give two output rows and one write.
//!
//! With no grouping columns there is one group, which exists even while it has no rows.
//!
//! State: group key, to the group's saved form (see `groups.rs`) ++ that of each call.

mod calls;
mod groups;
mod saved;
mod value_counts;

use std::borrow::Cow;

use arrow::array::AsArray;
use calls::{CallState, call_state};
use frazil_planner::catalog::ObjectId;
use frazil_planner::stream::{StateSlot, StreamAggregate};
use frazil_storage::{RowDecoder, RunBuilder, StateId, encode_rows, vnode};
use frazil_types::{BATCH_ROWS, Batch, ChangeBatch, Failures, Result, SqlType, canonical_type};
use groups::Groups;

use super::{Finish, Operator};
use crate::context::Context;
use crate::exchange::KeyColumns;
use crate::layout::operator_state;

pub(crate) struct Aggregate {
    view: ObjectId,
    state: StateId,
    key: KeyColumns,
    calls: Vec<StreamAggregate>,
    input_types: Vec<SqlType>,
    groups: Groups,
    call_states: Vec<Box<dyn CallState>>,
    /// Whether a group that is not in memory is known not to exist.
    complete: bool,
    /// The groups that the open epoch has changed.
    touched: Vec<u32>,
    /// Whether the row of an aggregate with no grouping columns is still to be inserted.
    owes_first_row: bool,
    /// Set for `DISTINCT` over append-only input, whose row for a group is given once and for all.
    append_only: bool,
    /// What `cache_size` was when the epoch began.
    size_before: usize,
}

impl Aggregate {
    pub fn new(
        view: ObjectId,
        slot: StateSlot,
        key: KeyColumns,
        calls: &[StreamAggregate],
        input_types: &[SqlType],
        append_only: bool,
        is_new: bool,
    ) -> Self {
        Self {
            view,
            state: operator_state(view, slot),
            owes_first_row: is_new && key.columns.is_empty(),
            key,
            calls: calls.to_vec(),
            input_types: input_types.to_vec(),
            groups: Groups::default(),
            call_states: calls.iter().map(|call| call_state(view, call, input_types)).collect(),
            complete: is_new,
            touched: Vec::new(),
            append_only,
            size_before: 0,
        }
    }

    /// The group of each row, brought into memory if need be, with its rows counted.
    fn assign_groups(&mut self, changes: &ChangeBatch, context: &Context) -> Result<Vec<u32>> {
        let keys = self.key.encode(changes.rows())?;
        let found: Vec<_> = keys.iter().map(|key| self.groups.find(key)).collect();
        let has_spellings = self.key.types.iter().any(|ty| canonical_type(ty).is_some());
        let spellings = if has_spellings || found.contains(&None) {
            encode_rows(&changes.rows().project(&self.key.columns))?
        } else {
            Default::default()
        };

        let mut assigned = Vec::with_capacity(changes.len());
        for (row, (found, &weight)) in found.into_iter().zip(changes.weights()).enumerate() {
            // An earlier row of this batch may have added the group.
            let group = match found.or_else(|| self.groups.find(keys.get(row))) {
                Some(group) => group,
                None => self.fetch_group(keys.get(row), spellings.get(row), context)?,
            };
            self.touch(group);
            self.groups[group].add_rows(has_spellings.then(|| spellings.get(row)), weight)?;
            assigned.push(group);
        }
        Ok(assigned)
    }

    fn fetch_group(&mut self, key: &[u8], spelling: &[u8], context: &Context) -> Result<u32> {
        let group = self.groups.insert(key, spelling);
        self.call_states.iter_mut().for_each(|call| call.resize(self.groups.len()));
        if !self.complete
            && let Some(saved) = context.state.get(&[&self.state.prefix_for(key), key].concat())?
        {
            let saved = &mut &saved[..];
            self.groups[group].restore(saved)?;
            self.call_states.iter_mut().try_for_each(|call| call.restore(group, saved))?;
        }
        Ok(group)
    }

    #[inline]
    fn touch(&mut self, group: u32) {
        if !std::mem::replace(&mut self.groups[group].touched, true) {
            self.touched.push(group);
        }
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

    fn push(
        &mut self,
        _: usize,
        changes: ChangeBatch,
        context: &mut Context,
        output: &mut Vec<ChangeBatch>,
    ) -> Result<()> {
        let touched_before = self.touched.len();
        if touched_before == 0 {
            self.size_before = self.cache_size();
        }
        let groups = self.assign_groups(&changes, context)?;

        let newly_touched = self.touched[touched_before..].iter().copied();
        let outdated: Vec<u32> = newly_touched.filter(|&group| self.groups[group].exists).collect();
        if !outdated.is_empty() && !self.append_only {
            output.push(self.output_rows(&outdated, -1, context)?);
        }

        for (call, state) in self.calls.iter().zip(&mut self.call_states) {
            let weights = filtered_weights(&changes, call.filter);
            state.update(&changes.rows().project(&call.args), &groups, &weights)?;
        }
        Ok(())
    }

    fn finish_epoch(
        &mut self,
        context: &mut Context,
        output: &mut Vec<ChangeBatch>,
    ) -> Result<Finish> {
        let owns_only_group = context.place.owner(vnode(&[])) == context.place.worker;
        if std::mem::take(&mut self.owes_first_row) && owns_only_group && self.touched.is_empty() {
            let group = self.fetch_group(&[], &[], context)?;
            self.touch(group);
        }
        if self.touched.is_empty() {
            return Ok(Finish::Done);
        }
        self.call_states.iter_mut().try_for_each(|call| call.settle(&self.groups, context))?;

        let (mut run, mut saved, mut live) = (RunBuilder::default(), Vec::new(), Vec::new());
        for number in std::mem::take(&mut self.touched) {
            let group = &mut self.groups[number];
            let exists = group.settle()? || self.key.columns.is_empty();
            let existed = std::mem::replace(&mut group.exists, exists);
            group.touched = false;

            let key = self.groups.key(number);
            let stored_key = [&self.state.prefix_for(key), key];
            if exists {
                saved.clear();
                self.groups[number].save(&mut saved);
                self.call_states.iter().for_each(|call| call.save(number, &mut saved));
                run.put(&stored_key, &saved);
                live.extend((!existed || !self.append_only).then_some(number));
            } else if existed {
                run.delete(&stored_key);
            }
        }
        context.outcome.state.push(run.finish());
        for groups in live.chunks(BATCH_ROWS) {
            output.push(self.output_rows(groups, 1, context)?);
        }
        Ok(Finish::Done)
    }

    fn pending_size(&self) -> usize {
        self.cache_size().saturating_sub(self.size_before)
    }

    fn cache_size(&self) -> usize {
        self.groups.memory_size()
            + self.call_states.iter().map(|call| call.memory_size()).sum::<usize>()
    }

    fn evict(&mut self) {
        self.groups = Groups::default();
        self.call_states =
            self.calls.iter().map(|call| call_state(self.view, call, &self.input_types)).collect();
        self.complete = false;
    }
}

/// The weights, with zero for rows at which the `FILTER` column is not true.
fn filtered_weights(changes: &ChangeBatch, filter: Option<usize>) -> Cow<'_, [i64]> {
    let Some(column) = filter else { return changes.weights().into() };
    let passes = changes.rows().column(column).as_boolean().iter();
    passes
        .zip(changes.weights())
        .map(|(passes, &weight)| if passes == Some(true) { weight } else { 0 })
        .collect()
}
