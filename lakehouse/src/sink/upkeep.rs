//! One turn of upkeep: commit a compaction that is ready, and start whatever is needed next.
//!
//! A turn is short, since deliveries wait for it. Rewriting and removing files go on in the
//! background, and one compaction of small files can run beside a long one.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use frazil_connectors::{Outbox, StateChange, Vacuum};
use frazil_storage::crash_point;
use frazil_types::{Error, Result, SqlState, now_micros};
use iceberg::spec::Operation;

use super::compaction::Job;
use super::ledger::{self, Sweep};
use super::progress::Progress;
use super::{IcebergSink, count_files};
use crate::catalog::Failure;
use crate::table::{Contents, FileRef, Table};
use crate::upkeep::{Background, Effort, QUICK_ROWS, UpkeepOptions, retained};

const MOST_JOBS: usize = 2;
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(60);
/// Snapshots expire in batches of at least this part of them, or after an idle period.
const EXPIRY_DIVISOR: usize = 32;

pub struct Upkeep {
    pub options: UpkeepOptions,
    due: Instant,
    /// Whether a delivery can make work for the next turn.
    follows_deliveries: bool,
    jobs: Vec<Job>,
    sweep: Option<Background<Vec<StateChange>>>,
    /// A pass that does more than is needed, for the files up to this sequence number.
    pass: Option<(Effort, i64)>,
    last_pass: Instant,
    last_expiry: Instant,
    is_vacuuming: bool,
    /// Whether `VACUUM FULL` waits for running jobs, so that its pass takes in their files too.
    awaits_thorough_pass: bool,
    /// Why work in the background failed. None is started until the given time.
    failure: Option<(Error, Instant)>,
    /// Doubles with each failure, until a compaction succeeds.
    retry_delay: Duration,
}

impl Upkeep {
    pub fn new(options: UpkeepOptions) -> Self {
        let now = Instant::now();
        Self {
            options,
            due: now,
            follows_deliveries: true,
            jobs: Vec::new(),
            sweep: None,
            pass: None,
            last_pass: now,
            last_expiry: now,
            is_vacuuming: false,
            awaits_thorough_pass: false,
            failure: None,
            retry_delay: FIRST_RETRY_DELAY,
        }
    }

    pub fn is_due(&self) -> bool {
        Instant::now() >= self.due
            || self.jobs.iter().any(|job| job.work.is_finished())
            || self.sweep.as_ref().is_some_and(Background::is_finished)
    }

    pub fn note_delivery(&mut self, emptied: &[FileRef]) {
        self.jobs.iter_mut().for_each(|job| job.note_emptied(emptied));
        if self.follows_deliveries {
            self.due = Instant::now();
        }
    }

    pub fn begin_vacuum(&mut self, vacuum: Vacuum) {
        self.awaits_thorough_pass |= vacuum == Vacuum::CompactAndExpire;
        (self.is_vacuuming, self.failure, self.due) = (true, None, Instant::now());
    }

    pub fn end_vacuum(&mut self) {
        (self.is_vacuuming, self.awaits_thorough_pass) = (false, false);
    }

    fn note_failure(&mut self, error: Error) {
        self.failure = Some((error, Instant::now() + self.retry_delay));
        self.retry_delay = (self.retry_delay * 2).min(LONGEST_RETRY_DELAY);
    }

    /// Begins a pass if the options' schedule calls for one.
    fn follow_schedule(&mut self, table: &Table) {
        let since =
            table.ancestors().take_while(|new| new.summary().operation != Operation::Replace);
        if self.pass.is_none()
            && let Some(effort) = self.options.compaction.scheduled(self.last_pass.elapsed(), since)
        {
            self.pass = Some((effort, table.metadata.last_sequence_number()));
            self.last_pass = Instant::now();
        }
    }
}

