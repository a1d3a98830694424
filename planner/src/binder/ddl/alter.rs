//! `ALTER`.
//!
//! The changes of one `ALTER TABLE` add up to a new definition, and an expression over the old row
//! for each new column. The rows are then rewritten once, if their stored form has changed.

use std::sync::Arc;

use frazil_functions::Expr;
use frazil_types::cast::Coercion;
use frazil_types::{Column, Datum, Error, Result, SqlState, SqlType};
use sqlparser::ast::{self, Ident};

use super::sequence::{self, owned_by};
use super::table::{TableDraft, columns_read, position};
use crate::binder::Binder;
use crate::binder::rows::Output;
use crate::binder::type_name::sql_type;
use crate::catalog::{Object, ObjectKind, Sequence};
use crate::definition::Edit;
use crate::parser::ddl::syntax::{Alter, Change, TableChange};
use crate::parser::rename_identifier;

struct Reshaping {
    draft: TableDraft,
    /// Each column's value, over the old stored row.
    values: Vec<Expr>,
    /// The table's old sequences, with their owners kept up to date. `None` once the column is gone.
    owned: Vec<(Arc<Object>, Option<usize>)>,
    /// Whether the rows must meet a constraint that they did not have to before.
    is_stricter: bool,
}

impl<'a> Binder<'a> {
    pub(super) fn alter(&mut self, alter: &'a Alter) -> Result<Vec<Edit>> {
        let any_relation = !matches!(alter.change, Change::Table(_));
        let Some(object) = self.target_if_exists(&alter.target, any_relation, alter.if_exists)?
        else {
            return Ok(Vec::new());
        };
        let replace = |object| Edit::Replace(Arc::new(object));
        Ok(match &alter.change {
            Change::Rename(_) if object.id == self.context.namespace.database => {
                return Err(Error::new(
                    SqlState::FeatureNotSupported,
                    "current database cannot be renamed",
                ));
            }
            Change::Rename(name) => {
                vec![replace(Object { name: name.value.clone(), ..Object::clone(object) })]
            }
            Change::SetSchema(name) => {
                let schema = super::changeable(self.schema(&name.value)?)?;
                let moved =
                    std::iter::once(object).chain(owned_by(self.context.catalog, object.id));
                moved
                    .map(|object| {
                        replace(Object {
                            parent: schema.id,
                            schema: schema.name.clone(),
                            ..Object::clone(object)
                        })
                    })
                    .collect()
            }
            Change::Restart(first) => vec![sequence::restart(object, *first)?],
            Change::Table(changes) => self.alter_table(object, changes)?,
        })
    }

    fn alter_table(&mut self, old: &Arc<Object>, changes: &'a [TableChange]) -> Result<Vec<Edit>> {
        self.defining = Some("table");
        let unchanged: Vec<_> = old
            .columns
            .iter()
            .enumerate()
            .map(|(at, column)| Expr::column(at, column.ty.clone()))
            .collect();
        let owned = owned_by(self.context.catalog, old.id)
            .map(|sequence| (sequence.clone(), owner_column(sequence)));
        let draft = TableDraft::new(Object::clone(old));
        let mut shape = Reshaping {
            draft,
            values: unchanged.clone(),
            owned: owned.collect(),
            is_stricter: false,
        };
        changes.iter().try_for_each(|change| self.change_table(&mut shape, change))?;

        let Reshaping { mut draft, values, owned, is_stricter } = shape;
        draft.object.uses.retain(|id| {
            !owned.iter().any(|(sequence, column)| sequence.id == *id && column.is_none())
        });
        let (table, mut edits) = draft.finish()?;
        let table = Arc::new(table);
        let (mut rows, fields) = self.stored_rows(old);
        if values != unchanged
            || table.key() != old.key()
            || table.stored_types() != old.stored_types()
        {
            for value in values {
                let value = value.map_columns(&mut |at, _| Ok(fields[*at].scalar()))?;
                rows.outputs.push(Output { name: String::new(), value: value.into() });
            }
            edits.push(Edit::Rewrite { table, rows: self.finish(rows)? });
        } else {
            edits.push(Edit::Replace(table.clone()));
            if is_stricter {
                edits.push(Edit::Validate { table, rows: self.finish(rows)? });
            }
        }
        for (sequence, column) in
            owned.into_iter().filter(|(sequence, column)| owner_column(sequence) != *column)
        {
            edits
                .push(column.map_or(Edit::Drop(sequence.id), |column| {
                    with_owner_column(&sequence, column)
                }));
        }
        Ok(edits)
    }

