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
use std::time::Duration;

use frazil_planner::catalog::{Catalog, Object, ObjectKind};
use frazil_types::{Error, Result, SqlState, now_micros};

use super::define::Aftermath;
use super::savepoint::NamedSavepoint;
use super::{Prepared, Session};
use crate::engine::{NewViews, Transaction};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Status {
    #[default]
    Implicit,
    Explicit,
    /// Explicit, and rolled back by an error. It waits for `COMMIT`, `ROLLBACK` or `ROLLBACK TO`.
    Failed,
}

#[derive(Default)]
pub(super) struct Block {
    pub status: Status,
    /// The value of `now()`, from when it is first needed.
    started_at: Option<i64>,
    pub transaction: Option<Transaction>,
    /// Oldest first.
    pub savepoints: Vec<NamedSavepoint>,
    pub aftermath: Aftermath,
    /// Marks the portals that earlier blocks have left.
    portals: u64,
    /// Its mode when it failed, which the rollback of its settings has lost.
    was_read_only: bool,
    /// Whether it has read or written any relation.
    has_touched_rows: bool,
    has_locked: bool,
}

impl Session {
    pub fn status(&self) -> Status {
        self.block.status
    }

    /// Commits the block if it is implicit.
    pub async fn sync(&mut self) -> Result<()> {
        if self.block.status == Status::Implicit {
            self.commit_block().await?;
        }
        self.listing.show(None);
        Ok(())
    }

    /// Rolls back after an error.
    pub fn fail(&mut self) {
        self.listing.show(None);
        if self.block.status == Status::Implicit {
            return self.roll_back_block();
        }
        self.block.status = Status::Failed;
        if self.undo_to_last_savepoint().is_none() {
            self.block.was_read_only |= self.settings.current().read_only;
            self.block.transaction = None;
            self.settings.roll_back();
        }
    }

    pub(super) fn require_block(&self, statement: &str) -> Result<()> {
        if self.block.status == Status::Implicit {
            let message = format!("{statement} can only be used in transaction blocks");
            return Err(Error::new(SqlState::NoActiveSqlTransaction, message));
        }
        Ok(())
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
    pub(super) fn begin(&mut self, read_only: Option<bool>) -> Result<()> {
        if self.block.status == Status::Explicit {
            let message = "there is already a transaction in progress";
            self.warn(Error::new(SqlState::ActiveSqlTransaction, message));
        }
        self.block.status = Status::Explicit;
        self.now();
        if let Some(read_only) = read_only {
            self.set("transaction_read_only", Some(&read_only.to_string()), true)?;
        }
        Ok(())
    }

    /// For a client whose first word in a block is `SET rw_implicit_flush = on`. That is how dbt
    /// starts, and it never commits: RisingWave ignores the `BEGIN` that its driver has sent.
    pub(super) fn leave_unused_block(&mut self) {
        let is_unused = self.block.transaction.is_none() && self.block.savepoints.is_empty();
        if self.block.status == Status::Explicit && is_unused && !self.settings.current().read_only
        {
            self.block.status = Status::Implicit;
            let message = "rw_implicit_flush has ended the transaction block";
            self.warn(
                Error::new(SqlState::NoActiveSqlTransaction, message)
                    .with_detail("Until the next BEGIN, each statement commits by itself.")
                    .with_hint("To keep a transaction, set it before BEGIN, or not at all."),
            );
        }
    }

    /// Runs `COMMIT` or `ROLLBACK`, and gives its tag. `chain` starts a like block at once.
    pub(super) async fn end(&mut self, commits: bool, chain: bool) -> Result<&'static str> {
        if chain {
            self.require_block(if commits { "COMMIT AND CHAIN" } else { "ROLLBACK AND CHAIN" })?;
        }
        self.warn_if_implicit();
        let read_only = self.settings.current().read_only || self.block.was_read_only;
        let tag = if commits && self.block.status != Status::Failed {
            self.commit_block().await?;
            "COMMIT"
        } else {
            self.roll_back_block();
            "ROLLBACK"
        };
        if chain {
            self.begin(Some(read_only))?;
        }
        Ok(tag)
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
        self.renew_after_lock();
        self.refresh(prepared)?;
        while let Some(reads) = prepared.command().reads() {
            self.block.has_touched_rows |= !reads.is_empty() || prepared.command().writes();
            if reads.iter().any(|object| object.kind == ObjectKind::Catalog) {
                *self.backend.cursors.lock() = self.portals.listed();
                *self.backend.statements.lock() = self.listed_statements();
            }
            let has_writes = self.block.transaction.as_ref().is_some_and(Transaction::has_writes);
            if has_writes && reads.iter().any(|object| object.follows_commits()) {
                Box::pin(self.commit_implicit_writes()).await?;
            }
            let reads_lake = reads.iter().any(|object| object.is_read_from_lake());
            let reads_only_lake = reads_lake && Box::pin(self.load_lake_tables(&reads)).await?;
            if self.block.transaction.is_some() {
                break;
            }
            self.open_transaction(&reads, final_write && !reads_only_lake).await?;
            self.refresh(prepared)?;
            if same_objects(&reads, &prepared.command().reads().unwrap_or_default()) {
                break;
            }
            // A name came to mean another object, which this turn did not wait for.
            self.block.transaction = None;
        }
        Ok(())
    }

