//! `SHOW` and `DESCRIBE`. Each binds to a query over constant rows, made from the catalog.

use frazil_functions::quote_identifier;
use frazil_types::{Datum, Error, Notice, Result, SqlState, SqlType};
use sqlparser::ast::ObjectName;

use crate::binder::names::{Name, parts};
use crate::binder::rows::Rows;
use crate::binder::scope::Named;
use crate::binder::{Binder, operand};
use crate::catalog::{Catalog, Index, Object, ObjectKind, PinnedName};
use crate::parser::ddl::syntax::{Kind, Target};
use crate::relation::{Relation, Scalar};
use crate::statement::Action;

const COLUMN_HEADINGS: [&str; 4] = ["Name", "Type", "Is Hidden", "Description"];

impl Binder<'_> {
    pub(super) fn show_objects(
        &mut self,
        kind: Kind,
        within: Option<&ObjectName>,
        pattern: Option<&str>,
    ) -> Result<Action> {
        let (catalog, namespace) = (self.context.catalog, self.context.namespace);
        let mut objects: Vec<_> = match (kind, within) {
            (Kind::Database, _) => catalog.objects().collect(),
            (Kind::Schema, _) => catalog.objects_of(namespace.database).collect(),
            (Kind::Index, Some(relation)) => {
                catalog.parts_of(self.object(&Name::new(relation)?)?.id).collect()
            }
            (_, Some(schema)) => {
                let schema = self.schema(parts(schema)?.last().map_or("", |name| &name.value))?;
                catalog
                    .objects_of(namespace.database)
                    .filter(|object| object.parent == schema.id)
                    .collect()
            }
            (_, None) => {
                let on_path = |object: &Object| namespace.search_path.contains(&object.schema);
                catalog.objects_of(namespace.database).filter(|object| on_path(object)).collect()
            }
        };
        objects.retain(|object| object.kind.noun() == kind.noun());
        objects.sort_by_key(|object| &object.name);
        let objects = objects.into_iter();
        match kind {
            Kind::Index => self.listing(
                ["Name", "On", "Key", "Includes"],
                objects.filter_map(|index| index_row(catalog, index)),
                pattern,
            ),
            Kind::Function => self.listing(
                ["Name", "Arguments", "Return Type", "Language"],
                objects.filter_map(|object| function_row(object)),
                pattern,
            ),
            _ => self.listing(["Name"], objects.map(|object| [Some(object.name.clone())]), pattern),
        }
    }

    pub(super) fn show_columns(
        &mut self,
        relation: &ObjectName,
        pattern: Option<&str>,
    ) -> Result<Action> {
        let relation = self.object(&Name::new(relation)?)?;
        self.require_some_privilege(relation)?;
        self.listing(COLUMN_HEADINGS, column_rows(relation), pattern)
    }

    pub(super) fn describe(&mut self, relation: &ObjectName) -> Result<Action> {
        let (catalog, relation) = (self.context.catalog, self.object(&Name::new(relation)?)?);
        self.require_some_privilege(relation)?;
        let fact = |name: &str, text: String, comment: &Option<String>| {
            [Some(name.to_owned()), Some(text), None, comment.clone()]
        };
        let key = relation.key().filter(|key| !key.is_empty()).and_then(|key| {
            let names =
                key.iter().map(|&at| Some(quote_identifier(&relation.columns.get(at)?.name)));
            Some(fact("primary key", names.collect::<Option<Vec<_>>>()?.join(", "), &None))
        });
        let indexes = catalog.parts_of(relation.id).filter_map(|index| {
            let [_, _, key, included] = index_row(catalog, index)?;
            let included =
                included.map_or_else(String::new, |columns| format!(" include({columns})"));
            Some(fact(&index.name, format!("index({}){included}", key?), &index.comment))
        });
        let comment = relation
            .comment
            .is_some()
            .then(|| fact("table description", relation.name.clone(), &relation.comment));
        self.listing(
            COLUMN_HEADINGS,
            column_rows(relation).chain(key).chain(indexes).chain(comment),
            None,
        )
    }

    pub(super) fn show_create(&mut self, target: &Target) -> Result<Action> {
        let object = self.any_object(target, false)?;
        self.require_some_privilege(object)?;
        if !self.rights().may_see_definition(object) {
            self.rights().require_owner(object)?;
        }
        if object.definition.is_empty() {
            return Err(Error::new(
                SqlState::WrongObjectType,
                format!("no statement of its own created {object}"),
            ));
        }
        let (catalog, pins) = (self.context.catalog, pinned_names(object));
        self.notices.extend(pins.iter().filter_map(|pin| {
            let read = catalog.get(pin.object).filter(|read| read.name != pin.name)?;
            Some(Notice(format!("\"{}\" in this query has become {read}", pin.name)))
        }));
        let name = if object.schema.is_empty() {
            object.name.clone()
        } else {
            format!("{}.{}", object.schema, object.name)
        };
        self.listing(["Name", "Create Sql"], [[Some(name), Some(object.definition.clone())]], None)
    }

    /// Rows of text. `pattern` is for the first column, as in `LIKE`.
    fn listing<const N: usize>(
        &mut self,
        headings: [&str; N],
        rows: impl IntoIterator<Item = [Option<String>; N]>,
        pattern: Option<&str>,
    ) -> Result<Action> {
        let columns = headings
            .map(|name| Named { name: name.to_owned(), field: self.ids.fresh(SqlType::Text) });
        let cell = |text: Option<String>| {
            Scalar::literal(text.map_or(Datum::Null, Datum::Text), SqlType::Text)
        };
        let mut relation = Relation::Values {
            fields: columns.iter().map(|column| column.field.clone()).collect(),
            rows: rows.into_iter().map(|row| row.map(cell).into()).collect(),
        };
        if let Some(pattern) = pattern {
            let operands = vec![columns[0].field.scalar().into(), operand::text(pattern).into()];
            relation = relation.filter(self.operator("~~", operands)?);
        }
        self.finish(Rows::new(relation, &columns)).map(Action::Query)
    }
}

