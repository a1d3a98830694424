//! `CREATE`.
//!
//! The options of a source or sink are passed on as written: only the connector knows which are valid.

use std::collections::HashSet;
use std::sync::Arc;

use frazil_types::{Column, Error, Result, SqlState};
use sqlparser::ast::Ident;

use crate::binder::names::{Name, duplicate_column};
use crate::binder::rows::Rows;

use crate::binder::{Binder, refuse};
use crate::catalog::{
    Catalog, Object, ObjectKind, Privilege, Table, denied, name_taken, names_database,
};
use crate::definition::{Edit, Errand};
use crate::parser::ddl::syntax::{Create, Definition, Kind};
use crate::parser::{Locate, syntax_error};
use crate::statement::Query;

const MAX_COLUMNS: usize = 1_600;

impl<'a> Binder<'a> {
    pub(super) fn create(&mut self, create: &'a Create, text: &str) -> Result<Vec<Edit>> {
        let (name, catalog) = (Name::new(&create.name)?, self.context.catalog);
        let (mut prelude, mut before, mut after) = (Vec::new(), Vec::new(), Vec::new());
        let owner = match &create.body {
            Definition::Database(owner) | Definition::Schema(owner) => self.new_owner(owner)?,
            _ => self.context.role,
        };
        let mut object = match create.kind {
            Kind::Database if !self.rights().has_attribute(|role| role.creates_databases) => {
                return Err(denied("permission denied to create database"));
            }
            Kind::Database => {
                let [database, schema] = catalog.new_database(name.unqualified()?, owner);
                after.push(Edit::Create(Arc::new(schema)));
                database
            }
            Kind::Schema => self.new_schema(name.unqualified()?)?,
            _ => Object::new(
                catalog.fresh_id(),
                &*self.schema_for(&name, &mut prelude)?,
                name.name,
                ObjectKind::Table(Table::default()),
            ),
        };
        if create.kind != Kind::Database {
            object.access = self.first_access(&object, create.kind, owner);
        }
        if let Some(old) = catalog.namesake(&object).filter(|_| create.or_replace) {
            self.rights().require_owner(old)?;
            object.access.clone_from(&old.access);
        }
        object.definition = text.to_owned();
        object.controls = self.context.settings.controls;
        if create.if_not_exists
            && create.kind != Kind::Function
            && catalog.namesake(&object).is_some()
        {
            return self.skip_if(true, name_taken(&object)).map(|()| Vec::new());
        }

        self.defining = Some(create.kind.noun());
        match &create.body {
            Definition::Database(_) | Definition::Schema(_) => {}
            Definition::Table(table) => {
                (before, object, after) = self.define_table(object, table)?
            }
            Definition::Sequence(options) => {
                object.kind = ObjectKind::Sequence(super::sequence::define(options, None)?)
            }
            Definition::View { columns, query } => self.define_view(&mut object, columns, query)?,
            Definition::Function(function) => self.define_function(&mut object, function)?,
            Definition::Source(source) if names_database(&source.options) => {
                object = self.define_cdc_source(object, source)?
            }
            Definition::Source(source) => self.define_source(&mut object, source)?,
            Definition::MaterializedView(view) => {
                self.define_materialized_view(&mut object, view, view.options.clone())?
            }
            Definition::Sink(sink) => self.define_sink(&mut object, sink)?,
            Definition::Subscription { relation, options } => {
                self.define_subscription(&mut object, relation, options)?
            }
            Definition::Secret { options, value } => {
                self.define_secret(&mut object, options, value)?
            }
            Definition::Connection(options) => {
                object.kind = ObjectKind::Connection(super::credentials::connection(options)?)
            }
        }
        self.settle_options(&mut object)?;
        self.settle_lifetime(&mut object)?;

        let edit = match catalog.namesake(&object) {
            None => Edit::Create(Arc::new(object)),
            Some(old) if create.or_replace && create.kind == Kind::Sink => {
                refuse(&[(old.sink_target().is_some(), "replacing a sink into a table")])?;
                self.errands.push(Errand::Drain(super::of_kind(old, Kind::Sink)?.clone()));
                before.push(Edit::Drop(old.id));
                Edit::Create(Arc::new(super::text::renamed(object)?))
            }
            Some(old) if create.or_replace => {
                // A function's namesake is known only once its parameters are.
                self.rights().require_owner(old)?;
                object.access.clone_from(&old.access);
                replacement(catalog, super::of_kind(old, create.kind)?, object)?
            }
            Some(_) => {
                return self
                    .skip_if(create.if_not_exists, name_taken(&object))
                    .map(|()| Vec::new());
            }
        };
        Ok(prelude.into_iter().chain(before).chain([edit]).chain(after).collect())
    }

