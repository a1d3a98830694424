//! Runs a lateral subquery that reads no table directly on the outer rows.
//!
//! `FROM t, unnest(t.tags)` expands each row of `t` where it is. That needs no domain and no join,
//! and keeps the rows in order.

use crate::relation::{ColumnId, Relation};

/// Whether the plan starts from one empty row, and treats each row on its own from there.
pub fn is_row_wise(plan: &Relation) -> bool {
    match plan {
        Relation::Values { fields, rows } => fields.is_empty() && rows.len() == 1,
        Relation::Map { input, .. }
        | Relation::Project { input, .. }
        | Relation::Filter { input, .. }
        | Relation::Expand { input, .. } => is_row_wise(input),
        _ => false,
    }
}

/// Makes a row-wise plan start from `outer`, whose columns it then also gives.
pub fn graft(plan: &mut Relation, outer: Relation, outer_columns: &[ColumnId]) {
    if let Relation::Project { columns, .. } = plan {
        columns.extend(outer_columns);
    }
    match plan.inputs_mut().pop() {
        Some(input) => graft(input, outer, outer_columns),
        None => *plan = outer,
    }
}
