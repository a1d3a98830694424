//! Every signature there is, for `pg_proc` and for the reference in `docs/functions.md`.

use frazil_types::SqlType;

use crate::signature::{Body, Overload};
use crate::{AggregateFunction, Function, SetFunction, Volatility};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Scalar,
    Aggregate,
    Set,
}

/// One signature under one name. An operator is named by its symbol.
#[derive(Clone, Debug)]
pub struct Listing {
    pub name: &'static str,
    pub kind: Kind,
    pub params: &'static [SqlType],
    /// Whether the last parameter may be repeated.
    pub variadic: bool,
    /// For a set, the type of each row.
    pub returns: SqlType,
    pub volatility: Volatility,
}

impl Listing {
    fn of<B: Body>(overload: Overload<B>, kind: Kind) -> Self {
        let (name, params, returns) = (overload.name(), overload.params(), overload.returns());
        Self { name, kind, params, variadic: false, returns, volatility: Volatility::Immutable }
    }

    fn scalar(function: Function) -> Self {
        let (variadic, volatility) = (function.variadic(), function.volatility());
        Self { variadic, volatility, ..Self::of(function, Kind::Scalar) }
    }

    fn aggregate(function: AggregateFunction) -> Self {
        Self::of(function, Kind::Aggregate)
    }

    fn set(function: SetFunction) -> Self {
        let (variadic, volatility) = (function.variadic(), function.volatility());
        Self { variadic, volatility, ..Self::of(function, Kind::Set) }
    }
}

/// By kind, then by name.
pub fn signatures() -> Vec<Listing> {
    let scalars = Function::all().map(Listing::scalar);
    let aggregates = AggregateFunction::all().map(Listing::aggregate);
    scalars.chain(aggregates).chain(SetFunction::all().map(Listing::set)).collect()
}

#[cfg(test)]
mod reference;
