//! Recuts sorted rows so that no run of equal keys spans two batches.

use std::ops::Range;

use arrow::compute::partition;
use frazil_types::{Batch, Result};
use futures::{StreamExt, TryStreamExt, stream};

use super::Rows;
use super::memory::{Held, size_of_rows};

/// The runs of rows that are equal in the `keys`. With no keys there is one.
pub(super) fn runs(batch: &Batch, keys: &[usize]) -> Result<Vec<Range<usize>>> {
    match keys {
        [] => Ok(std::iter::once(0..batch.len()).collect()),
        keys => Ok(partition(batch.project(keys).columns())?.ranges()),
    }
}

/// Batches of whole runs, none empty. Each counts as `held` until the next is asked for, with
/// `bytes_per_row` more for what its reader builds.
pub(super) fn whole_runs(rows: Rows, keys: Vec<usize>, held: Held, bytes_per_row: usize) -> Rows {
    let gather = Gather { rows: rows.fuse().boxed(), keys, held, bytes_per_row, rest: None };
    stream::try_unfold(gather, async |mut gather| Ok(gather.next().await?.map(|b| (b, gather))))
        .boxed()
}

struct Gather {
    rows: Rows,
    keys: Vec<usize>,
    held: Held,
    bytes_per_row: usize,
    /// The start of a run that may go on.
    rest: Option<Batch>,
}

impl Gather {
    async fn next(&mut self) -> Result<Option<Batch>> {
        self.held.release();
        let mut parts = Vec::from_iter(self.rest.take());
        while let Some(batch) = self.rows.try_next().await? {
            if batch.is_empty() {
                continue;
            }
            self.held.grow(size_of_rows(&batch)? + batch.len() * self.bytes_per_row)?;
            let cut = runs(&batch, &self.keys)?.last().map_or(0, |run| run.start);
            let key = |batch: &Batch, row| batch.project(&self.keys).slice(row, 1).into_columns();
            let goes_on = |last: &Batch| key(last, last.len() - 1) == key(&batch, 0);
            if cut == 0 && parts.last().is_none_or(goes_on) {
                parts.push(batch);
                continue;
            }
            parts.push(batch.slice(0, cut));
            self.rest = Some(batch.slice(cut, batch.len() - cut));
            break;
        }
        (!parts.is_empty()).then(|| Batch::concat(&parts)).transpose()
    }
}
