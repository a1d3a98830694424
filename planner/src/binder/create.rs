//! `CREATE` of a table, a source, a materialized view or a sink.
//!
//! Options are passed on as written: only the connector knows which are valid.

use std::collections::{BTreeMap, HashSet};

use frazil_types::{Column, Error, Notice, Result, SqlState};
use sqlparser::ast::Ident;

use super::names::{Name, duplicate_column};
use super::rows::Rows;
use super::scope::Clause;
use super::type_name::sql_type;
use super::{Binder, refuse};
use crate::catalog::{DEFAULT_SCHEMA, ObjectKind, Sink, Source, Table, name_taken};
use crate::parser::syntax::{Create, Definition, Elements, SinkInput};
use crate::parser::{Locate, syntax_error};
use crate::statement::{Action, NewObject};
use crate::stream::{StreamPlan, plan_stream};

const MAX_COLUMNS: usize = 1_600;

impl<'a> Binder<'a> {
    pub(super) fn create(&mut self, create: &'a Create, text: &str) -> Result<Action> {
        let (name, (tag, _)) = (Name::new(&create.name)?, create.kind.tags());
        name.check_schema()?;
        if name.schema.is_some_and(|schema| schema != DEFAULT_SCHEMA) {
            let message = format!("permission denied to create \"{name}\"");
            return Err(Error::new(SqlState::InsufficientPrivilege, message).near(name.span));
        }
        let exists = self.find_object(&name).is_some();
        if exists && create.if_not_exists {
            self.notices.push(Notice(format!("{}, skipping", name_taken(name.name))));
            return Ok(Action::Create { tag, object: None });
        }

        self.defining = Some(create.kind.noun());
        let (columns, kind) = match &create.body {
            Definition::Table(elements) => self.table(name.name, elements)?,
            Definition::Source { elements, options, format } => {
                let source = Source { options: options.clone(), format: format.clone() };
                (source_columns(elements)?, ObjectKind::Source(source))
            }
            Definition::MaterializedView { columns, query } => {
                let rows = self.query(query)?;
                let (columns, plan) = self.stream(rows, columns)?;
                (columns, ObjectKind::MaterializedView(plan))
            }
            Definition::Sink { input, options, format } => {
                let rows = match input {
                    SinkInput::Query(query) => self.query(query)?,
                    SinkInput::Relation(name) => {
                        let (relation, range) = self.named_relation(&Name::new(name)?)?;
                        Rows::new(relation, &range.columns)
                    }
                };
                let (columns, plan) = self.stream(rows, &[])?;
                let sink = Sink { plan, options: options.clone(), format: format.clone() };
                (columns, ObjectKind::Sink(sink))
            }
        };
        if exists {
            return Err(name_taken(name.name));
        }
        let (schema, name) = (DEFAULT_SCHEMA.to_owned(), name.name.to_owned());
        let object = NewObject { schema, name, columns, definition: text.to_owned(), kind };
        Ok(Action::Create { tag, object: Some(object) })
    }

    fn table(&mut self, name: &str, elements: &'a Elements) -> Result<(Vec<Column>, ObjectKind)> {
        let columns = declared_columns(elements)?;
        let primary_key = match elements.primary_keys.as_slice() {
            [] => None,
            [key] => Some(key_positions(key, &columns)?),
            _ => {
                let message = format!("multiple primary keys for table \"{name}\" are not allowed");
                return Err(Error::new(SqlState::InvalidTableDefinition, message));
            }
        };
        let (mut not_null, mut defaults) = (Vec::new(), BTreeMap::new());
        for (at, (definition, column)) in elements.columns.iter().zip(&columns).enumerate() {
            if definition.not_null || primary_key.as_ref().is_some_and(|key| key.contains(&at)) {
                not_null.push(at);
            }
            if let Some(default) = &definition.default {
                let value = self.in_clause(Clause::ColumnDefault, |this| this.expr(default))?;
                let value = self.assign(value, column, "default expression")?;
                let repeated = "comparing a volatile value more than once in DEFAULT";
                defaults
                    .insert(at, value.map_columns(&mut |_, _| Err(Error::unsupported(repeated)))?);
            }
        }
        Ok((columns, ObjectKind::Table(Table { primary_key, not_null, defaults })))
    }

    /// The columns, the first of them renamed, and the plan that keeps the rows current.
    fn stream(&mut self, rows: Rows, names: &[Ident]) -> Result<(Vec<Column>, StreamPlan)> {
        let mut query = self.finish(rows)?;
        if names.len() > query.columns.len() {
            return Err(syntax_error("too many column names were specified"));
        }
        for (column, name) in query.columns.iter_mut().zip(names) {
            column.name.clone_from(&name.value);
        }
        check_columns(&query.columns)?;
        Ok((query.columns.clone(), plan_stream(query, self.context.time_zone)?))
    }
}

fn declared_columns(elements: &Elements) -> Result<Vec<Column>> {
    let columns = elements.columns.iter().map(|column| {
        Ok(Column::new(column.name.value.clone(), sql_type(&column.ty).near(column.name.span)?))
    });
    let columns = columns.collect::<Result<Vec<_>>>()?;
    check_columns(&columns)?;
    Ok(columns)
}

fn source_columns(elements: &Elements) -> Result<Vec<Column>> {
    refuse(&[
        (!elements.primary_keys.is_empty(), "PRIMARY KEY on a source"),
        (elements.columns.iter().any(|column| column.not_null), "NOT NULL on a source"),
        (elements.columns.iter().any(|column| column.default.is_some()), "DEFAULT on a source"),
    ])?;
    declared_columns(elements)
}

fn check_columns(columns: &[Column]) -> Result<()> {
    refuse(&[(columns.is_empty(), "a relation with no columns")])?;
    if columns.len() > MAX_COLUMNS {
        let message = format!("tables can have at most {MAX_COLUMNS} columns");
        return Err(Error::new(SqlState::TooManyColumns, message));
    }
    let mut names = HashSet::new();
    match columns.iter().find(|column| !names.insert(&column.name)) {
        Some(column) => Err(duplicate_column(&column.name)),
        None => Ok(()),
    }
}

fn key_positions(key: &[Ident], columns: &[Column]) -> Result<Vec<usize>> {
    let mut positions = Vec::new();
    for Ident { value: name, span, .. } in key {
        let Some(position) = columns.iter().position(|column| column.name == *name) else {
            let message = format!("column \"{name}\" named in key does not exist");
            return Err(Error::new(SqlState::UndefinedColumn, message).near(*span));
        };
        if positions.contains(&position) {
            let message = format!("column \"{name}\" appears twice in primary key constraint");
            return Err(Error::new(SqlState::DuplicateColumn, message).near(*span));
        }
        positions.push(position);
    }
    Ok(positions)
}
