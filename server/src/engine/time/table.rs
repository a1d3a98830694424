//! Time in a table's line of writes.
//!
//! A statement's late changes are dropped against the watermark that its transaction began with.
//! At the commit, with the writer held, the watermark moves and the rows that it passes expire. If
//! it has meanwhile passed a change of the transaction, that is a serialization failure.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::compute::not;
use frazil_connectors::EventTimes;
use frazil_dataflow::layout;
use frazil_planner::catalog::{Catalog, Object, ObjectId};
use frazil_storage::{RunBuilder, RunStack, StateView};
use frazil_types::{Batch, ChangeBatch, Error, Result, SqlState, now_micros};

use super::Sweeps;
use super::expiry_index::ExpiryIndex;
use super::late::{self, LateRow};
use super::timeline::{Gauge, Timeline};
use crate::engine::snapshot::Snapshot;

/// What a transaction has to tell of a table, besides its changes.
#[derive(Clone)]
pub enum TimeNote {
    Late(Vec<LateRow>),
    /// How far its connector has read. Rows alone do not move the watermark of a table that has one.
    Read(EventTimes),
    /// The changes are a sink's. While it is midway through rows that have no order, older ones may
    /// be on their way, so these move the watermark only with the last.
    Portion {
        is_midway: bool,
    },
    /// Some of its rows may be due to expire.
    Due,
}

/// What a commit did to a table's time.
pub struct Settled {
    pub(super) table: ObjectId,
    /// Its column and value, if it moved.
    pub(super) watermark: Option<(usize, i64)>,
    pub(super) expired: Vec<ChangeBatch>,
    pub(super) late: Vec<LateRow>,
}

/// Takes the late changes out of one statement's stored rows. An update is late if either half is.
pub fn drop_late(
    table: &Object,
    deletes: &mut Batch,
    inserts: &mut Batch,
    state: &StateView,
) -> Result<Option<TimeNote>> {
    let mut late = Vec::new();
    if let Some(rule) = table.watermark_rule()
        && let Some(watermark) = Timeline::read(state, table.id)?.watermark
    {
        let below = |rows: &Batch| late::below(rows, rule.column, watermark);
        // A row that is behind a TTL has expired, though it may not have been swept yet.
        let old = if rule.has_ttl { vec![false; deletes.len()] } else { below(deletes)? };
        let new = below(inserts)?;
        let rows = drop_pairs(table, (deletes, old), (inserts, new))?;
        if !rows.is_empty() {
            let reason = late::behind_watermark(table, rule.column, watermark)?;
            late.extend(rows.into_iter().map(|row| LateRow {
                origin: None,
                row,
                reason: reason.clone(),
            }));
        }
    }
    if let Some(index @ ExpiryIndex { period: Some(period), .. }) = ExpiryIndex::retention(table) {
        let horizon = now_micros().saturating_sub(period);
        let new = index
            .times(inserts)?
            .iter()
            .map(|time| time.is_some_and(|time| time < horizon))
            .collect();
        let old = vec![false; deletes.len()];
        late.extend(
            drop_pairs(table, (deletes, old), (inserts, new))?
                .into_iter()
                .map(LateRow::past_retention),
        );
    }
    Ok((!late.is_empty()).then_some(TimeNote::Late(late)))
}

/// Drops the rows that are marked, and those that share a key with them. Describes each change once.
fn drop_pairs(
    table: &Object,
    (deletes, mut old): (&mut Batch, Vec<bool>),
    (inserts, mut new): (&mut Batch, Vec<bool>),
) -> Result<Vec<String>> {
    if !old.contains(&true) && !new.contains(&true) {
        return Ok(Vec::new());
    }
    if table.key().is_none() {
        let rows = late::describe(table, inserts, &new)?;
        *inserts = inserts.filter(&not(&new.into())?)?;
        return Ok(rows);
    }
    let relation = layout::rows(table);
    let (old_keys, new_keys) = (relation.locate_rows(deletes)?, relation.locate_rows(inserts)?);
    let marked = old_keys.iter().zip(&old).chain(new_keys.iter().zip(&new));
    let late: HashSet<_> = marked.filter_map(|(key, &is_late)| is_late.then_some(key)).collect();
    let updated: HashSet<_> = new_keys.iter().collect();
    old = old_keys.iter().map(|key| late.contains(key)).collect();
    new = new_keys.iter().map(|key| late.contains(key)).collect();

    let only_deleted =
        old_keys.iter().zip(&old).map(|(key, &is_late)| is_late && !updated.contains(key));
    let mut rows = late::describe(table, deletes, &only_deleted.collect::<Vec<_>>())?;
    rows.extend(late::describe(table, inserts, &new)?);
    *deletes = deletes.filter(&not(&old.into())?)?;
    *inserts = inserts.filter(&not(&new.into())?)?;
    Ok(rows)
}

