//! Rewrites of the bound plan, one file a rule.
//!
//! Every rule keeps the plan's columns, their order and its rows. A rule may spare a query an
//! error, by not computing what nothing reads, but must not evaluate an expression that can fail
//! on a row that the plan as written keeps from it. [`join_keys`] states the one exception.

mod columns;
mod decorrelate;
mod drop_padding;
mod estimate;
mod fold_constants;
mod graft;
mod guard_subqueries;
pub mod join_keys;
mod merge_nearest;
mod order_joins;
mod prune_columns;
mod pull_up;
mod push_predicates;
pub mod scalars;
mod semi_joins;
mod share_subexpressions;
mod smallest_joins_first;
mod thresholds;
mod two_valued_marks;

pub use columns::{duplicate, outer_fields};
pub use decorrelate::limit_each;
pub use estimate::Sizes;
use frazil_types::{Result, TimeZone};
pub use prune_columns::prune_columns;

use crate::relation::{ColumnIds, Relation};

/// How a plan will be run.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Target {
    Query,
    Stream,
}

/// The result has no correlated subquery. `time_zone` is that of every run, if it is known.
pub fn optimize(
    relation: Relation,
    ids: &mut ColumnIds,
    time_zone: Option<&TimeZone>,
    sizes: Sizes,
) -> Result<Relation> {
    let mut relation = simplify(relation, ids, time_zone, Target::Query)?;
    if relation
        .any(&|node| matches!(node, Relation::Scan { object, .. } if sizes(object).is_some()))
    {
        relation = smallest_joins_first::smallest_joins_first(relation, sizes)?;
    }
    let relation = merge_nearest::merge_nearest(prune_columns::prune_columns(relation)?, ids)?;
    share_subexpressions::share_subexpressions(relation, ids)
}

/// As [`optimize`], for a view. An error there only gives NULL, so more rows may be computed.
pub fn optimize_stream(
    relation: Relation,
    ids: &mut ColumnIds,
    time_zone: &TimeZone,
) -> Result<Relation> {
    let mut relation = simplify(relation, ids, Some(time_zone), Target::Stream)?;
    relation = two_valued_marks::two_valued_marks(relation, ids)?;
    relation = thresholds::use_thresholds(prune_columns::prune_columns(relation)?, ids)?;
    share_subexpressions::share_subexpressions(prune_columns::prune_columns(relation)?, ids)
}

fn simplify(
    mut relation: Relation,
    ids: &mut ColumnIds,
    time_zone: Option<&TimeZone>,
    target: Target,
) -> Result<Relation> {
    fold_constants::fold_constants(&mut relation, time_zone);
    drop_padding::drop_padding(&mut relation);
    // First, so that a subquery is computed only for the outer rows that pass their filters.
    relation = push_predicates::push_predicates(relation)?;
    guard_subqueries::guard_subqueries(&mut relation);
    if relation.any(&columns::is_dependent_join) {
        relation = prune_columns::prune_columns(relation)?;
        relation = decorrelate::decorrelate(relation, ids, target)?;
        relation = push_predicates::push_predicates(relation)?;
    }
    semi_joins::use_semi_joins(relation)
}
