//! Runs the statements that concern only the session.

use frazil_planner::statement::{Control, Discarded};
use frazil_types::{Error, Result, SqlState};

use super::settings::show_columns;
use super::{Cursor, Outcome, Session};
use crate::introspection::SharedSettings;

impl Session {
    /// `ends_block` says that it is the last statement of an implicit block.
    pub(super) async fn control(&mut self, control: &Control, ends_block: bool) -> Result<Outcome> {
        let tag = match control {
            Control::Begin { read_only, tag } => self.begin(*read_only).map(|()| *tag)?,
            Control::Commit { chain } => self.end(true, *chain).await?,
            Control::Rollback { chain } => self.end(false, *chain).await?,
            Control::Savepoint(name) => self.add_savepoint(name).map(|()| "SAVEPOINT")?,
            Control::Release(name) => self.release_savepoint(name).map(|()| "RELEASE")?,
            Control::RollbackTo(name) => self.roll_back_to(name).map(|()| "ROLLBACK")?,
            Control::Set { values, local } => {
                if *local && ends_block {
                    let message = "SET LOCAL can only be used in transaction blocks";
                    self.warn(Error::new(SqlState::NoActiveSqlTransaction, message));
                }
                for (name, value) in values {
                    self.set(name, value.as_deref(), *local)?;
                }
                "SET"
            }
            Control::Reset(name) => self.settings.reset(name).map(|()| "RESET")?,
            Control::Show(name) => {
                let (columns, rows) = (show_columns(name)?, self.settings.show(name)?);
                return Ok(Outcome::Rows(Cursor::of_batch("SHOW", &columns, rows)));
            }
            Control::Deallocate(name) => self.deallocate(name.as_deref())?,
            Control::Fetch(name, distance) => {
                return self.fetch_from(name, *distance).await.map(Outcome::Rows);
            }
            Control::Move(name, distance) => {
                let rows = self.fetch_from(name, *distance).await?;
                return Ok(Outcome::Done(format!("MOVE {}", self.skip(rows).await?)));
            }
            Control::Close(name) => self.portals.close(name.as_deref())?,
            Control::Discard(what) => self.discard(*what, ends_block)?,
            // No session can be listening.
            Control::Unlisten => "UNLISTEN",
            Control::Flush => self.interrupt.guard(self.engine.flush()).await.map(|()| "FLUSH")?,
        };
        Ok(Outcome::Done(tag.to_owned()))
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

    fn discard(&mut self, what: Discarded, ends_block: bool) -> Result<&'static str> {
        Ok(match what {
            Discarded::All if !ends_block || self.block.transaction.is_some() => {
                let message = "DISCARD ALL cannot run inside a transaction block";
                return Err(Error::new(SqlState::ActiveSqlTransaction, message));
            }
            Discarded::All => {
                self.portals.close(None)?;
                self.settings.reset("all")?;
                self.deallocate(None)?;
                self.backend.forget_sequences();
                "DISCARD ALL"
            }
            Discarded::Sequences => {
                self.backend.forget_sequences();
                "DISCARD SEQUENCES"
            }
            // No plan is ever stale, and no table is temporary.
            Discarded::Plans => "DISCARD PLANS",
            Discarded::Temporary => "DISCARD TEMP",
        })
    }
}