    /// A block that begins with an advisory lock must see what the lock's last holder wrote, so it
    /// gives up the snapshot that it took before it waited.
    fn renew_after_lock(&mut self) {
        if self.backend.take_has_locked() {
            self.block.has_locked = true;
            self.block
                .transaction
                .take_if(|open| !self.block.has_touched_rows && !open.has_writes());
        }
    }

    /// For a statement that sees only what is committed, and must see the client's own writes.
    pub(super) async fn commit_implicit_writes(&mut self) -> Result<()> {
        if self.block.status == Status::Implicit
            && let Some(written) = self.block.transaction.take_if(|open| open.has_writes())
        {
            let aftermath = std::mem::take(&mut self.block.aftermath);
            let in_background = self.settings.current().background_ddl;
            let views = self.commit(written).await?;
            self.wait_for((!in_background).then_some(views), aftermath).await?;
        }
        Ok(())
    }

    /// An exclusive one waits for the writer's turn, and has seen every write to `reads`.
    pub(super) async fn open_transaction(
        &mut self,
        reads: &[Arc<Object>],
        exclusive: bool,
    ) -> Result<()> {
        let transaction = match exclusive {
            true => {
                let turn = self.engine.begin_exclusive(reads);
                self.interrupt.guard(within(self.settings.current().lock_timeout, turn)).await?
            }
            false => self.engine.begin(),
        };
        for savepoint in &mut self.block.savepoints {
            savepoint.writes = Some(transaction.savepoint());
        }
        self.block.transaction = Some(transaction);
        Ok(())
    }

    async fn commit_block(&mut self) -> Result<()> {
        let ends_here =
            |object: &Object| object.as_table().is_some_and(|table| table.drops_at_commit);
        self.drop_temporary(ends_here).await.inspect_err(|_| self.roll_back_block())?;
        let transaction = self.block.transaction.take();
        // A number that the client has read must not be handed out again after a crash.
        if self.backend.take_moved_sequence()
            && !transaction.as_ref().is_some_and(Transaction::has_writes)
        {
            self.engine.flush().await.inspect_err(|_| self.roll_back_block())?;
        }
        let aftermath = std::mem::take(&mut self.block.aftermath);
        let in_background = self.settings.current().background_ddl;
        let loading = match transaction {
            Some(open) => Some(self.commit(open).await.inspect_err(|_| self.roll_back_block())?),
            None => None,
        };
        self.settings.commit();
        self.end_block();
        self.wait_for(loading.filter(|_| !in_background), aftermath).await
    }

    pub(super) async fn commit(&mut self, transaction: Transaction) -> Result<NewViews> {
        let disk = self.engine.disk();
        if transaction.takes_room() {
            disk.check_room()?;
        }
        let mut views = tokio::select! {
            biased;
            views = transaction.commit() => views?,
            error = disk.stall() => return Err(error),
        };
        views.take_warnings().into_iter().for_each(|warning| self.warn(warning));
        Ok(views)
    }

    async fn wait_for(&mut self, views: Option<NewViews>, aftermath: Aftermath) -> Result<()> {
        let Some(views) = views.filter(|views| !views.is_empty()) else { return Ok(()) };
        Box::pin(self.await_load(views.loaded(), &aftermath.created)).await?;
        let catalog = self.engine.catalog();
        for sink in aftermath.delivering.iter().filter(|sink| catalog.get(sink.id).is_some()) {
            let delivered = self.interrupt.guard(Box::pin(self.engine.flush_sink(sink))).await;
            delivered.map_err(|error| sink.redact(error))?;
        }
        Ok(())
    }

    fn roll_back_block(&mut self) {
        self.portals.close_since(self.block.portals);
        self.settings.roll_back();
        self.end_block();
    }

    fn end_block(&mut self) {
        if self.backend.take_has_locked() || self.block.has_locked {
            self.backend.release_locks(true);
        }
        self.portals.close_unheld();
        self.runner.lake().forget();
        self.block = Block { portals: self.portals.mark(), ..Block::default() };
    }

    fn warn_if_implicit(&mut self) {
        if self.block.status == Status::Implicit {
            let message = "there is no transaction in progress";
            self.warn(Error::new(SqlState::NoActiveSqlTransaction, message));
        }
    }
}

async fn within<T>(limit: Option<Duration>, turn: impl Future<Output = Result<T>>) -> Result<T> {
    let Some(limit) = limit else { return turn.await };
    tokio::time::timeout(limit, turn).await.map_err(|_| {
        Error::new(SqlState::LockNotAvailable, "canceling statement due to lock timeout")
    })?
}

fn same_objects(left: &[Arc<Object>], right: &[Arc<Object>]) -> bool {
    left.iter().map(|object| object.id).eq(right.iter().map(|object| object.id))
}
