//! Keeps a join that rejects most pairs from holding its thread, where it could not be cancelled.
//!
//! A join pauses only when it gives or takes a batch, and one batch can make billions of pairs. So
//! its streamed side comes in slices, each sized by how many pairs the last one made.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use frazil_types::{BATCH_ROWS, Batch};
use futures::{StreamExt, TryStreamExt, stream};

use super::Rows;
use super::execution::yielding;

const PAIRS_PER_SLICE: usize = 1 << 20;
const FIRST_SLICE_ROWS: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Pace {
    /// Tested so far, in all lanes.
    pairs: AtomicUsize,
}

impl Pace {
    pub fn count_pairs(&self, pairs: usize) {
        self.pairs.fetch_add(pairs, Ordering::Relaxed);
    }

    pub fn slices(self: Arc<Self>, rows: Rows) -> Rows {
        let start = (self, rows, Batch::default(), FIRST_SLICE_ROWS, 0);
        let slices =
            stream::try_unfold(start, |(pace, mut rows, mut rest, last, before)| async move {
                while rest.is_empty() {
                    let Some(batch) = rows.try_next().await? else { return Ok(None) };
                    rest = batch;
                }
                let tested = pace.pairs.load(Ordering::Relaxed);
                let pairs = (tested - before).max(1);
                let size = (last * PAIRS_PER_SLICE / pairs).clamp(1, BATCH_ROWS.min(last * 4));
                let len = size.min(rest.len());
                Ok(Some((
                    rest.slice(0, len),
                    (pace, rows, rest.slice(len, rest.len() - len), size, tested),
                )))
            });
        yielding(slices.boxed())
    }
}
