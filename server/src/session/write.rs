//! The statements that change the database.
//!
//! A statement finds all its rows before it writes any, so it never reads its own changes.

use std::sync::Arc;

use arrow::array::Array;
use frazil_functions::Environment;
use frazil_planner::catalog::{Object, ObjectId};
use frazil_planner::query::QueryPlan;
use frazil_planner::statement::NewObject;
use frazil_types::{Batch, Notice, Result};
use futures::TryStreamExt;

use crate::engine::{MemoryBudget, Transaction};
use crate::query::{QueryRunner, Rows};

/// As in [`frazil_planner::statement::Action`], which says what each `rows` gives.
pub(super) enum Write {
    Insert { table: Arc<Object>, rows: QueryPlan },
    Update { table: Arc<Object>, rows: QueryPlan },
    Delete { table: Arc<Object>, rows: QueryPlan },
    Create { tag: &'static str, object: Option<Box<NewObject>> },
    Drop { tag: &'static str, objects: Vec<ObjectId> },
}

impl Write {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Insert { .. } => "INSERT",
            Self::Update { .. } => "UPDATE",
            Self::Delete { .. } => "DELETE",
            Self::Create { tag, .. } | Self::Drop { tag, .. } => tag,
        }
    }

    pub fn reads(&self) -> Vec<Arc<Object>> {
        match self {
            Self::Insert { rows, .. } | Self::Update { rows, .. } | Self::Delete { rows, .. } => {
                rows.scans()
            }
            Self::Create { .. } | Self::Drop { .. } => Vec::new(),
        }
    }

    /// Gives the command tag, and the notices.
    pub async fn run(
        &self,
        runner: &QueryRunner,
        memory: MemoryBudget,
        transaction: &mut Transaction,
        environment: Environment,
    ) -> Result<(String, Vec<Notice>)> {
        let (table, plan) = match self {
            Self::Insert { table, rows }
            | Self::Update { table, rows }
            | Self::Delete { table, rows } => (table, rows),
            Self::Create { object, .. } => {
                let notices = match object.clone() {
                    Some(object) => transaction.create(*object).await?,
                    None => Vec::new(),
                };
                return Ok((self.name().to_owned(), notices));
            }
            Self::Drop { objects, .. } => {
                transaction.drop_objects(objects)?;
                return Ok((self.name().to_owned(), Vec::new()));
            }
        };
        let rows = gather(runner.run(plan, transaction, environment).await?, memory).await?;
        let count = rows.as_ref().map_or(0, Batch::len);
        if let Some(rows) = rows {
            let (deletes, inserts) = match self {
                Self::Insert { .. } => (None, Some(rows)),
                Self::Update { .. } => (Some(old_rows(table, &rows)), Some(new_rows(table, &rows))),
                _ => (Some(rows), None),
            };
            transaction.write(table, deletes, inserts)?;
        }
        // The tag of an INSERT keeps a place for the row's OID.
        let oid = if matches!(self, Self::Insert { .. }) { " 0" } else { "" };
        Ok((format!("{}{oid} {count}", self.name()), Vec::new()))
    }
}

/// All the rows as one batch, or `None` if there are none.
async fn gather(mut rows: Rows, memory: MemoryBudget) -> Result<Option<Batch>> {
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

fn old_rows(table: &Object, updates: &Batch) -> Batch {
    updates.project(&Vec::from_iter(0..table.stored_types().len()))
}

/// The new values, then the hidden id of the old row if it has one.
fn new_rows(table: &Object, updates: &Batch) -> Batch {
    let (visible, stored) = (table.columns.len(), table.stored_types().len());
    updates.project(&Vec::from_iter((stored..stored + visible).chain(visible..stored)))
}