impl IcebergSink {
    /// Returns whether nothing is left to do.
    pub(super) async fn take_turn(&mut self, outbox: &dyn Outbox) -> Result<bool> {
        if self.needs_fence {
            return self.fence(outbox).await.map(|()| false);
        }
        let mut table = self.target.load().await?;
        self.files = count_files(&table.metadata);
        let mut progress = Progress::load(outbox)?;
        self.unrecorded_commit(&progress, &table, outbox)?;
        let known = progress.columns.clone();
        let binding = self.bind(&mut progress, &mut table).await?;
        if progress.columns != known {
            outbox.save(vec![progress.encode()?]).await?;
        }

        let upkeep = &mut self.upkeep;
        upkeep.failure.take_if(|(_, retry)| Instant::now() >= *retry);
        // Until this turn gets to its end, another is due.
        upkeep.due = Instant::now();
        match upkeep.sweep.take_if(|sweep| sweep.is_finished()).map(|mut sweep| sweep.take()) {
            Some(Ok(settled)) => outbox.save(settled).await?,
            Some(Err(error)) => upkeep.note_failure(error),
            None => {}
        }
        if let Some(ready) = upkeep.jobs.iter().position(|job| job.work.is_finished()) {
            let mut job = upkeep.jobs.remove(ready);
            match job.work.take() {
                Ok(rewrites) => {
                    upkeep.retry_delay = FIRST_RETRY_DELAY;
                    let place = (&table, &binding);
                    if let Some(refused) =
                        self.commit_job(&job, rewrites, outbox, place, progress).await?
                    {
                        job.work = Background::finished(refused);
                        self.upkeep.jobs.push(job);
                    }
                    return Ok(false);
                }
                Err(error) => upkeep.note_failure(error.with_context("while compacting")),
            }
        }
        self.start_work(outbox, &table).await
    }

    async fn start_work(&mut self, outbox: &dyn Outbox, table: &Table) -> Result<bool> {
        if self.upkeep.failure.is_none() {
            // Orphans go first, since it takes the history to tell them.
            self.start_sweep(outbox, table)?;
            self.start_jobs(outbox, table).await?;
        }
        let Upkeep { is_vacuuming, awaits_thorough_pass, pass, .. } = self.upkeep;
        let is_compacting = is_vacuuming && (awaits_thorough_pass || pass.is_some());
        // A sweep settles the records that it has read, which expiry must not write again meanwhile.
        if !is_compacting && self.upkeep.sweep.is_none() && self.expire(outbox, table).await? {
            return Ok(false);
        }
        let upkeep = &mut self.upkeep;
        upkeep.due = Instant::now() + upkeep.options.idle_period();
        upkeep.follows_deliveries = upkeep.options.compacts(table) || upkeep.options.expires(table);
        match &upkeep.failure {
            Some((error, _)) => Err(error.clone()),
            None => Ok(!is_compacting && upkeep.sweep.is_none()),
        }
    }

    fn start_sweep(&mut self, outbox: &dyn Outbox, table: &Table) -> Result<()> {
        let upkeep = &mut self.upkeep;
        let in_use: Vec<_> = upkeep.jobs.iter().map(|job| job.files.stem).collect();
        if upkeep.sweep.is_none()
            && let Some(sweep) = Sweep::plan(outbox, table, &in_use, self.commit_in_doubt)?
        {
            upkeep.sweep =
                Some(Background::start(sweep.run(table.clone(), upkeep.options.expiry))?);
        }
        Ok(())
    }

