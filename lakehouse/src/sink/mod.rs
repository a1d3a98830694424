//! The sink that keeps an Iceberg table equal to its input.
//!
//! Rows are replaced with position deletes, never equality deletes, which some engines refuse and
//! all read slowly. That takes an index of where each key's rows lie, kept in the sink's state.

mod catch_up;
mod columns;
mod convert;
mod delivery;
mod entry;
mod index;
mod merge;
mod mode;
mod options;
mod progress;
mod secrets;
mod target;
mod upsert;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use frazil_connectors::{Delivery, Outbox, Sink, SinkSpec};
use frazil_types::{Error, Notice, Result, SqlState};
use iceberg::spec::ManifestContentType;
use tokio::time::{Instant, timeout_at};

use self::columns::Columns;
use self::mode::Mode;
use self::options::{SinkOptions, SinkType};
use self::progress::Identity;
use self::target::{Target, probe_storage};
use crate::catalog::{BuiltinCatalog, Catalog, RestCatalog};
use crate::table::{ManifestCache, Table};

/// How long `CREATE SINK` waits for the catalog and the storage together.
const PREPARE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct IcebergSink {
    identity: Identity,
    target: Target,
    columns: Columns,
    sink_type: SinkType,
    mode: Mode,
    create_table: bool,
    snapshot: Option<bool>,
    interval: Duration,
    retries: u32,
    manifests: ManifestCache,
    /// Whether a commit that this process or the last one sent may yet be applied.
    commit_in_doubt: bool,
}

impl IcebergSink {
    /// Checks the options and the columns' types, with no I/O.
    pub fn new(spec: SinkSpec, builtin: Arc<BuiltinCatalog>) -> Result<(Self, Vec<Notice>)> {
        let (options, mut notices) = SinkOptions::parse(&spec.options, &spec.schema)?;
        let columns = Columns::new(spec.columns.clone(), &mut notices)?;
        let (sink_type, mode) = Mode::choose(&spec, &options, &mut notices)?;
        // A commit to the built-in catalog cannot outlive the process that began it.
        let commit_in_doubt = options.rest.is_some();
        let catalog: Arc<dyn Catalog> = match options.rest {
            Some(rest) => Arc::new(RestCatalog::new(rest)),
            None => builtin,
        };
        let SinkOptions { table: name, storage, secrets, .. } = options;
        let sink = Self {
            identity: Identity::of(&spec),
            target: Target { catalog, name, storage, secrets },
            columns,
            sink_type,
            mode,
            create_table: options.create_table,
            snapshot: options.snapshot,
            interval: options.interval,
            retries: options.retries,
            manifests: ManifestCache::default(),
            commit_in_doubt,
        };
        Ok((sink, notices))
    }

    /// Whether the rows that the input has at `CREATE SINK` are left out.
    pub fn skips_existing_rows(&self) -> bool {
        self.snapshot == Some(false)
    }

    /// For `CREATE SINK` alone: creates the table or checks the one that exists, and checks that
    /// its storage can be written.
    pub async fn prepare(&mut self) -> Result<Vec<Notice>> {
        let prepared = self.check_target().await;
        prepared.map_err(|error| self.target.secrets.hide_in(error))
    }

    async fn check_target(&mut self) -> Result<Vec<Notice>> {
        let deadline = Instant::now() + PREPARE_TIMEOUT;
        let timed_out = |what: &str| {
            let message = format!("{what} did not answer within {} s", PREPARE_TIMEOUT.as_secs());
            Error::new(SqlState::UnableToConnect, message)
        };
        let schema = self.create_table.then(|| self.columns.schema()).transpose()?;
        let loaded = timeout_at(deadline, self.target.load_or_create(schema)).await;
        let table = loaded.map_err(|_| timed_out("the Iceberg catalog"))??;
        self.columns.match_fields(&self.target.name, &table)?;

        let storage = format!("the storage of \"{}\"", table.metadata.location());
        let checked = timeout_at(deadline, self.check_files(&table)).await;
        checked.map_err(|_| timed_out(&storage))?
    }

    async fn check_files(&mut self, table: &Table) -> Result<Vec<Notice>> {
        probe_storage(table).await?;
        let (data, deletes): (Vec<_>, Vec<_>) = (table.manifests().await?.into_iter())
            .partition(|manifest| manifest.content == ManifestContentType::Data);
        if let Mode::Keyed(_) = self.mode {
            let deletes = self.manifests.load(&table.store, &deletes).await?;
            let deletes: Vec<_> = deletes.iter().flat_map(|files| files.iter()).collect();
            catch_up::refuse_equality_deletes(&deletes)?;
        }
        let has_rows = format!("Iceberg table \"{}\" already has rows", self.target.name);
        match self.sink_type {
            _ if data.is_empty() => Ok(Vec::new()),
            SinkType::Upsert => Ok(vec![Notice(format!(
                "{has_rows}; the sink takes over those with its keys, and leaves the others"
            ))]),
            SinkType::AppendOnly if self.snapshot.is_some() => Ok(Vec::new()),
            SinkType::AppendOnly => {
                let message = format!("{has_rows}, so option \"snapshot\" is required");
                Err(Error::new(SqlState::ObjectNotInPrerequisiteState, message).with_hint(
                    "Set snapshot = true to append the input's existing rows too, or snapshot = \
                     false to append only new ones.",
                ))
            }
        }
    }
}

#[async_trait]
impl Sink for IcebergSink {
    fn interval(&self) -> Duration {
        self.interval
    }

    async fn deliver(&mut self, outbox: &dyn Outbox) -> Result<Delivery> {
        let delivered = self.deliver_once(outbox).await;
        delivered.map_err(|error| self.target.secrets.hide_in(error))
    }
}
