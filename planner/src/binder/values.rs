//! `VALUES` lists.

use frazil_types::{Result, SqlType};
use sqlparser::ast::{self, Expr};

use super::operand::{Operand, common_type};
use super::rows::{Output, Rows};
use super::scope::{Named, Scope};
use super::subquery::{Step, apply_steps};
use super::{Binder, budget, foreign_syntax};
use crate::parser::{Locate, syntax_error};
use crate::relation::{Relation, Scalar, columns_of};

/// The values of one row, and the steps that they need.
pub(super) type Row<T> = (Vec<T>, Vec<Step>);

/// How many values each row has.
pub(super) fn width(values: &ast::Values) -> Result<usize> {
    let ast::Values { explicit_row: false, value_keyword: false, rows } = values else {
        return Err(foreign_syntax());
    };
    let width = rows.first().map_or(0, |row| row.content.len());
    if let Some(row) = rows.iter().find(|row| row.content.len() != width) {
        return Err(
            syntax_error("VALUES lists must all be the same length").near(row.opening_token.0.span)
        );
    }
    budget::check_width(width)?;
    Ok(width)
}

impl<'a> Binder<'a> {
    pub(super) fn values(&mut self, values: &'a ast::Values) -> Result<Rows> {
        let width = width(values)?;
        let rows = self.bind_rows(values, |this, _, expr| this.expr(expr))?;
        let column_type =
            |at: usize| common_type("VALUES", rows.iter().map(|(row, _)| row[at].ty()));
        let types = (0..width).map(column_type).collect::<Result<Vec<_>>>()?;
        let mut typed = Vec::with_capacity(rows.len());
        for (row, steps) in rows {
            let row = row.into_iter().zip(&types).map(|(value, ty)| self.coerce(value, ty));
            typed.push((row.collect::<Result<_>>()?, steps));
        }
        self.values_of(&types, typed)
    }

    /// Binds each value, given its position in its row.
    pub(super) fn bind_rows<T>(
        &mut self,
        values: &'a ast::Values,
        mut bind: impl FnMut(&mut Self, usize, &'a Expr) -> Result<T>,
    ) -> Result<Vec<Row<T>>> {
        self.in_level(Scope::default(), |this| {
            let rows = values.rows.iter().map(|row| {
                this.clause("VALUES", |this| {
                    row.content.iter().enumerate().map(|(at, expr)| bind(this, at, expr)).collect()
                })
            });
            rows.collect()
        })
    }

    pub(super) fn values_of(&mut self, types: &[SqlType], rows: Vec<Row<Scalar>>) -> Result<Rows> {
        let fields: Vec<_> = types.iter().map(|ty| self.ids.fresh(ty.clone())).collect();
        let name = |(number, field): (usize, &_)| Named {
            name: format!("column{number}"),
            field: Clone::clone(field),
        };
        let columns: Vec<_> = (1..).zip(&fields).map(name).collect();
        if rows.iter().flat_map(|(row, _)| row).all(|value| columns_of(value).is_empty()) {
            let rows = rows.into_iter().map(|(row, _)| row).collect();
            return Ok(Rows::new(Relation::Values { fields, rows }, &columns));
        }

        // A row that reads a subquery or an outer column is a query of its own.
        let mut inputs = Vec::with_capacity(rows.len());
        for (row, steps) in rows {
            let output = |value| Output { name: String::new(), value: Operand::Typed(value) };
            let relation = apply_steps(Relation::unit(), steps);
            let row = Rows { relation, outputs: row.into_iter().map(output).collect() };
            inputs.push(self.materialize(row)?.0);
        }
        Ok(Rows::new(Relation::Union { fields, inputs }, &columns))
    }
}
