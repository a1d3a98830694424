//! The sink that keeps an Iceberg table equal to its input, and in good shape.
//!
//! Rows are replaced with position deletes, never equality deletes, which some engines refuse and
//! all read slowly. That takes an index of where each key's rows lie, kept in the sink's state.

mod binding;
mod catch_up;
mod check;
mod columns;
mod compaction;
mod convert;
mod delivery;
mod design;
mod entry;
mod fence;
mod index;
mod intake;
mod ledger;
mod merge;
mod mode;
mod options;
pub mod owned;
mod progress;
mod relocations;
mod removal;
mod target;
mod upkeep;
mod upsert;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use frazil_connectors::{
    Delivery, FileCounts, OptionReader, Outbox, Sink, SinkCheck, SinkSpec, Vacuum,
};
use frazil_types::{Error, Notice, Result, SqlState};
use iceberg::spec::{Snapshot, SnapshotRetention, TableMetadata};
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use self::binding::{Binding, KnownColumns};
use self::check::Check;
use self::columns::Columns;
use self::fence::Fence;
use self::mode::{Keying, Mode, Rule};
pub use self::options::take_positive;
use self::options::{SinkOptions, SinkType};
use self::progress::{Identity, Progress};
use self::target::{Target, probe_storage};
use self::upkeep::Upkeep;
use crate::catalog::{BuiltinCatalog, CatalogResult};
use crate::connection::Connection;
use crate::store::Properties;
use crate::table::{Contents, DataWriter, Draft, FileSet, ManifestCache, Summary, Table};
use crate::upkeep::UpkeepOptions;

/// How long `CREATE SINK` waits for the catalog and the storage together.
const PREPARE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct IcebergSink {
    identity: Identity,
    target: Target,
    columns: Columns,
    sink_type: SinkType,
    mode: Mode,
    options: SinkOptions,
    /// Whether the table is meant to hold just the rows of the input.
    mirrors_input: bool,
    /// Whether the table is that of an `ENGINE = iceberg` table.
    owns_table: bool,
    upkeep: Upkeep,
    manifests: ManifestCache,
    files: Option<FileCounts>,
    /// Whether a snapshot that this process or the last one sent may yet be applied.
    commit_in_doubt: bool,
    /// Whether that may hold changes which are still in the outbox.
    delivery_in_doubt: bool,
    /// Whether the cluster has been rebuilt, and the table is not known to say so.
    needs_fence: bool,
}

/// A snapshot whose files are all written.
struct Attempt {
    snapshot: Snapshot,
    retention: SnapshotRetention,
}

impl IcebergSink {
    /// Checks the options and the columns' types, with no I/O.
    pub fn new(spec: SinkSpec, builtin: Arc<BuiltinCatalog>) -> Result<(Self, Vec<Notice>)> {
        let mut reader = OptionReader::new(&spec.options);
        reader.take("connector");
        let mut notices = reader.ignore(&["commit_checkpoint_size_threshold_mb", "sink_decouple"]);
        let connection = Connection::read(&mut reader, &builtin)?;
        let name = connection.read_table_name(&mut reader, &spec.schema)?;
        let options = SinkOptions::read(&mut reader, &spec)?;
        let upkeep = UpkeepOptions::read(&mut reader, options.files.target_bytes)?;
        reader.finish()?;

        let columns = Columns::new(spec.columns.clone(), &mut notices)?;
        let (sink_type, mode) = Mode::choose(&spec, &options, &mut notices)?;
        let keeps_old_rows = options.force_append_only && !spec.append_only;
        let identity = Identity::of(&spec);
        let fence = spec.term.map(|term| Fence { property: identity.term_property(), term });
        let sink = Self {
            identity,
            needs_fence: fence.as_ref().is_some_and(|fence| fence.term.rebuilds > 0),
            target: Target { connection, name, fence },
            columns,
            sink_type,
            mode,
            mirrors_input: !keeps_old_rows && !options.skips_existing_rows(),
            options,
            owns_table: false,
            upkeep: Upkeep::new(upkeep),
            manifests: ManifestCache::default(),
            files: None,
            commit_in_doubt: true,
            delivery_in_doubt: true,
        };
        Ok((sink, notices))
    }

