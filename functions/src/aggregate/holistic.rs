//! Aggregates that have no small state, and so are computed from all of a group's rows at once.

use arrow::array::{Array, ArrayRef};
use frazil_types::{Batch, Datum, Error, Failures, Pseudo, Result, SqlType};

use super::{Accumulators, Aggregate, Method};
use crate::Environment;
use crate::signature::Signature;

pub(super) type Fold = fn(&Group<'_>) -> Result<Datum>;

pub(super) const ANY: SqlType = SqlType::Pseudo(Pseudo::Any);
pub(super) const ANY_ELEMENT: SqlType = SqlType::Pseudo(Pseudo::AnyElement);
pub(super) const ANY_NON_ARRAY: SqlType = SqlType::Pseudo(Pseudo::AnyNonArray);
pub(super) const ANY_ARRAY: SqlType = SqlType::Pseudo(Pseudo::AnyArray);

/// The arguments of an aggregate, for the rows of one group in order.
pub(super) struct Group<'a> {
    pub args: &'a Batch,
    pub types: &'a [SqlType],
    pub environment: &'a Environment,
}

impl Group<'_> {
    pub fn value(&self, arg: usize, row: usize) -> Result<Datum> {
        Datum::from_array(self.args.column(arg), row, &self.types[arg])
    }

    pub fn values(&self, arg: usize) -> impl Iterator<Item = Result<Datum>> {
        (0..self.args.len()).map(move |row| self.value(arg, row))
    }

    /// The rows in which an argument is not NULL.
    pub fn present(&self, arg: usize) -> impl Iterator<Item = usize> {
        let column = self.args.column(arg);
        (0..column.len()).filter(|&row| column.is_valid(row))
    }
}

pub(super) const fn holistic(
    names: &'static [&'static str],
    params: &'static [SqlType],
    returns: SqlType,
    fold: Fold,
) -> Signature<Aggregate> {
    Signature { names, params, returns, body: Aggregate(Method::Holistic { direct: None, fold }) }
}

/// The last parameter is that of `WITHIN GROUP`.
pub(super) const fn ordered_set(
    names: &'static [&'static str],
    params: &'static [SqlType],
    returns: SqlType,
    fold: Fold,
) -> Signature<Aggregate> {
    let body = Aggregate(Method::Holistic { direct: Some(params.len() - 1), fold });
    Signature { names, params, returns, body }
}

/// Stands in for the accumulators that the aggregate of this name does not have.
pub(super) struct NoAccumulators(pub &'static str);

impl NoAccumulators {
    fn refuse<T>(&self) -> Result<T> {
        Err(Error::unsupported(format_args!("computing {} incrementally", self.0)))
    }
}

impl Accumulators for NoAccumulators {
    fn resize(&mut self, _: usize) {}

    fn update(&mut self, _: &[ArrayRef], _: &[u32], _: &[i64]) -> Result<()> {
        self.refuse()
    }

    fn finish(&self, _: &[u32], _: &mut Failures) -> Result<ArrayRef> {
        self.refuse()
    }

    fn save(&self, _: u32, _: &mut Vec<u8>) {}

    fn merge(&mut self, _: u32, _: &mut &[u8]) -> Result<()> {
        self.refuse()
    }

    fn memory_size(&self) -> usize {
        0
    }
}
