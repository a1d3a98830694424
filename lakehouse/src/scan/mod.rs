//! Reads a table that anyone may have written: one snapshot for a query, or one after another for
//! a source.
//!
//! A [`LakeTable`] says where the table is, and loading it fixes one version of its metadata. From
//! that, `files` lists what a snapshot holds, less what `prune` shows to hold no wanted row.
//! `pages` reads those files, and `columns` makes SQL values of them.

mod columns;
mod files;
mod filter;
mod follow;
mod inspect;
mod json;
mod pages;
mod prune;

use std::sync::Arc;
use std::time::Duration;

use frazil_connectors::OptionReader;
use frazil_types::{Column, Datum, Error, Result, SqlState, SqlType, TimeZone};
use iceberg::TableIdent;
use iceberg::spec::SnapshotRef;

use self::columns::Projection;
use self::filter::Predicate;
pub use self::filter::{Filter, Operator};
pub use self::follow::IcebergSource;
pub use self::inspect::MetadataTable;
pub use self::pages::{Page, Scan};
use self::prune::Pruner;
use crate::catalog::BuiltinCatalog;
use crate::connection::Connection;
use crate::table::Table;

const LOAD_TIMEOUT: Duration = Duration::from_secs(30);

/// A table's name, and the way to its catalog.
#[derive(Clone)]
pub struct LakeTable {
    connection: Connection,
    name: TableIdent,
}

/// A table as its catalog had it at one moment. Cheap to clone.
#[derive(Clone)]
pub struct Loaded {
    origin: Arc<LakeTable>,
    table: Arc<Table>,
}

#[derive(Clone, Copy, Debug)]
pub enum Version {
    Current,
    Snapshot(i64),
    /// The snapshot that was current at this time, in microseconds.
    AsOf(i64),
}

impl LakeTable {
    /// Takes the options that say where the table is, and leaves the others. It does no I/O.
    pub fn new(
        options: &mut OptionReader,
        default_namespace: &str,
        builtin: &Arc<BuiltinCatalog>,
    ) -> Result<Self> {
        let connection = Connection::read(options, builtin)?;
        let name = connection.read_table_name(options, default_namespace)?;
        Ok(Self { connection, name })
    }

    pub async fn load(&self) -> Result<Loaded> {
        let loaded = tokio::time::timeout(LOAD_TIMEOUT, self.connection.load(&self.name)).await;
        let loaded = loaded.map_err(|_| {
            let seconds = LOAD_TIMEOUT.as_secs();
            let message = format!("the Iceberg catalog did not answer within {seconds} s");
            Error::new(SqlState::UnableToConnect, message)
        })?;
        let table = loaded.map_err(|error| self.connection.secrets.hide_in(error.into()))?;
        Ok(Loaded { origin: Arc::new(self.clone()), table: Arc::new(table) })
    }
}

impl Loaded {
    /// Those of its current schema.
    pub fn columns(&self) -> Result<Vec<Column>> {
        columns::of_schema(self.table.metadata.current_schema())
    }

    /// As its current snapshot counts them, deleted ones too.
    pub fn rows(&self) -> Option<u64> {
        let summary = self.table.metadata.current_snapshot()?.summary();
        summary.additional_properties.get("total-records")?.parse().ok()
    }

    pub fn has_snapshot(&self, id: i64) -> bool {
        self.table.metadata.snapshot_by_id(id).is_some()
    }

    /// Fails unless these could be read.
    pub fn check_columns(&self, columns: &[Column]) -> Result<()> {
        Projection::new(self, columns).map(drop)
    }

    /// Plans a read of `columns`, which are found by name and cast to their types. It gives every
    /// row that passes `filter`, and perhaps others.
    pub async fn scan(
        &self,
        version: Version,
        columns: &[Column],
        filter: &Filter,
    ) -> Result<Scan> {
        self.plan(version, Projection::new(self, columns)?, filter).await
    }

    /// The same, of the fields that have these ids. With no id, a column is all NULL.
    pub async fn scan_fields(
        &self,
        version: Version,
        fields: &[(Option<i32>, SqlType)],
        filter: &Filter,
    ) -> Result<Scan> {
        self.plan(version, Projection::by_ids(self, fields)?, filter).await
    }

    async fn plan(
        &self,
        version: Version,
        projection: Projection,
        filter: &Filter,
    ) -> Result<Scan> {
        let pruner =
            Pruner::new(Predicate::new(filter, &projection), &projection, &self.table.metadata);
        let manifests = self.manifests(self.snapshot(version)?).await?;
        let tasks = self.tasks(manifests, &pruner).await?;
        Ok(Scan::new(self, tasks, projection, pruner))
    }

    /// `None` for a table that nothing was written to yet.
    fn snapshot(&self, version: Version) -> Result<Option<&SnapshotRef>> {
        let metadata = &self.table.metadata;
        let id = match version {
            Version::Current => return Ok(metadata.current_snapshot()),
            Version::Snapshot(id) => id,
            Version::AsOf(micros) => self.current_at(micros.div_euclid(1000)).ok_or_else(|| {
                let time = Datum::TimestampTz(micros).to_text(&TimeZone::utc());
                self.lacks(format!("snapshot as old as {}", time.unwrap_or_default()))
            })?,
        };
        metadata.snapshot_by_id(id).map(Some).ok_or_else(|| self.lacks(format!("snapshot {id}")))
    }

    /// Expiry cuts the log at the newest snapshot that it removes, though it may keep older ones.
    fn current_at(&self, millis: i64) -> Option<i64> {
        let metadata = &self.table.metadata;
        let logged = metadata.history().iter().rfind(|entry| entry.timestamp_ms <= millis);
        logged.map(|entry| entry.snapshot_id).or_else(|| {
            // Where the main line is whole, any other snapshot was never current.
            let is_cut = self.table.ancestors().last()?.parent_snapshot_id().is_some();
            let candidates: Vec<_> = match is_cut {
                true => metadata.snapshots().collect(),
                false => self.table.ancestors().collect(),
            };
            let older = candidates.into_iter().filter(|it| it.timestamp_ms() <= millis);
            let newest = older.max_by_key(|it| (it.timestamp_ms(), it.sequence_number()));
            newest.map(|snapshot| snapshot.snapshot_id())
        })
    }

    fn lacks(&self, what: String) -> Error {
        Error::new(SqlState::UndefinedObject, format!("{self} has no {what}")).with_hint(
            "It may have expired. The metadata table $snapshots lists those that are left.",
        )
    }

    fn hide_secrets(&self, error: Error) -> Error {
        self.origin.connection.secrets.hide_in(error)
    }
}

impl std::fmt::Display for Loaded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Iceberg table \"{}\"", self.origin.name)
    }
}