/// Adds to a transaction that is about to commit after `newest` all that time asks of it.
pub fn settle(
    newest: &Snapshot,
    catalog: &Catalog,
    notes: Vec<(ObjectId, TimeNote)>,
    altered: &[ObjectId],
    (changes, runs): (&mut Vec<(ObjectId, ChangeBatch)>, &mut RunStack),
    sweeps: &Sweeps,
) -> Result<Vec<Settled>> {
    let written =
        changes.iter().map(|(table, _)| table).chain(notes.iter().map(|(table, _)| table));
    let tables: BTreeSet<_> = written.chain(altered).copied().collect();
    let is_timed = |table: &&Arc<Object>| {
        table.as_table().is_some()
            && (table.watermark_rule().is_some() || table.row_retention().is_some())
    };
    let mut all = Vec::new();
    for id in tables {
        let is_altered = altered.contains(&id);
        // Another transaction may have given it a watermark since this one began.
        let table = newest.catalog.get(id).filter(|_| !is_altered).or(catalog.get(id));
        let Some(table) = table.filter(|_| catalog.get(id).is_some()).filter(is_timed) else {
            continue;
        };
        let timeline = Timeline::read(&newest.state, id)?;
        let settled = Settled { table: id, watermark: None, expired: Vec::new(), late: Vec::new() };
        let mut settling = Settling { table, before: &newest.state, runs, timeline, settled };

        let own = |(table, _): &&mut (ObjectId, ChangeBatch)| *table == id;
        let own: Vec<_> = changes.iter_mut().filter(own).map(|(_, changes)| changes).collect();
        settling.index(&own, newest.catalog.get(id).filter(|_| is_altered))?;
        settling
            .advance(own, notes.iter().filter(|(table, _)| *table == id).map(|(_, note)| note))?;
        settling.expire(sweeps)?;
        let settled = settling.finish()?;
        if !settled.expired.is_empty() {
            // So that a transaction that has read the table finds that it has been written.
            changes.push((id, ChangeBatch::inserts(Batch::empty(&table.stored_types()))));
        }
        all.push(settled);
    }
    Ok(all)
}

struct Settling<'a> {
    table: &'a Object,
    before: &'a StateView,
    runs: &'a mut RunStack,
    timeline: Timeline,
    settled: Settled,
}

