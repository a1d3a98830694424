//! Reads stored rows: one by its key, or all of them away from the threads that serve clients.

use frazil_functions::{Environment, Expr};
use frazil_planner::catalog::{Object, ObjectKind};
use frazil_planner::query::StoredRows;
use frazil_types::cast::cast;
use frazil_types::{Batch, Error, Failures, Result};
use futures::{StreamExt, stream};

use super::Rows;
use crate::engine::{RowSource, Transaction};

#[derive(Debug)]
pub(super) enum Read {
    Found(Batch),
    Scan(RowSource),
}

impl Read {
    pub fn new(
        rows: &StoredRows,
        transaction: &mut Transaction,
        environment: &Environment,
    ) -> Result<Self> {
        let StoredRows { object, key } = rows;
        if matches!(object.kind, ObjectKind::Catalog) {
            let session = environment.session.as_ref();
            let session = session.ok_or_else(|| Error::internal("a catalog needs a session"))?;
            return Ok(Self::Found(session.rows(object.id.0)?));
        }
        let Some(key) = key else { return Ok(Self::Scan(transaction.scan(object)?)) };
        Ok(Self::Found(transaction.lookup(object, &stored_key(object, key, environment)?)?))
    }

    pub fn open(&self) -> Rows {
        let source = match self {
            Self::Found(batch) => return stream::iter([Ok(batch.clone())]).boxed(),
            Self::Scan(source) => source.clone(),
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
    let (types, one_row) = (object.stored_types(), Batch::new(Vec::new(), 1));
    let columns = object.key().into_iter().flatten().zip(key).map(|(column, constant)| {
        let value = constant.evaluate(&one_row, environment, &mut Failures::raising())?;
        let (from, to) = (&constant.ty, &types[column]);
        cast(&value, from, to, true, &environment.time_zone, &mut Failures::collecting())
    });
    let key = Batch::new(columns.collect::<Result<_>>()?, 1);
    let is_possible = key.columns().iter().all(|column| column.null_count() == 0);
    Ok(key.slice(0, usize::from(is_possible)))
}
