//! Subqueries in expressions, as joins.
//!
//! `WHERE a IN (SELECT b FROM u)` binds to a boolean column and leaves a [`Step`]: a mark join with
//! `u` on `a = b`, which defines that column. The clause applies its steps to its input, in order,
//! before it uses its expressions. The join's right side may read columns of its left.

use frazil_types::{Error, Result, SqlState, SqlType};
use sqlparser::ast::{self, BinaryOperator, Expr};

use super::Binder;
use super::scope::{Clause, Named};
use crate::optimizer::outer_fields;
use crate::parser::syntax_error;
use crate::relation::{ColumnId, Field, JoinKind, Relation, Scalar, columns_of};

/// Adds one column to a relation.
pub(super) struct Step {
    pub output: ColumnId,
    /// The join's condition, or with no join the column's value.
    pub scalar: Scalar,
    pub join: Option<(JoinKind, Relation)>,
}

impl Step {
    /// The columns of `input` that its subquery reads.
    pub fn correlations(&self, input: &Relation) -> impl Iterator<Item = ColumnId> {
        self.join.iter().flat_map(|(_, right)| outer_fields(input, right)).map(|field| field.id)
    }

    pub fn reads(&self, input: &Relation) -> bool {
        !columns_of(&self.scalar).is_disjoint(&input.column_set())
            || self.correlations(input).next().is_some()
    }

    pub fn apply(self, input: Relation) -> Relation {
        match self.join {
            Some((kind, right)) => input.join(kind, right, self.scalar),
            None => input.map(vec![(self.output, self.scalar)]),
        }
    }
}

pub(super) fn apply_steps(input: Relation, steps: Vec<Step>) -> Relation {
    steps.into_iter().fold(input, |relation, step| step.apply(relation))
}

impl<'a> Binder<'a> {
    /// Binds a clause that allows no aggregates, and gives the steps that it needs.
    pub(super) fn clause<T>(
        &mut self,
        name: &'static str,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Vec<Step>)> {
        let earlier = self.level.steps.len();
        let bound = self.in_clause(Clause::Other(name), bind)?;
        Ok((bound, self.level.steps.split_off(earlier)))
    }

    pub(super) fn filter(
        &mut self,
        input: Relation,
        predicate: Option<&'a Expr>,
    ) -> Result<Relation> {
        let Some(predicate) = predicate else { return Ok(input) };
        let (predicate, steps) = self.clause("WHERE", |this| this.condition("WHERE", predicate))?;
        Ok(apply_steps(input, steps).filter(predicate))
    }

    /// A column that holds the value, so that all its uses in a row agree.
    pub(super) fn compute_once(&mut self, scalar: Scalar) -> Result<Scalar> {
        let field = self.ids.fresh(scalar.ty.clone());
        self.add_step(field, scalar, None)
    }

    pub(super) fn scalar_subquery(&mut self, query: &'a ast::Query) -> Result<Scalar> {
        let (relation, columns) = self.subquery(query)?;
        let Ok([Named { name, field }]) = <[Named; 1]>::try_from(columns) else {
            return Err(syntax_error("subquery must return only one column"));
        };
        self.level.subquery_name = name;
        self.add_step(field, Scalar::boolean(true), Some((JoinKind::Single, relation)))
    }

    pub(super) fn exists(&mut self, query: &'a ast::Query) -> Result<Scalar> {
        let (relation, _) = self.subquery(query)?;
        self.mark(relation.project(Vec::new()), Scalar::boolean(true))
    }

    /// `left op ANY (query)`, or `ALL`, which holds if the opposite holds for no row.
    pub(super) fn quantified(
        &mut self,
        left: &'a Expr,
        op: &BinaryOperator,
        query: &'a ast::Query,
        all: bool,
    ) -> Result<Scalar> {
        let left = self.expr(left)?;
        let left = self.share(left)?;
        let (relation, columns) = self.subquery(query)?;
        let right = match columns.as_slice() {
            [column] => column.field.scalar(),
            [] => return Err(syntax_error("subquery has too few columns")),
            _ => return Err(syntax_error("subquery has too many columns")),
        };
        let test = self.binary(op, left, right.into())?;
        match all {
            true => Ok(self.mark(relation, test.negated())?.negated()),
            false => self.mark(relation, test),
        }
    }

    fn subquery(&mut self, query: &'a ast::Query) -> Result<(Relation, Vec<Named>)> {
        if self.level.clause == Clause::ColumnDefault {
            let message = "cannot use subquery in DEFAULT expression";
            return Err(Error::new(SqlState::FeatureNotSupported, message));
        }
        let rows = self.query(query)?;
        self.materialize(rows)
    }

    pub(super) fn mark(&mut self, right: Relation, on: Scalar) -> Result<Scalar> {
        let mark = self.ids.fresh(SqlType::Bool);
        let join = (JoinKind::Mark(mark.id), right);
        self.add_step(mark, on, Some(join))
    }

    fn add_step(
        &mut self,
        output: Field,
        scalar: Scalar,
        join: Option<(JoinKind, Relation)>,
    ) -> Result<Scalar> {
        self.budget.add_join()?;
        self.level.steps.push(Step { output: output.id, scalar, join });
        Ok(output.scalar())
    }
}
