//! `CREATE`.
//!
//! The options of a source or sink are passed on as written: only the connector knows which are valid.

use std::collections::HashSet;
use std::sync::Arc;

use frazil_types::{Column, Error, Notice, Result, SqlState};
use sqlparser::ast::Ident;

use super::table::TableDraft;
use crate::binder::names::{Name, duplicate_column};
use crate::binder::rows::Rows;
use crate::binder::type_name::sql_type;
use crate::binder::{Binder, refuse};
use crate::catalog::{
    Catalog, MaterializedView, Object, ObjectKind, Sink, Source, Table, name_taken,
};
use crate::definition::Edit;
use crate::parser::ddl::syntax::{Create, Definition, Elements, Kind, SinkInput};
use crate::parser::{Locate, syntax_error};
use crate::statement::Query;
use crate::stream::{StreamPlan, plan_stream};

const MAX_COLUMNS: usize = 1_600;

impl<'a> Binder<'a> {
    pub(super) fn create(&mut self, create: &'a Create, text: &str) -> Result<Vec<Edit>> {
        let (name, catalog) = (Name::new(&create.name)?, self.context.catalog);
        let mut after = Vec::new();
        let mut object = match create.kind {
            Kind::Database => {
                let [database, schema] = catalog.new_database(name.unqualified()?);
                after.push(Edit::Create(Arc::new(schema)));
                database
            }
            Kind::Schema => self.new_schema(name.unqualified()?)?,
            _ => Object::new(
                catalog.fresh_id(),
                self.creation_schema(&name)?,
                name.name,
                ObjectKind::Table(Table::default()),
            ),
        };
        object.definition = text.to_owned();
        if create.if_not_exists
            && create.kind != Kind::Function
            && catalog.namesake(&object).is_some()
        {
            return self.skip_if(true, name_taken(&object)).map(|()| Vec::new());
        }

        let mut before = Vec::new();
        self.defining =
            Some(create.kind.noun()).filter(|_| !matches!(create.body, Definition::TableAs { .. }));
        match &create.body {
            Definition::Database | Definition::Schema => {}
            Definition::Table { elements, ignored_options } => {
                self.ignore_options(ignored_options)?;
                let mut draft = TableDraft::new(object);
                self.add_elements(&mut draft, elements)?;
                (object, before) = draft.finish()?;
            }
            Definition::TableAs { columns, query, with_data } => {
                let rows = self.query(query)?;
                let rows = self.named_query(rows, columns)?;
                object.columns.clone_from(&rows.columns);
                after.extend(
                    with_data.then(|| Edit::Fill { table: Arc::new(object.clone()), rows }),
                );
            }
            Definition::Sequence(options) => {
                object.kind = ObjectKind::Sequence(super::sequence::define(options, None)?)
            }
            Definition::View { columns, query } => self.define_view(&mut object, columns, query)?,
            Definition::Function(function) => self.define_function(&mut object, function)?,
            Definition::Source { elements, options, format } => {
                object.columns = source_columns(elements)?;
                object.kind =
                    ObjectKind::Source(Source { options: options.clone(), format: format.clone() });
            }
            Definition::MaterializedView { columns, query } => {
                let rows = self.query(&query.tree)?;
                let plan = self.stream(&mut object, rows, columns)?;
                object.kind = ObjectKind::MaterializedView(MaterializedView {
                    plan,
                    query: query.text.clone(),
                });
            }
            Definition::Sink { input, options, format } => {
                let rows = match input {
                    SinkInput::Query(query) => self.query(query)?,
                    SinkInput::Relation(name) => {
                        let (relation, range) = self.catalog_relation(&Name::new(name)?)?;
                        Rows::new(relation, &range.columns)
                    }
                };
                let plan = self.stream(&mut object, rows, &[])?;
                object.kind = ObjectKind::Sink(Sink {
                    plan,
                    options: options.clone(),
                    format: format.clone(),
                });
            }
        }

        let edit = match catalog.namesake(&object) {
            None => Edit::Create(Arc::new(object)),
            Some(old) if create.or_replace => {
                replacement(catalog, super::of_kind(old, create.kind)?, object)?
            }
            Some(_) => {
                return self
                    .skip_if(create.if_not_exists, name_taken(&object))
                    .map(|()| Vec::new());
            }
        };
        Ok(before.into_iter().chain([edit]).chain(after).collect())
    }

    fn new_schema(&self, name: &str) -> Result<Object> {
        if name.starts_with("pg_") {
            return Err(Error::new(
                SqlState::ReservedName,
                format!("unacceptable schema name \"{name}\""),
            )
            .with_detail("The prefix \"pg_\" is reserved for system schemas."));
        }
        Ok(Object::new(self.context.catalog.fresh_id(), self.database()?, name, ObjectKind::Schema))
    }

    fn creation_schema(&self, name: &Name) -> Result<&'a Arc<Object>> {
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
            Error::new(SqlState::InsufficientPrivilege, message).near(name.span)
        })
    }

    /// Postgres's storage parameters mean nothing to RocksDB.
    fn ignore_options(&mut self, options: &[String]) -> Result<()> {
        for option in options {
            refuse(&[(option != "fillfactor", &format!("table option \"{option}\""))])?;
            self.notices.push(Notice(format!("option \"{option}\" has no effect")));
        }
        Ok(())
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

    /// The plan that keeps these rows current, as those of `object`.
    fn stream(&mut self, object: &mut Object, rows: Rows, names: &[Ident]) -> Result<StreamPlan> {
        let query = self.named_query(rows, names)?;
        object.columns.clone_from(&query.columns);
        let plan = plan_stream(query, self.context.time_zone)?;
        // Through a plain view or a function, the plan may read objects that the query does not name.
        self.uses.objects.extend(plan.scans());
        object.uses = self.uses.objects.iter().copied().collect();
        Ok(plan)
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

fn source_columns(elements: &Elements) -> Result<Vec<Column>> {
    use crate::parser::ddl::syntax::Rule;
    let has_key = elements
        .constraints
        .iter()
        .any(|constraint| matches!(constraint.rule, Rule::PrimaryKey(_)));
    let has_default =
        elements.columns.iter().any(|column| column.default.is_some() || column.identity.is_some());
    refuse(&[
        (has_key, "PRIMARY KEY on a source"),
        (!elements.constraints.is_empty(), "CHECK on a source"),
        (elements.columns.iter().any(|column| column.not_null), "NOT NULL on a source"),
        (has_default, "DEFAULT on a source"),
    ])?;
    let columns = elements.columns.iter().map(|column| {
        Ok(Column::new(column.name.value.clone(), sql_type(&column.ty).near(column.name.span)?))
    });
    let columns = columns.collect::<Result<Vec<_>>>()?;
    check_columns(&columns)?;
    Ok(columns)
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
