//! Reads an Iceberg table for a query: a source, `iceberg_scan`, an earlier snapshot, a metadata
//! table, or the part of an engine table that has left the server.

mod filter;
mod tables;

use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray};
use frazil_functions::{Environment, Expr};
use frazil_lakehouse::{MetadataTable, Scan, Version};
use frazil_planner::catalog::{LakeAddress, LakePart, Object, ObjectKind};
use frazil_planner::query::LakeRead;
use frazil_types::{Batch, Datum, Error, Failures, Result, SqlState};
use futures::{StreamExt, TryStreamExt};

use self::filter::Translator;
pub use self::tables::LakeTables;
use super::Rows;
use super::execution::{map_batches, yielding};
use super::lanes::Lane;
use super::read::Read;
use crate::engine::Transaction;

/// Rows that can be read more than once, whole or in lanes.
pub(super) struct LakeRows {
    /// At most. It is zero if they cannot be shared out.
    pub count: u64,
    open: Box<dyn Fn(Lane) -> Rows + Send + Sync>,
}

impl LakeRows {
    fn new(count: u64, open: impl Fn(Lane) -> Rows + Send + Sync + 'static) -> Self {
        Self { count, open: Box::new(open) }
    }

    pub fn open(&self, lane: Lane) -> Rows {
        (self.open)(lane)
    }
}

impl std::fmt::Debug for LakeRows {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("LakeRows")
    }
}

impl LakeTables {
    /// Rows as wide as `object`, in which only the columns that are read have values.
    pub(super) async fn read(
        &self,
        object: &Arc<Object>,
        read: &LakeRead,
        transaction: &mut Transaction,
        environment: &Environment,
    ) -> Result<LakeRows> {
        if object.lives_in_iceberg() {
            return self.read_own(object, read, transaction, environment).await;
        }
        let catalog = transaction.catalog().clone();
        let address = catalog.lake_address(object).ok_or_else(|| {
            let message = format!("relation \"{}\" does not exist", object.name);
            Error::new(SqlState::UndefinedTable, message)
        })?;
        let (part, version) = match &object.kind {
            ObjectKind::Lake(it) => (it.part, version(it.version.as_ref(), environment)?),
            _ => (LakePart::Rows, Version::Current),
        };
        let table = self.load(transaction.engine(), &address, &catalog).await?;
        if let Some(part) = metadata_table(part) {
            let open = move |_| table.inspect(part, version);
            return Ok(redacted(LakeRows::new(0, open), address));
        }

        let shape = Shape::new(object, &address, read, environment)?;
        let columns: Vec<_> = shape.given.iter().map(|&at| object.columns[at].clone()).collect();
        let filter = Translator { columns: &shape.given, environment }.all_of(&read.conjuncts);
        let scan = table.scan(version, &columns, &filter).await;
        Ok(redacted(shape.rows(scan.map_err(|error| address.redact(error))?), address))
    }

    /// A table that lives in Iceberg: the snapshot that the transaction pins, then the rows since.
    async fn read_own(
        &self,
        table: &Arc<Object>,
        read: &LakeRead,
        transaction: &mut Transaction,
        environment: &Environment,
    ) -> Result<LakeRows> {
        let tail = Read::Scan(transaction.scan(table)?);
        let Some(part) = transaction.lake_part(table)? else {
            return Ok(LakeRows::new(0, move |lane| tail.open(lane)));
        };
        let (engine, catalog) = (transaction.engine().clone(), transaction.catalog().clone());
        let address = LakeAddress::Of(part.sink.clone());
        let mut loaded = self.load(&engine, &address, &catalog).await?;
        if !loaded.has_snapshot(part.snapshot) {
            loaded = self.load_again(&engine, &address, &catalog).await?;
        }

        let shape = Shape::new(table, &address, read, environment)?;
        let field = |&at: &usize| (part.field_ids[at], table.columns[at].ty.clone());
        let fields: Vec<_> = shape.given.iter().map(field).collect();
        let filter = Translator { columns: &shape.given, environment }.all_of(&read.conjuncts);
        let scan = loaded.scan_fields(Version::Snapshot(part.snapshot), &fields, &filter).await;
        let rows = redacted(shape.rows(scan.map_err(|error| address.redact(error))?), address);
        Ok(LakeRows::new(rows.count, move |lane| {
            // The snapshot must not expire before the last of its rows is read.
            let pin = part.clone();
            let rows = rows.open(lane).inspect(move |_| _ = &pin);
            if lane.number == 0 { rows.chain(tail.open(lane)).boxed() } else { rows.boxed() }
        }))
    }
}

/// How the columns that Iceberg gives become those of the relation.
struct Shape {
    width: usize,
    /// The position of each column that is read from Iceberg.
    given: Vec<usize>,
    /// Those of a source, which are computed from the others.
    generated: Vec<(usize, Expr)>,
    environment: Environment,
}

impl Shape {
    fn new(
        object: &Object,
        address: &LakeAddress,
        read: &LakeRead,
        environment: &Environment,
    ) -> Result<Self> {
        let (mut given, mut generated) = (Vec::new(), Vec::new());
        let mut environment = environment.clone();
        for &at in &read.columns {
            match address {
                LakeAddress::Of(source) if let Some(formula) = source.generated().get(&at) => {
                    formula.expr.visit_columns(&mut |column| given.push(*column));
                    generated.push((at, formula.expr.clone()));
                    environment.time_zone = source.time_zone()?;
                }
                _ => given.push(at),
            }
        }
        given.sort_unstable();
        given.dedup();
        Ok(Self { width: object.columns.len(), given, generated, environment })
    }

    fn rows(self, scan: Scan) -> LakeRows {
        let shape = Arc::new(self);
        LakeRows::new(scan.end(), move |Lane { number, of }| {
            let (shape, pages) = (shape.clone(), scan.share(number, of).map_ok(|page| page.rows));
            // A file may be all in memory, and its rows would then come with no pause.
            yielding(map_batches(pages.boxed(), move |rows| shape.widen(rows)))
        })
    }

    fn widen(&self, given: Batch) -> Result<Batch> {
        let len = given.len();
        let mut columns = vec![Arc::new(NullArray::new(len)) as ArrayRef; self.width];
        self.given.iter().zip(given.into_columns()).for_each(|(&at, column)| columns[at] = column);
        let rows = Batch::new(columns.clone(), len);
        for (at, formula) in &self.generated {
            columns[*at] = formula.evaluate(&rows, &self.environment, &mut Failures::raising())?;
        }
        Ok(Batch::new(columns, len))
    }
}

fn redacted(rows: LakeRows, address: LakeAddress) -> LakeRows {
    LakeRows::new(rows.count, move |lane| {
        let address = address.clone();
        rows.open(lane).map_err(move |error| address.redact(error)).boxed()
    })
}

fn version(constant: Option<&Expr>, environment: &Environment) -> Result<Version> {
    match constant.map(|constant| constant.evaluate_constant(environment)).transpose()? {
        None => Ok(Version::Current),
        Some(Datum::Int8(id)) => Ok(Version::Snapshot(id)),
        Some(Datum::TimestampTz(micros)) => Ok(Version::AsOf(micros)),
        Some(_) => Err(Error::new(SqlState::NullValueNotAllowed, "AS OF cannot be NULL")),
    }
}

fn metadata_table(part: LakePart) -> Option<MetadataTable> {
    match part {
        LakePart::Rows => None,
        LakePart::Snapshots => Some(MetadataTable::Snapshots),
        LakePart::Files => Some(MetadataTable::Files),
        LakePart::Manifests => Some(MetadataTable::Manifests),
    }
}
