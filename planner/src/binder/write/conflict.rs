//! `INSERT ... ON CONFLICT`.
//!
//! The server looks up each proposed row's key, and hands a second query the pairs of stored and
//! proposed rows. That query decides which of them are written, and with what values.

use std::collections::BTreeSet;
use std::sync::Arc;

use frazil_functions::ExprKind;
use frazil_types::{Column, Error, Result, SqlState, SqlType};
use sqlparser::ast::Expr;

use super::{Changed, row_named};
use crate::binder::Binder;
use crate::binder::expr::unnested;
use crate::binder::from::scan;
use crate::binder::subquery::apply_steps;
use crate::catalog::{Object, ObjectKind};
use crate::parser::syntax::{ConflictTarget, OnConflict};
use crate::parser::syntax_error;
use crate::relation::{Field, Scalar};
use crate::statement::{GIVEN_ROWS, Query, WriteKind};

impl<'a> Binder<'a> {
    /// Checks that the clause's target is the table's primary key, and tells whether there is one.
    pub(super) fn can_conflict(&mut self, table: &Object, clause: &'a OnConflict) -> Result<bool> {
        let definition = table.as_table();
        let key = definition.and_then(|table| table.primary_key.as_ref());
        match &clause.target {
            None if clause.assignments.is_empty() => Ok(key.is_some()),
            None => {
                let message =
                    "ON CONFLICT DO UPDATE requires inference specification or constraint name";
                Err(syntax_error(message).with_hint("For example, ON CONFLICT (column_name)."))
            }
            Some(ConflictTarget::Constraint(name)) => {
                let name = &name.value;
                let mut checks = definition.into_iter().flat_map(|table| &table.checks);
                if key.is_some_and(|key| key.name == *name) {
                    Ok(true)
                } else if checks.any(|check| check.name == *name) {
                    let message = "constraint in ON CONFLICT clause has no associated index";
                    Err(Error::new(SqlState::WrongObjectType, message))
                } else {
                    let table = &table.name;
                    let message =
                        format!("constraint \"{name}\" for table \"{table}\" does not exist");
                    Err(Error::new(SqlState::UndefinedObject, message))
                }
            }
            Some(ConflictTarget::Index(columns, predicate)) => {
                // A key holds for all rows, so it serves whatever the predicate is.
                self.clause("index expressions", |this| {
                    columns
                        .iter()
                        .chain(predicate.as_deref())
                        .try_for_each(|e| this.expr(e).map(drop))
                })?;
                let position = |expr| match unnested(expr) {
                    Expr::Identifier(name) => super::position_of(table, name).ok(),
                    _ => None,
                };
                let named: Option<BTreeSet<_>> = columns.iter().map(position).collect();
                if key.is_some_and(|key| named == Some(key.columns.iter().copied().collect())) {
                    return Ok(true);
                }
                let message = "there is no unique or exclusion constraint matching the ON CONFLICT specification";
                Err(Error::new(SqlState::InvalidColumnReference, message))
            }
        }
    }

    /// `stored` are the fields of the table that is in scope.
    pub(super) fn upsert(
        &mut self,
        table: &Object,
        stored: Vec<Field>,
        proposed: Query,
        clause: &'a OnConflict,
    ) -> Result<Changed> {
        let excluded: Vec<_> =
            stored.iter().map(|field| self.ids.fresh(field.ty.clone())).collect();
        let is_repeated = self.ids.fresh(SqlType::Bool);
        let fields = Vec::from_iter(stored.iter().chain(&excluded).chain([&is_repeated]).cloned());
        let (mut relation, _) = scan(&stand_in(table, &fields), fields);
        let key_column = table.key().and_then(|key| key.first().copied()).unwrap_or_default();
        let is_new = stored[key_column].scalar().is_null();

        let mut new: Vec<_> = excluded.iter().map(Field::scalar).collect();
        let updates = !clause.assignments.is_empty();
        if updates {
            let table_alone = self.level.scope.clone();
            self.level.scope.append(row_named("excluded", table, &excluded).into())?;
            if let Some(predicate) = &clause.predicate {
                let (holds, steps) =
                    self.clause("WHERE", |this| this.condition("WHERE", predicate))?;
                let is_written = unless(&is_new, Scalar::boolean(true), holds);
                relation = apply_steps(relation, steps).filter(is_written);
            }
            let updated;
            (relation, updated) =
                self.updated_row(table, relation, &stored, &clause.assignments)?;
            new =
                new.into_iter().zip(updated).map(|(new, set)| unless(&is_new, new, set)).collect();
            self.level.scope = table_alone;
        }
        let kind = WriteKind::Upsert { proposed, updates };
        Ok(Changed { kind, relation, old: Some(stored), new: Some(new), extra: Some(is_repeated) })
    }
}

/// `otherwise` is computed only for the rows that are not new.
fn unless(is_new: &Scalar, then: Scalar, otherwise: Scalar) -> Scalar {
    let ty = then.ty.clone();
    let branches = vec![(is_new.clone(), then)];
    Scalar { kind: ExprKind::Case { branches, otherwise: Box::new(otherwise) }, ty }
}

/// An object with these columns, and neither key nor constraints.
fn stand_in(table: &Object, fields: &[Field]) -> Arc<Object> {
    Arc::new(Object {
        id: GIVEN_ROWS,
        name: "excluded".to_owned(),
        columns: fields.iter().map(|field| Column::new("", field.ty.clone())).collect(),
        kind: ObjectKind::Catalog,
        ..table.clone()
    })
}
