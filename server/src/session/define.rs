//! Runs the statements that define objects.

use frazil_functions::Environment;
use frazil_planner::definition::{Definition, Edit};
use frazil_planner::query::QueryPlan;
use frazil_types::{Batch, Notice, Result};
use futures::TryStreamExt;

use super::Session;
use super::execute::entered;
use super::write::gather;
use crate::engine::Transaction;
use crate::query::QueryRunner;

impl Session {
    /// Gives the command tag, and the notices. After an error the transaction must be rolled back.
    pub(super) async fn define(
        &mut self,
        definition: &Definition<QueryPlan>,
    ) -> Result<(String, Vec<Notice>)> {
        let (mut tag, mut notices) = (definition.tag.clone(), Vec::new());
        for edit in &definition.edits {
            // An edit sees the objects of those before it, such as a new column's sequence.
            let environment = self.environment(Vec::new());
            let work = apply(
                edit,
                &self.runner,
                entered(&mut self.block.transaction)?,
                environment,
                &mut tag,
            );
            notices.extend(self.interrupt.guard(work).await?);
        }
        Ok((tag, notices))
    }
}

async fn apply(
    edit: &Edit<QueryPlan>,
    runner: &QueryRunner,
    transaction: &mut Transaction,
    environment: Environment,
    tag: &mut String,
) -> Result<Vec<Notice>> {
    let memory = transaction.memory();
    match edit {
        Edit::Create(object) => return transaction.create(object.clone()).await,
        Edit::Replace(object) => transaction.replace(object.clone())?,
        Edit::Drop(id) => transaction.drop_object(*id)?,
        Edit::Validate { table, rows } => {
            let mut rows = runner.run(rows, transaction, environment.clone()).await?;
            while let Some(batch) = rows.try_next().await? {
                transaction.validate(table, &batch, &environment)?;
            }
        }
        Edit::Rewrite { table, rows } => {
            let (width, old_width) =
                (rows.columns().len(), rows.columns().len() - table.columns.len());
            let both =
                gather(runner.run(rows, transaction, environment.clone()).await?, memory).await?;
            let part = |columns: std::ops::Range<usize>| {
                both.as_ref().map(|both| both.project(&Vec::from_iter(columns)))
            };
            transaction.rewrite(table, part(0..old_width), part(old_width..width), &environment)?;
        }
        Edit::Fill { table, rows } => {
            let rows =
                gather(runner.run(rows, transaction, environment.clone()).await?, memory).await?;
            *tag = format!("SELECT {}", rows.as_ref().map_or(0, Batch::len));
            transaction.write(table, None, rows, &environment)?;
        }
        Edit::Empty { table, rows } => {
            let rows =
                gather(runner.run(rows, transaction, environment.clone()).await?, memory).await?;
            transaction.write(table, rows, None, &environment)?;
        }
    }
    Ok(Vec::new())
}
