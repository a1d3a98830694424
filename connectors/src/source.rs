//! What the server asks of a source.
//!
//! A source stores nothing. It is a set of partitions, each a sequence of messages that can be
//! read again from any offset. The server commits offsets in the same write as the effects of the
//! messages before them, which is all that exactly-once reading takes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use frazil_types::{BATCH_ROWS, Batch, ChangeBatch, Column, Error, Result};
use serde::{Deserialize, Serialize};

/// For each partition, the offset of the next message. One that is not named is at its beginning.
///
/// A name that begins with `#` is no partition's. It is a note of the reader's, stored with them.
pub type Offsets = BTreeMap<String, i64>;

/// The note that is 1 amid rows that have no order in time, which a watermark must not cut through.
pub const UNORDERED: &str = "#unordered";

pub fn is_partition(name: &str) -> bool {
    !name.starts_with('#')
}

/// The partitions that one node of a cluster reads.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Share {
    pub number: u32,
    pub of: u32,
}

impl Share {
    pub const ALL: Self = Self { number: 0, of: 1 };

    pub(crate) fn has(self, partition: u32) -> bool {
        partition % self.of == self.number
    }
}

/// Whether each node can read some of a source's partitions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    Never,
    /// One reader takes them in an order, which several would lose.
    OutOfOrder,
    Freely,
}

/// Every method may block on the outside system, for a bounded time.
pub trait Source: Send + Sync {
    /// Checks that the outside system answers, and says where a source created now begins.
    fn start_offsets(&self) -> Result<Offsets>;

    /// The columns that its messages or files have, by their own schema.
    fn schema(&self) -> Result<Vec<Column>> {
        Err(no_schema())
    }

    /// Offsets that a reader will reach once it has read all that is there now.
    fn end_offsets(&self) -> Result<Offsets>;

    /// Reads on from `from` for ever, partitions that appear later included.
    fn follow(&self, from: &Offsets) -> Result<Box<dyn SourceReader>>;

    fn sharing(&self) -> Sharing {
        Sharing::Never
    }

    /// As `follow`, for only some partitions.
    fn follow_share(&self, _from: &Offsets, _share: Share) -> Result<Box<dyn SourceReader>> {
        Err(Error::internal("this source has one reader"))
    }

    /// Whether all between these offsets is still there to be read again.
    fn can_replay(&self, _from: &Offsets, _until: &Offsets) -> Result<bool> {
        Ok(true)
    }

    /// Reads again what an earlier reader has passed: of the partitions in `until`, whatever is
    /// still there from `from` up to, and not including, `until`.
    fn replay(&self, from: &Offsets, until: &Offsets) -> Result<Box<dyn SourceReader>>;
}

pub(crate) fn no_schema() -> Error {
    Error::unsupported("taking columns from an external schema")
        .with_hint("List the columns. Only Iceberg, CDC, Avro, Protobuf and Parquet need none.")
}

pub trait SourceReader: Send {
    /// Returns what has arrived, waiting up to `patience` if nothing has. After an error the
    /// server drops the reader, and later opens another at the offsets that it was last given.
    fn read(&mut self, patience: Duration) -> Result<Read>;
}

#[expect(clippy::large_enum_variant, reason = "nearly all are batches")]
pub enum Read {
    Batch(SourceBatch),
    /// The outside system is well, and has nothing new.
    Idle,
    /// A replay is complete.
    End,
}

/// The outcome of a run of messages: at most about `BATCH_ROWS` of them, or a few MiB.
#[derive(Default)]
pub struct SourceBatch {
    /// Every column of the source, for the messages that could be decoded.
    pub rows: Batch,
    /// Which rows delete the one with their key, if any do. Those have no other values.
    pub deletes: Option<BooleanArray>,
    /// The partitions of the rows, as runs in their order.
    pub origins: Vec<Origin>,
    /// The offset of each row's message.
    pub row_offsets: Vec<i64>,
    /// Each row's message, as `bytea`, if the source was asked to keep them.
    pub payloads: Option<ArrayRef>,
    pub rejected: Vec<Rejected>,
    /// The new offset of each partition that moved.
    pub offsets: Offsets,
    /// Whether the source is known to hold less than a batch beyond this one.
    pub is_caught_up: bool,
    /// Set by the server, if this batch changes how far a watermark may go.
    pub event_times: Option<EventTimes>,
    /// Set by the server, if another node has read it. Then `rows` has only what a watermark needs.
    pub parked: Option<Box<dyn Parked>>,
}

/// Rows that wait on the node that decoded them.
pub trait Parked: Send + Sync {
    fn bytes(&self) -> usize;

    /// Has that node give them to its workers, in the open epoch.
    fn feed(&self) -> Result<()>;
}

