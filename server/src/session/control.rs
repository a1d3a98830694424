//! Runs the statements that concern the session, and what is running.

use frazil_planner::catalog::{Power, SystemTable};
use frazil_planner::statement::{Activity, Control, Discarded};
use frazil_types::{Column, Error, Result, SqlState, SqlType};

use super::portal::Portal;
use super::settings::show_columns;
use super::{Cursor, Outcome, Session, Signal, jobs, processes, signal};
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
                    if name.eq_ignore_ascii_case("rw_implicit_flush")
                        && !*local
                        && self.settings.get(name)? == "on"
                    {
                        self.leave_unused_block();
                    }
                }
                "SET"
            }
            Control::Reset(name) => self.settings.reset(name).map(|()| "RESET")?,
            Control::AlterSystem(name, value) => {
                self.alter_system(name, value.as_deref()).await.map(|()| "ALTER SYSTEM")?
            }
            Control::Show(name) => {
                let (columns, rows) = (show_columns(name)?, self.settings.show(name)?);
                return Ok(Outcome::Rows(Cursor::of_batch("SHOW", &columns, rows)));
            }
            Control::Deallocate(name) => self.deallocate(name.as_deref())?,
            Control::Fetch(name, distance, timeout) => {
                return self.fetch_from(name, *distance, *timeout).await.map(Outcome::Rows);
            }
            Control::Move(name, distance) => {
                let rows = self.fetch_from(name, *distance, None).await?;
                return Ok(Outcome::Done(format!("MOVE {}", self.skip(rows).await?)));
            }
            Control::Close(name) => self.portals.close(name.as_deref())?,
            Control::Discard(what) => self.discard(*what, ends_block).await?,
            // No session can be listening.
            Control::Unlisten => "UNLISTEN",
            Control::List(activity) => {
                self.commit_implicit_writes().await?;
                let rows = match activity {
                    Activity::Cluster => {
                        let catalog = self.engine.catalog();
                        catalog
                            .rights(self.role())
                            .require_power(Power::Monitor, "see the nodes")?;
                        self.engine.node_rows().await?
                    }
                    Activity::Jobs => self.job_rows()?,
                    Activity::Processes => processes::rows(&self.engine.catalog(), self.role()),
                    Activity::Cursors => self.portals.rows(false),
                    Activity::SubscriptionCursors => self.portals.rows(true),
                };
                return Cursor::of_rows("SHOW", &activity_columns(*activity), rows)
                    .map(Outcome::Rows);
            }
            Control::CancelJobs(ids) => {
                let rows = self.cancel_jobs(ids).await?;
                return Cursor::of_rows(
                    "CANCEL JOBS",
                    &text_columns(jobs::CANCELLED_HEADINGS),
                    rows,
                )
                .map(Outcome::Rows);
            }
            Control::Kill(id) => {
                if !signal(*id, Signal::Cancel, &self.catalog().rights(self.role()))? {
                    return Err(Error::new(
                        SqlState::UndefinedObject,
                        format!("session {id} does not exist"),
                    ));
                }
                "KILL"
            }
            Control::Flush => {
                self.interrupt.guard(self.engine.flush_into_tables()).await.map(|()| "FLUSH")?
            }
        };
        Ok(Outcome::Done(tag.to_owned()))
    }

    /// `None` if it gives no rows.
    pub(super) fn control_columns(&self, control: &Control) -> Result<Option<Vec<Column>>> {
        Ok(match control {
            Control::Show(name) => Some(show_columns(name)?),
            Control::Fetch(name, ..) => {
                self.portals.get(name).and_then(Portal::columns).map(<[_]>::to_vec)
            }
            Control::List(activity) => Some(activity_columns(*activity)),
            Control::CancelJobs(_) => Some(text_columns(jobs::CANCELLED_HEADINGS)),
            _ => None,
        })
    }

    pub(super) fn set(&mut self, name: &str, value: Option<&str>, local: bool) -> Result<()> {
        let was_read_only = self.settings.current().read_only;
        if name.eq_ignore_ascii_case("session_authorization") {
            self.catalog().acting_role(self.backend.user, value)?;
        }
        self.settings.set(name, value, local)?;
        if name.eq_ignore_ascii_case("role") {
            self.check_role()?;
        }
        if was_read_only && !self.settings.current().read_only && self.block.transaction.is_some() {
            let message = "transaction read-write mode must be set before any query";
            return Err(Error::new(SqlState::ActiveSqlTransaction, message));
        }
        Ok(())
    }

    pub(super) fn check_role(&self) -> Result<()> {
        let values = self.settings.current();
        self.catalog().acting_role(self.backend.user, values.role.as_deref()).map(drop)
    }

    async fn discard(&mut self, what: Discarded, ends_block: bool) -> Result<&'static str> {
        Ok(match what {
            Discarded::All if !ends_block || self.block.transaction.is_some() => {
                let message = "DISCARD ALL cannot run inside a transaction block";
                return Err(Error::new(SqlState::ActiveSqlTransaction, message));
            }
            Discarded::All => {
                self.portals.close(None)?;
                self.settings.reset("all").and(self.settings.reset("role"))?;
                self.deallocate(None)?;
                self.drop_temporary(|_| true).await?;
                self.backend.release_locks(false);
                self.backend.forget_sequences();
                "DISCARD ALL"
            }
            Discarded::Sequences => {
                self.backend.forget_sequences();
                "DISCARD SEQUENCES"
            }
            // No plan is ever stale.
            Discarded::Plans => "DISCARD PLANS",
            Discarded::Temporary => self.drop_temporary(|_| true).await.map(|()| "DISCARD TEMP")?,
        })
    }
}

fn activity_columns(activity: Activity) -> Vec<Column> {
    text_columns(match activity {
        Activity::Cluster => return SystemTable::Nodes.columns(),
        Activity::Jobs => jobs::HEADINGS,
        Activity::Processes => processes::HEADINGS,
        Activity::Cursors => &["Name"],
        Activity::SubscriptionCursors => &["Name", "Subscription"],
    })
}

fn text_columns(headings: &[&str]) -> Vec<Column> {
    headings.iter().map(|heading| Column::new(*heading, SqlType::Text)).collect()
}
