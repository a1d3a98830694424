//! Counts the rows that an operator of ours holds against the limit that all queries share.

use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use frazil_types::{Batch, Error, Result, SqlState};

use super::execution::Execution;

/// Memory that is given back when this is dropped.
#[derive(Debug)]
pub(super) struct Held {
    reservation: MemoryReservation,
    what: &'static str,
}

impl Held {
    /// `what` names the rows in the error.
    pub fn new(execution: &Execution, what: &'static str) -> Self {
        let reservation = MemoryConsumer::new(what).register(execution.context.memory_pool());
        Self { reservation, what }
    }

    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        self.reservation.try_grow(bytes).map_err(|_| {
            Error::new(SqlState::OutOfMemory, "out of memory")
                .with_detail(format!("The memory for queries cannot hold {}.", self.what))
                .with_hint("Raise --memory-limit.")
        })
    }

    pub fn release(&mut self) {
        self.reservation.free();
    }
}

/// The bytes of a batch's own rows, where it is a slice of larger arrays.
pub(super) fn size_of_rows(batch: &Batch) -> Result<usize> {
    let sizes = batch.columns().iter().map(|column| column.to_data().get_slice_memory_size());
    Ok(sizes.sum::<Result<_, _>>()?)
}