/// Values of a watermark's expression, as integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventTimes {
    /// How far the slowest partition that is not idle has come. `None` if one has yet to speak.
    pub limit: Option<i64>,
    /// How far the fastest has.
    pub highest: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub partition: String,
    pub rows: Range<usize>,
}

impl SourceBatch {
    /// Whether more is waiting in its source. Few sources can tell, and a large batch suggests it.
    pub fn is_from_backlog(&self) -> bool {
        self.rows.len() >= BATCH_ROWS / 4 && !self.is_caught_up
    }

    pub fn changes(&self) -> ChangeBatch {
        let Some(deletes) = &self.deletes else { return ChangeBatch::inserts(self.rows.clone()) };
        let weights = deletes.values().iter().map(|is_delete| if is_delete { -1 } else { 1 });
        ChangeBatch::new(self.rows.clone(), Vec::from_iter(weights))
    }

    /// Moves rows to `rejected`, each for the first of its errors.
    pub fn reject(&mut self, mut rows: Vec<(usize, Error)>) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        rows.sort_by_key(|(row, _)| *row);
        rows.dedup_by_key(|(row, _)| *row);
        let mut keep = vec![true; self.rows.len()];
        for (row, error) in rows {
            keep[row] = false;
            let origin = &self.origins[self.origins.partition_point(|run| run.rows.end <= row)];
            self.rejected.push(Rejected {
                partition: origin.partition.clone(),
                offset: self.row_offsets[row],
                payload: self
                    .payloads
                    .as_ref()
                    .map(|payloads| payloads.as_binary::<i32>().value(row).to_vec()),
                reason: error.to_string(),
                is_gap: false,
            });
        }
        self.retain(keep)
    }

    /// Keeps the rows for which `keep` is true.
    pub fn retain(&mut self, keep: Vec<bool>) -> Result<()> {
        let mut kept = 0;
        for Origin { rows, .. } in &mut self.origins {
            let count = keep[rows.clone()].iter().filter(|keep| **keep).count();
            *rows = kept..kept + count;
            kept += count;
        }
        self.origins.retain(|origin| !origin.rows.is_empty());
        let mut flags = keep.iter();
        self.row_offsets.retain(|_| flags.next() == Some(&true));
        let keep = BooleanArray::from(keep);
        self.rows = self.rows.filter(&keep)?;
        if let Some(deletes) = &mut self.deletes {
            *deletes = arrow::compute::filter(deletes, &keep)?.as_boolean().clone();
        }
        if let Some(payloads) = &mut self.payloads {
            *payloads = arrow::compute::filter(payloads, &keep)?;
        }
        Ok(())
    }

    /// Keeps the first `at` rows, with offsets that end just before the rest, and gives the rest.
    pub fn split_off(&mut self, at: usize) -> Option<Self> {
        let left = self.rows.len().checked_sub(at).filter(|&it| it > 0 && self.parked.is_none())?;
        let mut rest = Self {
            rows: self.rows.slice(at, left),
            row_offsets: self.row_offsets.split_off(at),
            event_times: self.event_times.take(),
            deletes: self.deletes.as_ref().map(|deletes| deletes.slice(at, left)),
            payloads: self.payloads.as_ref().map(|payloads| payloads.slice(at, left)),
            ..Self::default()
        };
        self.rows = self.rows.slice(0, at);
        self.deletes = self.deletes.take().map(|deletes| deletes.slice(0, at));
        self.payloads = self.payloads.take().map(|payloads| payloads.slice(0, at));
        let mut cuts = Offsets::new();
        for Origin { partition, rows } in self.origins.iter_mut().filter(|run| run.rows.end > at) {
            let moved = rows.start.max(at) - at..rows.end - at;
            cuts.entry(partition.clone()).or_insert(rest.row_offsets[moved.start]);
            rest.origins.push(Origin { partition: partition.clone(), rows: moved });
            rows.end = at;
        }
        self.origins.retain(|origin| !origin.rows.is_empty());
        let is_later =
            |bad: &mut Rejected| cuts.get(&bad.partition).is_some_and(|cut| bad.offset > *cut);
        rest.rejected = self.rejected.extract_if(.., is_later).collect();
        for (partition, cut) in cuts {
            rest.offsets
                .extend(self.offsets.insert(partition.clone(), cut).map(|end| (partition, end)));
        }
        Some(rest)
    }
}

/// A message that gave no row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejected {
    pub partition: String,
    pub offset: i64,
    pub payload: Option<Vec<u8>>,
    pub reason: String,
    /// Whether it stands for messages that were deleted before this reader came to them.
    pub is_gap: bool,
}
