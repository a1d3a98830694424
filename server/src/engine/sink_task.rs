//! A thread that drains one sink's outbox, behind the epoch loop.
//!
//! It reads only committed epochs, so nothing reaches the outside that a crash could take back.
//! A slow or broken sink delays no view: its outbox grows, and its error shows in `frazil.sinks`.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use frazil_connectors::{Outbox, Sink, StateEntry};
use frazil_dataflow::{layout, panic_error};
use frazil_planner::catalog::{Object, ObjectId};
use frazil_storage::{KeyRange, Log, StateId, StateView, Visit, crash_point, decode_chunk};
use frazil_types::{ChangeBatch, Epoch, Error, Result};
use futures::FutureExt;
use tokio::sync::oneshot;

use super::Shared;
use super::feed::retry_delays;
use super::records::{self, OutboxProgress, ViewProgress};
use super::request::Work;
use super::snapshot::Snapshot;

/// A delivery takes whole epochs up to about this size, and that much starts one early.
const DELIVERY_BYTES: u64 = 64 << 20;
const POLL: Duration = Duration::from_millis(100);

/// Dropping it ends the thread.
pub struct SinkTask {
    _wanted: oneshot::Sender<()>,
}

impl SinkTask {
    pub fn start(shared: &Arc<Shared>, sink: &Arc<Object>) -> Result<Self> {
        let (_wanted, unwanted) = oneshot::channel();
        let mut drain =
            Drain { shared: shared.clone(), object: sink.clone(), sink: None, due: Instant::now() };
        // Encoding files is long work, which would stall clients on the runtime's own threads.
        super::spawn("sink", move || {
            drain.shared.runtime.clone().block_on(async {
                tokio::select! {
                    biased;
                    _ = unwanted => {}
                    () = drain.run() => {}
                }
            });
            drain.shared.troubles.clear(drain.object.id);
        })?;
        Ok(Self { _wanted })
    }
}

struct Drain {
    shared: Arc<Shared>,
    object: Arc<Object>,
    sink: Option<Box<dyn Sink>>,
    due: Instant,
}

impl Drain {
    async fn run(&mut self) {
        let mut delays = retry_delays();
        loop {
            let step = AssertUnwindSafe(self.step()).catch_unwind().await;
            match step.unwrap_or_else(|panic| Err(panic_error(&*panic))) {
                Ok(()) => {
                    self.shared.troubles.clear(self.object.id);
                    delays = retry_delays();
                }
                Err(error) => {
                    self.shared.troubles.report(self.object.id, &self.object.name, error);
                    tokio::time::sleep(delays.next().unwrap_or(POLL)).await;
                }
            }
        }
    }

    /// Makes one delivery, once one is due.
    async fn step(&mut self) -> Result<()> {
        let (snapshot, progress) = loop {
            let snapshot = self.shared.snapshot();
            let progress = records::read_progress::<ViewProgress>(&snapshot.state, self.object.id)?;
            if let Some(progress) =
                progress.and_then(|view| view.outbox).filter(|outbox| self.is_due(outbox))
            {
                break (snapshot, progress);
            }
            drop(snapshot);
            tokio::time::sleep(POLL).await;
        };
        let sink = match &mut self.sink {
            Some(sink) => sink,
            unopened => unopened.insert(Box::new(
                self.shared.connectors.sink(&self.object, &progress.incarnation)?.0,
            )),
        };

        let started = Instant::now();
        let offer = Offer::new(self.object.id, &snapshot, &progress)?;
        let delivery = sink.deliver(&offer).await?;
        if !(offer.first - 1..=snapshot.epoch).contains(&delivery.through) {
            return Err(Error::internal(format!(
                "a sink claims to have delivered epoch {}",
                delivery.through
            )));
        }
        let is_caught_up = delivery.through == snapshot.epoch;
        self.due = if is_caught_up { started + sink.interval() } else { started };

        let bytes = offer.bytes_through(delivery.through)?;
        drop((offer, snapshot));
        self.shared.mailbox.send(Work::Delivered { sink: self.object.id, delivery, bytes }).await?;
        crash_point("after-outbox-trim");
        Ok(())
    }

    fn is_due(&self, outbox: &OutboxProgress) -> bool {
        outbox.loaded_in.is_some()
            && outbox.pending_bytes > 0
            && (Instant::now() >= self.due || outbox.pending_bytes >= DELIVERY_BYTES)
    }
}

/// The epochs `first..=through` of an outbox.
struct Offer {
    log: Log,
    sink_state: StateId,
    state: StateView,
    first: Epoch,
    through: Epoch,
}

impl Offer {
    fn new(sink: ObjectId, snapshot: &Snapshot, progress: &OutboxProgress) -> Result<Self> {
        let (log, first) = (layout::outbox(sink), progress.first_undelivered());
        // The rows of an unfinished load are the query's answer at no moment, so it goes whole.
        let (mut through, mut bytes, mut last) =
            (snapshot.epoch, 0, progress.loaded_in.unwrap_or(0));
        if progress.pending_bytes > DELIVERY_BYTES {
            snapshot.state.scan(&log.epochs(first..through + 1), |key, chunk| {
                let epoch = Log::epoch_of(key)?;
                if bytes >= DELIVERY_BYTES && epoch > last {
                    through = last;
                    return Ok(Visit::Stop);
                }
                (bytes, last) = (bytes + chunk.len() as u64, last.max(epoch));
                Ok(Visit::Next)
            })?;
        }
        Ok(Self {
            log,
            sink_state: layout::sink_state(sink),
            state: snapshot.state.clone(),
            first,
            through,
        })
    }

    /// As `pending_bytes` counts them.
    fn bytes_through(&self, epoch: Epoch) -> Result<u64> {
        let mut bytes = 0;
        self.state.scan(&self.log.epochs(self.first..epoch + 1), |key, chunk| {
            bytes += (key.len() + chunk.len()) as u64;
            Ok(Visit::Next)
        })?;
        Ok(bytes)
    }
}

impl Outbox for Offer {
    fn through(&self) -> Epoch {
        self.through
    }

    fn changes(&self) -> Box<dyn Iterator<Item = Result<(Epoch, ChangeBatch)>> + Send + '_> {
        let chunks = self.state.entries(self.log.epochs(self.first..self.through + 1));
        Box::new(chunks.map(|entry| {
            entry.and_then(|(key, chunk)| Ok((Log::epoch_of(&key)?, decode_chunk(&chunk)?)))
        }))
    }

    fn state(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.state.get(&self.sink_state.key(key))
    }

    fn scan_state(
        &self,
        prefix: &[u8],
    ) -> Box<dyn Iterator<Item = Result<StateEntry>> + Send + '_> {
        let entries = self.state.entries(KeyRange::with_prefix(&self.sink_state.key(prefix)));
        Box::new(
            entries.map(|entry| {
                entry.map(|(key, value)| (key[StateId::PREFIX_BYTES..].to_vec(), value))
            }),
        )
    }
}
