//! A thread that reads and decodes a source, and queues batches for the epoch loop.
//!
//! It outlives any fault of the source: it shows the error in the system tables, waits, and opens
//! a new reader just after the last batch that it queued. It also waits while compaction is behind,
//! so that clients' writes need not.

use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use frazil_connectors::{Offsets, Read, Sharing, SourceBatch};
use frazil_planner::catalog::Object;
use frazil_types::{Result, SqlState};

use super::throttle::Throttle;
use super::{Shared, catch_panic};

const QUEUED_BATCHES: usize = 8;
/// How long a reader may wait before it checks whether it is still wanted.
pub const READ_PATIENCE: Duration = Duration::from_millis(200);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(5);
/// After meeting what the source cannot read, which seldom passes and may be costly to find.
const UNSUPPORTED_RETRY_DELAY: Duration = Duration::from_secs(60);

/// Dropping it ends the thread.
pub struct Feed {
    events: Receiver<(Event, Instant)>,
    _wanted: Sender<()>,
}

#[expect(clippy::large_enum_variant, reason = "nearly all are batches")]
pub enum Event {
    Batch(SourceBatch),
    /// A replay is complete.
    End,
}

/// What the readers of a source need of it.
#[derive(Clone, Default, PartialEq)]
pub struct Demand {
    /// The columns that it may leave out, as positions among those that are given.
    pub unread: Vec<usize>,
    /// The kinds of source that may be spread over the nodes.
    pub takes: &'static [Sharing],
}

/// What one round over the feeds has given.
#[derive(Default)]
pub struct Intake {
    pub batches: usize,
    pub bytes: usize,
    /// Of the batches that other nodes hold.
    pub parked_bytes: usize,
    /// When the oldest of them was read.
    pub read_at: Option<Instant>,
    /// Whether one of them was from a backlog.
    pub is_behind: bool,
}

impl Feed {
    /// Reads `source` from `from`: up to `until`, or else for ever. Errors show against `owner`.
    pub fn start(
        shared: &Arc<Shared>,
        source: &Arc<Object>,
        owner: &Arc<Object>,
        from: Offsets,
        until: Option<Offsets>,
        demand: Demand,
    ) -> Result<Self> {
        let ((queue, events), (_wanted, wanted)) = (bounded(QUEUED_BATCHES), bounded(0));
        let reader = Reader {
            shared: shared.clone(),
            source: source.clone(),
            owner: owner.clone(),
            next: from,
            until,
            demand,
            queue,
            wanted,
        };
        super::spawn("source", move || reader.run())?;
        Ok(Self { events, _wanted })
    }

    pub fn has_input(&self) -> bool {
        !self.events.is_empty()
    }

    /// For a reader other than the epoch loop.
    pub fn wait(&self, patience: Duration) -> Option<Event> {
        self.events.recv_timeout(patience).ok().map(|(event, _)| event)
    }

    pub fn take(&self, intake: &mut Intake) -> Option<Event> {
        let (event, read_at) = self.events.try_recv().ok()?;
        intake.read_at = intake.read_at.into_iter().chain([read_at]).min();
        intake.batches += 1;
        if let Event::Batch(batch) = &event {
            let rejected = batch.rejected.iter().filter_map(|message| message.payload.as_ref());
            intake.bytes += rejected.map(Vec::len).sum::<usize>();
            match &batch.parked {
                Some(parked) => intake.parked_bytes += parked.bytes(),
                None => intake.bytes += batch.rows.memory_size(),
            }
            intake.is_behind |= batch.is_from_backlog();
        }
        Some(event)
    }
}

struct Reader {
    shared: Arc<Shared>,
    source: Arc<Object>,
    owner: Arc<Object>,
    next: Offsets,
    until: Option<Offsets>,
    demand: Demand,
    queue: Sender<(Event, Instant)>,
    /// Carries nothing, and closes when the feed is dropped.
    wanted: Receiver<()>,
}

impl Reader {
    fn run(mut self) {
        let mut delays = retry_delays();
        loop {
            let before = self.next.clone();
            let Err(error) = catch_panic(|| self.read()) else { break };
            let is_unsupported = error.state == SqlState::FeatureNotSupported;
            self.shared.troubles.report(
                self.owner.id,
                &self.source.name,
                self.source.redact(error),
            );
            self.shared.mailbox.ring();
            if self.next != before {
                delays = retry_delays();
            }
            let delay = delays.next().unwrap_or(LONGEST_RETRY_DELAY);
            if !self.is_wanted_after(if is_unsupported { UNSUPPORTED_RETRY_DELAY } else { delay }) {
                break;
            }
        }
        self.shared.troubles.clear(self.owner.id);
    }

    fn read(&mut self) -> Result<()> {
        let (source, _) = self.shared.connectors.source_for(&self.source, &self.demand)?;
        let mut reader = match &self.until {
            Some(until) => source.replay(&self.next, until)?,
            None => source.follow(&self.next)?,
        };
        let (mut throttle, mut rest) = (Throttle::default(), None);
        loop {
            let rate = self.rate();
            let wait = match self.shared.is_behind()? {
                true => Duration::MAX,
                false => throttle.wait(rate),
            };
            if !self.is_wanted_after(wait.min(READ_PATIENCE)) {
                break;
            } else if wait > READ_PATIENCE {
                continue;
            }

            let read = rest
                .take()
                .map_or_else(|| reader.read(READ_PATIENCE), |rest| Ok(Read::Batch(rest)))?;
            self.shared.troubles.clear(self.owner.id);
            match read {
                Read::Idle => {}
                Read::Batch(mut batch) => {
                    rest = rate.and_then(|rate| batch.split_off(Throttle::dose(rate)));
                    throttle.took(batch.rows.len() + batch.rejected.len());
                    self.next.extend(batch.offsets.clone());
                    self.send(Event::Batch(batch));
                }
                Read::End => {
                    self.send(Event::End);
                    break;
                }
            }
        }
        Ok(())
    }

    /// The rows a second that its owner allows now, if it limits them.
    fn rate(&self) -> Option<u32> {
        let snapshot = self.shared.snapshot();
        // The owner's creation may not be committed yet.
        let controls = snapshot.catalog.get(self.owner.id).unwrap_or(&self.owner).controls;
        match self.until {
            Some(_) => controls.backfill_rate_limit,
            None if controls.is_paused => Some(0),
            None => controls.source_rate_limit,
        }
    }

    fn send(&self, event: Event) {
        if self.queue.send((event, Instant::now())).is_ok() {
            self.shared.mailbox.ring();
        }
    }

    fn is_wanted_after(&self, wait: Duration) -> bool {
        self.wanted.recv_timeout(wait) != Err(RecvTimeoutError::Disconnected)
    }
}

pub fn retry_delays() -> impl Iterator<Item = Duration> {
    let delays = ExponentialBuilder::new().with_min_delay(Duration::from_millis(200));
    delays.with_max_delay(LONGEST_RETRY_DELAY).without_max_times().build()
}
