//! The operators of a query. Every column that one matches, groups or sorts on is canonical.

use std::ops::Bound;
use std::sync::Arc;

use frazil_functions::{AggregateFunction, Expr, SetFunction};
use frazil_types::SqlType;
use serde::{Deserialize, Serialize};

use crate::catalog::Object;
pub use crate::relation::MatchKind;
use crate::relation::{RecursionId, WindowCall};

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
    /// As [`Relation::Expand`](crate::relation::Relation::Expand).
    Expand {
        input: Arc<QueryNode>,
        calls: Vec<QuerySetCall>,
        ordinality: bool,
    },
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
    /// As `Aggregate`, on an input that has the rows of each group together.
    Fold {
        input: Arc<QueryNode>,
        group: Vec<usize>,
        carried: Vec<usize>,
        calls: Vec<QueryAggregate>,
    },
    Window(QueryWindow),
    /// As [`Relation::Recursive`](crate::relation::Relation::Recursive).
    Recursive {
        id: RecursionId,
        base: Arc<QueryNode>,
        step: Arc<QueryNode>,
        distinct: bool,
    },
    WorkingTable(RecursionId),
    /// The rows in `order`, or as they come if that is empty, within the bounds.
    Order {
        input: Arc<QueryNode>,
        order: Vec<QuerySortKey>,
        offset: Option<Expr>,
        limit: Option<Expr>,
        /// The read that leaves nothing to sort, if it goes through its index.
        sorted_by: Option<usize>,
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

/// The stored rows of an object: all of them, the one with a given key, or a part of an index.
#[derive(Debug)]
pub struct StoredRows {
    pub object: Arc<Object>,
    /// A constant for each column of [`Object::key`], perhaps of a wider type. A filter above
    /// checks the row that is found, so the cast to the column's type may round.
    pub key: Option<Vec<Expr>>,
    pub index: Option<IndexRead>,
    /// Set if some of the rows are in Iceberg, or all.
    pub lake: Option<super::LakeRead>,
}

/// The entries of an index whose first columns are `prefix`, and whose next is within bounds. The
/// constants are as those of [`StoredRows::key`].
#[derive(Debug)]
pub struct IndexRead {
    pub index: Arc<Object>,
    pub prefix: Vec<Expr>,
    pub low: Bound<Expr>,
    pub high: Bound<Expr>,
    pub is_backward: bool,
    /// Whether that gives the rows in the order that the query wants.
    pub is_in_order: bool,
    /// Whether it has every column that is read. If not, each row is looked up by its key.
    pub is_covering: bool,
}

#[derive(Clone, Debug)]
pub struct QuerySetCall {
    /// With none, the arguments themselves are the one row.
    pub function: Option<SetFunction>,
    pub args: Vec<Expr>,
    pub types: Vec<SqlType>,
}

/// The input's columns, then one for each call. The input is sorted by `partition`, then `order`.
#[derive(Clone, Debug)]
pub struct QueryWindow {
    pub input: Arc<QueryNode>,
    pub partition: Vec<usize>,
    pub order: Vec<QuerySortKey>,
    pub calls: Vec<WindowCall<usize>>,
}

/// The right side is the one that is held in memory, in parts if it is large and has keys.
#[derive(Clone, Debug)]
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueryAggregate {
    pub function: AggregateFunction,
    pub args: Vec<usize>,
    /// A boolean column: only rows where it is true count.
    pub filter: Option<usize>,
    /// Only under [`QueryOperator::Fold`].
    pub order: Vec<QuerySortKey>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QuerySortKey {
    pub column: usize,
    pub descending: bool,
    pub nulls_first: bool,
}
