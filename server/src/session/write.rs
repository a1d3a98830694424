//! The statements that change the database.
//!
//! A statement finds all its rows before it writes any, so it never reads its own changes.

use std::sync::Arc;

use arrow::array::Array;
use frazil_functions::Environment;
use frazil_planner::catalog::Object;
use frazil_planner::definition::Definition;
use frazil_planner::query::QueryPlan;
use frazil_types::{Batch, Error, Result};
use futures::TryStreamExt;

use crate::engine::{MemoryBudget, Transaction};
use crate::query::{QueryRunner, Rows};

/// As in [`frazil_planner::statement::Action`], which says what each `rows` gives.
pub(super) enum Write {
    Insert { table: Arc<Object>, rows: QueryPlan },
    Update { table: Arc<Object>, rows: QueryPlan },
    Delete { table: Arc<Object>, rows: QueryPlan },
    Define(Definition<QueryPlan>),
}

impl Write {
    pub fn name(&self) -> &str {
        match self {
            Self::Insert { .. } => "INSERT",
            Self::Update { .. } => "UPDATE",
            Self::Delete { .. } => "DELETE",
            Self::Define(definition) => &definition.tag,
        }
    }

    pub fn reads(&self) -> Vec<Arc<Object>> {
        match self {
            Self::Insert { rows, .. } | Self::Update { rows, .. } | Self::Delete { rows, .. } => {
                rows.scans()
            }
            Self::Define(definition) => definition.scans(),
        }
    }

    /// Gives the command tag.
    pub async fn run(
        &self,
        runner: &QueryRunner,
        memory: MemoryBudget,
        transaction: &mut Transaction,
        environment: Environment,
    ) -> Result<String> {
        let (table, plan) = match self {
            Self::Insert { table, rows }
            | Self::Update { table, rows }
            | Self::Delete { table, rows } => (table, rows),
            Self::Define(_) => return Err(Error::internal("a definition has no rows to write")),
        };
        let rows =
            gather(runner.run(plan, transaction, environment.clone()).await?, memory).await?;
        let count = rows.as_ref().map_or(0, Batch::len);
        if let Some(rows) = rows {
            let (deletes, inserts) = match self {
                Self::Insert { .. } => (None, Some(rows)),
                Self::Update { .. } => (Some(old_rows(table, &rows)), Some(new_rows(table, &rows))),
                _ => (Some(rows), None),
            };
            transaction.write(table, deletes, inserts, &environment)?;
        }
        // The tag of an INSERT keeps a place for the row's OID.
        let oid = if matches!(self, Self::Insert { .. }) { " 0" } else { "" };
        Ok(format!("{}{oid} {count}", self.name()))
    }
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

fn old_rows(table: &Object, updates: &Batch) -> Batch {
    updates.project(&Vec::from_iter(0..table.stored_types().len()))
}

/// The new values, then the hidden id of the old row if it has one.
fn new_rows(table: &Object, updates: &Batch) -> Batch {
    let (visible, stored) = (table.columns.len(), table.stored_types().len());
    updates.project(&Vec::from_iter((stored..stored + visible).chain(visible..stored)))
}
