//! Counts the rows that an operator of ours holds against the limit that all queries share.

use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use frazil_types::{Batch, Error, Result, SqlState};

use super::execution::Execution;

/// The fraction of the limit that one operator can count on, since a query may have several.
const SHARE: usize = 4;

pub(super) fn share(execution: &Execution) -> usize {
    match execution.context.memory_pool().memory_limit() {
        MemoryLimit::Finite(limit) => limit / SHARE,
        _ => usize::MAX,
    }
}

/// Memory that is given back when this is dropped.
#[derive(Debug)]
pub(super) struct Held {
    reservation: MemoryReservation,
    /// A sort that merges its runs reserves all that is free, which must not starve its reader. So
    /// up to a `share` may be held that the pool has refused.
    overdraft: usize,
    share: usize,
    what: &'static str,
}

impl Held {
    /// `what` names the rows in the error.
    pub fn new(execution: &Execution, what: &'static str) -> Self {
        let reservation = MemoryConsumer::new(what).register(execution.context.memory_pool());
        Self { reservation, overdraft: 0, share: share(execution), what }
    }

    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        if self.reservation.try_grow(bytes).is_err() {
            self.overdraft += bytes;
        }
        if self.overdraft > self.share {
            return Err(Error::new(SqlState::OutOfMemory, "out of memory")
                .with_detail(format!("The memory for queries cannot hold {}.", self.what))
                .with_hint("Raise --memory-limit."));
        }
        Ok(())
    }

    pub fn release(&mut self) {
        self.reservation.free();
        self.overdraft = 0;
    }
}

/// The bytes of a batch's own rows, where it is a slice of larger arrays.
pub(super) fn size_of_rows(batch: &Batch) -> Result<usize> {
    let sizes = batch.columns().iter().map(|column| column.to_data().get_slice_memory_size());
    Ok(sizes.sum::<Result<_, _>>()?)
}
