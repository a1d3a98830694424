//! `INSERT`, `UPDATE` and `DELETE`, each as a query that gives the rows to write.
//!
//! `RETURNING` is more columns of that same query. So it sees the very values that are stored, and
//! its subqueries see the database from before the statement.

mod conflict;
mod element;
mod merge;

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
use super::rows::{Columns, Output, Rows};
use super::scope::{Named, Range};
use super::subquery::apply_steps;
use super::{Binder, values};
use crate::catalog::{Object, ObjectKind, Privilege, Sequence, Table};
use crate::parser::syntax::{Assignment, Change, Dml, Insert, Matching, Returning};
use crate::parser::{Locate, syntax_error};
use crate::relation::{Field, JoinKind, Relation, Scalar};
use crate::statement::{Query, Write, WriteKind};

/// The rows that a statement changes. The level's scope starts with the table.
struct Changed {
    kind: WriteKind<Query>,
    relation: Relation,
    /// The stored columns before the change, if there was a row.
    old: Option<Vec<Field>>,
    /// The visible columns after it, if there is one.
    new: Option<Vec<Scalar>>,
    /// What else the kind of write needs.
    extra: Option<Field>,
}

impl<'a> Binder<'a> {
    pub(super) fn write(&mut self, dml: &'a Dml) -> Result<Write> {
        let table = self.writable(&dml.table, &super::permit::privileges_of(dml))?;
        let alias = dml.alias.as_ref();
        let changed = match &dml.change {
            Change::Insert(insert) => self.insert(table, alias, insert)?,
            Change::Update(assignments, matching) => {
                table.refuse_if_append_only("update")?;
                let (relation, old) = self.matching_rows(table, alias, matching)?;
                let (relation, new) = self.updated_row(table, relation, &old, assignments)?;
                let (old, new) = (Some(old), Some(new));
                Changed { kind: WriteKind::Update, relation, old, new, extra: None }
            }
            Change::Merge(merge) => self.merge_statement(table, alias, merge)?,
            Change::Delete(matching) => {
                table.refuse_if_append_only("delete from")?;
                let (relation, old) = self.matching_rows(table, alias, matching)?;
                Changed {
                    kind: WriteKind::Delete,
                    relation,
                    old: Some(old),
                    new: None,
                    extra: None,
                }
            }
        };

        let Changed { kind, mut relation, old, new, extra } = changed;
        let new = new.map(|new| self.new_row(table, &mut relation, new)).transpose()?;
        let written = old.iter().chain(&new).flatten().chain(&extra);
        let mut outputs: Vec<_> = written.map(Field::scalar).map(unnamed).collect();
        let width = outputs.len();
        if let Some(returning) = &dml.returning {
            relation = self.name_versions(table, relation, returning, old, new);
            let (list, steps) =
                self.clause("RETURNING", |this| this.select_list(&returning.items))?;
            relation = apply_steps(relation, steps);
            outputs.extend(list);
        }
        let rows = self.finish(Rows { relation, outputs })?;
        let returning = dml.returning.as_ref().map(|_| rows.columns[width..].to_vec());
        Ok(Write { table: Arc::clone(table), kind, rows, returning })
    }

    /// Adds the columns of a new row to `relation`, with the generated ones computed from the rest.
    fn new_row(
        &mut self,
        table: &Object,
        relation: &mut Relation,
        values: Vec<Scalar>,
    ) -> Result<Vec<Field>> {
        let mut columns = Columns::of(relation);
        let mut row: Vec<_> =
            values.into_iter().map(|value| columns.get(value, &mut self.ids)).collect();
        *relation = columns.apply(relation.take());
        let mut columns = Columns::of(relation);
        for (&at, formula) in table.generated() {
            let value = formula.expr.map_columns(&mut |&read, _| Ok(row[read].scalar()))?;
            row[at] = columns.get(value, &mut self.ids);
        }
        *relation = columns.apply(relation.take());
        Ok(row)
    }

