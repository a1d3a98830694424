//! Transaction blocks.
//!
//! A session is always in one: implicit until `BEGIN`, and ended by the caller's next
//! [`Session::sync`]. The block takes its snapshot at the first statement that touches the
//! database, and may fail to commit with 40001. A write that is its block's only such statement
//! waits its turn instead, and cannot.
//!
//! Views follow commits. So that a client always reads its own writes, an implicit block commits
//! what it has written before it reads anything but tables. There it departs from Postgres: a
//! later error does not undo those writes.

use std::sync::Arc;

use frazil_planner::catalog::{Catalog, Object};
use frazil_types::{Error, Result, SqlState, now_micros};

use super::{Prepared, Session};
use crate::engine::Transaction;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Status {
    #[default]
    Implicit,
    Explicit,
    /// Explicit, and rolled back by an error. It waits for `COMMIT` or `ROLLBACK`.
    Failed,
}

#[derive(Default)]
pub(super) struct Block {
    number: u64,
    status: Status,
    /// The value of `now()`, from when it is first needed.
    started_at: Option<i64>,
    pub transaction: Option<Transaction>,
}

impl Session {
    pub fn status(&self) -> Status {
        self.block.status
    }

    /// Changes whenever a block ends.
    pub fn block_number(&self) -> u64 {
        self.block.number
    }

    /// Commits the block if it is implicit.
    pub async fn sync(&mut self) -> Result<()> {
        match self.block.status {
            Status::Implicit => self.commit_block().await,
            Status::Explicit | Status::Failed => Ok(()),
        }
    }

    /// Rolls back after an error.
    pub fn fail(&mut self) {
        if self.block.status == Status::Implicit {
            return self.roll_back_block();
        }
        self.block.status = Status::Failed;
        self.block.transaction = None;
        self.settings.roll_back();
    }

    pub fn refuse_if_failed(&self) -> Result<()> {
        let message =
            "current transaction is aborted, commands ignored until end of transaction block";
        match self.block.status {
            Status::Failed => Err(Error::new(SqlState::InFailedSqlTransaction, message)),
            Status::Implicit | Status::Explicit => Ok(()),
        }
    }

    /// Runs `BEGIN`. What an implicit block has done so far becomes part of the explicit one.
    pub(super) fn begin(&mut self, read_only: Option<bool>) -> Result<&'static str> {
        if self.block.status == Status::Explicit {
            let message = "there is already a transaction in progress";
            self.warn(Error::new(SqlState::ActiveSqlTransaction, message));
        }
        self.block.status = Status::Explicit;
        self.now();
        if let Some(read_only) = read_only {
            self.set("transaction_read_only", Some(&read_only.to_string()), true)?;
        }
        Ok("BEGIN")
    }

    /// Runs `COMMIT`, and gives its tag.
    pub(super) async fn commit(&mut self) -> Result<&'static str> {
        if self.block.status == Status::Failed {
            return Ok(self.roll_back());
        }
        self.warn_if_implicit();
        self.commit_block().await?;
        Ok("COMMIT")
    }

    /// Runs `ROLLBACK`, and gives its tag.
    pub(super) fn roll_back(&mut self) -> &'static str {
        self.warn_if_implicit();
        self.roll_back_block();
        "ROLLBACK"
    }

    pub(super) fn now(&mut self) -> i64 {
        *self.block.started_at.get_or_insert_with(now_micros)
    }

    pub(super) fn catalog(&self) -> Arc<Catalog> {
        match &self.block.transaction {
            Some(transaction) => transaction.catalog().clone(),
            None => self.engine.catalog(),
        }
    }

    /// Gives the block the transaction that `prepared` needs, if any, and fits the plan to that
    /// transaction's catalog. `final_write` says that it is a write which ends an implicit block.
    pub(super) async fn enter(&mut self, prepared: &mut Prepared, final_write: bool) -> Result<()> {
        self.refresh(prepared)?;
        while let Some(reads) = prepared.command().reads() {
            if self.block.status == Status::Implicit
                && reads.iter().any(|object| object.follows_commits())
                && let Some(written) = self.block.transaction.take_if(|open| open.has_writes())
            {
                written.commit().await?;
            }
            if self.block.transaction.is_some() {
                break;
            }
            self.block.transaction = Some(match final_write {
                true => self.interrupt.guard(self.engine.begin_exclusive(&reads)).await?,
                false => self.engine.begin(),
            });
            self.refresh(prepared)?;
            if same_objects(&reads, &prepared.command().reads().unwrap_or_default()) {
                break;
            }
            // A name came to mean another object, which this turn did not wait for.
            self.block.transaction = None;
        }
        Ok(())
    }

    async fn commit_block(&mut self) -> Result<()> {
        if let Some(transaction) = self.end_block() {
            transaction.commit().await.inspect_err(|_| self.settings.roll_back())?;
        }
        self.settings.commit();
        Ok(())
    }

    fn roll_back_block(&mut self) {
        self.end_block();
        self.settings.roll_back();
    }

    fn end_block(&mut self) -> Option<Transaction> {
        let next = Block { number: self.block.number + 1, ..Block::default() };
        std::mem::replace(&mut self.block, next).transaction
    }

    fn warn_if_implicit(&mut self) {
        if self.block.status == Status::Implicit {
            let message = "there is no transaction in progress";
            self.warn(Error::new(SqlState::NoActiveSqlTransaction, message));
        }
    }
}

fn same_objects(left: &[Arc<Object>], right: &[Arc<Object>]) -> bool {
    left.iter().map(|object| object.id).eq(right.iter().map(|object| object.id))
}