    async fn start_jobs(&mut self, outbox: &dyn Outbox, table: &Table) -> Result<()> {
        let upkeep = &mut self.upkeep;
        if upkeep.awaits_thorough_pass {
            if !upkeep.jobs.is_empty() {
                return Ok(());
            }
            upkeep.awaits_thorough_pass = false;
            upkeep.pass = Some((Effort::Thorough, table.metadata.last_sequence_number()));
        }
        let compacts = upkeep.options.compacts(table);
        if compacts {
            upkeep.follow_schedule(table);
        }
        if !compacts && upkeep.pass.is_none() || upkeep.jobs.len() == MOST_JOBS {
            return Ok(());
        }
        let contents = Contents::load(table, &mut self.manifests).await?;
        while upkeep.jobs.len() < MOST_JOBS {
            let busy: HashSet<_> =
                upkeep.jobs.iter().flat_map(|job| &job.inputs).map(String::as_str).collect();
            let is_quick = upkeep.jobs.iter().any(|job| job.rows > QUICK_ROWS);
            let efforts =
                upkeep.pass.into_iter().chain(compacts.then_some((Effort::Needed, i64::MAX)));
            let mut plans = efforts.map(|(effort, horizon)| {
                let is_free =
                    |file: &FileRef| file.file_sequence <= horizon && !busy.contains(file.path());
                (effort, upkeep.options.compaction.plan(&contents, is_free, effort, is_quick))
            });
            let plan = plans.find(|(_, groups)| !groups.is_empty());
            let is_pass_over = plan.as_ref().is_none_or(|(effort, _)| *effort == Effort::Needed);
            let is_last = is_pass_over && upkeep.pass.is_some() && upkeep.jobs.is_empty();
            if is_last && !contents.dangling_deletes(|_| true).is_empty() {
                // Another engine's compaction has left these, and a job with no files drops them.
                upkeep.jobs.push(Job::start(outbox, table, Vec::new(), &self.options.files).await?);
                break;
            }
            upkeep.pass.take_if(|(_, horizon)| {
                let mut rewritten = busy.iter().filter_map(|path| contents.data.get(*path));
                is_pass_over && !is_quick && rewritten.all(|file| file.file_sequence > *horizon)
            });
            let Some((_, groups)) = plan else { break };
            upkeep.jobs.push(Job::start(outbox, table, groups, &self.options.files).await?);
        }
        Ok(())
    }

    /// Returns whether it has sent a commit.
    async fn expire(&mut self, outbox: &dyn Outbox, table: &Table) -> Result<bool> {
        let upkeep = &mut self.upkeep;
        if table.property("gc.enabled").is_some_and(|on| on.eq_ignore_ascii_case("false")) {
            let message = format!("Iceberg table \"{}\" has gc.enabled = false", self.target.name);
            let refusal = Error::new(SqlState::ObjectNotInPrerequisiteState, message);
            return if upkeep.is_vacuuming { Err(refusal) } else { Ok(false) };
        }
        if !upkeep.is_vacuuming && !upkeep.options.expires(table) {
            return Ok(false);
        }
        let now = now_micros() / 1000;
        let mut ids = upkeep.options.expiry.choose(&table.metadata, now);
        let is_batch = ids.len() > table.metadata.snapshots().len() / EXPIRY_DIVISOR;
        let is_time =
            upkeep.is_vacuuming || upkeep.last_expiry.elapsed() >= upkeep.options.idle_period();
        if ids.is_empty() || !(is_batch || is_time) {
            return Ok(false);
        }
        upkeep.last_expiry = Instant::now();
        let mut spared = retained(table, now)?;
        spared.extend(upkeep.jobs.iter().map(|job| job.base.id));
        spared.extend(outbox.pinned()?);
        // A sweep that keeps failing must not stop expiry for good.
        if let Some(offered) = ledger::oldest_offer(outbox)?.filter(|_| upkeep.failure.is_none()) {
            let later = table.metadata.snapshots().filter(|new| new.sequence_number() > offered);
            spared.extend(later.map(|snapshot| snapshot.snapshot_id()));
        }
        ids.retain(|id| !spared.contains(id));
        if ids.is_empty() {
            return Ok(false);
        }
        ledger::note_expiring(outbox, table, &ids).await?;
        outbox.secure().await?;
        match self.target.remove_snapshots(table, ids).await {
            Err(error) if error.failure != Failure::Conflict => return Err(error.into()),
            _ => crash_point("after-iceberg-expiry"),
        }
        Ok(true)
    }
}
