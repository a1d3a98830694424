//! The operators of a query. Every column that one matches, groups or sorts on is canonical.

use std::sync::Arc;

use frazil_functions::{AggregateFunction, Expr};
use frazil_types::SqlType;

use crate::catalog::Object;

/// A node may be the input of several others, and is run once for each.
#[derive(Debug)]
pub struct QueryNode {
    pub operator: QueryOperator,
    pub types: Vec<SqlType>,
}

#[derive(Debug)]
pub enum QueryOperator {
    /// Some columns of one of the plan's [`reads`](super::QueryPlan::reads).
    Read {
        read: usize,
        columns: Vec<usize>,
    },
    Values {
        rows: Vec<Vec<Expr>>,
    },
    Series(QuerySeries),
    Filter {
        input: Arc<QueryNode>,
        predicate: Expr,
    },
    Project {
        input: Arc<QueryNode>,
        columns: Vec<Expr>,
    },
    /// The rows of each input in turn.
    Union {
        inputs: Vec<Arc<QueryNode>>,
    },
    Join(QueryJoin),
    /// The `group` columns, the `carried` ones of each group's first row, then one for each call.
    /// With no `group` there is one row.
    Aggregate {
        input: Arc<QueryNode>,
        group: Vec<usize>,
        carried: Vec<usize>,
        calls: Vec<QueryAggregate>,
    },
    /// The rows in `order`, or as they come if that is empty, within the bounds.
    Order {
        input: Arc<QueryNode>,
        order: Vec<QuerySortKey>,
        offset: Option<Expr>,
        limit: Option<Expr>,
    },
    /// The input's columns, then a count that starts again at 1 when `partition` changes.
    Number {
        input: Arc<QueryNode>,
        partition: Vec<usize>,
    },
    /// The input, or error 21000 if two of its rows have the same row `number`.
    AtMostOnce {
        input: Arc<QueryNode>,
        number: usize,
    },
}

/// The stored rows of an object: all of them, or the one with a given key.
#[derive(Debug)]
pub struct StoredRows {
    pub object: Arc<Object>,
    /// A constant for each column of [`Object::key`], perhaps of a wider type. A filter above
    /// checks the row that is found, so the cast to the column's type may round.
    pub key: Option<Vec<Expr>>,
}

/// Each input row, beside each value from its `start` to its `stop`.
#[derive(Clone, Debug)]
pub struct QuerySeries {
    pub input: Arc<QueryNode>,
    pub start: Expr,
    pub stop: Expr,
    pub step: Expr,
}

/// The right side is the one that is held in memory.
#[derive(Debug)]
pub struct QueryJoin {
    pub kind: MatchKind,
    pub left: Arc<QueryNode>,
    pub right: Arc<QueryNode>,
    /// Pairs of a left and a right column that must be equal.
    pub keys: Vec<(usize, usize)>,
    /// Whether NULL equals NULL in the keys.
    pub nulls_match: bool,
    /// What else must be true, on the left columns followed by the right.
    pub condition: Option<Expr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatchKind {
    Inner,
    Left,
    Right,
    Full,
    Semi,
    Anti,
    /// The left columns, and whether there is a match. That is never NULL.
    Exists,
}

#[derive(Clone, Debug)]
pub struct QueryAggregate {
    pub function: AggregateFunction,
    pub args: Vec<usize>,
    /// A boolean column: only rows where it is true count.
    pub filter: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct QuerySortKey {
    pub column: usize,
    pub descending: bool,
    pub nulls_first: bool,
}
