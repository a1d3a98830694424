//! One delivery: the outbox's changes become at most one snapshot, exactly once.
//!
//! 1. Load the table and read this sink's marker.
//! 2. If the table is not at the indexed snapshot, bring the index to it.
//! 3. If the marker shows a commit that was never recorded, pass its epochs through the index,
//!    write nothing, and stop there.
//! 4. Otherwise write the files, and commit them and a new marker on top of that same snapshot.
//!
//! A commit whose outcome is unknown may still land later, so its files stay until that is settled
//! (see `ledger.rs`). It and every later attempt require the same parent, so at most one of them
//! succeeds, and the marker tells which.

use std::collections::HashSet;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use frazil_connectors::{Delivery, Outbox, StateChange};
use frazil_storage::crash_point;
use frazil_types::{Error, Result};
use iceberg::TableIdent;
use iceberg::spec::Operation;

use super::binding::Binding;
use super::catch_up::CatchUp;
use super::index::Index;
use super::intake::{Intake, Reading};
use super::mode::{Keying, Mode, Rule};
use super::progress::{Marker, Progress, changed_outside};
use super::removal::Removal;
use super::upsert::Upserter;
use super::{IcebergSink, ledger};
use crate::catalog::{CatalogError, Failure};
use crate::table::{Contents, DataWriter, Draft, FileRef, SnapshotPoint, Table};

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(50);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(2);

/// A delivery that holds once its draft, if it has one, is committed.
struct Staged {
    /// The progress that it began from.
    recorded: Progress,
    progress: Progress,
    state: Vec<StateChange>,
    intake: Intake,
    draft: Option<Draft>,
    /// The snapshot on which the draft was made.
    base: Option<SnapshotPoint>,
    /// Data files that the draft drops because all of their rows are deleted.
    emptied: Vec<FileRef>,
}

impl IcebergSink {
    pub(super) async fn deliver_once(&mut self, outbox: &dyn Outbox) -> Result<Delivery> {
        let mut delays = ExponentialBuilder::new()
            .with_min_delay(FIRST_RETRY_DELAY)
            .with_max_delay(LONGEST_RETRY_DELAY)
            .with_max_times(self.options.retries as usize)
            .with_jitter()
            .build();
        self.fence(outbox).await?;
        let mut table = self.target.load().await?;
        let mut staged = self.stage(outbox, &mut table).await?;
        loop {
            let span = staged.intake.span;
            let Some(draft) = &mut staged.draft else { return staged.into_delivery() };
            let marker = Marker { span, snapshot: draft.point_on(&table) };
            let (summary, properties) =
                (self.identity.summary(span.epoch), self.identity.properties(marker)?);
            let attempt = match self.prepare_commit(draft, &table, summary).await {
                Ok(attempt) => attempt,
                Err(error) => return Err(staged.abandon(error).await),
            };
            if let Err(error) = outbox.secure().await {
                return Err(staged.abandon(error).await);
            }
            crash_point("after-iceberg-files");
            self.delivery_in_doubt = true;
            let error = match self.commit(&table, attempt, properties).await {
                Ok(()) => return self.committed(staged, &table, marker).await,
                Err(error) => error,
            };
            let delay = delays.next().filter(|_| error.failure == Failure::Conflict);
            tokio::time::sleep(delay.unwrap_or_default()).await;

            // Even a refusal is checked: a proxy may have sent the commit twice.
            let Ok(mut reloaded) = self.target.load().await else { return Err(error.into()) };
            let found = self.unrecorded_commit(&staged.recorded, &reloaded, outbox)?;
            if found == Some(marker) {
                return self.committed(staged, &table, marker).await;
            }
            if delay.is_none() {
                return Err(staged.fail(error).await);
            }
            if found.is_some() || !self.fits_on(&staged, &table, &reloaded) {
                staged.discard().await;
                staged = self.stage(outbox, &mut reloaded).await?;
            }
            table = reloaded;
        }
    }

    pub(super) fn unrecorded_commit(
        &self,
        recorded: &Progress,
        table: &Table,
        outbox: &dyn Outbox,
    ) -> Result<Option<Marker>> {
        recorded.unrecorded_commit(&self.identity, &self.target.name, table, outbox.through())
    }

    /// Whether a draft that was refused on `old` holds on `new` as well. Appended files fit on any
    /// snapshot, but deletes only while their rows are where they were.
    fn fits_on(&self, staged: &Staged, old: &Table, new: &Table) -> bool {
        let design =
            |table: &Table| (table.metadata.current_schema_id(), table.metadata.format_version());
        if design(old) != design(new) || self.replaces_rows(&staged.recorded) {
            return false;
        }
        let base = staged.base.map(|base| base.id);
        let mut appends =
            new.ancestors().take_while(|new| new.summary().operation == Operation::Append);
        matches!(self.mode, Mode::Append)
            || new.metadata.current_snapshot_id() == base
            || appends.any(|append| append.parent_snapshot_id() == base)
    }

    /// The table's name, if only this sink may change its rows and the index knows which those are.
    pub(super) fn guarded(
        &self,
        progress: &Progress,
        unrecorded: Option<Marker>,
    ) -> Option<&TableIdent> {
        let is_in_step = unrecorded.is_none() && progress.ahead == 0;
        (self.guards_rows() && is_in_step).then_some(&self.target.name)
    }

    fn guards_rows(&self) -> bool {
        self.owns_table && matches!(self.mode, Mode::Keyed(Keying { rule: Rule::AllLive, .. }))
    }

