//! What the server asks of a sink.
//!
//! Each epoch's commit appends the sink's changes to its outbox. Behind the epoch loop, the server
//! offers the outbox to the sink, then trims it and saves the sink's own state in one write. A
//! crash between the two offers the same epochs again, perhaps with more, so an exactly-once sink
//! asks the outside system how far it got.

use std::time::Duration;

use async_trait::async_trait;
use frazil_types::{ChangeBatch, Column, Epoch, Result};

use crate::Options;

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
    pub options: Options,
}

#[async_trait]
pub trait Sink: Send {
    /// How long changes should gather between deliveries.
    fn interval(&self) -> Duration;

    /// Delivers the outbox, or a prefix of it that ends with an epoch. After any error the server
    /// shows it in `frazil.sinks`, waits, and calls again with the state unchanged. The future
    /// may be dropped at any point.
    async fn deliver(&mut self, outbox: &dyn Outbox) -> Result<Delivery>;
}

/// A sink's undelivered changes and its own state, as of one commit.
pub trait Outbox: Send + Sync {
    /// The last epoch on offer.
    fn through(&self) -> Epoch;

    /// The changes in epoch order. Those of one epoch have no order, and equal rows are summed
    /// unless the input is append-only.
    fn changes(&self) -> Box<dyn Iterator<Item = Result<(Epoch, ChangeBatch)>> + Send + '_>;

    fn state(&self, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// The entries of the state whose keys begin with `prefix`, in order.
    fn scan_state(&self, prefix: &[u8])
    -> Box<dyn Iterator<Item = Result<StateEntry>> + Send + '_>;
}

pub type StateEntry = (Vec<u8>, Vec<u8>);

/// What the server writes, atomically, after a delivery.
#[derive(Debug, Default)]
pub struct Delivery {
    /// The outside system now holds every change up to this epoch. If that is short of the
    /// offer, the server calls again at once.
    pub through: Epoch,
    /// New values for the sink's state; `None` deletes. The last entry for a key wins.
    pub state: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    /// Values that the outside system could not hold, for `frazil.view_errors`.
    pub errors: Vec<frazil_types::Error>,
}
