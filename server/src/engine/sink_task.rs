//! A thread that drains one sink's outbox, behind the epoch loop.
//!
//! It reads only committed epochs, so nothing reaches the outside that a crash could take back.
//! A slow or broken sink delays no view: its outbox grows, and its error shows in `frazil.sinks`.
//! Deliveries, commands and upkeep take turns here, so a sink does one thing at a time.

mod control;
mod errands;
mod offer;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use frazil_connectors::{Outbox, Sink, Vacuum};
use frazil_dataflow::panic_error;
use frazil_planner::catalog::{Object, ObjectId};
use frazil_storage::crash_point;
use frazil_types::{Epoch, Error, Result, now_micros};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};

use self::control::{Command, Handle, Reply};
pub use self::control::{SinkFigures, Sinks};
use self::offer::{DELIVERY_BYTES, Offer};
use super::Shared;
use super::feed::retry_delays;
use super::lake_tables::open_sink;
use super::records::{self, OutboxProgress, ViewProgress, ViewState};
use super::request::Work;
use super::snapshot::Snapshot;

const POLL: Duration = Duration::from_millis(100);

/// Dropping it ends the thread.
pub struct SinkTask {
    shared: Arc<Shared>,
    id: ObjectId,
    figures: Arc<Mutex<SinkFigures>>,
    _wanted: oneshot::Sender<()>,
}

impl SinkTask {
    pub fn start(shared: &Arc<Shared>, sink: &Arc<Object>) -> Result<Self> {
        let ((_wanted, unwanted), (send, commands)) =
            (oneshot::channel(), mpsc::unbounded_channel());
        let mut drain = Drain {
            shared: shared.clone(),
            snapshots: shared.snapshots.clone(),
            object: sink.clone(),
            sink: None,
            commands,
            command: None,
            figures: Arc::default(),
            due: Instant::now(),
            has_backlog: false,
            vacuum: None,
            failed_upkeep: None,
        };
        let figures = drain.figures.clone();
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
        shared.sinks.0.lock().insert(sink.id, Handle { commands: send, figures: figures.clone() });
        Ok(Self { shared: shared.clone(), id: sink.id, figures, _wanted })
    }
}

impl Drop for SinkTask {
    fn drop(&mut self) {
        // A newer task of the same sink may have taken its place.
        let is_ours = |handle: &Handle| Arc::ptr_eq(&handle.figures, &self.figures);
        self.shared.sinks.0.lock().retain(|id, handle| *id != self.id || !is_ours(handle));
    }
}

struct Drain {
    shared: Arc<Shared>,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    object: Arc<Object>,
    sink: Option<Box<dyn Sink>>,
    commands: mpsc::UnboundedReceiver<Command>,
    /// Received, and waiting for its turn.
    command: Option<Command>,
    figures: Arc<Mutex<SinkFigures>>,
    due: Instant,
    /// Whether the load was over and the outbox had changes, at the last look.
    has_backlog: bool,
    vacuum: Option<(Vacuum, Reply<()>)>,
    /// Why the last turn of upkeep failed, and when to try again. It holds up no delivery.
    failed_upkeep: Option<(Error, Instant)>,
}

impl Drain {
    async fn run(&mut self) {
        let mut delays = retry_delays();
        loop {
            let step = AssertUnwindSafe(self.step()).catch_unwind().await;
            let Err(error) = step.unwrap_or_else(|panic| Err(panic_error(&*panic))) else {
                match &self.failed_upkeep {
                    Some((error, _)) => self.report(error.clone()),
                    None => self.shared.troubles.clear(self.object.id),
                }
                delays = retry_delays();
                self.wait().await;
                continue;
            };
            self.note_error(&error);
            self.report(error.clone());
            if let Some((_, reply)) = self.vacuum.take() {
                drop(reply.send(Err(error.clone())));
            }
            // A command is a reason to try again at once, and it reports how that went.
            self.pause(delays.next().unwrap_or(POLL), false).await;
        }
    }

    fn report(&self, error: Error) {
        self.shared.troubles.report(self.object.id, &self.object.name, self.object.redact(error));
    }

    fn note_error(&self, error: &Error) {
        self.figures.lock().failures += 1;
        self.figures.lock().last_error =
            Some((self.object.redact(error.clone()).to_string(), now_micros()));
    }

    /// Until the next delivery is due, or it is time to look for other work.
    async fn wait(&mut self) {
        let longest = match self.due.checked_duration_since(Instant::now()) {
            Some(left) if !self.is_paused() => left.min(POLL),
            None if !self.is_paused() && self.has_backlog => Duration::ZERO,
            _ => POLL,
        };
        let follows_epochs = self.sink.as_ref().is_some_and(|sink| sink.interval().is_zero());
        self.pause(longest, follows_epochs).await;
    }

    async fn pause(&mut self, longest: Duration, follows_epochs: bool) {
        let is_free = self.command.is_none() && self.vacuum.is_none();
        tokio::select! {
            biased;
            Some(command) = self.commands.recv(), if is_free => self.command = Some(command),
            Ok(()) = self.snapshots.changed(), if follows_epochs => {}
            () = tokio::time::sleep(longest) => {}
        }
    }

