//! `INSERT`, `UPDATE` and `DELETE`, each as a query that gives the rows to write.

use std::collections::BTreeMap;
use std::sync::Arc;

use frazil_types::cast::Coercion;
use frazil_types::{Column, Error, Result, SqlState};
use sqlparser::ast::{self, Expr, Ident, ObjectName};

use super::expr::{start, unnested};
use super::from::scan;
use super::names::{Name, duplicate_column, is_word};
use super::operand::{Operand, null};
use super::query::bare_values;
use super::rows::{Output, Rows};
use super::subquery::apply_steps;
use super::{Binder, values};
use crate::catalog::{Object, ObjectKind};
use crate::parser::syntax::{Insert, Matching};
use crate::parser::{Locate, syntax_error};
use crate::relation::{Field, Relation, Scalar};
use crate::statement::Action;

impl<'a> Binder<'a> {
    pub(super) fn insert(&mut self, insert: &'a Insert) -> Result<Action> {
        let table = self.writable(&insert.table)?;
        let mut positions = Vec::new();
        for name in &insert.columns {
            let position = position_of(table, name)?;
            if positions.contains(&position) {
                return Err(duplicate_column(&name.value).near(name.span));
            }
            positions.push(position);
        }

        let source = match &insert.rows {
            None => Rows { relation: Relation::unit(), outputs: Vec::new() },
            Some(query) => match bare_values(query)? {
                Some(values) => {
                    fit_positions(&mut positions, values::width(values)?, table)?;
                    self.inserted_values(values, table, &positions)?
                }
                None => {
                    let rows = self.query(query)?;
                    fit_positions(&mut positions, rows.outputs.len(), table)?;
                    rows
                }
            },
        };
        let mut given: BTreeMap<_, _> = positions.into_iter().zip(source.outputs).collect();
        let mut outputs = Vec::new();
        for (at, column) in table.columns.iter().enumerate() {
            let value = match given.remove(&at) {
                Some(output) => self.assign(output.value, column, "expression")?,
                None => default_value(table, at)?,
            };
            outputs.push(Output { name: column.name.clone(), value: value.into() });
        }
        let rows = self.finish(Rows { relation: source.relation, outputs })?;
        Ok(Action::Insert { table: Arc::clone(table), rows })
    }

    /// Each value takes the type of its column, whatever the other rows hold.
    fn inserted_values(
        &mut self,
        values: &'a ast::Values,
        table: &Object,
        positions: &[usize],
    ) -> Result<Rows> {
        let rows =
            self.bind_rows(values, |this, at, expr| this.assigned(expr, table, positions[at]))?;
        let types: Vec<_> = positions.iter().map(|at| table.columns[*at].ty.clone()).collect();
        self.values_of(&types, rows)
    }

    pub(super) fn update(
        &mut self,
        matching: &'a Matching,
        assignments: &'a [(Ident, Expr)],
    ) -> Result<Action> {
        let table = self.writable(&matching.table)?;
        let (relation, stored) = self.matching_rows(table, matching)?;
        let mut assigned = BTreeMap::new();
        let ((), steps) = self.clause("UPDATE", |this| {
            for (name, expr) in assignments {
                let at = position_of(table, name)?;
                if assigned.insert(at, this.assigned(expr, table, at)?).is_some() {
                    let message = format!("multiple assignments to same column \"{}\"", name.value);
                    return Err(syntax_error(message));
                }
            }
            Ok(())
        })?;
        let new = (0..table.columns.len())
            .map(|at| assigned.remove(&at).unwrap_or_else(|| stored[at].scalar()));
        let outputs = stored.iter().map(Field::scalar).chain(new).map(unnamed).collect();
        let rows = self.finish(Rows { relation: apply_steps(relation, steps), outputs })?;
        Ok(Action::Update { table: Arc::clone(table), rows })
    }

    pub(super) fn delete(&mut self, matching: &'a Matching) -> Result<Action> {
        let table = self.writable(&matching.table)?;
        let (relation, stored) = self.matching_rows(table, matching)?;
        let outputs = stored.iter().map(Field::scalar).map(unnamed).collect();
        let rows = self.finish(Rows { relation, outputs })?;
        Ok(Action::Delete { table: Arc::clone(table), rows })
    }

