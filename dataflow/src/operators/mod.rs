//! The operators, one to a file. They take and give whole change batches, and know nothing of
//! timely.
//!
//! Invariant: after every epoch, an operator's output so far sums to its SQL operation applied to
//! the sum of its input so far.

mod aggregate;
mod filter;
mod join;
mod materialize;
mod project;
mod values;

pub(crate) use aggregate::Aggregate;
pub(crate) use filter::Filter;
use frazil_types::{ChangeBatch, Error, Result, SqlState};
pub(crate) use join::{Join, Side};
pub(crate) use materialize::Materialize;
pub(crate) use project::Project;
pub(crate) use values::Values;

use crate::context::Context;

pub(crate) trait Operator {
    fn name(&self) -> &'static str;

    /// Takes some of the epoch's changes to the input numbered `port`.
    fn push(
        &mut self,
        port: usize,
        changes: ChangeBatch,
        context: &mut Context,
        output: &mut Vec<ChangeBatch>,
    ) -> Result<()>;

    /// Called after the epoch's last change, and again for as long as there is more to come. This
    /// is when an operator writes its state: each key once, however often it changed.
    fn finish_epoch(
        &mut self,
        _context: &mut Context,
        _output: &mut Vec<ChangeBatch>,
    ) -> Result<Finish> {
        Ok(Finish::Done)
    }

    /// The memory that the open epoch has cost so far. Asked after each `push`.
    fn pending_size(&self) -> usize {
        0
    }

    /// The memory held by copies of stored state.
    fn cache_size(&self) -> usize {
        0
    }

    /// Forgets most of its cache. Called only between epochs.
    fn evict(&mut self) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Finish {
    Done,
    /// The output is large: let the operators downstream take this much first.
    MoreToCome,
}

/// What the allocator and a hash table add to a small cached item, roughly.
const ENTRY_OVERHEAD: usize = 48;

/// Joins multiply weights, so a query can ask for more copies of a row than can be counted.
fn too_many_rows() -> Error {
    Error::new(SqlState::NumericValueOutOfRange, "number of duplicate rows is out of range")
}