    /// Does whatever is due.
    async fn step(&mut self) -> Result<()> {
        let Some((epoch, progress)) = self.look()? else { return Ok(()) };
        let enough = self.shared.sinks.outbox_limit(self.object.id).min(DELIVERY_BYTES);
        let is_due = Instant::now() >= self.due || progress.pending_bytes >= enough;
        if let Some(command) = self.command.take() {
            self.obey(command).await?;
        } else if progress.wants_delivery() && is_due && !self.is_paused() {
            if self.open(&progress)?.needs_fence() {
                // A rate limit may hold the delivery back for long.
                self.keep_up().await?;
            }
            self.deliver(&progress, epoch).await?;
        }
        self.keep_up().await
    }

    /// Catches up with the newest commit. Returns its epoch and the outbox, once the load is over.
    fn look(&mut self) -> Result<Option<(Epoch, OutboxProgress)>> {
        let snapshot = self.snapshots.borrow_and_update().clone();
        if let Some(object) = snapshot.catalog.get(self.object.id)
            && !Arc::ptr_eq(object, &self.object)
        {
            if object.columns != self.object.columns
                || object.kind != self.object.kind
                || object.owner != self.object.owner
            {
                (self.sink, self.due) = (None, Instant::now());
                if let Some((vacuum, reply)) = self.vacuum.take() {
                    self.command = Some(Command::Vacuum(vacuum, reply));
                }
            }
            self.object = object.clone();
        }
        let view = records::read_progress::<ViewProgress>(&snapshot.state, self.object.id)?;
        if let Some(ViewProgress { state: ViewState::Failed { .. }, .. }) = view {
            // Its outbox has stopped short of the query's rows.
            self.command = None;
        }
        let progress = view.and_then(|view| view.outbox);
        let has_changes = progress.as_ref().is_some_and(|outbox| outbox.pending_bytes > 0);
        if has_changes {
            self.figures.lock().behind_since.get_or_insert_with(Instant::now);
        }
        let progress = progress.filter(|outbox| outbox.loaded_in.is_some());
        self.has_backlog = has_changes && progress.is_some();
        Ok(progress.map(|progress| (snapshot.epoch, progress)))
    }

    fn is_paused(&self) -> bool {
        self.object.controls.is_paused || self.object.controls.sink_rate_limit == Some(0)
    }

    fn open(&mut self, progress: &OutboxProgress) -> Result<&mut Box<dyn Sink>> {
        Ok(match &mut self.sink {
            Some(sink) => sink,
            unopened => {
                let (sink, _) = open_sink(&self.shared, &self.object, &progress.incarnation)?;
                self.figures.lock().outbox_limit = sink.outbox_limit();
                unopened.insert(sink)
            }
        })
    }

    async fn deliver(&mut self, progress: &OutboxProgress, limit: Epoch) -> Result<()> {
        let offered = Instant::now();
        let offer = Offer::new(&self.shared, self.object.id, progress, limit)?;
        if !self.await_rate_limit(&offer).await? {
            return Ok(());
        }
        if self.object.lake_options().is_none() {
            offer.secure().await?;
        }
        let sink = self.open(progress)?;
        let delivery = sink.deliver(&offer).await?;
        if !(offer.first - 1..=limit).contains(&delivery.through) {
            return Err(Error::internal(format!(
                "a sink claims to have delivered epoch {}",
                delivery.through
            )));
        }
        let (is_caught_up, files) = (delivery.through == limit, sink.files());
        let changes = sink.changes_taken();
        self.due = if is_caught_up { offered + sink.interval() } else { offered };
        self.figures.lock().files = files;
        self.figures.lock().changes = changes;
        self.figures.lock().deliveries += 1;

        crash_point("before-outbox-trim");
        let bytes = offer.bytes_through(delivery.through)?;
        drop(offer);
        self.shared.mailbox.send(Work::Delivered { sink: self.object.id, delivery, bytes }).await?;
        crash_point("after-outbox-trim");
        self.failed_upkeep = None;
        if is_caught_up {
            self.shared.meters.to_sink.observe(self.figures.lock().lag().as_secs_f64());
            self.look()?;
            self.figures.lock().behind_since = self.has_backlog.then_some(offered);
        }
        Ok(())
    }

    /// An epoch cannot be split, so the time that the offer's changes may take is spent before
    /// they go. Returns false if the sink is paused meanwhile.
    async fn await_rate_limit(&mut self, offer: &Offer) -> Result<bool> {
        if self.object.controls.sink_rate_limit.is_none() {
            return Ok(true);
        }
        let (started, changes) = (Instant::now(), offer.count_changes()?);
        while let Some(rate) = self.object.controls.sink_rate_limit
            && started.elapsed().as_secs_f64() * f64::from(rate) < changes
            && !self.is_paused()
        {
            tokio::time::sleep(POLL).await;
            self.look()?;
        }
        Ok(!self.is_paused())
    }
}
