//! The epoch loop: one thread that decides what each epoch holds.
//!
//! An epoch starts as soon as there is something to do. It takes all waiting requests, then input
//! from sources, and ends when that runs dry. Under backlog it goes on for up to a second, since
//! state is written once an epoch however many events there were; and for much less if a client
//! is waiting. Its operator state, view rows, offsets, outboxes and catalog changes are one commit.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use frazil_dataflow::Workers;
use frazil_planner::catalog::{Catalog, ObjectId, ObjectKind};
use frazil_storage::{KeyRange, Run, StateView};
use frazil_types::{ChangeBatch, Epoch, Result};

use super::committer::{Committer, Sealed};
use super::draft::Draft;
use super::feed::Intake;
use super::records::{self, Counters};
use super::request::{CatalogChange, Commit, Inbox, Request, Start, Work};
use super::sources::Sources;
use super::views::Views;
use super::{STACK_BYTES, Shared, catch_panic};

const LONGEST_EPOCH: Duration = Duration::from_secs(1);
const LONGEST_EPOCH_FOR_A_CLIENT: Duration = Duration::from_millis(20);
/// How long a source that is behind may take over its next batch before the epoch ends without it.
const BACKLOG_PATIENCE: Duration = Duration::from_millis(50);

pub struct EpochLoop {
    shared: Arc<Shared>,
    inbox: Inbox,
    committer: Committer,
    workers: Workers,
    sources: Sources,
    views: Views,
    catalog: Arc<Catalog>,
    epoch: Epoch,
    last_commit: u64,
    /// The writes of epochs that are sealed, and may not be in the newest snapshot yet.
    in_flight: VecDeque<(Epoch, Vec<Arc<Run>>)>,
}

