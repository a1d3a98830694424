//! Runs one prepared statement in the session's transaction block.

use frazil_functions::Environment;
use frazil_types::{Datum, Error, Result, SqlState};

use super::prepared::Command;
use super::write::Write;
use super::{Cursor, Prepared, Session, Status};
use crate::engine::Transaction;

pub enum Outcome {
    /// There was no statement.
    Empty,
    /// With the command tag.
    Done(String),
    Rows(Cursor),
}

impl Session {
    /// `is_last` promises that [`Self::sync`] comes next. A write then commits before it returns.
    pub async fn execute(
        &mut self,
        mut prepared: Prepared,
        parameters: Vec<Datum>,
        is_last: bool,
    ) -> Result<Outcome> {
        self.start_clock();
        let ends_block = is_last && self.status() == Status::Implicit;
        let final_write = ends_block && matches!(prepared.command(), Command::Write(_));
        self.enter(&mut prepared, final_write).await?;
        fail::fail_point!("statement-panic");
        self.notify(prepared.notices().iter().cloned());

        let tag = match prepared.command() {
            Command::Empty => return Ok(Outcome::Empty),
            Command::Query(plan) => {
                let environment = self.environment(parameters);
                let rows =
                    self.runner.run(plan, entered(&mut self.block.transaction)?, environment);
                let rows = self.interrupt.guard(rows).await?;
                return Ok(Outcome::Rows(Cursor::of_query(plan.columns(), rows)));
            }
            Command::Show { name, columns } => {
                return Ok(Outcome::Rows(Cursor::of_show(columns, self.settings.show(name)?)));
            }
            Command::Write(write) => {
                let tag = self.write(write, parameters).await?;
                if final_write {
                    self.sync().await?;
                }
                return Ok(Outcome::Done(tag));
            }
            Command::Begin { read_only } => self.begin(*read_only)?,
            Command::Commit => self.commit().await?,
            Command::Rollback => self.roll_back(),
            Command::Set { name, value, local } => {
                if *local && ends_block {
                    let message = "SET LOCAL can only be used in transaction blocks";
                    self.warn(Error::new(SqlState::NoActiveSqlTransaction, message));
                }
                self.set(name, value.as_deref(), *local)?;
                if value.is_some() { "SET" } else { "RESET" }
            }
            Command::Deallocate { name } => self.deallocate(name.as_deref())?,
            Command::Flush => {
                self.interrupt.guard(self.engine.flush()).await?;
                "FLUSH"
            }
        };
        Ok(Outcome::Done(tag.to_owned()))
    }

    pub(super) fn start_clock(&mut self) {
        self.interrupt.start_clock(self.settings.current().statement_timeout);
    }

    pub(super) fn set(&mut self, name: &str, value: Option<&str>, local: bool) -> Result<()> {
        let was_read_only = self.settings.current().read_only;
        self.settings.set(name, value, local)?;
        if was_read_only && !self.settings.current().read_only && self.block.transaction.is_some() {
            let message = "transaction read-write mode must be set before any query";
            return Err(Error::new(SqlState::ActiveSqlTransaction, message));
        }
        Ok(())
    }

    async fn write(&mut self, write: &Write, parameters: Vec<Datum>) -> Result<String> {
        if self.settings.current().read_only {
            let message = format!("cannot execute {} in a read-only transaction", write.name());
            return Err(Error::new(SqlState::ReadOnlySqlTransaction, message));
        }
        let (tag, notices) = match write {
            Write::Define(definition) => self.define(definition).await?,
            _ => {
                let environment = self.environment(parameters);
                let transaction = entered(&mut self.block.transaction)?;
                let work = write.run(&self.runner, self.engine.memory(), transaction, environment);
                (self.interrupt.guard(work).await?, Vec::new())
            }
        };
        self.notify(notices);
        Ok(tag)
    }

    pub(super) fn environment(&mut self, parameters: Vec<Datum>) -> Environment {
        Environment {
            time_zone: self.time_zone().clone(),
            now: self.now(),
            parameters,
            session: None,
        }
    }
}

pub(super) fn entered(transaction: &mut Option<Transaction>) -> Result<&mut Transaction> {
    transaction.as_mut().ok_or_else(|| Error::internal("a statement ran outside a transaction"))
}
