//! Rewrites of the bound plan, one file a rule.
//!
//! Every rule keeps the plan's columns, their order and its rows. A rule may spare a query an
//! error, by not computing what nothing reads, but must not evaluate an expression that can fail
//! on a row that the plan as written keeps from it. [`join_keys`] states the one exception.

mod columns;
mod decorrelate;
mod fold_constants;
mod graft;
mod guard_subqueries;
pub mod join_keys;
mod order_joins;
mod prune_columns;
mod push_predicates;
pub mod scalars;
mod semi_joins;
mod share_subexpressions;

pub use columns::{duplicate, outer_fields};
use frazil_types::{Result, TimeZone};

use crate::relation::{ColumnIds, Relation};

/// The result has no correlated subquery. `time_zone` is that of every run, if it is known.
pub fn optimize(
    mut relation: Relation,
    ids: &mut ColumnIds,
    time_zone: Option<&TimeZone>,
) -> Result<Relation> {
    fold_constants::fold_constants(&mut relation, time_zone);
    // First, so that a subquery is computed only for the outer rows that pass their filters.
    relation = push_predicates::push_predicates(relation)?;
    guard_subqueries::guard_subqueries(&mut relation);
    if relation.any(&columns::is_dependent_join) {
        relation = prune_columns::prune_columns(relation)?;
        relation = decorrelate::decorrelate(relation, ids)?;
        relation = push_predicates::push_predicates(relation)?;
    }
    relation = semi_joins::use_semi_joins(relation)?;
    relation = prune_columns::prune_columns(relation)?;
    share_subexpressions::share_subexpressions(relation, ids)
}
