//! The part of an outbox that one delivery is given, with the sink's own state.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use frazil_connectors::{Delivery, Outbox, StateChange, StateEntry};
use frazil_dataflow::layout;
use frazil_planner::catalog::ObjectId;
use frazil_storage::{KeyRange, Log, StateId, StateView, Visit, decode_chunk};
use frazil_types::{ChangeBatch, Epoch, Result};
use parking_lot::Mutex;

use crate::engine::Shared;
use crate::engine::records::OutboxProgress;
use crate::engine::request::Work;

/// A delivery takes whole epochs up to about this size, and that much starts one early.
pub const DELIVERY_BYTES: u64 = 64 << 20;
/// In a cluster with checkpoints, sinks ask for them no more often.
const CHECKPOINT_SPACING: Duration = Duration::from_secs(1);

/// The epochs `first..=through` of an outbox.
pub struct Offer {
    shared: Arc<Shared>,
    sink: ObjectId,
    log: Log,
    chunks: StateView,
    /// Moves on when the sink saves its state.
    state: Mutex<StateView>,
    pub first: Epoch,
    through: Epoch,
}

impl Offer {
    /// Reaches `limit` unless that is too much. A sink may have delivered an earlier offer without
    /// knowing it, so `limit` must never go back.
    pub fn new(
        shared: &Arc<Shared>,
        sink: ObjectId,
        progress: &OutboxProgress,
        limit: Epoch,
    ) -> Result<Self> {
        let state = shared.snapshot().state.clone();
        let (log, first) = (layout::outbox(sink), progress.first_undelivered());
        // The rows of an unfinished load are the query's answer at no moment, so it goes whole.
        let (mut through, mut bytes, mut last) = (limit, 0, progress.loaded_in.unwrap_or(0));
        if progress.pending_bytes > DELIVERY_BYTES {
            state.scan(&log.epochs(first..limit + 1), |key, chunk| {
                let epoch = Log::epoch_of(key)?;
                if bytes >= DELIVERY_BYTES && epoch > last {
                    through = last;
                    return Ok(Visit::Stop);
                }
                (bytes, last) = (bytes + chunk.len() as u64, last.max(epoch));
                Ok(Visit::Next)
            })?;
        }
        let (chunks, state) = (state.clone(), Mutex::new(state));
        Ok(Self { shared: shared.clone(), sink, log, chunks, state, first, through })
    }

    /// As `pending_bytes` counts them.
    pub fn bytes_through(&self, epoch: Epoch) -> Result<u64> {
        let mut bytes = 0;
        self.chunks.scan(&self.log.epochs(self.first..epoch + 1), |key, chunk| {
            bytes += (key.len() + chunk.len()) as u64;
            Ok(Visit::Next)
        })?;
        Ok(bytes)
    }

    pub fn count_changes(&self) -> Result<f64> {
        let copies = |changes: ChangeBatch| -> f64 {
            changes.weights().iter().map(|weight| weight.unsigned_abs() as f64).sum()
        };
        self.changes().map(|item| Ok(copies(item?.1))).sum()
    }
}

#[async_trait]
impl Outbox for Offer {
    fn through(&self) -> Epoch {
        self.through
    }

    fn changes(&self) -> Box<dyn Iterator<Item = Result<(Epoch, ChangeBatch)>> + Send + '_> {
        let chunks = self.chunks.entries(self.log.epochs(self.first..self.through + 1));
        Box::new(chunks.map(|entry| {
            entry.and_then(|(key, chunk)| Ok((Log::epoch_of(&key)?, decode_chunk(&chunk)?)))
        }))
    }

    fn state(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.state.lock().get(&layout::sink_state(self.sink).key(key))
    }

    fn scan_state(&self, prefix: &[u8]) -> Result<Vec<StateEntry>> {
        let range = KeyRange::with_prefix(&layout::sink_state(self.sink).key(prefix));
        let strip = |(key, value): StateEntry| (key[StateId::PREFIX_BYTES..].to_vec(), value);
        self.state.lock().entries(range).map(|entry| entry.map(strip)).collect()
    }

    async fn save(&self, state: Vec<StateChange>) -> Result<()> {
        let delivery = Delivery { through: self.first - 1, state, ..Delivery::default() };
        self.shared.mailbox.send(Work::Delivered { sink: self.sink, delivery, bytes: 0 }).await?;
        *self.state.lock() = self.shared.snapshot().state.clone();
        Ok(())
    }

    async fn secure(&self) -> Result<()> {
        let epoch = self.shared.snapshot().epoch;
        self.shared.secure(epoch, CHECKPOINT_SPACING).await
    }
}