impl Settling<'_> {
    fn state(&self) -> StateView {
        self.before.with_stack(self.runs)
    }

    /// `old` is the table as it was, if the transaction has altered it.
    fn index(&mut self, changes: &[&mut ChangeBatch], old: Option<&Arc<Object>>) -> Result<()> {
        let shape = |table: &Object| {
            let key = table.as_table().and_then(|table| table.primary_key.as_ref());
            let columns =
                key.into_iter().flat_map(|key| key.columns.clone()).chain(table.expiring_columns());
            columns.map(|column| (column, table.columns[column].ty.clone())).collect::<Vec<_>>()
        };
        let width = self.table.stored_types().len();
        let is_reshaped = old.is_some_and(|old| shape(old) != shape(self.table))
            || changes.iter().any(|changes| changes.rows().columns().len() != width);
        let (state, mut run) = (self.state(), RunBuilder::default());
        for index in ExpiryIndex::all(self.table) {
            let earliest = &mut self.timeline.earliest[index.number];
            match is_reshaped {
                true => index.rebuild(&state, earliest, &mut run)?,
                false => changes
                    .iter()
                    .try_for_each(|changes| index.apply(changes, earliest, &mut run))?,
            }
        }
        self.runs.push(run.finish());
        Ok(())
    }

    fn advance<'n>(
        &mut self,
        changes: Vec<&mut ChangeBatch>,
        notes: impl Iterator<Item = &'n TimeNote>,
    ) -> Result<()> {
        let (mut reports, mut portion) = (Vec::new(), None);
        for note in notes {
            match note {
                TimeNote::Late(rows) => self.settled.late.extend_from_slice(rows),
                TimeNote::Read(times) => reports.push(*times),
                TimeNote::Portion { is_midway } => portion = Some(*is_midway),
                TimeNote::Due => {}
            }
        }
        self.timeline.late_rows += self.settled.late.len() as u64;
        let (Some(mut gauge), Some(rule)) = (Gauge::of(self.table)?, self.table.watermark_rule())
        else {
            return Ok(());
        };
        let has_connector = self.table.connector().is_some();
        for changes in
            changes.into_iter().filter(|changes| changes.rows().columns().len() > rule.column)
        {
            self.check_in_time(changes, rule.column, rule.has_ttl)?;
            if !has_connector && changes.rows().columns().len() >= self.table.columns.len() {
                let values = gauge.measure(changes.rows(), now_micros())?;
                let inserted =
                    values.iter().zip(changes.weights()).filter(|(_, weight)| **weight > 0);
                let highest = inserted.filter_map(|(value, _)| value).max();
                reports.push(EventTimes { limit: highest.filter(|_| portion.is_none()), highest });
            }
        }
        if portion == Some(false) && !has_connector {
            reports.push(EventTimes { limit: Some(i64::MAX), highest: None });
        }
        for times in reports {
            let moved = self.timeline.advance(times).map(|watermark| (rule.column, watermark));
            self.settled.watermark = moved.or(self.settled.watermark);
        }
        Ok(())
    }

    /// Lets no change through to the views that is behind the watermark that they were promised.
    fn check_in_time(
        &mut self,
        changes: &mut ChangeBatch,
        column: usize,
        has_ttl: bool,
    ) -> Result<()> {
        let behind =
            late::below(changes.rows(), column, self.timeline.watermark.unwrap_or(i64::MIN))?;
        if !behind.contains(&true) {
            return Ok(());
        }
        let behind = BooleanArray::from(behind);
        let expired = changes.filter(&behind)?;
        if !has_ttl || expired.weights().iter().any(|&weight| weight > 0) {
            let message = "could not serialize access due to concurrent update";
            return Err(Error::new(SqlState::SerializationFailure, message).with_detail(format!(
                "The watermark of {} has passed a row that this transaction wrote.",
                self.table
            )));
        }
        self.settled.expired.push(expired);
        *changes = changes.filter(&not(&behind)?)?;
        Ok(())
    }

    /// Removes a page of the rows that are due, and tells the sweeper when there will be more.
    fn expire(&mut self, sweeps: &Sweeps) -> Result<()> {
        let (indexes, now) = (ExpiryIndex::all(self.table), now_micros());
        for index in &indexes {
            let horizon =
                index.period.map(|period| now.saturating_sub(period)).or(self.timeline.watermark);
            let (Some(horizon), state) = (horizon, self.state()) else { continue };
            if let Some(rows) =
                index.due(horizon, &state, &mut self.timeline.earliest[index.number])?
            {
                let (deletes, mut run) = (ChangeBatch::deletes(rows), RunBuilder::default());
                layout::rows(self.table).apply(&deletes, &state, &mut run)?;
                indexes.iter().try_for_each(|index| index.apply(&deletes, &mut None, &mut run))?;
                self.runs.push(run.finish());
                self.settled.expired.push(deletes);
            }
            match (self.timeline.earliest[index.number], index.period) {
                (Some(earliest), _) if earliest < horizon => sweeps.now(self.table.id),
                (Some(earliest), Some(period)) => {
                    sweeps.after(self.table.id, earliest.saturating_add(period))
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn finish(self) -> Result<Settled> {
        let mut run = RunBuilder::default();
        self.timeline.write(&mut run, self.table.id)?;
        self.runs.push(run.finish());
        Ok(self.settled)
    }
}
