//! Aggregates. Most keep a small state, and can take a value back.
//!
//! Each value comes with a weight, which is negative for a retraction. Invariant: a result depends
//! only on the total weight of each value, not on their order, nor on how the state was split,
//! saved and merged. So nothing is rounded or checked for overflow until the result is asked for.
//! `min` and `max` are the exception: they take only positive weights.
//!
//! A *holistic* aggregate, such as `string_agg`, has no such state, and sees a whole group at once.

mod groups;
mod holistic;

mod array;
mod bits;
mod boolean;
mod choice;
mod count;
mod exact;
mod extreme;
mod interval_sum;
mod json;
mod percentile;
mod regression;
mod saved;
mod string;
mod sum;
mod tally;
#[cfg(test)]
mod tests;
mod variance;

use std::sync::LazyLock;

use arrow::array::ArrayRef;
use frazil_types::{Batch, Datum, Error, Failures, Result, SqlType};

use self::holistic::{Fold, Group, NoAccumulators};
use crate::Environment;
use crate::signature::{Body, Overload, Registry, Table};

/// An aggregate, with its parameter types resolved.
pub type AggregateFunction = Overload<Aggregate>;

pub struct Aggregate(Method);

enum Method {
    Running { extreme: Option<bool>, new: fn() -> Box<dyn Accumulators> },
    Holistic { direct: Option<usize>, fold: Fold },
}

type Tables = &'static [Table<Aggregate>];

impl Body for Aggregate {
    fn registry() -> &'static Registry<Self> {
        static REGISTRY: LazyLock<Registry<Aggregate>> = LazyLock::new(|| {
            Registry::new(&[
                array::TABLES,
                bits::TABLES,
                boolean::TABLES,
                choice::TABLES,
                count::TABLES,
                extreme::TABLES,
                interval_sum::TABLES,
                json::TABLES,
                percentile::TABLES,
                regression::TABLES,
                string::TABLES,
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
        match self.body().0 {
            Method::Running { extreme, .. } => extreme,
            Method::Holistic { .. } => None,
        }
    }

    /// Whether it is computed by [`Self::fold`], and not by [`Self::accumulators`].
    pub fn is_holistic(&self) -> bool {
        matches!(self.body().0, Method::Holistic { .. })
    }

    /// For an ordered-set aggregate, how many parameters come before those of `WITHIN GROUP`.
    pub fn direct_args(&self) -> Option<usize> {
        match self.body().0 {
            Method::Running { .. } => None,
            Method::Holistic { direct, .. } => direct,
        }
    }

    /// State for no groups yet. That of a holistic aggregate refuses all use.
    pub fn accumulators(&self) -> Box<dyn Accumulators> {
        match self.body().0 {
            Method::Running { new, .. } => new(),
            Method::Holistic { .. } => Box::new(NoAccumulators(self.name())),
        }
    }

    /// The result for one group, given all its rows in order, those with NULLs too.
    pub fn fold(
        &self,
        args: &Batch,
        types: &[SqlType],
        returns: &SqlType,
        environment: &Environment,
    ) -> Result<Datum> {
        if types.len() != self.params().len() || types.len() != args.columns().len() {
            return Err(Error::internal("wrong number of arguments"));
        }
        match self.body().0 {
            Method::Holistic { .. } if args.is_empty() => Ok(Datum::Null),
            Method::Holistic { fold, .. } => fold(&Group { args, types, environment }),
            Method::Running { new, .. } => {
                let mut state = new();
                state.resize(1);
                state.update(args.columns(), &vec![0; args.len()], &vec![1; args.len()])?;
                Datum::from_array(&state.finish(&[0], &mut Failures::raising())?, 0, returns)
            }
        }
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