impl EpochLoop {
    pub fn recover(
        shared: Arc<Shared>,
        inbox: Inbox,
        committer: Committer,
        workers: usize,
    ) -> Result<Self> {
        let snapshot = shared.snapshot();
        let (mut sources, mut views) = (Sources::new(shared.clone()), Views::new(shared.clone()));
        for object in snapshot.catalog.objects() {
            match object.kind {
                ObjectKind::Source(_) => {
                    sources.resume(object, snapshot.source_progress(object)?)?
                }
                ObjectKind::MaterializedView(_) | ObjectKind::Sink(_) => {
                    views.resume(object, snapshot.view_progress(object)?, &snapshot.catalog)?;
                }
                _ => {}
            }
        }
        Ok(Self {
            workers: Workers::start(workers, shared.memory.dataflows(), STACK_BYTES)?,
            shared,
            inbox,
            committer,
            sources,
            views,
            catalog: snapshot.catalog.clone(),
            epoch: snapshot.epoch,
            last_commit: snapshot.last_commit,
            in_flight: VecDeque::new(),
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
            self.shared.mailbox.fail(error);
        }
    }

    fn wait_for_work(&mut self) -> Vec<Request> {
        loop {
            let requests: Vec<_> = self.inbox.requests.try_iter().collect();
            if !requests.is_empty()
                || self.sources.have_input()
                || self.views.have_work(&self.sources)
            {
                return requests;
            }
            // The sender lives in `shared`, so this cannot fail.
            let _ = self.inbox.doorbell.recv();
        }
    }

    fn run_epoch(&mut self, requests: Vec<Request>) -> Result<()> {
        self.epoch += 1;
        let mut draft = Draft::new(self.epoch);
        let (mut waiters, mut changes) = (Vec::new(), Vec::new());
        for Request { work, committed } in requests {
            waiters.push(committed);
            match work {
                Work::Commit(commit) => changes.extend(self.admit(commit, &mut draft)?),
                Work::Delivered { sink, delivery, bytes } => {
                    self.views.trim_outbox(sink, delivery, bytes, &mut draft)?
                }
                Work::Nothing | Work::Stop => {}
            }
        }

        let state = self.newest_state();
        self.views.open_epoch(self.epoch, state, &mut self.sources, &mut self.workers)?;
        for (table, changes) in changes {
            self.workers.feed(table, changes)?;
        }
        self.take_input(!waiters.is_empty(), &mut draft)?;
        let outcomes = self.workers.seal()?;

        self.views.close_epoch(outcomes, &self.sources, &mut draft)?;
        self.sources.close_epoch(&self.views.held_back(&self.catalog), &mut draft)?;
        self.shared.sequences.save(&self.catalog, &mut draft.records)?;
        let counters = Counters {
            epoch: self.epoch,
            next_object_id: self.catalog.next_id(),
            next_row_id: self.shared.next_row_id.load(Ordering::Relaxed),
        };
        records::write_counters(&mut draft.records, &counters)?;

        let writes = draft.finish();
        self.in_flight.push_back((self.epoch, writes.runs.clone()));
        let catalog = self.catalog.clone();
        self.committer.commit(Sealed {
            epoch: self.epoch,
            last_commit: self.last_commit,
            catalog,
            writes,
            waiters,
        })
    }

    /// Puts a transaction into the epoch, and returns its changes to tables.
    fn admit(&mut self, commit: Commit, draft: &mut Draft) -> Result<Vec<(ObjectId, ChangeBatch)>> {
        (self.last_commit, self.catalog) = (commit.number, commit.catalog);
        draft.writes.runs.extend(commit.runs);
        for change in commit.catalog_changes {
            match change {
                CatalogChange::Create { object, encoded, start } => {
                    records::write_object(&mut draft.records, object.id, Some(&encoded));
                    // Its own transaction may have dropped it again, and its inputs too.
                    if self.catalog.get(object.id).is_none() {
                        continue;
                    }
                    match start {
                        Start::Nothing => {}
                        Start::Source(offsets) => self.sources.create(&object, offsets)?,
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
                CatalogChange::Replace { object, encoded } => {
                    records::write_object(&mut draft.records, object.id, Some(&encoded))
                }
                CatalogChange::Drop(id) => {
                    records::write_object(&mut draft.records, id, None);
                    draft.writes.cleared.push(KeyRange::of_object(id.0));
                    self.sources.remove(id);
                    self.views.remove(id);
                    self.shared.doomed.lock().remove(&id);
                    self.shared.sequences.remove(id);
                    self.shared.troubles.clear(id);
                }
            }
        }
        Ok(commit.changes)
    }

    /// The state after the last sealed epoch.
    fn newest_state(&mut self) -> StateView {
        let snapshot = self.shared.snapshot();
        self.in_flight.retain(|(epoch, _)| *epoch > snapshot.epoch);
        snapshot.state.with_runs(self.in_flight.iter().flat_map(|(_, runs)| runs))
    }

    /// Feeds the workers from sources for as long as the epoch should last. Its bound on bytes is
    /// the backpressure: what is not taken waits in a short queue, and then in the source.
    fn take_input(&mut self, client_waits: bool, draft: &mut Draft) -> Result<()> {
        let started = Instant::now();
        let (mut bytes, mut is_behind) = (0, false);
        loop {
            let mut intake = Intake::default();
            self.sources.take_input(&mut self.workers, &mut intake, draft)?;
            self.views.take_replays(&mut self.workers, &mut intake, draft)?;
            bytes += intake.bytes;

            let client_waits = client_waits || !self.inbox.requests.is_empty();
            let longest = if client_waits { LONGEST_EPOCH_FOR_A_CLIENT } else { LONGEST_EPOCH };
            let left = longest.saturating_sub(started.elapsed());
            if left.is_zero() || bytes >= self.shared.memory.epoch_input() {
                return Ok(());
            }
            if intake.batches > 0 {
                is_behind = intake.is_behind;
            } else if !is_behind
                || self.inbox.doorbell.recv_timeout(left.min(BACKLOG_PATIENCE)).is_err()
            {
                return Ok(());
            }
        }
    }
}
