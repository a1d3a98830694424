//! Turns a mark join under a filter on its mark into a semi or anti join.
//!
//! `NOT IN` keeps its mark: as an anti join it would have to match on "equal or unknown", which is
//! no key.

use frazil_types::{Result, SqlType};

use super::scalars::is_never_null;
use crate::relation::{JoinKind, Relation, Scalar};

pub fn use_semi_joins(node: Relation) -> Result<Relation> {
    let (mut input, predicate) = match node.map_inputs(use_semi_joins)? {
        Relation::Filter { input, predicate } => (*input, predicate),
        other => return Ok(other),
    };
    let Relation::Join { kind, on, .. } = &mut input else { return Ok(input.filter(predicate)) };
    let JoinKind::Mark(mark) = *kind else { return Ok(input.filter(predicate)) };

    let mut conjuncts = predicate.into_conjuncts();
    let marked = Scalar::column(mark, SqlType::Bool);
    let unmarked = marked.clone().negated();
    let (test, matches) = if conjuncts.contains(&marked) {
        (marked, true)
    } else if conjuncts.contains(&unmarked) && is_never_null(on) {
        (unmarked, false)
    } else {
        return Ok(input.filter(Scalar::and(conjuncts)));
    };
    *kind = if matches { JoinKind::Semi } else { JoinKind::Anti };
    conjuncts.retain(|conjunct| *conjunct != test);
    Ok(input.map(vec![(mark, Scalar::boolean(matches))]).filter(Scalar::and(conjuncts)))
}
