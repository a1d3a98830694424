//! The epoch loop: one thread that decides what each epoch holds.
//!
//! An epoch starts as soon as there is something to do. It takes all waiting requests, then input
//! from sources, and ends when that runs dry. Under backlog it goes on for up to a second, since
//! state is written once an epoch however many events there were; and for much less if a client
//! is waiting. A trickle from sources starts epochs no more often than [`TRICKLE_INTERVAL`], since
//! each has a fixed cost. An epoch's operator state, view rows, offsets, outboxes and catalog changes are one commit.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use frazil_dataflow::Workers;
use frazil_planner::catalog::{Catalog, ObjectKind};
use frazil_storage::{KeyRange, Run, StateView, WriteSet};
use frazil_types::{Epoch, Result, now_micros};
use tokio::sync::oneshot;

use super::committer::{Committer, Sealed};
use super::draft::Draft;
use super::feed::Intake;
use super::records::{self, Counters};
use super::request::{
    CatalogChange, Commit, Inbox, Receipt, Request, Start, TableChanges, Work, shutting_down,
};
use super::sources::Sources;
use super::subscriptions::Subscriptions;
use super::time::Times;
use super::views::Views;
use super::{STACK_BYTES, Shared, catch_panic, stored_catalog};
use crate::cluster::Pin;

const LONGEST_EPOCH: Duration = Duration::from_secs(1);
const LONGEST_EPOCH_FOR_A_CLIENT: Duration = Duration::from_millis(20);
const TRICKLE_INTERVAL: Duration = Duration::from_millis(10);
/// How long a source that is behind may take over its next batch before the epoch ends without it.
const BACKLOG_PATIENCE: Duration = Duration::from_millis(50);

pub struct EpochLoop {
    shared: Arc<Shared>,
    inbox: Inbox,
    committer: Committer,
    workers: Workers,
    sources: Sources,
    views: Views,
    times: Times,
    subscriptions: Subscriptions,
    catalog: Arc<Catalog>,
    epoch: Epoch,
    /// What `now()` is in the epoch. It is stored, so it never goes back.
    clock: i64,
    last_commit: u64,
    /// When sources may next start an epoch.
    sources_due: Instant,
    /// The writes of epochs that are sealed, and may not be in the newest snapshot yet.
    in_flight: VecDeque<(Epoch, Vec<Arc<Run>>)>,
    /// In a cluster, this stands for those: the last epoch that is sealed.
    newest: Option<Arc<Pin>>,
}

impl EpochLoop {
    pub fn recover(shared: Arc<Shared>, inbox: Inbox, committer: Committer) -> Result<Self> {
        let snapshot = shared.snapshot();
        let (mut sources, mut views) = (Sources::new(shared.clone()), Views::new(shared.clone()));
        for object in snapshot.catalog.objects() {
            match object.kind {
                ObjectKind::Source(_) if !object.is_capture() => {
                    sources.resume(object, snapshot.source_progress(object)?)
                }
                _ if object.stream_plan().is_some() => {
                    views.resume(object, snapshot.view_progress(object)?, &snapshot.catalog)?;
                }
                _ => {}
            }
        }
        sources.follow_demand(&snapshot.catalog)?;
        let joint = shared.cluster.as_ref().map(|leader| leader.joint(shared.watermarks.clone()));
        let memory = shared.memory.dataflows();
        Ok(Self {
            times: Times::recover(shared.watermarks.clone(), &snapshot.catalog, &snapshot.state)?,
            workers: Workers::start(shared.workers, memory, &shared.scratch, STACK_BYTES, joint)?,
            shared,
            inbox,
            committer,
            sources,
            views,
            subscriptions: Subscriptions::read(&snapshot.catalog, &snapshot.state)?,
            catalog: snapshot.catalog.clone(),
            epoch: snapshot.epoch,
            clock: snapshot.clock,
            last_commit: snapshot.last_commit,
            sources_due: Instant::now(),
            in_flight: VecDeque::new(),
            newest: snapshot.pin.clone(),
        })
    }

    pub fn run(mut self) {
        let ran = catch_panic(|| {
            loop {
                let requests = self.wait_for_work();
                let is_last = requests.iter().any(|request| matches!(request.work, Work::Stop));
                self.run_epoch(requests)?;
                if is_last {
                    return Ok(());
                }
            }
        });
        if let Err(error) = ran.and(self.committer.finish()) {
            self.shared.fail(error);
        }
    }