    fn change_table(&mut self, shape: &mut Reshaping, change: &'a TableChange) -> Result<()> {
        let draft = &mut shape.draft;
        match change {
            TableChange::AddColumn { elements, if_not_exists } => {
                if let Some(error) = elements
                    .columns
                    .iter()
                    .find_map(|column| column_taken(&draft.object, &column.name))
                {
                    return self.skip_if(*if_not_exists, error);
                }
                self.add_elements(draft, elements)?;
                for (at, column) in draft.object.columns.iter().enumerate().skip(shape.values.len())
                {
                    let null = || Expr::literal(Datum::Null, column.ty.clone());
                    shape.values.push(
                        draft
                            .table
                            .defaults
                            .get(&at)
                            .map_or_else(null, |default| default.expr.clone()),
                    );
                }
            }
            TableChange::DropColumn { column, if_exists } => {
                match position(&draft.object, column) {
                    Ok(at) => self.drop_column(shape, at)?,
                    Err(error) => self.skip_if(*if_exists, error)?,
                }
            }
            TableChange::RenameColumn { column, to } => {
                let at = position(&draft.object, column)?;
                column_taken(&draft.object, to).map_or(Ok(()), Err)?;
                let old = std::mem::replace(&mut draft.object.columns[at].name, to.value.clone());
                let comment = draft.object.column_comments.remove(&old);
                draft
                    .object
                    .column_comments
                    .extend(comment.map(|comment| (to.value.clone(), comment)));
                for check in &mut draft.table.checks {
                    check.condition.sql = rename_identifier(&check.condition.sql, &old, &to.value)?;
                }
            }
            TableChange::SetType { column, ty, using } => {
                let at = position(&draft.object, column)?;
                self.set_type(shape, at, sql_type(ty)?, using.as_deref())?;
            }
            TableChange::SetDefault { column, default } => {
                let at = position(&draft.object, column)?;
                match default {
                    Some(default) => draft
                        .table
                        .defaults
                        .insert(at, self.column_default(&draft.object.columns[at], default)?),
                    None => draft.table.defaults.remove(&at),
                };
            }
            TableChange::SetNotNull { column, not_null: true } => {
                draft.set_not_null(position(&draft.object, column)?);
                shape.is_stricter = true;
            }
            TableChange::SetNotNull { column, not_null: false } => {
                let at = position(&draft.object, column)?;
                if draft.table.primary_key.as_ref().is_some_and(|key| key.columns.contains(&at)) {
                    let message = format!("column \"{}\" is in a primary key", column.value);
                    return Err(Error::new(SqlState::InvalidTableDefinition, message));
                }
                draft.table.not_null.retain(|&column| column != at);
            }
            TableChange::AddConstraint(constraint) => {
                self.add_constraint(draft, constraint)?;
                shape.is_stricter = true;
            }
            TableChange::DropConstraint { name, if_exists }
                if !draft.has_constraint(&name.value) =>
            {
                let message = format!(
                    "constraint \"{}\" of relation \"{}\" does not exist",
                    name.value, draft.object.name
                );
                let error = Error::new(SqlState::UndefinedObject, message);
                return self.skip_if(*if_exists, error);
            }
            TableChange::DropConstraint { name, .. } => {
                draft.table.checks.retain(|check| check.name != name.value);
                // A view may count on the key to tell its own rows apart.
                if draft.table.primary_key.take_if(|key| key.name == name.value).is_some() {
                    self.refuse_if_read(
                        &draft.object,
                        &format!("drop constraint {}", name.value),
                        SqlState::DependentObjectsStillExist,
                    )?;
                }
            }
        }
        Ok(())
    }

