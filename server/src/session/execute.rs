//! Runs one prepared statement in the session's transaction block.

use std::sync::Arc;
use std::time::Instant;

use frazil_functions::{Environment, Expr, Introspection};
use frazil_planner::copy::CopyFormat;
use frazil_planner::query::QueryPlan;
use frazil_types::{Batch, Column, Datum, Error, Failures, Result, SqlState};

use super::prepared::Command;
use super::{CopyIn, Cursor, Prepared, Session, Status};
use crate::engine::Transaction;
use crate::introspection::SessionInfo;

pub enum Outcome {
    /// There was no statement.
    Empty,
    /// With the command tag.
    Done(String),
    Rows(Cursor),
    /// Waits for the client's data, and then for [`Session::finish_copy`].
    CopyIn(Box<CopyIn>),
    CopyOut(Cursor, CopyFormat),
}

impl Session {
    /// `is_last` promises that [`Self::sync`] comes next. A write then commits before it returns.
    pub async fn execute(
        &mut self,
        mut prepared: Prepared,
        mut parameters: Vec<Datum>,
        is_last: bool,
    ) -> Result<Outcome> {
        self.start_clock();
        self.listing.show(prepared.statement());
        if prepared.names_another() {
            self.refresh(&mut prepared)?;
        }
        if let Command::Execute { target, arguments } = prepared.command() {
            parameters = self.evaluate(arguments)?;
            prepared = target.clone();
        }
        let ends_block = is_last && self.status() == Status::Implicit;
        let final_write = ends_block && prepared.command().writes();
        if let Command::Define(definition) = prepared.command() {
            self.refuse_if_failed()?;
            self.refuse_if_read_only(&definition.tag)?;
            Box::pin(self.run_errands(&definition.errands)).await?;
        }
        self.enter(&mut prepared, final_write).await?;
        fail::fail_point!("statement-panic");
        self.notify(prepared.notices().iter().cloned());

        let outcome = match prepared.command() {
            Command::CopyTo(source, format) => {
                match Box::pin(self.run(source, parameters, ends_block)).await? {
                    Outcome::Rows(cursor) => Outcome::CopyOut(cursor, format.clone()),
                    _ => return Err(Error::internal("COPY of a statement that gives no rows")),
                }
            }
            Command::Query(plan) => Outcome::Rows(self.query(plan, parameters).await?),
            Command::Write(write) => Box::pin(self.write(write, parameters)).await?,
            command => Box::pin(self.run(command, parameters, ends_block)).await?,
        };
        if final_write {
            self.sync().await?;
        }
        Ok(outcome)
    }