    /// Makes the table's name mean the row as it is written, and gives both versions a name.
    fn name_versions(
        &mut self,
        table: &Object,
        relation: Relation,
        returning: &Returning,
        old: Option<Vec<Field>>,
        new: Option<Vec<Field>>,
    ) -> Relation {
        if let Some(new) = &new {
            let scope = &mut self.level.scope;
            for columns in [&mut scope.columns, &mut scope.ranges[0].columns] {
                let live = table.live_columns().map(|(at, _)| &new[at]);
                columns.iter_mut().zip(live).for_each(|(column, new)| column.field = new.clone());
            }
        }
        let mut absent = Columns::of(&relation);
        for (name, fields) in [(&returning.old, old), (&returning.new, new)] {
            let nulls = table.columns.iter().map(|column| null(&column.ty));
            let fields = fields
                .unwrap_or_else(|| nulls.map(|null| absent.get(null, &mut self.ids)).collect());
            let ranges = &mut self.level.scope.ranges;
            if ranges.iter().all(|range| range.name != *name) {
                ranges.push(row_named(name, table, &fields));
            }
        }
        absent.apply(relation)
    }

    fn insert(
        &mut self,
        table: &Arc<Object>,
        alias: Option<&Ident>,
        insert: &'a Insert,
    ) -> Result<Changed> {
        let (mut relation, new) = self.proposed_rows(table, insert)?;
        let (_, stored) = self.enter_table(table, alias);
        let arbiters = match &insert.on_conflict {
            Some(clause) => self.arbiters(table, clause)?,
            None => Vec::new(),
        };
        let clause = insert.on_conflict.as_ref().filter(|_| !arbiters.is_empty());
        if clause.is_none() && table.as_table().and_then(Table::rule_for_inserts).is_none() {
            let new = Some(new);
            return Ok(Changed { kind: WriteKind::Insert, relation, old: None, new, extra: None });
        }
        let row = self.new_row(table, &mut relation, new)?;
        let outputs = row.iter().map(Field::scalar).map(unnamed).collect();
        let proposed = self.finish(Rows { relation, outputs })?;
        match clause {
            Some(clause) => self.upsert(table, stored, proposed, clause, arbiters),
            None => Ok(self.merge(table, stored, proposed)),
        }
    }