    fn wait_for_work(&mut self) -> Vec<Request> {
        loop {
            let requests: Vec<_> = self.inbox.requests.try_iter().collect();
            if !requests.is_empty() || self.views.have_work(&self.sources) {
                return requests;
            }
            if self.sources.have_input() {
                return Vec::from_iter(self.inbox.requests.recv_deadline(self.sources_due).ok());
            }
            let timers = [self.views.next_timer(), self.subscriptions.next_timer()];
            let wait =
                timers.into_iter().flatten().min().map(|due| due.saturating_sub(now_micros()));
            // The sender lives in `shared`, so these end only with a ring or at the time.
            match wait.map(u64::try_from) {
                None => _ = self.inbox.doorbell.recv(),
                Some(Ok(wait @ 1..)) => {
                    _ = self.inbox.doorbell.recv_timeout(Duration::from_micros(wait))
                }
                Some(_) => return requests,
            }
        }
    }

    fn run_epoch(&mut self, requests: Vec<Request>) -> Result<()> {
        self.epoch += 1;
        self.clock = self.clock.max(now_micros());
        let (mut draft, started) = (Draft::new(self.epoch), Instant::now());
        let (mut waiters, mut changes) = (Vec::new(), Vec::new());
        let mut timed = Vec::new();
        for Request { work, committed } in requests {
            waiters.push(committed);
            match work {
                Work::Commit(commit, settled) => {
                    self.shared.meters.note_input(self.epoch, started);
                    changes.extend(self.admit(commit, &mut draft)?);
                    timed.extend(settled);
                }
                Work::Delivered { sink, delivery, bytes } => {
                    self.views.trim_outbox(sink, delivery, bytes, &mut draft)?
                }
                Work::Nothing | Work::Stop => {}
            }
        }

        let state = self.newest_state()?;
        self.times.open_epoch(&self.catalog, &state, self.views.loading())?;
        self.views.open_epoch(
            self.epoch,
            self.clock,
            state,
            &mut self.sources,
            &mut self.workers,
        )?;
        self.views.feed(changes, &self.catalog, &mut self.workers, &mut draft)?;
        for settled in timed {
            self.times.admit_table(settled, &mut self.workers, &mut draft)?;
        }
        self.take_input(!waiters.is_empty(), &mut draft)?;
        self.times.seal(self.views.loading_on(), &mut self.workers);
        let mut outcomes = self.workers.seal()?;
        for (source, late) in self.shared.cluster.iter().flat_map(|leader| leader.take_late()) {
            self.times.note_late(source, late, &mut draft)?;
        }
        self.times.close_epoch(&mut outcomes, &mut draft)?;

        let before = self.newest_state()?;
        self.subscriptions.close_epoch(
            &self.catalog,
            &outcomes,
            self.clock,
            &before,
            &mut draft,
        )?;
        self.views.close_epoch(outcomes, &self.sources, &mut draft)?;
        let held_back = match self.shared.disk.check_room() {
            Ok(()) => self.views.held_back(&self.catalog),
            Err(_) => self.catalog.objects().map(|object| object.id).collect(),
        };
        self.sources.close_epoch(&held_back, &mut draft)?;
        *self.shared.held_back.lock() = held_back;
        self.shared.sequences.save(&self.catalog, &mut draft.records)?;
        let counters = Counters {
            epoch: self.epoch,
            clock: self.clock,
            next_object_id: self.catalog.next_id(),
            next_row_id: self.shared.next_row_id.load(Ordering::Relaxed),
        };
        records::write_counters(&mut draft.records, &counters)?;

        let writes = draft.finish();
        self.shared.meters.epochs.observe(started.elapsed().as_secs_f64());
        // The next epoch cannot read spilled writes until they are committed.
        let committed = writes.has_spilled().then(|| {
            let (waiter, committed) = oneshot::channel();
            waiters.push(waiter);
            committed
        });
        let writes = self.stage(writes)?;
        self.committer.commit(Sealed {
            epoch: self.epoch,
            clock: self.clock,
            last_commit: self.last_commit,
            catalog: self.catalog.clone(),
            writes,
            pin: self.newest.clone(),
            waiters,
        })?;
        committed.map_or(Ok(()), |committed| committed.blocking_recv().map_err(|_| shutting_down()))
    }