    fn new_schema(&self, name: &str) -> Result<Object> {
        if name.starts_with("pg_") {
            return Err(Error::new(
                SqlState::ReservedName,
                format!("unacceptable schema name \"{name}\""),
            )
            .with_detail("The prefix \"pg_\" is reserved for system schemas."));
        }
        self.rights().require(Privilege::Create, self.database()?)?;
        Ok(Object::new(self.context.catalog.fresh_id(), self.database()?, name, ObjectKind::Schema))
    }

    pub(super) fn creation_schema(&self, name: &Name) -> Result<&'a Arc<Object>> {
        self.check_schema(name)?;
        let schema = match name.schema {
            Some(schema) => self.schema(schema)?,
            None => {
                self.context.catalog.current_schema(self.context.namespace).ok_or_else(|| {
                    Error::new(
                        SqlState::InvalidSchemaName,
                        "no schema has been selected to create in",
                    )
                    .near(name.span)
                })?
            }
        };
        super::changeable(schema).map_err(|_| {
            let message = format!("permission denied to create \"{}.{}\"", schema.name, name.name);
            denied(message).near(name.span)
        })?;
        self.rights().require(Privilege::Create, schema).near(name.span).map(|()| schema)
    }

    /// The query of a new relation, with its first columns renamed.
    pub(super) fn named_query(&mut self, rows: Rows, names: &[Ident]) -> Result<Query> {
        let mut query = self.finish(rows)?;
        if names.len() > query.columns.len() {
            return Err(syntax_error("too many column names were specified"));
        }
        for (column, name) in query.columns.iter_mut().zip(names) {
            column.name.clone_from(&name.value);
        }
        check_columns(&query.columns)?;
        Ok(query)
    }
}

/// `CREATE OR REPLACE`. What reads the old object must get the same columns from the new one.
fn replacement(catalog: &Catalog, old: &Object, new: Object) -> Result<Edit> {
    let is_view = matches!(old.kind, ObjectKind::View(_));
    let refusal = if is_view {
        let changed = old.columns.iter().zip(&new.columns).find(|(old, new)| old != new);
        match changed {
            _ if new.columns.len() < old.columns.len() => {
                Some("cannot drop columns from view".to_owned())
            }
            Some((old, new)) if old.name != new.name => Some(format!(
                "cannot change name of view column \"{}\" to \"{}\"",
                old.name, new.name
            )),
            Some((old, new)) => Some(format!(
                "cannot change data type of view column \"{}\" from {} to {}",
                old.name, old.ty, new.ty
            )),
            None => None,
        }
    } else {
        (old.columns != new.columns)
            .then(|| "cannot change return type of existing function".to_owned())
    };
    if let Some(message) = refusal {
        let state = if is_view {
            SqlState::InvalidTableDefinition
        } else {
            SqlState::InvalidFunctionDefinition
        };
        return Err(Error::new(state, message));
    }

    let (mut pending, mut seen) = (vec![old.id], HashSet::new());
    while let Some(id) = pending.pop() {
        if new.uses.contains(&id) {
            let message =
                format!("infinite recursion detected in rules for relation \"{}\"", old.name);
            return Err(Error::new(SqlState::InvalidObjectDefinition, message));
        }
        for dependant in catalog.dependants(id).filter(|dependant| seen.insert(dependant.id)) {
            // Its state was computed by the old definition, and would no longer equal its query.
            if dependant.stream_plan().is_some() {
                let message = format!("cannot replace {old} because {dependant} depends on it");
                return Err(Error::new(SqlState::DependentObjectsStillExist, message));
            }
            pending.push(dependant.id);
        }
    }
    let (comment, column_comments) = (old.comment.clone(), old.column_comments.clone());
    Ok(Edit::Replace(Arc::new(Object { id: old.id, comment, column_comments, ..new })))
}

pub(super) fn check_columns(columns: &[Column]) -> Result<()> {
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
