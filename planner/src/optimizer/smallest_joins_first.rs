//! Orders a query's inner joins by size, where the sizes of their tables are known.
//!
//! Of all pairs of inputs that have a key between them, the one that gives the fewest rows is joined,
//! until one input is left. Columns that are equated, directly or not, are taken to have as many
//! values as the smallest of their tables has rows. So `customer.nation = supplier.nation` is seen to
//! be no key of either, once one is also equated with `nation.id`.

use std::collections::BTreeMap;

use frazil_types::Result;

use super::estimate::{Estimate, Sizes, estimate};
use super::join_keys::Sides;
use super::order_joins::is_reorderable;
use super::scalars::{is_fallible, is_volatile};
use crate::relation::{ColumnSet, JoinKind, Relation, Scalar, columns_of};

/// The search is cubic.
const MOST_INPUTS: usize = 32;

pub fn smallest_joins_first(node: Relation, sizes: Sizes) -> Result<Relation> {
    let mut tree = Tree::default();
    tree.add(&node);
    let is_free =
        (2..=MOST_INPUTS).contains(&tree.inputs.len()) && !tree.conditions.iter().any(is_fallible);
    let estimates = is_free.then(|| tree.inputs.iter().map(|it| estimate(it, sizes)).collect());
    let Some(Some::<Vec<_>>(estimates)) = estimates else {
        let node = node.map_inputs(|input| smallest_joins_first(input, sizes))?;
        return Ok(lower_semi_join(node, sizes));
    };

    let links = tree.links(&estimates);
    let mut parts = Vec::new();
    for (index, (&input, Estimate { rows, .. })) in tree.inputs.iter().zip(estimates).enumerate() {
        let relation = smallest_joins_first(input.clone(), sizes)?;
        parts.push(Part { relation, rows, inputs: 1 << index });
    }
    while let Some((first, second, rows)) = best_pair(&parts, &links) {
        let (second, first) = (parts.remove(second), parts.remove(first));
        let [left, right] =
            if first.rows < second.rows { [second, first] } else { [first, second] };
        let columns = &left.relation.column_set() | &right.relation.column_set();
        let on = tree.conditions.extract_if(.., |it| columns_of(it).is_subset(&columns));
        let relation =
            left.relation.join(JoinKind::Inner, right.relation, Scalar::and(on.collect()));
        parts.push(Part { relation, rows, inputs: left.inputs | right.inputs });
    }
    Ok(parts.remove(0).relation.filter(Scalar::and(tree.conditions)).project(node.column_ids()))
}

#[derive(Default)]
struct Tree<'a> {
    inputs: Vec<&'a Relation>,
    conditions: Vec<Scalar>,
}

/// Some inputs, joined.
struct Part {
    relation: Relation,
    rows: f64,
    /// A bit for each.
    inputs: u32,
}

/// For two inputs with a key between them, as bits, how many values that key has.
type Links = BTreeMap<[u32; 2], f64>;

impl<'a> Tree<'a> {
    fn add(&mut self, node: &'a Relation) {
        match node {
            Relation::Project { input, .. } if is_reorderable(input) => self.add(input),
            Relation::Join { left, right, on, .. } if is_reorderable(node) => {
                self.add(left);
                self.add(right);
                self.conditions.extend(on.clone().into_conjuncts());
            }
            input => self.inputs.push(input),
        }
    }

    fn links(&self, estimates: &[Estimate]) -> Links {
        let columns: Vec<_> = self.inputs.iter().map(|input| input.column_set()).collect();
        let mut keys = Vec::new();
        for (first, second) in pairs(columns.len()) {
            let sides = Sides { left: &columns[first], right: &columns[second] };
            let own = self.conditions.iter().filter(|condition| sides.key(condition).is_some());
            keys.extend(own.map(|key| (first, second, columns_of(key))));
        }
        let mut links = Links::new();
        for (first, second, read) in &keys {
            let mut equal: ColumnSet = read.clone();
            while let Some((.., more)) =
                keys.iter().find(|(.., it)| !it.is_disjoint(&equal) && !it.is_subset(&equal))
            {
                equal.extend(more);
            }
            let tables = columns.iter().zip(estimates).filter(|(it, _)| !it.is_disjoint(&equal));
            let values = tables.map(|(_, it)| it.unfiltered).fold(f64::MAX, f64::min);
            let most = estimates[*first].unfiltered.min(estimates[*second].unfiltered);
            let link = links.entry([1 << first, 1 << second]).or_insert(1.0);
            *link = (*link * values).min(most);
        }
        links
    }
}

fn pairs(count: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..count).flat_map(|second| (0..second).map(move |first| (first, second)))
}

/// Their places, in order, and the rows of their join.
fn best_pair(parts: &[Part], links: &Links) -> Option<(usize, usize, f64)> {
    let joins = pairs(parts.len()).map(|(first, second)| {
        let both = [&parts[first], &parts[second]];
        let between =
            links.iter().filter(|([a, b], _)| both.iter().all(|it| it.inputs & (a | b) != 0));
        let values = between.map(|(_, values)| *values).reduce(|a, b| a * b);
        let rows = (both[0].rows * both[1].rows / values.unwrap_or(1.0)).max(1.0);
        (values.is_none(), (first, second, rows))
    });
    let best = joins.min_by(|(a, (.., of_a)), (b, (.., of_b))| a.cmp(b).then(of_a.total_cmp(of_b)));
    best.map(|(_, join)| join)
}

/// Moves a semi or anti join down to the input of an inner join that it tests, if that has no more
/// rows than the inner join gives.
fn lower_semi_join(node: Relation, sizes: Sizes) -> Relation {
    let Relation::Join { kind: kind @ (JoinKind::Semi | JoinKind::Anti), mut left, right, on } =
        node
    else {
        return node;
    };
    let tested = &columns_of(&on) - &right.column_set();
    let limit = estimate(&left, sizes).filter(|_| !is_fallible(&on) && !is_volatile(&on));
    let is_fit = |input: &Relation| {
        let rows = estimate(input, sizes).zip(limit);
        tested.is_subset(&input.column_set()) && rows.is_some_and(|(own, all)| own.rows <= all.rows)
    };
    let mut place = &mut *left;
    loop {
        let is_open = is_reorderable(place)
            || matches!(place, Relation::Project { input, .. } if is_reorderable(input));
        match place.inputs().into_iter().position(|input| is_open && is_fit(input)) {
            Some(below) => place = place.inputs_mut().swap_remove(below),
            None => break,
        }
    }
    *place = place.take().join(kind, *right, on);
    *left
}
