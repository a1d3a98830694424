//! The bound plan: relational algebra over columns that have plan-wide unique ids.
//!
//! The binder builds it, the optimiser rewrites it, and it leaves the planner as a key lookup, a
//! DataFusion plan or a stream plan. Expressions hold no subqueries: the binder turns each into a
//! [`Relation::Join`] whose right side may use columns of the left, and decorrelation then removes
//! those uses.

use std::sync::Arc;

use frazil_functions::AggregateFunction;
use frazil_types::SqlType;

use crate::catalog::Object;

/// Names a column. Exactly one node of a plan defines each id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ColumnId(pub u32);

/// Hands out the column ids of one statement.
#[derive(Clone, Debug, Default)]
pub struct ColumnIds(u32);

impl ColumnIds {
    pub fn fresh(&mut self, ty: SqlType) -> Field {
        self.0 += 1;
        Field { id: ColumnId(self.0), ty }
    }
}

/// A column of a plan, and its type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Field {
    pub id: ColumnId,
    pub ty: SqlType,
}

pub type Scalar = frazil_functions::Expr<ColumnId>;

#[derive(Clone, Debug)]
pub enum Relation {
    /// Some columns of a table, source or view, each with its position there.
    Scan { object: Arc<Object>, columns: Vec<(Field, usize)> },
    /// Rows of expressions that use no input. One row of no fields is a `SELECT` without `FROM`.
    Values { fields: Vec<Field>, rows: Vec<Vec<Scalar>> },
    /// `generate_series(start, stop, step)` over integers, numerics or timestamps.
    Series { field: Field, start: Scalar, stop: Scalar, step: Scalar },
    /// The input's columns, then new ones, each computed from the input's alone.
    Map { input: Box<Relation>, columns: Vec<(ColumnId, Scalar)> },
    /// Only these of the input's columns, in this order. None appears twice.
    Project { input: Box<Relation>, columns: Vec<ColumnId> },
    Filter { input: Box<Relation>, predicate: Scalar },
    Join { kind: JoinKind, left: Box<Relation>, right: Box<Relation>, on: Scalar },
    /// The `group` columns, which keep their ids, then one for each call. With no `group` there
    /// is one row even for no input. With no calls it is `DISTINCT`.
    Aggregate { input: Box<Relation>, group: Vec<ColumnId>, calls: Vec<AggregateCall> },
    /// `UNION ALL`. Each input gives the types of `fields`, in order.
    Union { fields: Vec<Field>, inputs: Vec<Relation> },
    /// The rows in `order`, from `offset`, and at most `limit` of them (`bigint`; NULL for no bound).
    /// The order holds through `Map` and `Project` above it.
    Order { input: Box<Relation>, order: Vec<SortKey>, offset: Option<Scalar>, limit: Option<Scalar> },
    /// The input's columns, then the row's number, from 1, in its partition.
    RowNumber { input: Box<Relation>, partition: Vec<ColumnId>, order: Vec<SortKey>, number: ColumnId },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    /// The left rows that have a match.
    Semi,
    /// The left rows that have none.
    Anti,
    /// As `Left`, but a second match is error 21000: a scalar subquery.
    Single,
    /// The left columns and a boolean: true if `on` is true for some right row, else NULL if it
    /// is NULL for some, else false. This is `EXISTS`, `IN` and `ANY`.
    Mark(ColumnId),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AggregateCall {
    pub output: Field,
    pub function: AggregateFunction,
    pub args: Vec<ColumnId>,
    pub distinct: bool,
    /// A boolean column: only rows where it is true count.
    pub filter: Option<ColumnId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SortKey {
    pub column: ColumnId,
    pub descending: bool,
    pub nulls_first: bool,
}
