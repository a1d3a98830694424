//! What the server asks of a source.
//!
//! A source stores nothing. It is a set of partitions, each a sequence of messages that can be
//! read again from any offset. The server commits offsets in the same write as the effects of the
//! messages before them, which is all that exactly-once reading takes.

use std::collections::BTreeMap;
use std::time::Duration;

use frazil_types::{Batch, Result};

/// For each partition, the offset of the next message. One that is not named is at its beginning.
pub type Offsets = BTreeMap<String, i64>;

/// Every method may block on the outside system, for a bounded time.
pub trait Source: Send + Sync {
    /// Checks that the outside system answers, and says where a source created now begins.
    fn start_offsets(&self) -> Result<Offsets>;

    /// Offsets that a reader will reach once it has read all that is there now.
    fn end_offsets(&self) -> Result<Offsets>;

    /// Reads on from `from` for ever, partitions that appear later included.
    fn follow(&self, from: &Offsets) -> Result<Box<dyn SourceReader>>;

    /// Reads again what an earlier reader has passed: of the partitions in `until`, whatever is
    /// still there from `from` up to, and not including, `until`.
    fn replay(&self, from: &Offsets, until: &Offsets) -> Result<Box<dyn SourceReader>>;
}

pub trait SourceReader: Send {
    /// Returns what has arrived, waiting up to `patience` if nothing has. After an error the
    /// server drops the reader, and later opens another at the offsets that it was last given.
    fn read(&mut self, patience: Duration) -> Result<Read>;
}

pub enum Read {
    Batch(SourceBatch),
    /// The outside system is well, and has nothing new.
    Idle,
    /// A replay is complete.
    End,
}

/// The outcome of a run of messages: at most about `BATCH_ROWS` of them, or a few MiB.
pub struct SourceBatch {
    /// Every column of the source, for the messages that could be decoded.
    pub rows: Batch,
    pub rejected: Vec<Rejected>,
    /// The new offset of each partition that moved.
    pub offsets: Offsets,
}

/// A message that gave no row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejected {
    pub partition: String,
    pub offset: i64,
    pub payload: Option<Vec<u8>>,
    pub reason: String,
    /// Whether it stands for messages that were deleted before this reader came to them.
    pub is_gap: bool,
}