    /// Constraints on the column go with it, and later columns move up.
    fn drop_column(&mut self, shape: &mut Reshaping, at: usize) -> Result<()> {
        let TableDraft { object, table, sequences } = &mut shape.draft;
        let column = object.columns.remove(at);
        self.refuse_if_read(
            object,
            &format!("drop column {}", column.name),
            SqlState::DependentObjectsStillExist,
        )?;
        crate::binder::refuse(&[(
            !sequences.is_empty(),
            "DROP COLUMN after adding a serial column in one statement",
        )])?;
        let moved = |column: usize| (column != at).then(|| column - usize::from(column > at));

        shape.values.remove(at);
        shape.owned.iter_mut().for_each(|(_, column)| *column = column.and_then(moved));
        object.column_comments.remove(&column.name);
        table.not_null = table.not_null.iter().copied().filter_map(moved).collect();
        let defaults = std::mem::take(&mut table.defaults).into_iter();
        table.defaults =
            defaults.filter_map(|(column, default)| Some((moved(column)?, default))).collect();
        table.primary_key.take_if(|key| key.columns.contains(&at));
        if let Some(key) = &mut table.primary_key {
            key.columns = key.columns.iter().copied().filter_map(moved).collect();
        }
        table.checks.retain(|check| !columns_read(&check.condition.expr).contains(&at));
        for check in &mut table.checks {
            let expr = &mut check.condition.expr;
            *expr = expr.map_columns(&mut |column, ty| {
                Ok(Expr::column(moved(*column).unwrap_or(at), ty.clone()))
            })?;
        }
        Ok(())
    }

    fn set_type(
        &mut self,
        shape: &mut Reshaping,
        at: usize,
        ty: SqlType,
        using: Option<&'a ast::Expr>,
    ) -> Result<()> {
        let TableDraft { object, table, .. } = &mut shape.draft;
        let column = Column::new(object.columns[at].name.clone(), ty);
        self.refuse_if_read(
            object,
            &format!("alter type of column {}", column.name),
            SqlState::FeatureNotSupported,
        )?;
        if let Some(check) =
            table.checks.iter().find(|check| columns_read(&check.condition.expr).contains(&at))
        {
            return Err(Error::unsupported(
                "changing the type of a column under a CHECK constraint",
            )
            .with_hint(format!(
                "Drop constraint \"{}\", and add it again afterwards.",
                check.name
            )));
        }
        let converted = |value: Expr, what: &str| {
            if crate::binder::operand::can_cast(&value.ty, &column.ty, Coercion::Assignment) {
                return Ok(value.cast(column.ty.clone(), false));
            }
            let message = format!(
                "{what}column \"{}\" cannot be cast automatically to type {}",
                column.name, column.ty
            );
            Err(Error::new(SqlState::DatatypeMismatch, message))
        };

        shape.values[at] = match using {
            None => converted(shape.values[at].clone(), "").map_err(|error| {
                error.with_hint(format!(
                    "You might need to specify \"USING {}::{}\".",
                    column.name, column.ty
                ))
            })?,
            Some(using) => {
                let bind = |this: &mut Self| {
                    this.expr(using)
                        .and_then(|value| this.assign(value, &column, "USING expression"))
                };
                let value = self.over_columns(object, "transform expressions", bind)?;
                value.map_columns(&mut |column, _| Ok(shape.values[*column].clone()))?
            }
        };
        if let Some(default) = table.defaults.get_mut(&at) {
            default.expr = converted(default.expr.clone(), "default for ")?;
        }
        object.columns[at] = column;
        Ok(())
    }

    /// Views know a table's columns by position and type, whether or not they use them.
    fn refuse_if_read(&self, table: &Object, action: &str, state: SqlState) -> Result<()> {
        let Some(reader) = self.context.catalog.dependants(table.id).next() else { return Ok(()) };
        let message = format!("cannot {action} of {table} because other objects depend on it");
        Err(Error::new(state, message)
            .with_detail(format!("{reader} depends on {table}"))
            .with_hint("Drop those first."))
    }
}

fn column_taken(table: &Object, name: &Ident) -> Option<Error> {
    let message =
        format!("column \"{}\" of relation \"{}\" already exists", name.value, table.name);
    position(table, name).is_ok().then(|| Error::new(SqlState::DuplicateColumn, message))
}

fn owner_column(sequence: &Object) -> Option<usize> {
    match &sequence.kind {
        ObjectKind::Sequence(Sequence { owner: Some(owner), .. }) => Some(owner.column),
        _ => None,
    }
}

fn with_owner_column(sequence: &Object, column: usize) -> Edit {
    let mut sequence = sequence.clone();
    if let ObjectKind::Sequence(Sequence { owner: Some(owner), .. }) = &mut sequence.kind {
        owner.column = column;
    }
    Edit::Replace(Arc::new(sequence))
}
