//! One delivery: the outbox's changes become at most one snapshot, exactly once.
//!
//! 1. Load the table and read this sink's marker.
//! 2. If the table is not at the indexed snapshot, bring the index to it.
//! 3. If the marker shows a commit that was never recorded, pass its epochs through the index,
//!    write nothing, and stop there.
//! 4. Otherwise write the files, and commit them and a new marker on top of that same snapshot.
//!
//! A commit whose outcome is unknown may still land later, so its files are never removed. It and
//! every later attempt require the same parent, so at most one of them succeeds, and the marker
//! tells which.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use frazil_connectors::{Delivery, Outbox};
use frazil_storage::crash_point;
use frazil_types::{Batch, Epoch, Error, Result};
use iceberg::spec::NestedFieldRef;

use super::IcebergSink;
use super::catch_up::CatchUp;
use super::columns::Columns;
use super::index::{Index, StateChange};
use super::mode::Mode;
use super::progress::{Marker, Progress, Span};
use super::upsert::Upserter;
use crate::catalog::{CatalogError, Failure};
use crate::table::{Draft, RollingWriter, SnapshotPoint, Table};

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(50);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(2);

/// A delivery that holds once its draft, if it has one, is committed.
struct Staged {
    progress: Progress,
    state: Vec<StateChange>,
    intake: Intake,
    draft: Option<Draft>,
}

/// What was read from the outbox.
#[derive(Default)]
struct Intake {
    span: Span,
    /// How many of the epochs had changes.
    epochs: usize,
    misfits: Vec<Error>,
}

/// How much of the outbox to read.
struct Reach {
    limit: Epoch,
    /// Whether to end at an earlier epoch once the index's changes fill their share of memory.
    may_stop_early: bool,
}

impl IcebergSink {
    pub(super) async fn deliver_once(&mut self, outbox: &dyn Outbox) -> Result<Delivery> {
        let recorded = Progress::load(outbox)?;
        let mut delays = ExponentialBuilder::new()
            .with_min_delay(FIRST_RETRY_DELAY)
            .with_max_delay(LONGEST_RETRY_DELAY)
            .with_max_times(self.retries as usize)
            .with_jitter()
            .build();
        let mut table = self.target.load().await?;
        let mut staged = self.stage(outbox, &recorded, &table).await?;
        loop {
            let span = staged.intake.span;
            let Some(draft) = &mut staged.draft else { return staged.into_delivery() };
            let summary = self.identity.summary(span.epoch);
            let snapshot = match draft.snapshot(&table, &mut self.manifests, summary).await {
                Ok(snapshot) => snapshot,
                Err(error) => return Err(staged.abandon(error).await),
            };
            let point =
                SnapshotPoint { id: snapshot.snapshot_id(), sequence: snapshot.sequence_number() };
            let marker = Marker { span, snapshot: point };
            let properties = self.identity.properties(marker)?;

            crash_point("after-iceberg-files");
            self.commit_in_doubt = true;
            let error = match self.target.commit(&table, snapshot, properties).await {
                Ok(()) => return self.committed(staged, marker),
                Err(error) => error,
            };
            let delay = delays.next().filter(|_| error.failure == Failure::Conflict);
            tokio::time::sleep(delay.unwrap_or_default()).await;

            // Even a refusal is checked: a proxy may have sent the commit twice.
            let Ok(reloaded) = self.target.load().await else { return Err(error.into()) };
            table = reloaded;
            let found = self.unrecorded_commit(&recorded, &table, outbox)?;
            if found == Some(marker) {
                return self.committed(staged, marker);
            }
            if delay.is_none() {
                return Err(staged.fail(error).await);
            }
            // Appended files fit on any snapshot, but position deletes only on the indexed one.
            let fields = self.columns.match_fields(&self.target.name, &table);
            if !(matches!(self.mode, Mode::Append) && found.is_none() && fields.is_ok()) {
                staged.discard().await;
                staged = self.stage(outbox, &recorded, &table).await?;
            }
        }
    }

    fn unrecorded_commit(
        &self,
        recorded: &Progress,
        table: &Table,
        outbox: &dyn Outbox,
    ) -> Result<Option<Marker>> {
        recorded.unrecorded_commit(&self.identity, &self.target.name, table, outbox.through())
    }

    fn committed(&mut self, mut staged: Staged, marker: Marker) -> Result<Delivery> {
        crash_point("after-iceberg-commit");
        self.commit_in_doubt = false;
        staged.progress.marker = Some(marker);
        staged.progress.indexed = Some(marker.snapshot);
        staged.into_delivery()
    }