    /// Puts a transaction into the epoch, and returns its changes to tables.
    fn admit(&mut self, commit: Commit, draft: &mut Draft) -> Result<TableChanges> {
        (self.last_commit, self.catalog) = (commit.number, commit.catalog);
        draft.writes.absorb(commit.spilled);
        draft.writes.runs.extend(commit.runs);
        let changes_catalog = !commit.catalog_changes.is_empty();
        for change in commit.catalog_changes {
            match change {
                CatalogChange::Create { object, encoded, start } => {
                    stored_catalog::write(&mut draft.records, object.id, Some(&encoded));
                    // Its own transaction may have dropped it again, and its inputs too.
                    if self.catalog.get(object.id).is_none() {
                        continue;
                    }
                    match start {
                        Start::Nothing => {}
                        Start::Table(offsets) => {
                            let progress = records::SourceProgress::at(offsets);
                            records::write_progress(&mut draft.records, object.id, &progress)?
                        }
                        Start::Source(offsets) => self.sources.create(&object, offsets),
                        Start::View { backlogs, outbox } => {
                            let load = super::loading::plan(
                                &object,
                                &self.catalog,
                                &self.sources,
                                &backlogs,
                            )?;
                            self.views.create(&object, load, outbox, &self.catalog)?;
                        }
                    }
                }
                CatalogChange::Replace { object, encoded, offsets } => {
                    stored_catalog::write(&mut draft.records, object.id, Some(&encoded));
                    self.sources.replace(&object, offsets)?;
                    self.views.replace(&object);
                }
                CatalogChange::Drop(id) => {
                    stored_catalog::write(&mut draft.records, id, None);
                    draft.writes.cleared.push(KeyRange::of_object(id.0));
                    self.sources.remove(id);
                    self.views.remove(id);
                    self.shared.doomed.lock().remove(&id);
                    self.shared.sequences.remove(id);
                    self.shared.troubles.clear(id);
                    self.shared.tallies.remove(id);
                    self.shared.failed_rebuilds.clear(id);
                }
            }
        }
        match commit.receipt {
            Some(Receipt::Read { table, rejected }) => draft.log_rejected(table, rejected)?,
            Some(Receipt::Delivered { sink, delivery, bytes }) => {
                self.views.trim_outbox(sink, delivery, bytes, draft)?
            }
            None => {}
        }
        self.views.revive();
        if changes_catalog {
            self.sources.follow_demand(&self.catalog)?;
        }
        Ok(commit.changes)
    }

    /// Makes the open epoch's writes those of the newest state, and gives this node's part.
    fn stage(&mut self, writes: WriteSet) -> Result<WriteSet> {
        let Some(leader) = &self.shared.cluster else {
            self.in_flight.push_back((self.epoch, writes.runs.clone()));
            return Ok(writes);
        };
        let (own, pin) = leader.stage(self.epoch, writes)?;
        self.newest = Some(pin);
        Ok(own)
    }

    /// The state after the last sealed epoch.
    fn newest_state(&mut self) -> Result<StateView> {
        if let Some(pin) = &self.newest {
            return pin.state();
        }
        let snapshot = self.shared.snapshot();
        self.in_flight.retain(|(epoch, _)| *epoch > snapshot.epoch);
        Ok(snapshot.state.with_runs(self.in_flight.iter().flat_map(|(_, runs)| runs)))
    }

    /// Feeds the workers from sources for as long as the epoch should last. Its bound on bytes is
    /// the backpressure: what is not taken waits in a short queue, and then in the source.
    fn take_input(&mut self, client_waits: bool, draft: &mut Draft) -> Result<()> {
        let started = Instant::now();
        let (mut bytes, mut parked_bytes, mut is_behind) = (0, 0, false);
        let members = self.shared.node_count() - 1;
        loop {
            let mut intake = Intake::default();
            self.sources.take_input(&mut self.workers, &mut self.times, &mut intake, draft)?;
            self.views.take_replays(&mut self.workers, &mut intake, draft)?;
            bytes += intake.bytes;
            parked_bytes += intake.parked_bytes;
            if let Some(read_at) = intake.read_at {
                self.shared.meters.note_input(self.epoch, read_at);
            }

            let client_waits = client_waits || !self.inbox.requests.is_empty();
            let longest = if client_waits { LONGEST_EPOCH_FOR_A_CLIENT } else { LONGEST_EPOCH };
            let left = longest.saturating_sub(started.elapsed());
            // Each node has memory of its own.
            let of_a_node = bytes.max(parked_bytes / members.max(1));
            let is_full =
                of_a_node >= self.shared.memory.epoch_input() || self.workers.are_crowded();
            if left.is_zero() || is_full {
                self.sources_due = started;
                return Ok(());
            }
            if intake.batches > 0 {
                (is_behind, self.sources_due) = (intake.is_behind, started + TRICKLE_INTERVAL);
            } else if !is_behind
                || self.inbox.doorbell.recv_timeout(left.min(BACKLOG_PATIENCE)).is_err()
            {
                return Ok(());
            }
        }
    }
}