    async fn run(
        &mut self,
        command: &Command,
        parameters: Vec<Datum>,
        ends_block: bool,
    ) -> Result<Outcome> {
        Ok(match command {
            Command::Empty => Outcome::Empty,
            Command::Query(plan) => Outcome::Rows(self.query(plan, parameters).await?),
            Command::Write(write) => self.write(write, parameters).await?,
            Command::Define(definition) => {
                let (tag, notices) = self.define(definition).await?;
                self.notify(notices);
                Outcome::Done(tag)
            }
            Command::CopyFrom(target) => {
                self.refuse_if_read_only("COPY FROM")?;
                let copy = CopyIn::new(target.clone(), self.time_zone(), &self.engine);
                Outcome::CopyIn(Box::new(copy))
            }
            Command::Explain { lines, columns } => explained(lines.clone(), columns)?,
            Command::Analyze { subject, columns } => {
                let start = Instant::now();
                let tag = match Box::pin(self.run(subject, parameters, ends_block)).await? {
                    Outcome::Rows(rows) => rows.tag(self.skip(rows.clone()).await?),
                    Outcome::Done(tag) => tag,
                    _ => {
                        return Err(Error::internal(
                            "EXPLAIN ANALYZE of neither a query nor a write",
                        ));
                    }
                };
                let time = format!("Execution Time: {:.3} ms", start.elapsed().as_secs_f64() * 1e3);
                explained(
                    [subject.explain(), vec![format!("Result: {tag}"), time]].concat(),
                    columns,
                )?
            }
            Command::Profile { object, columns } => explained(
                self.interrupt.guard(self.engine.profile(object.clone())).await?,
                columns,
            )?,
            Command::Staged(stages, last) => self.run_staged(stages, last, parameters).await?,
            Command::Declare(options, _) if ends_block && !options.is_held => {
                let message = "DECLARE CURSOR can only be used in transaction blocks";
                return Err(Error::new(SqlState::NoActiveSqlTransaction, message));
            }
            Command::Declare(options, plan) => {
                self.declare(options, plan, parameters).await?;
                Outcome::Done("DECLARE CURSOR".to_owned())
            }
            Command::Prepare { name, types, statement } => {
                self.keep(name.clone(), Some(statement.clone()), types)?;
                Outcome::Done("PREPARE".to_owned())
            }
            Command::Verify { verifications, .. } => {
                Outcome::Rows(self.verify(verifications).await?)
            }
            Command::Wait(object) => {
                self.wait(object.as_ref()).await?;
                Outcome::Done("WAIT".to_owned())
            }
            Command::Subscribe(declared) => {
                self.declare_subscribed(declared).await?;
                Outcome::Done("DECLARE CURSOR".to_owned())
            }
            Command::Control { control, .. } => self.control(control, ends_block).await?,
            Command::CopyTo(..) | Command::Execute { .. } => {
                return Err(Error::internal("a statement holds one that holds another"));
            }
        })
    }

    pub(super) async fn query(
        &mut self,
        plan: &QueryPlan,
        parameters: Vec<Datum>,
    ) -> Result<Cursor> {
        let environment = self.environment(parameters);
        let rows = self.runner.run(plan, entered(&mut self.block.transaction)?, environment);
        Ok(Cursor::new("SELECT", plan.columns(), self.interrupt.guard(rows).await?))
    }

    fn evaluate(&mut self, constants: &[Expr]) -> Result<Vec<Datum>> {
        let (environment, one_row) = (self.environment(Vec::new()), Batch::new(Vec::new(), 1));
        let values = constants.iter().map(|constant| {
            let value = constant.evaluate(&one_row, &environment, &mut Failures::raising())?;
            Datum::from_array(&value, 0, &constant.ty)
        });
        values.collect()
    }

    pub(super) fn start_clock(&mut self) {
        self.interrupt.start_clock(self.settings.current().statement_timeout);
    }

    pub(super) fn refuse_if_read_only(&self, statement: &str) -> Result<()> {
        if self.settings.current().read_only {
            let message = format!("cannot execute {statement} in a read-only transaction");
            return Err(Error::new(SqlState::ReadOnlySqlTransaction, message));
        }
        Ok(())
    }

    pub(super) fn environment(&mut self, parameters: Vec<Datum>) -> Environment {
        let session = SessionInfo {
            catalog: self.catalog(),
            namespace: self.namespace(),
            role: self.role(),
            backend: self.backend.clone(),
            settings: self.settings.clone(),
            sequences: self.engine.sequences().clone(),
        };
        let session: Arc<dyn Introspection> = Arc::new(session);
        Environment {
            time_zone: self.time_zone(),
            now: self.now(),
            statement_start: frazil_types::now_micros(),
            parameters,
            session: Some(session),
        }
    }
}

fn explained(lines: Vec<String>, columns: &[Column]) -> Result<Outcome> {
    let rows = lines.into_iter().map(|line| vec![Datum::Text(line)]).collect();
    Cursor::of_rows("EXPLAIN", columns, rows).map(Outcome::Rows)
}

pub(super) fn entered(transaction: &mut Option<Transaction>) -> Result<&mut Transaction> {
    transaction.as_mut().ok_or_else(|| Error::internal("a statement ran outside a transaction"))
}
