//! Points in an explicit block that it can go back to: its writes, settings and open portals.

use frazil_types::{Error, Result, SqlState};

use super::settings::OpenValues;
use super::{Session, Status};
use crate::engine::Savepoint;

pub(super) struct NamedSavepoint {
    name: String,
    settings: OpenValues,
    portals: u64,
    /// `None` for as long as the block has no transaction.
    pub writes: Option<Savepoint>,
}

impl Session {
    pub(super) fn add_savepoint(&mut self, name: &str) -> Result<()> {
        self.require_block("SAVEPOINT")?;
        self.block.savepoints.push(NamedSavepoint {
            name: name.to_owned(),
            settings: self.settings.savepoint(),
            portals: self.portals.mark(),
            writes: self.block.transaction.as_ref().map(|open| open.savepoint()),
        });
        Ok(())
    }

    pub(super) fn release_savepoint(&mut self, name: &str) -> Result<()> {
        let at = self.find_savepoint("RELEASE SAVEPOINT", name)?;
        self.block.savepoints.truncate(at);
        Ok(())
    }

    /// The savepoint stays, and a failed block may go on.
    pub(super) fn roll_back_to(&mut self, name: &str) -> Result<()> {
        let at = self.find_savepoint("ROLLBACK TO SAVEPOINT", name)?;
        self.block.savepoints.truncate(at + 1);
        if let Some(mark) = self.undo_to_last_savepoint() {
            self.portals.close_since(mark);
        }
        self.block.status = Status::Explicit;
        Ok(())
    }

    /// Undoes writes and settings, if there is a savepoint, and gives its mark among the portals.
    pub(super) fn undo_to_last_savepoint(&mut self) -> Option<u64> {
        let savepoint = self.block.savepoints.last()?;
        self.settings.roll_back_to(&savepoint.settings);
        if let (Some(transaction), Some(writes)) = (&mut self.block.transaction, &savepoint.writes)
        {
            transaction.roll_back_to(writes);
        }
        Some(savepoint.portals)
    }

    /// The newest of that name.
    fn find_savepoint(&self, statement: &str, name: &str) -> Result<usize> {
        self.require_block(statement)?;
        self.block.savepoints.iter().rposition(|savepoint| savepoint.name == name).ok_or_else(
            || {
                Error::new(
                    SqlState::InvalidSavepoint,
                    format!("savepoint \"{name}\" does not exist"),
                )
            },
        )
    }
}