    /// The rows of an `INSERT`, and over them the value of each visible column.
    fn proposed_rows(
        &mut self,
        table: &Object,
        insert: &'a Insert,
    ) -> Result<(Relation, Vec<Scalar>)> {
        let mut positions = positions_of(table, &insert.columns)?;
        let source = match &insert.rows {
            None => Rows { relation: Relation::unit(), outputs: Vec::new() },
            Some(query) => match bare_values(query)? {
                Some(values) => {
                    let width = values::width(values)?;
                    if positions.is_empty() && holds_places_of_generated(values, table) {
                        positions.extend(table.live_columns().map(|(at, _)| at).take(width));
                    }
                    fit_positions(&mut positions, width, table, "INSERT")?;
                    let is_given =
                        |at: usize| values.rows.iter().any(|row| !is_default(&row.content[at]));
                    for (_, &at) in positions
                        .iter()
                        .enumerate()
                        .filter(|(at, _)| is_given(*at) && !insert.overrides_identity)
                    {
                        self.refuse_insert_of_identity(table, at)?;
                    }
                    self.inserted_values(values, table, &positions)?
                }
                None => {
                    let rows = self.query(query)?;
                    fit_positions(&mut positions, rows.outputs.len(), table, "INSERT")?;
                    positions.iter().try_for_each(|&at| refuse_generated(table, at))?;
                    for &at in positions.iter().filter(|_| !insert.overrides_identity) {
                        self.refuse_insert_of_identity(table, at)?;
                    }
                    rows
                }
            },
        };
        let mut given: BTreeMap<_, _> = positions.into_iter().zip(source.outputs).collect();
        let values = table.columns.iter().enumerate().map(|(at, column)| match given.remove(&at) {
            Some(output) => self.assign(output.value, column, "expression"),
            None => default_value(table, at),
        });
        Ok((source.relation, values.collect::<Result<_>>()?))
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

    /// The value of each visible column after `SET`, and `relation` with what those need.
    fn updated_row(
        &mut self,
        table: &Object,
        mut relation: Relation,
        old: &[Field],
        assignments: &'a [Assignment],
    ) -> Result<(Relation, Vec<Scalar>)> {
        let (mut assigned, mut edited) = (BTreeMap::new(), BTreeMap::new());
        let mut set = |name: &Ident, at: usize, value: Scalar| match assigned.insert(at, value) {
            Some(_) => {
                Err(syntax_error(format!("multiple assignments to same column \"{}\"", name.value)))
            }
            None => Ok(()),
        };
        for assignment in assignments {
            match assignment {
                Assignment::Value(name, expr) => {
                    let at = position_of(table, name)?;
                    if !is_default(expr) {
                        self.refuse_update_of_generated(table, at)?;
                    }
                    let (value, steps) =
                        self.clause("UPDATE", |this| this.assigned(expr, table, at))?;
                    relation = apply_steps(relation, steps);
                    set(name, at, value)?;
                }
                Assignment::Element(name, subscripts, value) => {
                    let at = position_of(table, name)?;
                    self.refuse_update_of_generated(table, at)?;
                    let whole = edited
                        .remove(&at)
                        .map_or(old[at].scalar(), |(_, whole): (_, Field)| whole.scalar());
                    let (whole, steps) = self.clause("UPDATE", |this| {
                        this.with_element(&table.columns[at], whole, subscripts, value)
                    })?;
                    let field = self.ids.fresh(whole.ty.clone());
                    relation = apply_steps(relation, steps).map(vec![(field.id, whole)]);
                    super::budget::check_height(&relation)?;
                    edited.insert(at, (name, field));
                }
                Assignment::Subquery(names, query) => {
                    let rows = self.query(query)?;
                    let (row, columns) = self.materialize(rows)?;
                    if columns.len() != names.len() {
                        let message = "number of columns does not match number of values";
                        return Err(syntax_error(message));
                    }
                    self.budget.add_join()?;
                    relation = relation.join(JoinKind::Single, row, Scalar::boolean(true));
                    for (name, column) in names.iter().zip(columns) {
                        let (at, value) = (position_of(table, name)?, column.field.scalar().into());
                        self.refuse_update_of_generated(table, at)?;
                        set(name, at, self.assign(value, &table.columns[at], "expression")?)?;
                    }
                }
            }
        }
        edited.into_iter().try_for_each(|(at, (name, whole))| set(name, at, whole.scalar()))?;
        let new = table.columns.iter().enumerate().map(|(at, column)| match assigned.remove(&at) {
            Some(value) => value,
            None if column.name.is_empty() => null(&column.ty),
            None => old[at].scalar(),
        });
        Ok((relation, new.collect()))
    }

    /// Makes the table's columns the level's scope. Gives its scan, and its stored columns.
    fn enter_table(
        &mut self,
        table: &Arc<Object>,
        alias: Option<&Ident>,
    ) -> (Relation, Vec<Field>) {
        let stored: Vec<_> =
            table.stored_types().into_iter().map(|ty| self.ids.fresh(ty)).collect();
        let (relation, mut range) = scan(table, stored.clone());
        range.columns.retain(|column| !column.name.is_empty());
        if let Some(alias) = alias {
            (range.name, range.schema) = (alias.value.clone(), None);
        }
        self.level.scope = range.into();
        (relation, stored)
    }

    /// Each row to change, once, and its stored columns. Their names are left in scope.
    fn matching_rows(
        &mut self,
        table: &Arc<Object>,
        alias: Option<&Ident>,
        matching: &'a Matching,
    ) -> Result<(Relation, Vec<Field>)> {
        let (relation, stored) = self.enter_table(table, alias);
        let relation = self.from(Some(relation), &matching.joined)?;
        let mut relation = self.filter(relation, matching.predicate.as_ref())?;
        if !matching.joined.is_empty() {
            let key = table.key().into_iter().flatten().map(|at| stored[at].id).collect();
            relation = self.first_of_each(relation, key, Vec::new());
        }
        Ok((relation, stored))
    }

    pub(super) fn writable(
        &self,
        name: &ObjectName,
        needed: &[Privilege],
    ) -> Result<&'a Arc<Object>> {
        let object = super::ddl::changeable(self.object(&Name::new(name)?)?)?;
        needed.iter().try_for_each(|&privilege| self.rights().require(privilege, object))?;
        let name = &object.name;
        match &object.kind {
            ObjectKind::Table(_) => object.refuse_if_mirror().map(|()| object),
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
        if is_default(expr) {
            return default_value(table, position);
        }
        refuse_generated(table, position)?;
        let value = self.expr(expr)?;
        self.assign(value, &table.columns[position], "expression")
            .map_err(|error| error.near(start(expr)))
    }

    fn refuse_insert_of_identity(&self, table: &Object, at: usize) -> Result<()> {
        self.unless_identity(table, at, cannot_insert)
            .map_err(|error| error.with_hint("Use OVERRIDING SYSTEM VALUE to override."))
    }

    fn refuse_update_of_generated(&self, table: &Object, at: usize) -> Result<()> {
        let message = |name: &str| format!("column \"{name}\" can only be updated to DEFAULT");
        unless_generated(table, at, message).and(self.unless_identity(table, at, message))
    }

    fn unless_identity(
        &self,
        table: &Object,
        at: usize,
        message: fn(&str) -> String,
    ) -> Result<()> {
        let mut used = table.uses.iter().filter_map(|id| self.context.catalog.get(*id));
        let is_always = used.any(|object| {
            matches!(&object.kind, ObjectKind::Sequence(Sequence { owner: Some(owner), .. })
                if owner.is_always && (owner.table, owner.column) == (table.id, at))
        });
        if !is_always {
            return Ok(());
        }
        let name = &table.columns[at].name;
        Err(Error::new(SqlState::GeneratedAlways, message(name)).with_detail(format!(
            "Column \"{name}\" is an identity column defined as GENERATED ALWAYS."
        )))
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

/// A version of the table's row, under another name.
fn row_named(name: &str, table: &Object, fields: &[Field]) -> Range {
    let columns = table.live_columns();
    let columns =
        columns.map(|(at, column)| Named { name: column.name.clone(), field: fields[at].clone() });
    Range::new(name, columns.collect())
}

/// Resolves a list of the table's columns, in which none may be twice.
pub(super) fn positions_of(table: &Object, names: &[Ident]) -> Result<Vec<usize>> {
    let mut positions = Vec::new();
    for name in names {
        let position = position_of(table, name)?;
        if positions.contains(&position) {
            return Err(duplicate_column(&name.value).near(name.span));
        }
        positions.push(position);
    }
    Ok(positions)
}

fn position_of(table: &Object, name: &Ident) -> Result<usize> {
    table.columns.iter().position(|column| column.name == name.value).ok_or_else(|| {
        let message =
            format!("column \"{}\" of relation \"{}\" does not exist", name.value, table.name);
        Error::new(SqlState::UndefinedColumn, message).near(name.span)
    })
}

/// Checks a column list against the number of values. With no list, the first columns are meant,
/// not counting generated ones.
pub(super) fn fit_positions(
    positions: &mut Vec<usize>,
    width: usize,
    table: &Object,
    writer: &str,
) -> Result<()> {
    if positions.is_empty() {
        *positions = table.given_columns();
        if positions.len() < width {
            *positions = table.live_columns().map(|(at, _)| at).collect();
        }
        positions.truncate(width);
    }
    match width.cmp(&positions.len()) {
        std::cmp::Ordering::Equal => Ok(()),
        std::cmp::Ordering::Greater => {
            Err(syntax_error(format!("{writer} has more expressions than target columns")))
        }
        std::cmp::Ordering::Less => {
            Err(syntax_error(format!("{writer} has more target columns than expressions")))
        }
    }
}

/// Whether a list has `DEFAULT` in the places of generated columns, as Postgres would have it.
fn holds_places_of_generated(values: &ast::Values, table: &Object) -> bool {
    let is_generated = || table.live_columns().map(|(at, _)| table.generated().contains_key(&at));
    !table.generated().is_empty()
        && values.rows.iter().all(|row| {
            row.content
                .iter()
                .zip(is_generated())
                .all(|(value, generated)| !generated || is_default(value))
        })
}

fn is_default(expr: &Expr) -> bool {
    matches!(unnested(expr), Expr::Identifier(word) if is_word(word, "default"))
}

pub(super) fn refuse_generated(table: &Object, at: usize) -> Result<()> {
    unless_generated(table, at, cannot_insert)
}

fn cannot_insert(column: &str) -> String {
    format!("cannot insert a non-DEFAULT value into column \"{column}\"")
}

fn unless_generated(table: &Object, at: usize, message: impl Fn(&str) -> String) -> Result<()> {
    if !table.generated().contains_key(&at) {
        return Ok(());
    }
    let name = &table.columns[at].name;
    Err(Error::new(SqlState::GeneratedAlways, message(name))
        .with_detail(format!("Column \"{name}\" is a generated column.")))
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
