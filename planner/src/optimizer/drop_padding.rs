//! Makes an outer join inner where a comparison above it would reject every padded row.
//!
//! `a LEFT JOIN b ON ... JOIN c ON c.x = b.x` is then three tables that may be joined in any order.

use frazil_functions::{Comparison, ExprKind};

use super::columns::is_dependent_join;
use super::scalars::underlying_column;
use crate::relation::{ColumnSet, JoinKind, Relation, Scalar};

pub fn drop_padding(relation: &mut Relation) {
    visit(relation, ColumnSet::new());
}

/// A row of `node` that is NULL in one of the `required` columns counts for nothing above.
fn visit(node: &mut Relation, mut required: ColumnSet) {
    use JoinKind::{Full, Inner, Left, Right};
    let is_dependent = is_dependent_join(node);
    match node {
        Relation::Filter { input, predicate } => {
            required.extend(compared(predicate));
            visit(input, required);
        }
        Relation::Map { input, .. } | Relation::Project { input, .. } => visit(input, required),
        Relation::Join { kind: kind @ (Inner | Left | Right | Full), left, right, on }
            if !is_dependent =>
        {
            let may_lack = |side: &Relation| side.column_set().is_disjoint(&required);
            let pads_left = matches!(kind, Right | Full) && may_lack(left);
            let pads_right = matches!(kind, Left | Full) && may_lack(right);
            *kind = match (pads_left, pads_right) {
                (false, false) => Inner,
                (false, true) => Left,
                (true, false) => Right,
                (true, true) => Full,
            };
            // Where the other side is padded, a row counts even though it fails the condition.
            let compared = compared(on);
            for (side, keeps_unmatched) in [(left, pads_right), (right, pads_left)] {
                let own = compared.iter().filter(|_| !keeps_unmatched);
                visit(side, required.iter().chain(own).copied().collect());
            }
        }
        _ => node.inputs_mut().into_iter().for_each(drop_padding),
    }
}

/// Columns that are not NULL where the condition is true.
fn compared(condition: &Scalar) -> ColumnSet {
    use Comparison::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    match &condition.kind {
        ExprKind::And(conjuncts) => conjuncts.iter().flat_map(compared).collect(),
        ExprKind::Compare { op: Eq | NotEq | Lt | LtEq | Gt | GtEq, left, right } => {
            [left, right].into_iter().filter_map(|side| underlying_column(side)).collect()
        }
        _ => ColumnSet::new(),
    }
}