    fn replaces_rows(&self, recorded: &Progress) -> bool {
        self.options.resyncs && recorded.epoch == 0
    }

    /// `parent` is the table on which the draft was committed.
    async fn committed(
        &mut self,
        mut staged: Staged,
        parent: &Table,
        marker: Marker,
    ) -> Result<Delivery> {
        crash_point("after-iceberg-commit");
        (self.delivery_in_doubt, self.commit_in_doubt) = (false, false);
        self.upkeep.note_delivery(&staged.emptied);
        if let Some(draft) = &staged.draft {
            draft.tidy().await;
        }
        staged.progress.marker = Some(marker);
        // Files that others appended meanwhile are yet to be indexed.
        if parent.current() == staged.base {
            staged.progress.indexed = Some(marker.snapshot);
        }
        staged.into_delivery()
    }

    async fn stage(&mut self, outbox: &dyn Outbox, table: &mut Table) -> Result<Staged> {
        let recorded = Progress::load(outbox)?;
        let unrecorded = self.unrecorded_commit(&recorded, table, outbox)?;
        let mut progress = recorded.clone();
        let binding = self.bind(&mut progress, table).await?;
        let (mut draft, mut state) = (None, Vec::new());
        if unrecorded.is_none() {
            let files = ledger::begin(outbox, table).await?;
            state.push(ledger::settle(&files));
            draft = Some(Draft::new(files));
        }
        let (base, (intake, emptied)) = (table.current(), Default::default());
        let mut staged = Staged { recorded, progress, state, intake, draft, base, emptied };
        if let Err(error) = self.fill(&mut staged, outbox, table, &binding, unrecorded).await {
            return Err(staged.abandon(error).await);
        }
        let epochs = staged.intake.epochs;
        // These changes may cancel out although a commit of their first epochs is still on its
        // way. Only another commit can shut that one out, so an empty one is made.
        let must_commit = self.delivery_in_doubt && epochs > 1;
        if staged.draft.as_ref().is_none_or(|draft| draft.is_empty() && !must_commit) {
            if let Some(draft) = staged.draft.take() {
                draft.tidy().await;
            }
            self.delivery_in_doubt &= epochs == 0;
        }
        Ok(staged)
    }

    /// Does steps 2 to 4, short of the commit.
    async fn fill(
        &mut self,
        staged: &mut Staged,
        outbox: &dyn Outbox,
        table: &Table,
        binding: &Binding,
        unrecorded: Option<Marker>,
    ) -> Result<()> {
        let Staged { recorded, progress, state, intake, draft, emptied, .. } = staged;
        let replaces_rows = self.replaces_rows(recorded) && draft.is_some();
        let mut contents = Contents::default();
        if replaces_rows || matches!(self.mode, Mode::Keyed(_)) {
            contents = Contents::load(table, &mut self.manifests).await?;
        }
        if let Some(draft) = draft.as_mut().filter(|_| replaces_rows) {
            draft.remove_everything(&std::mem::take(&mut contents));
        }
        let mut upserter = None;
        if let Mode::Keyed(keying) = &self.mode {
            let mut index =
                Index::open(outbox, progress.extent.clone(), self.options.files.slice_bytes)?;
            if replaces_rows {
                index.remove_all_files()?;
            } else {
                let guarded = self.guarded(progress, unrecorded);
                CatchUp { table, contents: &contents, binding, keying, guarded }
                    .run(&mut index, progress)
                    .await?;
            }
            upserter = Some(Upserter::new(keying, binding, index, progress.ranked));
        }

        let writer = draft.as_ref().map(|draft| {
            let fields = binding.fields_to_write();
            DataWriter::new(table, draft.files.clone(), fields, self.options.files.clone(), None)
        });
        let mut writer = writer.transpose()?;
        let limit = unrecorded.map_or(outbox.through(), |marker| marker.span.epoch);
        let reading = Reading { outbox, progress, limit, binding, writer: writer.as_mut() };
        *intake = reading.run(upserter.as_mut()).await?;
        if let Some(marker) = unrecorded.filter(|marker| marker.span != intake.span) {
            return Err(progress.unexplained(&self.target.name, marker));
        }
        if let (Some(writer), Some(draft)) = (writer, draft) {
            let written = writer.close().await?;
            draft.add(written.iter().cloned());
            if let Some(Upserter { index, deletes, .. }) = &mut upserter {
                let copying = self.options.copies_on_write.then_some(&self.options.files);
                let removal = Removal { table, contents: &contents, written: &written, copying };
                *emptied = removal.run(std::mem::take(deletes), index, draft).await?;
            }
        }
        progress.epoch = limit;
        progress.indexed = table.current();
        progress.marker = unrecorded.or(progress.marker);
        (progress.ahead, progress.is_torn) =
            (progress.ahead.saturating_sub(intake.span.changes), false);
        if let Some(mut upserter) = upserter {
            if self.guards_rows() {
                progress.rows = progress.rows.saturating_add(intake.rows);
                let live_rows = upserter.index.files().values().map(|file| file.live_rows);
                if u64::try_from(progress.rows) != Ok(live_rows.sum()) {
                    return Err(changed_outside(&self.target.name));
                }
            }
            progress.ranked = upserter.ranked;
            state.extend(upserter.index.take_changes(progress));
        }
        Ok(())
    }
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

    /// Only for a draft that no catalog has committed, or still could. If the store is down, the
    /// ledger remembers the files.
    async fn discard(self) {
        if let Some(draft) = self.draft {
            let _ = draft.files.remove_except(&HashSet::new()).await;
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
