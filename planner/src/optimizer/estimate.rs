//! Guesses how many rows a plan gives, from no more than the sizes of the tables that it scans.

use std::sync::Arc;

use frazil_functions::{Comparison, ExprKind};

use crate::catalog::Object;
use crate::relation::{JoinKind, Relation, Scalar};

/// The number of rows of a table, where that is known.
pub type Sizes<'a> = &'a dyn Fn(&Arc<Object>) -> Option<u64>;

/// The shares of rows that pass an equality and any other test, and the rows of a group.
const EQUAL: f64 = 0.1;
const OTHER_TEST: f64 = 0.3;
const GROUP_ROWS: f64 = 4.0;

#[derive(Clone, Copy)]
pub struct Estimate {
    pub rows: f64,
    /// With no filter. It bounds the number of values that a key can have.
    pub unfiltered: f64,
}

impl Estimate {
    fn all(rows: f64) -> Self {
        Self { rows: rows.max(1.0), unfiltered: rows.max(1.0) }
    }

    fn times(self, share: f64) -> Self {
        Self { rows: (self.rows * share).max(1.0), ..self }
    }
}

pub fn estimate(node: &Relation, sizes: Sizes) -> Option<Estimate> {
    let of = |input| estimate(input, sizes);
    Some(match node {
        Relation::Scan { object, .. } => Estimate::all(sizes(object)? as f64),
        Relation::Values { rows, .. } => Estimate::all(rows.len() as f64),
        Relation::Filter { input, predicate } => of(input)?.times(share(predicate)),
        Relation::Map { input, .. }
        | Relation::Project { input, .. }
        | Relation::Order { input, .. }
        | Relation::Window { input, .. } => of(input)?,
        Relation::Aggregate { group, .. } if group.is_empty() => Estimate::all(1.0),
        Relation::Aggregate { input, .. } => Estimate::all(of(input)?.rows / GROUP_ROWS),
        Relation::Union { inputs, .. } => {
            Estimate::all(inputs.iter().map(|input| Some(of(input)?.rows)).sum::<Option<_>>()?)
        }
        Relation::Join { kind: JoinKind::Inner, left, right, .. } => {
            // Each row of the larger table is taken to refer to one of the smaller.
            let (left, right) = (of(left)?, of(right)?);
            let [small, large] =
                if left.unfiltered < right.unfiltered { [left, right] } else { [right, left] };
            large.times(small.rows / small.unfiltered)
        }
        Relation::Join { kind: JoinKind::Semi | JoinKind::Anti, left, .. } => {
            of(left)?.times(OTHER_TEST)
        }
        Relation::Join { left, .. } => of(left)?,
        Relation::Expand { .. } | Relation::Recursive { .. } | Relation::WorkingTable { .. } => {
            return None;
        }
    })
}

fn share(predicate: &Scalar) -> f64 {
    match &predicate.kind {
        ExprKind::And(parts) => parts.iter().map(share).product(),
        ExprKind::Or(parts) => parts.iter().map(share).sum::<f64>().min(1.0),
        ExprKind::Not(inner) => 1.0 - share(inner),
        ExprKind::Compare { op: Comparison::Eq, .. } => EQUAL,
        ExprKind::Compare { op: Comparison::NotEq, .. } => 1.0 - EQUAL,
        _ => OTHER_TEST,
    }
}
