//! The stream plan: the operators that keep a view or a sink current.
//!
//! A plan is stored with its view and never made again, because the state on disk is laid out for
//! it. So the serde form of everything here is a stored format: add variants and defaulted fields,
//! and change nothing else without a new [`PLAN_VERSION`] and a migration.

use frazil_functions::{AggregateFunction, Expr};
use frazil_types::SqlType;
use serde::{Deserialize, Serialize};

use crate::catalog::ObjectId;

pub const PLAN_VERSION: u32 = 1;

/// Numbers one of a plan's state tables. They count from 0, and no two share a number.
pub type StateSlot = u16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StreamPlan {
    pub version: u32,
    /// The zone in which the plan was made. A retraction must equal its insert, so it is pinned.
    pub time_zone: String,
    pub root: StreamNode,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StreamNode {
    pub operator: StreamOperator,
    pub types: Vec<SqlType>,
    /// Columns that no two rows share, with NULL equal to NULL. Empty if there is at most one row.
    pub key: Option<Vec<usize>>,
    /// Whether no row is ever retracted.
    pub append_only: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StreamOperator {
    /// Some columns of a table, source or view: its present rows, then its changes.
    Scan {
        object: ObjectId,
        columns: Vec<usize>,
    },
    /// Constant rows, inserted once.
    Values {
        rows: Vec<Vec<Expr>>,
    },
    Filter {
        input: Box<StreamNode>,
        predicate: Expr,
    },
    Project {
        input: Box<StreamNode>,
        columns: Vec<Expr>,
    },
    /// The `group` columns, then one for each call.
    Aggregate {
        input: Box<StreamNode>,
        group: Vec<usize>,
        calls: Vec<StreamAggregate>,
        state: StateSlot,
    },
    /// An inner join on equal keys: the left columns, then the right. The two keys have the same
    /// types, and may be empty. A row with a NULL in its key matches nothing.
    Join {
        left: JoinInput,
        right: JoinInput,
    },
    /// `UNION ALL`.
    Union {
        inputs: Vec<StreamNode>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JoinInput {
    pub input: Box<StreamNode>,
    pub key: Vec<usize>,
    pub state: StateSlot,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StreamAggregate {
    pub function: AggregateFunction,
    pub args: Vec<usize>,
    /// A boolean column: only rows where it is true count.
    pub filter: Option<usize>,
    pub method: AggregateMethod,
}

/// What an aggregate must remember to follow its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AggregateMethod {
    /// A running total: the function can take back a value, or its input is append-only.
    Accumulate,
    /// `DISTINCT`: a count of each value of the one argument, before a running total.
    Distinct { state: StateSlot },
    /// `min` or `max` under retractions: a count of each value, in order.
    Extreme { greatest: bool, state: StateSlot },
}

impl StreamPlan {
    /// The object of each `Scan`, left to right. A scan is known by its place in this list.
    pub fn scans(&self) -> Vec<ObjectId> {
        let (mut scans, mut pending) = (Vec::new(), vec![&self.root]);
        while let Some(node) = pending.pop() {
            if let StreamOperator::Scan { object, .. } = node.operator {
                scans.push(object);
            }
            pending.extend(node.inputs().into_iter().rev());
        }
        scans
    }
}

impl StreamNode {
    pub fn inputs(&self) -> Vec<&StreamNode> {
        match &self.operator {
            StreamOperator::Scan { .. } | StreamOperator::Values { .. } => Vec::new(),
            StreamOperator::Filter { input, .. }
            | StreamOperator::Project { input, .. }
            | StreamOperator::Aggregate { input, .. } => vec![input],
            StreamOperator::Join { left, right } => vec![&left.input, &right.input],
            StreamOperator::Union { inputs } => inputs.iter().collect(),
        }
    }
}
