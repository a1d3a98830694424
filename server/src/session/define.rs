//! Runs the statements that define objects.

use std::sync::Arc;

use frazil_functions::Environment;
use frazil_planner::catalog::{Object, ObjectId};
use frazil_planner::definition::{Definition, Edit, Errand};
use frazil_planner::query::QueryPlan;
use frazil_types::{Error, Notice, Result, SqlState};
use futures::TryStreamExt;

use super::bulk;
use super::execute::entered;
use super::{Session, Settings};
use crate::engine::{Engine, Transaction};
use crate::query::QueryRunner;

impl Session {
    /// Gives the command tag, and the notices. After an error the transaction must be rolled back.
    pub(super) async fn define(
        &mut self,
        definition: &Definition<QueryPlan>,
    ) -> Result<(String, Vec<Notice>)> {
        let (mut tag, mut notices) = (definition.tag.clone(), Vec::new());
        for edit in &definition.edits {
            if let Edit::Create(object) | Edit::Replace(object) = edit
                && let Some(role) = object.as_role()
            {
                Settings::new(&object.name).configure_all(&role.settings)?;
            }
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
        self.block.aftermath.note(definition);
        Ok((tag, notices))
    }

    /// Those that come before a definition's edits.
    pub(super) async fn run_errands(&mut self, errands: &[Errand]) -> Result<()> {
        for errand in errands {
            if matches!(errand, Errand::Vacuum { .. }) {
                self.commit_implicit_writes().await?;
            }
            self.interrupt.guard(run_errand(errand, &self.engine)).await?;
        }
        Ok(())
    }
}

/// What a transaction's definitions leave to do once it has committed.
#[derive(Default)]
pub(super) struct Aftermath {
    /// The objects to drop again if their load is interrupted.
    pub created: Vec<ObjectId>,
    /// The sinks whose first delivery the client waits for.
    pub delivering: Vec<Arc<Object>>,
}

impl Aftermath {
    fn note(&mut self, definition: &Definition<QueryPlan>) {
        // To drop a sink that has taken another's place would not bring that one back.
        if !definition.edits.iter().any(|edit| matches!(edit, Edit::Drop(_))) {
            self.created.extend(definition.edits.iter().filter_map(|edit| match edit {
                Edit::Create(object) => Some(object.id),
                _ => None,
            }));
        }
        self.delivering.extend(definition.errands.iter().filter_map(|errand| match errand {
            Errand::Deliver(sink) => Some(sink.clone()),
            _ => None,
        }));
    }
}

async fn run_errand(errand: &Errand, engine: &Engine) -> Result<()> {
    match errand {
        Errand::CheckHistory(object) => match engine.lost_history(object).await? {
            None => Ok(()),
            Some(reason) => {
                let message = format!("rebuilding {object} would lose history: {reason}");
                Err(Error::new(SqlState::ObjectNotInPrerequisiteState, message)
                    .with_hint("To rebuild it from what is left, SET allow_history_loss = true."))
            }
        },
        Errand::CheckOptions(object) => {
            engine.check_options(object).map_err(|error| object.redact(error))
        }
        Errand::CheckMirror(table) => engine.check_mirror(table).await,
        Errand::TryOut(sink) => engine.try_out(sink).await.map_err(|error| sink.redact(error)),
        Errand::Drain(sink) => engine.flush_sink(sink).await.map_err(|error| sink.redact(error)),
        Errand::Vacuum { sink, is_full } => {
            engine.vacuum_sink(sink, *is_full).await.map_err(|error| sink.redact(error))
        }
        Errand::Deliver(_) => Ok(()),
    }
}

async fn apply(
    edit: &Edit<QueryPlan>,
    runner: &QueryRunner,
    transaction: &mut Transaction,
    environment: Environment,
    tag: &mut String,
) -> Result<Vec<Notice>> {
    match edit {
        Edit::Create(object) => {
            return transaction.create(object.clone()).await.map_err(|error| object.redact(error));
        }
        Edit::Replace(object) => transaction.replace(object.clone())?,
        Edit::Reset(object) => {
            transaction.reset_offsets(object.clone()).await.map_err(|error| object.redact(error))?
        }
        Edit::Drop(id) => transaction.drop_object(*id)?,
        Edit::Validate { table, rows } => {
            let mut rows = runner.run(rows, transaction, environment.clone()).await?;
            while let Some(batch) = rows.try_next().await? {
                transaction.validate(table, &batch, &environment)?;
            }
        }
        Edit::Rewrite { table, rows } => {
            let rows = runner.run(rows, transaction, environment.clone()).await?;
            bulk::rewrite(transaction, table, rows, &environment).await?;
        }
        Edit::Fill { table, rows } => {
            let rows = runner.run(rows, transaction, environment.clone()).await?;
            let insert = |rows| Ok((None, Some(rows)));
            let count = bulk::write(transaction, table, rows, insert, &environment).await?;
            *tag = format!("SELECT {count}");
        }
        Edit::Empty { table, rows } => {
            let rows = runner.run(rows, transaction, environment.clone()).await?;
            let late = transaction.late_rows();
            bulk::write(transaction, table, rows, |rows| Ok((Some(rows), None)), &environment)
                .await?;
            if transaction.late_rows() > late {
                let message =
                    format!("cannot truncate {table}: its rows behind the watermark are final");
                return Err(Error::new(SqlState::ObjectNotInPrerequisiteState, message)
                    .with_hint("Drop the table and create it again. WITH TTL removes such rows."));
            }
        }
    }
    Ok(Vec::new())
}