    /// Makes it the table's only writer. Another engine may still move rows, but if it changes those
    /// of a keyed table, commits stop.
    pub fn owning_table(self) -> Self {
        Self { owns_table: true, ..self }
    }

    async fn check_target(&mut self) -> Result<Vec<Notice>> {
        let deadline = Instant::now() + PREPARE_TIMEOUT;
        let timed_out = |what: &str| {
            let message = format!("{what} did not answer within {} s", PREPARE_TIMEOUT.as_secs());
            Error::new(SqlState::UnableToConnect, message)
        };
        let opened = timeout_at(deadline, self.open_table()).await;
        let table = opened.map_err(|_| timed_out("the Iceberg catalog"))??;
        let storage = format!("the storage of \"{}\"", table.metadata.location());
        let checked = timeout_at(deadline, self.check_files(&table)).await;
        checked.map_err(|_| timed_out(&storage))?
    }

    async fn open_table(&mut self) -> Result<Table> {
        let (name, Self { columns, options, target, .. }) =
            (self.target.name.name.clone(), &mut *self);
        let request = || design::new_table(&name, columns.schema()?, options);
        let mut table = target.load_or_create(|| options.create_table.then(request)).await?;
        let mut progress = Progress::default();
        let binding = match self.options.changes_schema.unwrap_or(self.options.resyncs) {
            true => self.bind(&mut progress, &mut table).await?,
            false => Binding::new(&self.columns, &progress.columns, &self.target.name, &table)?,
        };
        // Another engine may have changed the table's design since the sink was first created.
        if !self.options.resyncs {
            design::check_existing(&self.target.name, &table, &self.options)?;
        }
        let files = FileSet::new(&table, Uuid::nil());
        DataWriter::new(
            &table,
            files,
            binding.fields_to_write(),
            self.options.files.clone(),
            None,
        )?;
        Ok(table)
    }

    async fn check_files(&mut self, table: &Table) -> Result<Vec<Notice>> {
        probe_storage(table).await?;
        if self.options.resyncs {
            return Ok(Vec::new());
        }
        let manifests = table.manifests().await?;
        let has_rows = format!("Iceberg table \"{}\" already has rows", self.target.name);
        match self.sink_type {
            _ if manifests.is_empty() => Ok(Vec::new()),
            SinkType::Upsert => Ok(vec![Notice(format!(
                "{has_rows}; the sink takes over those with its keys, and leaves the others"
            ))]),
            SinkType::AppendOnly if self.options.snapshot.is_some() => Ok(Vec::new()),
            SinkType::AppendOnly => {
                let message = format!("{has_rows}, so option \"snapshot\" is required");
                Err(Error::new(SqlState::ObjectNotInPrerequisiteState, message).with_hint(
                    "Set snapshot = true to append the input's existing rows too, or snapshot = \
                     false to append only new ones.",
                ))
            }
        }
    }

    /// Matches the columns with the table's, after adding to it those that the sink has gained.
    async fn bind(&mut self, progress: &mut Progress, table: &mut Table) -> Result<Binding> {
        let known = self.known_columns(progress);
        let new = known.new_columns(&self.columns, table);
        if !new.is_empty() && self.options.changes_schema != Some(false) {
            let fields = self.columns.new_fields(&new, table.metadata.last_column_id());
            *table = self.target.add_columns(table, fields).await?;
        }
        let binding = Binding::new(&self.columns, &known, &self.target.name, table)?;
        (progress.table, progress.columns) = (Some(table.metadata.uuid()), binding.known.clone());
        Ok(binding)
    }

    /// The owner of an append-only table changes its columns in place, so they go by name alone.
    fn known_columns(&self, progress: &Progress) -> KnownColumns {
        match self.mode {
            Mode::Append if self.owns_table => KnownColumns::default(),
            _ => progress.columns.clone(),
        }
    }

    async fn prepare_commit(
        &mut self,
        draft: &mut Draft,
        table: &Table,
        summary: Summary,
    ) -> Result<Attempt> {
        let merges_manifests = self.upkeep.options.merges_manifests();
        let snapshot =
            draft.snapshot(table, &mut self.manifests, merges_manifests, summary).await?;
        Ok(Attempt { snapshot, retention: table.main_retention()? })
    }

