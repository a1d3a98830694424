//! Computes once, in a `Map` below, what a `Map` would compute several times.
//!
//! `start = f(ts), end = f(ts) + size` becomes `start = f(ts)`, then `end = start + size`. Only
//! what is evaluated for every row somewhere is shared: a `CASE` may be keeping rows from the rest.

use std::collections::HashMap;

use frazil_functions::ExprKind;
use frazil_types::Result;

use super::scalars::{is_trivial, is_volatile};
use crate::relation::{ColumnId, ColumnIds, Relation, Scalar};

/// Each level of sharing makes the plan one node deeper.
const MAX_LEVELS: usize = 4;

pub fn share_subexpressions(node: Relation, ids: &mut ColumnIds) -> Result<Relation> {
    Ok(match node.map_inputs(|input| share_subexpressions(input, ids))? {
        Relation::Map { input, columns } => share(*input, columns, ids, MAX_LEVELS),
        other => other,
    })
}

/// `input.map(columns)`.
fn share(
    input: Relation,
    mut columns: Vec<(ColumnId, Scalar)>,
    ids: &mut ColumnIds,
    levels: usize,
) -> Relation {
    let mut uses = HashMap::new();
    columns.iter().for_each(|(_, scalar)| count_uses(scalar, true, &mut uses));
    let repeated = uses.into_iter().filter(|(_, uses)| uses.count > 1 && uses.for_every_row);
    let mut repeated: HashMap<_, _> =
        repeated.filter(|(s, _)| !is_volatile(s)).map(|(s, _)| (s.clone(), None)).collect();
    if repeated.is_empty() || levels == 0 {
        return input.map(columns);
    }

    let mut output = input.column_ids();
    output.extend(columns.iter().map(|(id, _)| id));
    let mut shared = Vec::new();
    for (_, scalar) in &mut columns {
        replace(scalar, &mut repeated, &mut shared, ids);
    }
    share(input, shared, ids, levels - 1).map(columns).project(output)
}

#[derive(Default)]
struct Uses {
    count: usize,
    for_every_row: bool,
}

fn count_uses<'a>(scalar: &'a Scalar, for_every_row: bool, all: &mut HashMap<&'a Scalar, Uses>) {
    if is_trivial(scalar) {
        return;
    }
    let uses = all.entry(scalar).or_default();
    // The parts of a repeat are not evaluated again once it is shared.
    let is_shared = uses.for_every_row;
    uses.count += 1;
    uses.for_every_row |= for_every_row;
    if is_shared {
        return;
    }
    let is_lazy = matches!(
        scalar.kind,
        ExprKind::And(_) | ExprKind::Or(_) | ExprKind::Coalesce(_) | ExprKind::Case { .. }
    );
    for child in scalar.children() {
        count_uses(child, for_every_row && !is_lazy, all);
    }
}

/// Replaces the outermost repeated parts by columns, which it adds to `shared` on first use.
fn replace(
    scalar: &mut Scalar,
    repeated: &mut HashMap<Scalar, Option<ColumnId>>,
    shared: &mut Vec<(ColumnId, Scalar)>,
    ids: &mut ColumnIds,
) {
    let Some(column) = repeated.get_mut(scalar) else {
        for child in scalar.children_mut() {
            replace(child, repeated, shared, ids);
        }
        return;
    };
    let id = *column.get_or_insert_with(|| {
        let id = ids.fresh_id();
        shared.push((id, scalar.clone()));
        id
    });
    scalar.kind = ExprKind::Column(id);
}
