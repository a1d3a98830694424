//! A transaction that writes more than memory should hold.
//!
//! Its runs and its changes move to temporary files as it goes, and it still reads its own writes.
//! At the commit the runs become table files, which RocksDB takes in with the rest of the epoch, all
//! at once. No one else can read those before, so it keeps the writer until then.

use frazil_planner::catalog::Object;
use frazil_storage::{RunStack, WriteSet};
use frazil_types::Result;

use super::Transaction;
use crate::engine::blocking;
use crate::engine::spool::{Held, size_of_rows};

/// Whether a table's changes must stay in memory, to move its watermark or its expiry at the commit.
pub(super) fn is_timed(table: &Object) -> bool {
    table.watermark_rule().is_some() || table.row_retention().is_some()
}

impl Transaction {
    /// About how many bytes of rows a statement should write to this table at a time, if it may
    /// write them in pieces.
    pub fn piece_bytes(&self, table: &Object) -> Option<usize> {
        (!is_timed(table)).then(|| self.memory().piece())
    }

    /// Moves what it has written to disk, if that is much.
    pub(in crate::engine) fn make_room(&mut self) -> Result<()> {
        if self.written_bytes <= self.memory().held_writes() {
            return Ok(());
        }
        let mut kept = 0;
        for (table, held) in &mut self.changes {
            let Held::Memory(changes) = held else { continue };
            match self.catalog.get(*table).is_some_and(|table| is_timed(table)) {
                true => kept += size_of_rows(changes.rows())?,
                false => *held = self.spool.put(changes)?,
            }
        }
        self.memory().check_gathered(kept)?;
        if self.runs.bytes_in_memory() > 0 {
            self.runs.spill(self.engine.store().scratch())?;
            self.state = self.snapshot.state.with_stack(&self.runs);
        }
        self.written_bytes = 0;
        Ok(())
    }

    /// Takes all its runs as files, if any have spilled. It must hold the writer.
    pub(super) async fn take_spilled(&mut self) -> Result<WriteSet> {
        if !self.runs.has_spilled() {
            return Ok(WriteSet::default());
        }
        // In one epoch, files count as older than runs.
        self.engine.flush().await?;
        let runs: RunStack = std::mem::take(&mut self.runs);
        let scratch = self.engine.store().scratch().clone();
        blocking(move || runs.to_writes(&scratch)).await
    }
}
