//! The end of every dataflow: writes an epoch's changes to a view's rows or a sink's outbox.
//!
//! Equal rows are summed first, so that a row inserted and retracted within the epoch is neither
//! stored nor passed on to the views that read this one. Append-only input needs no summing.

use arrow::array::BooleanArray;
use foldhash::{HashMap, HashMapExt};
use frazil_planner::catalog::{Object, ObjectKind};
use frazil_planner::stream::StreamNode;
use frazil_storage::{Layout, Log, LogWriter, RunBuilder, StoredRelation, encode_rows};
use frazil_types::{Batch, ChangeBatch, Epoch, Error, Result};

use super::{Finish, Operator};
use crate::context::Context;
use crate::exchange::KeyColumns;
use crate::layout;
use crate::spool::{Spool, size_of_changes};

pub(crate) struct Materialize {
    relation: StoredRelation,
    /// Columns on which the changes to one stored key agree. `None` if they need not meet.
    meet_on: Option<Vec<usize>>,
    is_subscription: bool,
    changes: Vec<ChangeBatch>,
    bytes: usize,
    log: Option<(Epoch, LogWriter)>,
    /// The epoch's summed changes, if other views read them.
    passed_on: Option<Spool>,
}

impl Materialize {
    pub fn new(object: &Object, input: &StreamNode) -> Self {
        let all_columns = || (0..input.types.len()).collect();
        let only_grows = input.append_only || object.is_blackhole();
        Self {
            relation: layout::rows(object),
            meet_on: (!only_grows).then(|| input.key.clone().unwrap_or_else(all_columns)),
            is_subscription: matches!(object.kind, ObjectKind::Subscription(_)),
            changes: Vec::new(),
            bytes: 0,
            log: None,
            passed_on: None,
        }
    }

    pub fn key(&self) -> Option<KeyColumns> {
        self.meet_on.as_ref().map(|columns| match self.relation.layout {
            Layout::Multiset => KeyColumns::of_multiset(&self.relation.types),
            _ => KeyColumns::new(columns, &self.relation.types),
        })
    }

    /// Has it keep the changes of the epoch that is about to be finished.
    pub fn keep_changes(&mut self) {
        self.passed_on = Some(Spool::default());
    }

    /// This worker's share of them.
    pub fn take_changes(&mut self) -> Option<Spool> {
        self.passed_on.take()
    }
}

impl Operator for Materialize {
    fn name(&self) -> &'static str {
        "Materialize"
    }

    fn push(
        &mut self,
        _: usize,
        changes: ChangeBatch,
        _: &mut Context,
        _: &mut Vec<ChangeBatch>,
    ) -> Result<()> {
        self.bytes += size_of_changes(&changes)?;
        if self.meet_on.is_none() && changes.weights().iter().any(|&weight| weight < 0) {
            return Err(Error::internal("a row of an append-only view was retracted"));
        }
        self.changes.push(changes);
        Ok(())
    }

    fn pending_size(&self) -> usize {
        self.bytes
    }

    fn finish_epoch(&mut self, context: &mut Context, _: &mut Vec<ChangeBatch>) -> Result<Finish> {
        self.bytes = 0;
        let gathered = std::mem::take(&mut self.changes);
        let changes =
            if self.meet_on.is_some() { consolidate(&gathered) } else { concat(&gathered) };
        drop(gathered);
        let Some(mut changes) = changes? else { return Ok(Finish::Done) };

        if self.is_subscription {
            changes =
                super::changelog::pair_updates(&changes, &self.relation, self.meet_on.as_deref())?;
        }
        let mut run = RunBuilder::default();
        if self.relation.layout == Layout::Log {
            self.log.take_if(|(epoch, _)| *epoch != context.epoch);
            let start =
                || Log(self.relation.state).writer(context.epoch, context.place.worker as u16);
            self.log
                .get_or_insert_with(|| (context.epoch, start()))
                .1
                .append(&changes, &mut run)?;
        } else {
            self.relation.apply(&changes, context.state, &mut run)?;
        }
        let run = run.finish();
        context.touched(run.len());
        context.outcome.output.push(run);
        if let Some(spool) = &mut self.passed_on {
            let (dose, scratch) = (context.memory.dose, context.scratch);
            changes.chunks().try_for_each(|chunk| spool.push(chunk, dose, scratch))?;
        }
        Ok(Finish::Done)
    }
}

/// `None` if there are no batches.
fn concat(batches: &[ChangeBatch]) -> Result<Option<ChangeBatch>> {
    if batches.is_empty() {
        return Ok(None);
    }
    let weighted: Vec<_> = batches.iter().map(ChangeBatch::to_weighted).collect();
    ChangeBatch::from_weighted(Batch::concat(&weighted)?).map(Some)
}

/// As `concat`, with each distinct row once, and the sum of its weights, unless that is zero.
pub(super) fn consolidate(batches: &[ChangeBatch]) -> Result<Option<ChangeBatch>> {
    let Some(changes) = concat(batches)? else { return Ok(None) };
    let rows = encode_rows(changes.rows())?;
    let mut first_seen = HashMap::with_capacity(rows.len());
    let mut sums = vec![0i64; rows.len()];
    for (index, (row, &weight)) in rows.iter().zip(changes.weights()).enumerate() {
        let sum = &mut sums[*first_seen.entry(row).or_insert(index)];
        *sum = sum.checked_add(weight).ok_or_else(super::too_many_rows)?;
    }
    let keep: BooleanArray = sums.iter().map(|&sum| sum != 0).collect::<Vec<_>>().into();
    ChangeBatch::new(changes.rows().clone(), sums).filter(&keep).map(Some)
}