fn pinned_names(object: &Object) -> &[PinnedName] {
    match &object.kind {
        ObjectKind::View(view) => &view.names,
        ObjectKind::MaterializedView(view) => view.pins.as_ref().map_or(&[], |pins| &pins.names),
        ObjectKind::Sink(sink) => sink.query.as_ref().map_or(&[], |(_, pins)| &pins.names),
        _ => &[],
    }
}

fn column_rows(relation: &Object) -> impl Iterator<Item = [Option<String>; 4]> {
    relation.live_columns().map(|(_, column)| {
        let comment = relation.column_comments.get(&column.name).cloned();
        [Some(column.name.clone()), Some(column.ty.to_string()), Some("false".to_owned()), comment]
    })
}

/// Its name, its relation's, its key and its other columns.
fn index_row(catalog: &Catalog, object: &Object) -> Option<[Option<String>; 4]> {
    let ObjectKind::Index(index @ Index { on, order, .. }) = &object.kind else { return None };
    let relation = catalog.get(*on)?;
    let names: Vec<_> = index
        .named_columns()
        .iter()
        .map(|&at| quote_identifier(&relation.columns[at].name))
        .collect();
    let key = names
        .iter()
        .zip(order)
        .map(|(name, order)| format!("{name} {}", if order.descending { "DESC" } else { "ASC" }));
    let included =
        names.get(order.len()..).filter(|names| !names.is_empty()).map(|names| names.join(", "));
    Some([
        Some(object.name.clone()),
        Some(relation.name.clone()),
        Some(Vec::from_iter(key).join(", ")),
        included,
    ])
}

fn function_row(object: &Object) -> Option<[Option<String>; 4]> {
    let ObjectKind::Function(function) = &object.kind else { return None };
    let types = |columns: &[frazil_types::Column]| {
        Vec::from_iter(columns.iter().map(|column| column.ty.to_string())).join(", ")
    };
    let results = match types(&object.columns) {
        results if function.returns_set => format!("TABLE({results})"),
        result => result,
    };
    Some([object.name.clone(), types(&function.parameters), results, "sql".to_owned()].map(Some))
}
