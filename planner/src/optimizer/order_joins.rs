//! Rebuilds a tree of inner joins so that each join has a key where one is to be had.
//!
//! `FROM a, b, c WHERE a.x = c.x AND b.y = c.y` becomes `(a JOIN c) JOIN b`. The written
//! order decides among equals. Each condition goes to the lowest place
//! that has its columns, except that one that can fail waits for all the inputs it was written over.

use std::cmp::Reverse;

use frazil_functions::ExprKind;
use frazil_types::{Error, Result};

use super::columns::is_dependent_join;
use super::join_keys::Sides;
use super::push_predicates::push;
use super::scalars::{is_fallible, is_volatile};
use crate::relation::{ColumnSet, JoinKind, Relation, Scalar, columns_of};

/// Whether this is an inner join whose inputs and condition may move.
pub fn is_reorderable(node: &Relation) -> bool {
    matches!(node, Relation::Join { kind: JoinKind::Inner, on, .. } if !is_volatile(on))
        && !is_dependent_join(node)
}

/// `join`, filtered by `predicates`, none of which is volatile.
pub fn order_joins(join: Relation, predicates: Vec<Scalar>) -> Result<Relation> {
    let output = join.column_ids();
    let mut graph = JoinGraph::default();
    graph.add(join);
    graph.add_conditions(predicates, 0);

    let mut joined = graph.take_input(0)?;
    while let Some((next, link)) = graph.best_next() {
        let right = graph.take_input(next)?;
        let on = graph.take_conditions(|condition, waiting| {
            condition.is_ready(waiting, link == Link::FallibleKey)
        });
        joined = joined.join(JoinKind::Inner, right, Scalar::and(on));
    }
    Ok(joined.project(output))
}

#[derive(Default)]
struct JoinGraph {
    /// In written order. `None` once joined.
    inputs: Vec<Option<Relation>>,
    /// By input.
    columns: Vec<ColumnSet>,
    /// Those not placed yet, inner joins' first.
    conditions: Vec<Condition>,
}

struct Condition {
    predicate: Scalar,
    fallible: bool,
    /// The inputs that it reads.
    reads: Vec<usize>,
    /// The inputs of the join that it was written on.
    scope: std::ops::Range<usize>,
}

impl Condition {
    fn is_ready(&self, waiting: &[bool], early: bool) -> bool {
        if self.fallible && !early {
            !waiting[self.scope.clone()].contains(&true)
        } else {
            self.reads.iter().all(|&input| !waiting[input])
        }
    }
}

/// How an input is tied to those joined so far, from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Link {
    None,
    Predicate,
    FallibleKey,
    Key,
}

impl JoinGraph {
    fn add(&mut self, node: Relation) {
        let reorderable = is_reorderable(&node);
        match node {
            Relation::Project { input, .. } if is_reorderable(&input) => self.add(*input),
            Relation::Join { left, right, on, .. } if reorderable => {
                let first = self.inputs.len();
                self.add(*left);
                self.add(*right);
                self.add_conditions(on.into_conjuncts(), first);
            }
            input => {
                self.columns.push(input.column_set());
                self.inputs.push(Some(input));
            }
        }
    }

    /// Adds predicates written over the inputs from `first` on.
    fn add_conditions(&mut self, predicates: Vec<Scalar>, first: usize) {
        for predicate in predicates
            .into_iter()
            .flat_map(|predicate| factor(predicate, &self.columns[first..]))
            .collect::<Vec<_>>()
        {
            let (scope, columns) = (first..self.inputs.len(), columns_of(&predicate));
            let reads = scope.clone().filter(|&i| !self.columns[i].is_disjoint(&columns)).collect();
            let fallible = is_fallible(&predicate);
            self.conditions.push(Condition { predicate, fallible, reads, scope });
        }
    }

    /// Removes the conditions that `ready` accepts, given which inputs are still waiting.
    fn take_conditions(&mut self, ready: impl Fn(&Condition, &[bool]) -> bool) -> Vec<Scalar> {
        let waiting: Vec<_> = self.inputs.iter().map(Option::is_some).collect();
        let taken = self.conditions.extract_if(.., |condition| ready(condition, &waiting));
        taken.map(|condition| condition.predicate).collect()
    }

    /// An input, under the conditions that read it alone.
    fn take_input(&mut self, index: usize) -> Result<Relation> {
        let input = self.inputs.get_mut(index).and_then(Option::take);
        let input = input.ok_or_else(|| Error::internal("a join input was used twice"))?;
        let own = self.take_conditions(|c, _| !c.fallible && c.reads.iter().all(|&i| i == index));
        push(input, own)
    }

    fn best_next(&self) -> Option<(usize, Link)> {
        let (waiting, joined): (Vec<_>, Vec<_>) =
            (0..self.inputs.len()).partition(|&i| self.inputs[i].is_some());
        let left = joined.iter().flat_map(|&i| &self.columns[i]).copied().collect();
        let links = waiting.into_iter().map(|next| {
            let sides = Sides { left: &left, right: &self.columns[next] };
            let ties = self.conditions.iter().filter(|condition| {
                let unjoined = condition.reads.iter().filter(|i| !joined.contains(i));
                condition.reads.len() > 1 && unjoined.eq([&next])
            });
            let link = ties.map(|condition| match sides.key(&condition.predicate) {
                Some(_) if condition.fallible => Link::FallibleKey,
                Some(_) => Link::Key,
                None => Link::Predicate,
            });
            (next, link.max().unwrap_or(Link::None))
        });
        links.max_by_key(|&(next, link)| (link, Reverse(next)))
    }
}

/// Conjuncts that mean the same as `predicate`. For an `OR` that reads several `inputs`, they
/// include what every branch has, such as a key, and what the branches ask of each input alone.
fn factor(predicate: Scalar, inputs: &[ColumnSet]) -> Vec<Scalar> {
    let columns = columns_of(&predicate);
    let mut branches: Vec<_> = match &predicate.kind {
        ExprKind::Or(branches) if !inputs.iter().any(|input| columns.is_subset(input)) => {
            branches.iter().map(|branch| branch.clone().into_conjuncts()).collect()
        }
        _ => return vec![predicate],
    };
    let is_common =
        |part: &&Scalar| !is_fallible(part) && branches.iter().all(|b| b.contains(part));
    let mut factors: Vec<_> =
        branches.iter().take(1).flatten().filter(is_common).cloned().collect();
    branches.iter_mut().for_each(|branch| branch.retain(|part| !factors.contains(part)));
    for input in inputs.iter().filter(|input| !input.is_disjoint(&columns)) {
        let is_own = |part: &&Scalar| !is_fallible(part) && columns_of(part).is_subset(input);
        let own = branches.iter().map(|branch| {
            let own: Vec<_> = branch.iter().filter(is_own).cloned().collect();
            (!own.is_empty()).then(|| Scalar::and(own))
        });
        factors.extend(own.collect::<Option<_>>().map(Scalar::or));
    }
    factors.push(Scalar::or(branches.into_iter().map(Scalar::and).collect()));
    factors
}
