//! The shares of the memory limit.

use bytesize::ByteSize;
use frazil_dataflow::Memory;
use frazil_types::{Error, Result, SqlState};

/// How the one memory limit is shared out. The rest is headroom: for epochs in flight, which hold
/// their input in several forms, and for sinks and connections.
#[derive(Clone, Copy, Debug)]
pub struct MemoryBudget(pub usize);

impl MemoryBudget {
    pub fn queries(self) -> usize {
        self.0 / 4
    }

    /// How much of a large statement is written at a time.
    pub fn piece(self) -> usize {
        self.0 / 128
    }

    /// How much a transaction, or a `COPY` before it, holds until it moves that to disk.
    pub fn held_writes(self) -> usize {
        self.0 / 16
    }

    /// Refuses rows that must all be in memory at once, if this many bytes are too many.
    pub fn check_gathered(self, bytes: usize) -> Result<()> {
        let most = self.0 / 8;
        if bytes <= most {
            return Ok(());
        }
        let message = format!("this statement may hold at most {} of rows", ByteSize(most as u64));
        Err(Error::new(SqlState::OutOfMemory, message)
            .with_detail(
                "RETURNING, ON CONFLICT, MERGE, a write in WITH, and writes to a table with a \
                 watermark or a retention need all of their rows in memory.",
            )
            .with_hint(
                "Take fewer at a time, or raise --memory-limit: this limit is an eighth of it.",
            ))
    }

    pub fn dataflows(self) -> Memory {
        // To exceed this fails a view for good, so a small limit must not make that likely.
        const LEAST_PENDING: usize = 256 << 20;
        Memory { caches: self.0 / 4, dose: self.0 / 64, pending: (self.0 / 4).max(LEAST_PENDING) }
    }

    pub fn rocksdb(self) -> usize {
        self.0 / 8
    }

    pub(super) fn epoch_input(self) -> usize {
        self.0 / 32
    }
}