    /// Each row to change, once, and its stored columns. Their names are left in scope.
    fn matching_rows(
        &mut self,
        table: &Arc<Object>,
        matching: &'a Matching,
    ) -> Result<(Relation, Vec<Field>)> {
        let stored: Vec<_> =
            table.stored_types().into_iter().map(|ty| self.ids.fresh(ty)).collect();
        let (relation, mut range) = scan(table, stored.clone());
        if let Some(alias) = &matching.alias {
            (range.name, range.schema) = (alias.value.clone(), None);
        }
        self.level.scope = range.into();
        let relation = self.from(Some(relation), &matching.joined)?;
        let mut relation = self.filter(relation, matching.predicate.as_ref())?;
        if !matching.joined.is_empty() {
            let key = table.key().into_iter().flatten().map(|at| stored[at].id).collect();
            relation = self.first_of_each(relation, key, Vec::new());
        }
        Ok((relation, stored))
    }

    fn writable(&self, name: &ObjectName) -> Result<&'a Arc<Object>> {
        let object = super::ddl::changeable(self.object(&Name::new(name)?)?)?;
        let name = &object.name;
        match &object.kind {
            ObjectKind::Table(_) => Ok(object),
            ObjectKind::View(_) => {
                Err(Error::unsupported(format_args!("writing through {object}")))
            }
            other => {
                let message = format!("cannot change {} \"{name}\"", other.noun());
                Err(Error::new(SqlState::WrongObjectType, message))
            }
        }
    }

    /// An expression, or `DEFAULT`, as the new value of a column.
    fn assigned(&mut self, expr: &'a Expr, table: &Object, position: usize) -> Result<Scalar> {
        if matches!(unnested(expr), Expr::Identifier(word) if is_word(word, "default")) {
            return default_value(table, position);
        }
        let value = self.expr(expr)?;
        self.assign(value, &table.columns[position], "expression")
            .map_err(|error| error.near(start(expr)))
    }

    /// Converts a value for storing. `source` is what messages call it.
    pub(super) fn assign(
        &mut self,
        value: Operand,
        column: &Column,
        source: &str,
    ) -> Result<Scalar> {
        if !value.fits(&column.ty, Coercion::Assignment) {
            let (name, ty, given) = (&column.name, column.ty.base(), value.type_name());
            let message =
                format!("column \"{name}\" is of type {ty} but {source} is of type {given}");
            return Err(Error::new(SqlState::DatatypeMismatch, message)
                .with_hint("You will need to rewrite or cast the expression."));
        }
        self.coerce(value, &column.ty)
    }
}

fn unnamed(value: Scalar) -> Output {
    Output { name: String::new(), value: value.into() }
}

fn position_of(table: &Object, name: &Ident) -> Result<usize> {
    table.columns.iter().position(|column| column.name == name.value).ok_or_else(|| {
        let message =
            format!("column \"{}\" of relation \"{}\" does not exist", name.value, table.name);
        Error::new(SqlState::UndefinedColumn, message).near(name.span)
    })
}

/// Checks a column list against the number of values. With no list, the first columns are meant.
fn fit_positions(positions: &mut Vec<usize>, width: usize, table: &Object) -> Result<()> {
    if positions.is_empty() {
        positions.extend(0..width.min(table.columns.len()));
    }
    match width.cmp(&positions.len()) {
        std::cmp::Ordering::Equal => Ok(()),
        std::cmp::Ordering::Greater => {
            Err(syntax_error("INSERT has more expressions than target columns"))
        }
        std::cmp::Ordering::Less => {
            Err(syntax_error("INSERT has more target columns than expressions"))
        }
    }
}

fn default_value(table: &Object, position: usize) -> Result<Scalar> {
    let default = match &table.kind {
        ObjectKind::Table(definition) => {
            definition.defaults.get(&position).map(|default| &default.expr)
        }
        _ => None,
    };
    match default {
        Some(expr) => expr.map_columns(&mut |_, _| Err(Error::corrupt("a default reads a column"))),
        None => Ok(null(&table.columns[position].ty)),
    }
}
