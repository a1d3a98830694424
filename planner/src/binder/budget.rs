//! Bounds on a plan, so that every later pass may recurse over it and copy it.
//!
//! A plan can outgrow its text: `BETWEEN` repeats an operand and each use of a `WITH` query repeats
//! its plan, so nesting either one doubles the size at each level.

use frazil_types::{Error, Result, SqlState};

use crate::parser::limits::too_complex;
use crate::relation::{Relation, Scalar};

/// A chain of `AND` or of `OR` is one level, whatever its length.
const MAX_EXPRESSION_DEPTH: usize = 500;
/// A chain of `UNION` is one level, whatever its length.
const MAX_PLAN_HEIGHT: usize = 256;
/// How many queries may be open at once, counting those that a use of a `WITH` query opens again.
const MAX_QUERY_DEPTH: usize = 64;
const MAX_JOINS: usize = 1_000;
const MAX_OUTPUTS: usize = 1_664;

pub(super) struct Budget {
    nodes_left: usize,
    joins: usize,
    expression_depth: usize,
    query_depth: usize,
}

impl Budget {
    pub fn new(text_bytes: usize) -> Self {
        Self {
            nodes_left: text_bytes.saturating_mul(4).saturating_add(500_000),
            joins: 0,
            expression_depth: 0,
            query_depth: 0,
        }
    }

    pub fn spend(&mut self, nodes: usize) -> Result<()> {
        self.nodes_left = self.nodes_left.checked_sub(nodes).ok_or_else(|| {
            too_complex("Its plan repeats subexpressions or WITH queries too many times.")
        })?;
        Ok(())
    }

    pub fn spend_on_copy(&mut self, scalar: &Scalar) -> Result<()> {
        self.spend(1)?;
        scalar.children().into_iter().try_for_each(|child| self.spend_on_copy(child))
    }

    /// Counts a join, a subquery or a set operation: each stacks a plan higher within one query.
    pub fn add_join(&mut self) -> Result<()> {
        self.joins += 1;
        if self.joins > MAX_JOINS {
            return Err(too_complex(format_args!(
                "A statement may have {MAX_JOINS} joins, subqueries and set operations."
            )));
        }
        Ok(())
    }

    pub fn enter_expression(&mut self) -> Result<()> {
        self.expression_depth += 1;
        if self.expression_depth > MAX_EXPRESSION_DEPTH {
            return Err(too_complex(format_args!(
                "An expression may be {MAX_EXPRESSION_DEPTH} operators deep."
            )));
        }
        self.spend(1)
    }

    pub fn leave_expression(&mut self) {
        self.expression_depth -= 1;
    }

    pub fn enter_query(&mut self) -> Result<()> {
        self.query_depth += 1;
        if self.query_depth > MAX_QUERY_DEPTH {
            return Err(too_complex(format_args!("Queries may nest {MAX_QUERY_DEPTH} deep.")));
        }
        self.spend(1)
    }

    pub fn leave_query(&mut self) {
        self.query_depth -= 1;
    }
}

pub(super) fn check_height(relation: &Relation) -> Result<()> {
    let mut pending = vec![(relation, 1)];
    while let Some((relation, height)) = pending.pop() {
        if height > MAX_PLAN_HEIGHT {
            return Err(too_complex(format_args!(
                "A plan may be {MAX_PLAN_HEIGHT} joins, subqueries and other operators deep."
            )));
        }
        pending.extend(relation.inputs().into_iter().map(|input| (input, height + 1)));
    }
    Ok(())
}

pub(super) fn check_width(outputs: usize) -> Result<()> {
    if outputs > MAX_OUTPUTS {
        let message = format!("target lists can have at most {MAX_OUTPUTS} entries");
        return Err(Error::new(SqlState::TooManyColumns, message));
    }
    Ok(())
}
