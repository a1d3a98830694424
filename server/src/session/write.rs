//! Runs `INSERT`, `UPDATE` and `DELETE`.
//!
//! A statement finds all its rows before it writes any, so it never reads its own changes.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, UInt32Array};
use arrow::compute::is_not_null;
use frazil_dataflow::layout;
use frazil_functions::Environment;
use frazil_planner::catalog::Object;
use frazil_planner::query::QueryPlan;
use frazil_planner::statement::WriteKind;
use frazil_types::{Batch, Datum, Error, Result, SqlState};
use futures::TryStreamExt;

use super::execute::entered;
use super::{Cursor, Outcome, Session};
use crate::engine::{MemoryBudget, Transaction};
use crate::query::{QueryRunner, Rows};

pub(super) type Write = frazil_planner::statement::Write<QueryPlan>;

impl Session {
    pub(super) async fn write(&mut self, write: &Write, parameters: Vec<Datum>) -> Result<Outcome> {
        // The tag of an INSERT keeps a place for the row's OID.
        let (name, verb) = match write.kind {
            WriteKind::Insert | WriteKind::Upsert { .. } => ("INSERT", "INSERT 0"),
            WriteKind::Update => ("UPDATE", "UPDATE"),
            WriteKind::Delete => ("DELETE", "DELETE"),
        };
        self.refuse_if_read_only(name)?;
        let environment = self.environment(parameters);
        let work = run(write, &self.runner, entered(&mut self.block.transaction)?, environment);
        let returned = self.interrupt.guard(work).await?.unwrap_or_default();
        Ok(match &write.returning {
            Some(columns) => Outcome::Rows(Cursor::of_batch(verb, columns, returned)),
            None => Outcome::Done(format!("{verb} {}", returned.len())),
        })
    }
}

pub(super) fn reads(write: &Write) -> Vec<Arc<Object>> {
    let mut objects = write.rows.scans();
    if let WriteKind::Upsert { proposed, .. } = &write.kind {
        objects.extend(proposed.scans());
    }
    objects
}

pub(super) fn explain(write: &Write) -> Vec<String> {
    let (title, plans) = match &write.kind {
        WriteKind::Insert => ("Insert", vec![&write.rows]),
        WriteKind::Update => ("Update", vec![&write.rows]),
        WriteKind::Delete => ("Delete", vec![&write.rows]),
        WriteKind::Upsert { proposed, .. } => ("Upsert by key", vec![&write.rows, proposed]),
    };
    let steps = plans.into_iter().flat_map(QueryPlan::explain).map(|line| format!("  {line}"));
    [format!("{title} on {}", write.table.name)].into_iter().chain(steps).collect()
}

/// Gives the columns of `RETURNING` for each row that was written, or `None` if none was.
async fn run(
    write: &Write,
    runner: &QueryRunner,
    transaction: &mut Transaction,
    environment: Environment,
) -> Result<Option<Batch>> {
    let (table, memory) = (&write.table, transaction.memory());
    let rows = match &write.kind {
        WriteKind::Upsert { proposed, updates } => {
            let proposed = runner.run(proposed, transaction, environment.clone()).await?;
            let Some(proposed) = gather(proposed, memory).await? else { return Ok(None) };
            transaction.validate(table, &proposed, &environment)?;
            let pairs = pair_with_stored(transaction, table, proposed, *updates)?;
            runner.run_over(&write.rows, transaction, environment.clone(), pairs).await?
        }
        _ => runner.run(&write.rows, transaction, environment.clone()).await?,
    };
    let Some(rows) = gather(rows, memory).await? else { return Ok(None) };

    let (visible, stored) = (table.columns.len(), table.stored_types().len());
    let part = |columns: Range<usize>| rows.project(&Vec::from_iter(columns));
    // The new values, then the hidden id of the old row if it has one.
    let updated =
        || rows.project(&Vec::from_iter((stored..stored + visible).chain(visible..stored)));
    let (deletes, inserts) = match write.kind {
        WriteKind::Insert => (None, Some(part(0..visible))),
        WriteKind::Update => (Some(part(0..stored)), Some(updated())),
        WriteKind::Delete => (Some(part(0..stored)), None),
        WriteKind::Upsert { updates, .. } => {
            if updates && rows.column(stored + visible).as_boolean().true_count() > 0 {
                return Err(affected_twice());
            }
            let was_stored = is_not_null(rows.column(primary_key(table)?[0]))?;
            (Some(part(0..stored).filter(&was_stored)?), Some(updated()))
        }
    };
    transaction.write(table, deletes, inserts, &environment)?;
    let (width, returned) = (rows.columns().len(), write.returning.as_ref().map_or(0, Vec::len));
    Ok(Some(part(width - returned..width)))
}

/// What the query of [`WriteKind::Upsert`] reads. Unless it `updates`, rows that conflict with a
/// stored or an earlier one are left out.
fn pair_with_stored(
    transaction: &mut Transaction,
    table: &Arc<Object>,
    proposed: Batch,
    updates: bool,
) -> Result<Batch> {
    let layout = layout::rows(table);
    let found = transaction.lookup(table, &proposed.project(&primary_key(table)?))?;
    let (keys, found_keys) = (layout.locate_rows(&proposed)?, layout.locate_rows(&found)?);
    let found_at: HashMap<_, u32> = found_keys.iter().zip(0..).collect();
    let mut spans = HashMap::with_capacity(keys.len());
    for (row, key) in keys.iter().enumerate() {
        spans.entry(key).or_insert((row, row)).1 = row;
    }

    let matches: UInt32Array = keys.iter().map(|key| found_at.get(key).copied()).collect();
    let rows = || keys.iter().enumerate().map(|(row, key)| (row, spans[key]));
    let is_repeated: BooleanArray = rows().map(|(row, (_, last))| Some(row < last)).collect();
    let mut columns = found.take(&matches)?.into_columns();
    columns.extend(proposed.into_columns());
    columns.push(Arc::new(is_repeated));
    let pairs = Batch::new(columns, keys.len());
    if updates {
        return Ok(pairs);
    }
    let is_free = rows().map(|(row, (first, _))| Some(row == first && matches.is_null(row)));
    pairs.filter(&is_free.collect())
}

fn primary_key(table: &Object) -> Result<Vec<usize>> {
    table.key().ok_or_else(|| Error::internal("a conflict in a table with no key"))
}

fn affected_twice() -> Error {
    let message = "ON CONFLICT DO UPDATE command cannot affect row a second time";
    Error::new(SqlState::CardinalityViolation, message).with_hint(
        "Ensure that no rows proposed for insertion within the same command have duplicate \
         constrained values.",
    )
}

/// All the rows as one batch, or `None` if there are none.
pub(super) async fn gather(mut rows: Rows, memory: MemoryBudget) -> Result<Option<Batch>> {
    let (mut batches, mut bytes) = (Vec::new(), 0);
    while let Some(batch) = rows.try_next().await? {
        for column in batch.columns() {
            bytes += column.to_data().get_slice_memory_size()?;
        }
        memory.check_transaction(bytes)?;
        batches.push(batch);
    }
    if batches.len() > 1 { Batch::concat(&batches).map(Some) } else { Ok(batches.pop()) }
}