    /// A commit that succeeds shuts out all earlier ones, since they require an older parent.
    async fn commit(
        &mut self,
        table: &Table,
        attempt: Attempt,
        properties: Properties,
    ) -> CatalogResult<()> {
        let Attempt { snapshot, retention } = attempt;
        let files = count_snapshot(&snapshot, table.metadata.snapshots().len() + 1);
        self.commit_in_doubt = true;
        self.target.commit(table, snapshot, retention, properties).await?;
        (self.commit_in_doubt, self.files) = (false, files);
        Ok(())
    }

    async fn begin_check(&mut self, outbox: &dyn Outbox) -> Result<Box<dyn SinkCheck>> {
        if !self.mirrors_input {
            let message = "cannot tell which rows the Iceberg table should have";
            return Err(Error::new(SqlState::ObjectNotInPrerequisiteState, message).with_detail(
                "With force_append_only or snapshot = false, they are not the query's.",
            ));
        }
        let table = self.target.load().await?;
        let known = self.known_columns(&Progress::load(outbox)?);
        let binding = Binding::new(&self.columns, &known, &self.target.name, &table)?;
        let contents = Contents::load(&table, &mut self.manifests).await?;
        let key = match &self.mode {
            Mode::Keyed(Keying { key, rule: Rule::Newest { .. } }) => key.clone(),
            _ => None,
        };
        Ok(Box::new(Check::new(table, contents, binding, key).await?))
    }
}

fn count_files(metadata: &TableMetadata) -> Option<FileCounts> {
    let snapshots = metadata.snapshots().len();
    match metadata.current_snapshot() {
        Some(current) => count_snapshot(current, snapshots),
        None => Some(FileCounts { data_files: 0, delete_files: 0, snapshots: snapshots as u64 }),
    }
}

fn count_snapshot(current: &Snapshot, snapshots: usize) -> Option<FileCounts> {
    let total = |name: &str| current.summary().additional_properties.get(name)?.parse().ok();
    let (data_files, delete_files) = (total("total-data-files")?, total("total-delete-files")?);
    Some(FileCounts { data_files, delete_files, snapshots: snapshots as u64 })
}

#[async_trait]
impl Sink for IcebergSink {
    /// Creates the table or checks the one that exists, and checks that its storage can be written.
    async fn prepare(&mut self) -> Result<Vec<Notice>> {
        let prepared = self.check_target().await;
        prepared.map_err(|error| self.target.connection.secrets.hide_in(error))
    }

    fn skips_existing_rows(&self) -> bool {
        self.options.skips_existing_rows()
    }

    fn interval(&self) -> Duration {
        self.options.interval
    }

    fn outbox_limit(&self) -> Option<u64> {
        self.options.outbox_limit
    }

    async fn deliver(&mut self, outbox: &dyn Outbox) -> Result<Delivery> {
        let delivered = self.deliver_once(outbox).await;
        delivered.map_err(|error| self.target.connection.secrets.hide_in(error))
    }

    fn needs_upkeep(&self) -> bool {
        self.needs_fence || self.upkeep.is_due()
    }

    fn needs_fence(&self) -> bool {
        self.needs_fence
    }

    fn begin_vacuum(&mut self, vacuum: Vacuum) -> Result<()> {
        self.upkeep.begin_vacuum(vacuum);
        Ok(())
    }

    async fn upkeep(&mut self, outbox: &dyn Outbox) -> Result<bool> {
        let outcome = self.take_turn(outbox).await;
        if !matches!(outcome, Ok(false)) {
            self.upkeep.end_vacuum();
        }
        outcome.map_err(|error| self.target.connection.secrets.hide_in(error))
    }

    fn files(&self) -> Option<FileCounts> {
        self.files
    }

    async fn check(&mut self, outbox: &dyn Outbox) -> Result<Box<dyn SinkCheck>> {
        let check = self.begin_check(outbox).await;
        check.map_err(|error| self.target.connection.secrets.hide_in(error))
    }
}