    async fn stage(
        &mut self,
        outbox: &dyn Outbox,
        recorded: &Progress,
        table: &Table,
    ) -> Result<Staged> {
        let unrecorded = self.unrecorded_commit(recorded, table, outbox)?;
        let fields = self.columns.match_fields(&self.target.name, table)?;
        let mut staged = Staged {
            progress: Progress { table: Some(table.metadata.uuid()), ..recorded.clone() },
            state: Vec::new(),
            intake: Intake::default(),
            draft: unrecorded.is_none().then(|| Draft::new(table, fields.clone())).transpose()?,
        };
        if let Err(error) = self.fill(&mut staged, outbox, table, &fields, unrecorded).await {
            return Err(staged.abandon(error).await);
        }
        let epochs = staged.intake.epochs;
        // These changes may cancel out although a commit of their first epochs is still on its
        // way. Only another commit can shut that one out, so an empty one is made.
        let needs_fence = self.commit_in_doubt && epochs > 1;
        if staged.draft.as_ref().is_none_or(|draft| draft.is_empty() && !needs_fence) {
            staged.draft = None;
            self.commit_in_doubt &= epochs == 0;
        }
        Ok(staged)
    }

    /// Does steps 2 to 4, short of the commit.
    async fn fill(
        &mut self,
        staged: &mut Staged,
        outbox: &dyn Outbox,
        table: &Table,
        fields: &[NestedFieldRef],
        unrecorded: Option<Marker>,
    ) -> Result<()> {
        let Staged { progress, state, intake, draft } = staged;
        let mut upserter = None;
        if let Mode::Keyed(keying) = &self.mode {
            let mut index = Index::open(outbox, progress.extent.clone())?;
            let catch_up = CatchUp::new(table, keying.key.as_deref(), fields, &self.columns.types);
            if progress.indexed != table.current()
                && !catch_up.run(&mut index, progress.indexed, &mut self.manifests).await?
            {
                (progress.extent, *state) = index.finish();
                return Ok(());
            }
            upserter = Some(Upserter::new(keying, &self.columns, index, progress.ranked));
        }

        let limit = unrecorded.map_or(outbox.through(), |marker| marker.span.epoch);
        // A commit that was made cannot be cut short, and a part of the first load is not the
        // input's contents at any moment.
        let may_stop_early = unrecorded.is_none() && progress.epoch > 0;
        intake.span.after = progress.epoch;
        let reach = Reach { limit, may_stop_early };
        let through = intake.read(outbox, reach, &self.columns, &mut upserter, draft).await?;
        if let Some(marker) = unrecorded.filter(|marker| marker.span != intake.span) {
            return Err(progress.unexplained(&self.target.name, marker));
        }
        progress.epoch = through;
        progress.indexed = table.current();
        progress.marker = unrecorded.or(progress.marker);
        if let Some(upserter) = upserter {
            progress.ranked = upserter.ranked;
            (progress.extent, *state) = upserter.index.finish();
        }
        Ok(())
    }
}

impl Intake {
    /// Feeds changes to the upserter, or with none appends them to the draft. Returns the epoch up
    /// to which all have been taken.
    async fn read(
        &mut self,
        outbox: &dyn Outbox,
        reach: Reach,
        columns: &Columns,
        upserter: &mut Option<Upserter<'_>>,
        draft: &mut Option<Draft>,
    ) -> Result<Epoch> {
        let mut through = reach.limit;
        for item in outbox.changes() {
            let (epoch, changes) = item?;
            if epoch > reach.limit {
                break;
            }
            if epoch != self.span.epoch {
                let is_full = upserter.as_ref().is_some_and(|upserter| upserter.index.is_full());
                if is_full && reach.may_stop_early && self.epochs > 0 {
                    through = self.span.epoch;
                    break;
                }
                self.span.epoch = epoch;
                self.epochs += 1;
            }
            self.span.changes += changes.len() as u64;
            let rows = columns.convert(&changes, &mut self.misfits)?;
            match (&mut *upserter, draft.as_mut()) {
                (Some(upserter), draft) => upserter.add(&changes, rows, draft).await?,
                (None, Some(draft)) => append(&mut draft.data, &rows, changes.weights()).await?,
                (None, None) => {}
            }
            tokio::task::yield_now().await;
        }
        match (upserter, draft.as_mut()) {
            (Some(upserter), draft) => upserter.finish(draft).await?,
            (None, Some(draft)) => drop(draft.data.close().await?),
            (None, None) => {}
        }
        Ok(through)
    }
}

async fn append(writer: &mut RollingWriter, rows: &Batch, weights: &[i64]) -> Result<()> {
    if weights.iter().all(|&weight| weight == 1) {
        return writer.write(rows).await;
    }
    let copies = weights.iter().map(|&weight| u64::try_from(weight).unwrap_or(0));
    let chosen: Vec<_> = (0..).zip(copies).collect();
    writer.write_copies(rows, &chosen).await
}

impl Staged {
    fn into_delivery(mut self) -> Result<Delivery> {
        self.state.push(self.progress.encode()?);
        Ok(Delivery {
            through: self.progress.epoch,
            state: self.state,
            errors: self.intake.misfits,
        })
    }

    async fn discard(self) {
        if let Some(draft) = self.draft {
            draft.discard().await;
        }
    }

    /// Gives up before any commit of these files could have been accepted.
    async fn abandon(self, error: Error) -> Error {
        self.discard().await;
        error
    }

    /// Gives up after a commit that failed, and is not in the table now.
    async fn fail(self, error: CatalogError) -> Error {
        match error.failure {
            Failure::OutcomeUnknown => error.into(),
            _ => self.abandon(error.into()).await,
        }
    }
}
