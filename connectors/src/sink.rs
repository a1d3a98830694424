//! What the server asks of a sink.
//!
//! Each epoch's commit appends the sink's changes to its outbox. Behind the epoch loop, the server
//! offers the outbox to the sink, then trims it and saves the sink's own state in one write. A
//! crash between the two offers the same epochs again, perhaps with more, so an exactly-once sink
//! asks the outside system how far it got.

use std::time::Duration;

use async_trait::async_trait;
use frazil_types::{Batch, ChangeBatch, Column, Epoch, Error, Notice, Result, SqlState};
use serde::{Deserialize, Serialize};

use crate::{Format, Options};

/// The option that makes a sink's first delivery replace all that the outside system holds.
pub const RESYNC_OPTION: &str = "resync";

/// What a sink is made from.
#[derive(Clone, Debug)]
pub struct SinkSpec {
    pub schema: String,
    pub name: String,
    pub id: u32,
    /// Random, and fixed at `CREATE SINK`: it tells this sink from one of another data directory.
    pub incarnation: String,
    pub columns: Vec<Column>,
    /// Columns that the planner has proved unique, with NULL equal to NULL.
    pub key: Option<Vec<usize>>,
    /// Whether the input never retracts a row.
    pub append_only: bool,
    /// The server's, in bytes. A sink holds only a small part of it at a time.
    pub memory_limit: usize,
    pub options: Options,
    pub format: Option<Format>,
    pub crew: Option<std::sync::Arc<dyn crate::Crew>>,
    /// `None` on a single server.
    pub term: Option<Term>,
}

/// A cluster from one rebuild to the next. It replaces the same cluster with fewer rebuilds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Term {
    pub cluster: String,
    pub rebuilds: u64,
}

#[async_trait]
pub trait Sink: Send {
    /// For `CREATE SINK` alone: checks the outside system, and makes what the sink needs there.
    async fn prepare(&mut self) -> Result<Vec<Notice>> {
        Ok(Vec::new())
    }

    /// Whether the rows that the input has at `CREATE SINK` are left out.
    fn skips_existing_rows(&self) -> bool {
        false
    }

    /// How long changes should gather between deliveries.
    fn interval(&self) -> Duration;

    /// How many bytes may wait for delivery before the sink's sources do, if not the default.
    fn outbox_limit(&self) -> Option<u64> {
        None
    }

    /// Delivers the outbox, or a prefix of it that ends with an epoch. After any error the server
    /// shows it in `frazil.sinks`, waits, and calls again with the state as last saved. The future
    /// may be dropped at any point.
    async fn deliver(&mut self, outbox: &dyn Outbox) -> Result<Delivery>;

    /// Whether [`Sink::upkeep`] should be called now.
    fn needs_upkeep(&self) -> bool {
        false
    }

    /// Whether a leader that has been replaced may still be able to commit. Then the next turn of
    /// upkeep only shuts that one out, and even a paused sink takes it.
    fn needs_fence(&self) -> bool {
        false
    }

    /// Has the next turns of upkeep do this much, whether or not it is needed.
    fn begin_vacuum(&mut self, _vacuum: Vacuum) -> Result<()> {
        Err(not_iceberg("VACUUM"))
    }

    /// Takes one short turn at tidying the outside system, between deliveries. A vacuum ends with
    /// the first turn that returns true, or fails.
    async fn upkeep(&mut self, _outbox: &dyn Outbox) -> Result<bool> {
        Ok(true)
    }

    /// How many changes it has taken since it was opened, if it counts them.
    fn changes_taken(&self) -> Option<u64> {
        None
    }

    /// The live files of the outside table, as last seen.
    fn files(&self) -> Option<FileCounts> {
        None
    }

    /// Begins to compare what has been delivered with what the sink's query gives.
    async fn check(&mut self, _outbox: &dyn Outbox) -> Result<Box<dyn SinkCheck>> {
        Err(not_iceberg("VERIFY SINK"))
    }
}

fn not_iceberg(statement: &str) -> Error {
    Error::new(SqlState::WrongObjectType, format!("{statement} needs an Iceberg sink"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vacuum {
    Expire,
    CompactAndExpire,
}

#[derive(Clone, Copy, Debug)]
pub struct FileCounts {
    pub data_files: u64,
    pub delete_files: u64,
    pub snapshots: u64,
}

/// A comparison of the outside table, as it was at one moment, with the rows that it should hold.
#[async_trait]
pub trait SinkCheck: Send {
    /// Takes some of the query's rows.
    fn expect(&mut self, rows: &Batch) -> Result<()>;

    async fn finish(self: Box<Self>) -> Result<Vec<Difference>>;
}

#[derive(Debug)]
pub struct Difference {
    /// As a row value prints.
    pub row: String,
    /// How many copies the outside table lacks, or if negative has too many.
    pub copies: i64,
}

/// A sink's undelivered changes and its own state, as of one commit.
#[async_trait]
pub trait Outbox: Send + Sync {
    /// The last epoch on offer.
    fn through(&self) -> Epoch;

    /// The changes in epoch order. Those of one epoch have no order, and equal rows are summed
    /// unless the input is append-only.
    fn changes(&self) -> Box<dyn Iterator<Item = Result<(Epoch, ChangeBatch)>> + Send + '_>;

    fn state(&self, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// The entries of the state whose keys begin with `prefix`, in order.
    fn scan_state(&self, prefix: &[u8]) -> Result<Vec<StateEntry>>;

    /// The snapshots of the outside table that readers are using, and that must not expire.
    fn pinned(&self) -> Result<Vec<i64>> {
        Ok(Vec::new())
    }

    /// Changes the state at once, atomically and durably, and trims nothing. Later reads see it.
    async fn save(&self, changes: Vec<StateChange>) -> Result<()>;

    /// Waits until no lost disk can take back the changes on offer, or the state so far. A sink whose
    /// state is about a commit calls this just before that. For the others the server does.
    async fn secure(&self) -> Result<()>;
}

pub type StateEntry = (Vec<u8>, Vec<u8>);

/// A key of a sink's state and its new value; `None` deletes. The last change to a key wins.
pub type StateChange = (Vec<u8>, Option<Vec<u8>>);

/// What the server writes, atomically, after a delivery.
#[derive(Debug, Default)]
pub struct Delivery {
    /// The outside system now holds every change up to this epoch. If that is short of the
    /// offer, the server calls again at once.
    pub through: Epoch,
    pub state: Vec<StateChange>,
    /// Values that the outside system could not hold, for `frazil.view_errors`.
    pub errors: Vec<Error>,
}
