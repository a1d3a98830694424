//! Aggregates that can take a value back.
//!
//! Each value comes with a weight, which is negative for a retraction. Invariant: a result depends
//! only on the total weight of each value, not on their order, nor on how the state was split,
//! saved and merged. So nothing is rounded or checked for overflow until the result is asked for.
//! `min` and `max` are the exception: they take only positive weights.

mod groups;

mod boolean;
mod count;
mod exact;
mod extreme;
mod interval_sum;
mod saved;
mod sum;
mod tally;
#[cfg(test)]
mod tests;
mod variance;

use std::sync::LazyLock;

use arrow::array::ArrayRef;
use frazil_types::{Failures, Result};

use crate::signature::{Body, Overload, Registry, Table};

/// An aggregate, with its parameter types resolved.
pub type AggregateFunction = Overload<Aggregate>;

pub struct Aggregate {
    extreme: Option<bool>,
    accumulators: fn() -> Box<dyn Accumulators>,
}

type Tables = &'static [Table<Aggregate>];

impl Body for Aggregate {
    fn registry() -> &'static Registry<Self> {
        static REGISTRY: LazyLock<Registry<Aggregate>> = LazyLock::new(|| {
            Registry::new(&[
                boolean::TABLES,
                count::TABLES,
                extreme::TABLES,
                interval_sum::TABLES,
                sum::TABLES,
                variance::TABLES,
            ])
        });
        &REGISTRY
    }
}

impl AggregateFunction {
    /// True for `max` and false for `min`, whose accumulators take only positive weights.
    pub fn extreme(&self) -> Option<bool> {
        self.body().extreme
    }

    /// State for no groups yet.
    pub fn accumulators(&self) -> Box<dyn Accumulators> {
        (self.body().accumulators)()
    }
}

/// The state of one aggregate for many groups, numbered from 0.
pub trait Accumulators: Send {
    /// Adds empty groups, or drops the last ones.
    fn resize(&mut self, groups: usize);

    /// Adds each row to its group, as many times as its weight says, unless it is NULL. A
    /// retraction may come before its insert. No value makes this fail.
    fn update(&mut self, args: &[ArrayRef], groups: &[u32], weights: &[i64]) -> Result<()>;

    /// The result of each of these groups. The row of a failure is an index into `groups`.
    fn finish(&self, groups: &[u32], failures: &mut Failures) -> Result<ArrayRef>;

    /// Appends a group's state, in a stable format that marks its own end.
    fn save(&self, group: u32, out: &mut Vec<u8>);

    /// Adds a saved state to a group, and advances `saved` past it.
    fn merge(&mut self, group: u32, saved: &mut &[u8]) -> Result<()>;

    /// In bytes. Takes constant time.
    fn memory_size(&self) -> usize;
}
