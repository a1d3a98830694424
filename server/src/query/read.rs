//! Reads stored rows: one by its key, or many away from the threads that serve clients.

mod index;

use arrow::array::ArrayRef;
use frazil_dataflow::layout;
use frazil_functions::{Environment, Expr};
use frazil_planner::catalog::{Object, ObjectKind};
use frazil_planner::query::StoredRows;
use frazil_types::cast::cast;
use frazil_types::{Batch, Error, Failures, Result, SqlType};
use futures::{StreamExt, stream};

use super::Rows;
use super::fragment::SpreadRows;
use super::lake::LakeRows;
use super::lanes::Lane;
use crate::engine::{RowSource, Transaction};

#[derive(Debug)]
pub(super) enum Read {
    Found(Batch),
    Scan(RowSource),
    /// In the order of the index.
    Index(RowSource),
    Lake(LakeRows),
    /// Read only as a fragment.
    Spread(SpreadRows),
}

impl Read {
    pub fn new(
        rows: &StoredRows,
        transaction: &mut Transaction,
        environment: &Environment,
    ) -> Result<Self> {
        let StoredRows { object, key, index, .. } = rows;
        if matches!(object.kind, ObjectKind::Catalog) {
            let session = environment.session.as_ref();
            let session = session.ok_or_else(|| Error::internal("a catalog needs a session"))?;
            return Ok(Self::Found(session.rows(object.id.0)?));
        }
        if let Some(read) = index
            && transaction.can_use(&read.index)?
        {
            let Some(range) = index::range(read, environment)? else {
                return Ok(Self::Found(Batch::empty(&object.stored_types())));
            };
            return Ok(Self::Index(transaction.scan_index(object, read, range)?));
        }
        let Some(key) = key else {
            let whole = transaction.scan(object)?;
            let spread = |pin| Self::Spread(SpreadRows { relation: layout::rows(object), pin });
            return Ok(transaction.spread(object)?.map_or(Self::Scan(whole), spread));
        };
        Ok(Self::Found(transaction.lookup(object, &stored_key(object, key, environment)?)?))
    }

    pub fn open(&self, lane: Lane) -> Rows {
        let source = match self {
            Self::Found(batch) => return stream::iter([Ok(batch.clone())]).boxed(),
            Self::Lake(rows) => return rows.open(lane),
            Self::Spread(_) => return stream::iter([Err(Error::internal("no fragment"))]).boxed(),
            Self::Scan(source) | Self::Index(source) => source.clone(),
        };
        // One blocking task for each batch, so that a client that stops reading holds no thread.
        let batches = std::iter::once(source).flat_map(|source| source.read());
        let next = stream::try_unfold(batches, |mut batches| async move {
            let read = move || Ok(batches.next().transpose()?.map(|batch| (batch, batches)));
            tokio::task::spawn_blocking(read).await.map_err(Error::internal)?
        });
        next.boxed()
    }
}

/// The key in its columns' own types. It has no row if one is NULL or does not fit its column.
fn stored_key(object: &Object, key: &[Expr], environment: &Environment) -> Result<Batch> {
    let types = object.stored_types();
    let columns = object.key().into_iter().flatten().zip(key);
    let columns =
        columns.map(|(column, constant)| as_stored(constant, &types[column], environment));
    let key = Batch::new(columns.collect::<Result<_>>()?, 1);
    let is_possible = key.columns().iter().all(|column| column.null_count() == 0);
    Ok(key.slice(0, usize::from(is_possible)))
}

/// A constant, rounded to a column's type. NULL if it does not fit.
fn as_stored(constant: &Expr, ty: &SqlType, environment: &Environment) -> Result<ArrayRef> {
    let value =
        constant.evaluate(&Batch::new(Vec::new(), 1), environment, &mut Failures::raising())?;
    cast(&value, &constant.ty, ty, true, &environment.time_zone, &mut Failures::collecting())
}
