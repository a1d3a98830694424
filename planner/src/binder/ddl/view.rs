//! Plain views, and the reading of any relation that the catalog has.
//!
//! A view is stored as its query's text, with what each name in it stood for. A use of the view
//! binds that text again under those names, so no later rename or new column changes its meaning.

use std::collections::BTreeSet;

use frazil_types::{Column, Error, Result, SqlState, TimeZone};
use sqlparser::ast::{Ident, Query};

use crate::binder::names::Name;
use crate::binder::rows::Rows;
use crate::binder::scope::{Named, Range};
use crate::binder::{BindContext, Binder, from};
use crate::catalog::{
    LAKE_RELATION, MaterializedView, Namespace, Object, ObjectId, ObjectKind, PinnedName, Pins,
    Privilege, RW_CATALOG, Sink, View,
};
use crate::parser::ddl::syntax::Written;
use crate::relation::Relation;

/// What a statement has named so far, not counting what those objects name in turn.
#[derive(Default)]
pub(in crate::binder) struct Uses {
    pub objects: BTreeSet<ObjectId>,
    names: Vec<PinnedName>,
}

impl<'a> Binder<'a> {
    pub(super) fn define_view(
        &mut self,
        object: &mut Object,
        columns: &[Ident],
        query: &'a Written<Box<Query>>,
    ) -> Result<()> {
        let rows = self.query(&query.tree)?;
        object.columns = self.named_query(rows, columns)?.columns;
        object.uses = self.uses.objects.iter().copied().collect();
        let Pins { search_path, names } = self.pins();
        let time_zone = self.context.time_zone.name().to_owned();
        object.kind =
            ObjectKind::View(View { query: query.text.clone(), time_zone, search_path, names });
        Ok(())
    }

    /// What the names that have been bound so far stand for.
    pub(super) fn pins(&self) -> Pins {
        Pins {
            search_path: self.context.namespace.search_path.clone(),
            names: self.uses.names.clone(),
        }
    }

    /// The rows of the table, view or source that a name stands for.
    pub(in crate::binder) fn catalog_relation(&mut self, name: &Name) -> Result<(Relation, Range)> {
        let is_this =
            |pin: &&PinnedName| pin.schema.as_deref() == name.schema && pin.name == name.name;
        let pin = self.pinned_names.iter().find(is_this);
        let object = match pin {
            Some(pin) => self
                .context
                .catalog
                .get(pin.object)
                .ok_or_else(|| Error::corrupt("a view has outlived its input"))?,
            None => self.object(name)?,
        };
        self.rights().require(Privilege::Select, object)?;
        object.refuse_if_shared_capture()?;
        self.reads_rw_catalog |= object.parent == RW_CATALOG;
        let (relation, mut range) = match &object.kind {
            ObjectKind::View(view) => self.expand_view(object, view)?,
            ObjectKind::Sink(_)
            | ObjectKind::Sequence(_)
            | ObjectKind::Index(_)
            | ObjectKind::Subscription(_)
            | ObjectKind::Secret(_)
            | ObjectKind::Connection(_) => {
                let message =
                    format!("cannot read from {} \"{}\"", object.kind.noun(), object.name);
                return Err(Error::new(SqlState::WrongObjectType, message));
            }
            _ => {
                let fields = object.columns.iter().map(|column| self.ids.fresh(column.ty.clone()));
                match (from::scan(object, fields.collect()), &object.kind) {
                    ((rows, range), ObjectKind::System(table)) => {
                        (self.permitted_rows(*table, rows, &range.columns[0].field), range)
                    }
                    (scanned, _) => scanned,
                }
            }
        };

        self.origins.note(object, &range.columns);
        if let Some(pin) = pin {
            range.columns.truncate(pin.columns.len());
            range
                .columns
                .iter_mut()
                .zip(&pin.columns)
                .for_each(|(column, name)| column.name.clone_from(name));
            (range.name, range.schema) = (pin.name.clone(), pin.schema.clone().or(range.schema));
        } else if self.defining.is_some() && !self.uses.names.iter().any(|pin| is_this(&pin)) {
            self.uses.objects.insert(object.id);
            self.uses.names.push(PinnedName {
                schema: name.schema.map(str::to_owned),
                name: name.name.to_owned(),
                object: object.id,
                columns: object.columns.iter().map(|column| column.name.clone()).collect(),
            });
        }
        // A table keeps its dropped columns, with no name.
        range.columns.retain(|column| !column.name.is_empty());
        Ok((relation, range))
    }

    /// Keeps a view to the columns that the Iceberg table at `path` had when the view was made.
    pub(in crate::binder) fn pin_outside_columns(
        &mut self,
        path: &str,
        columns: &mut Vec<Column>,
    ) -> Result<()> {
        // No relation's name can have an empty schema.
        let is_this = |pin: &PinnedName| pin.schema.as_deref() == Some("") && pin.name == path;
        if let Some(pin) = self.pinned_names.iter().find(|pin| is_this(pin)) {
            let pinned = pin.columns.iter().map(|name| {
                columns.iter().find(|column| column.name == *name).cloned().ok_or_else(|| {
                    let message =
                        format!("Iceberg table {path} no longer has the column \"{name}\"");
                    Error::new(SqlState::UndefinedColumn, message)
                        .with_hint("It had when a view of it was created. Create that view again.")
                })
            });
            *columns = pinned.collect::<Result<_>>()?;
        } else if self.defining.is_some() && !self.uses.names.iter().any(is_this) {
            self.uses.names.push(PinnedName {
                schema: Some(String::new()),
                name: path.to_owned(),
                object: LAKE_RELATION,
                columns: columns.iter().map(|column| column.name.clone()).collect(),
            });
        }
        Ok(())
    }

    /// The query of a materialized view or a sink, bound again as it first was.
    pub(in crate::binder) fn pinned_rows(&mut self, object: &Object) -> Result<Rows> {
        let (query, Pins { search_path, names }, plan) = match &object.kind {
            ObjectKind::MaterializedView(MaterializedView {
                query,
                pins: Some(pins),
                plan,
                ..
            })
            | ObjectKind::Sink(Sink { query: Some((query, pins)), plan, .. }) => {
                (query.clone(), pins.clone(), plan)
            }
            _ => {
                let message =
                    format!("{object} was stored without what the names in its query mean");
                return Err(Error::new(SqlState::ObjectNotInPrerequisiteState, message).with_hint(
                    "Give the query again, with ALTER MATERIALIZED VIEW ... AS or REPLACE SINK.",
                ));
            }
        };
        let view = View { query, time_zone: plan.time_zone.clone(), search_path, names };
        let (relation, range) = self.expand_view(object, &view)?;
        Ok(Rows::new(relation, &range.columns))
    }

    pub(super) fn expand_view(
        &mut self,
        object: &Object,
        view: &View,
    ) -> Result<(Relation, Range)> {
        let namespace = Namespace {
            database: self.context.namespace.database,
            search_path: view.search_path.clone(),
        };
        let time_zone = TimeZone::parse(&view.time_zone)?;
        let role = self.context.catalog.owner_of(object);
        let context = BindContext {
            role,
            // A materialized view or a sink runs for no one but its owner.
            invoker: if object.stream_plan().is_some() { role } else { self.context.invoker },
            namespace: &namespace,
            time_zone: &time_zone,
            parameters: None,
            ..self.context
        };
        let (relation, columns) =
            self.stored_query(&view.query, context, &view.names, |inner, query| {
                let rows = inner.query(query)?;
                inner.materialize(rows)
            })?;
        let columns = columns.into_iter().zip(&object.columns);
        let columns = columns
            .map(|(bound, declared)| Named { name: declared.name.clone(), field: bound.field });
        let mut range = Range::new(&object.name, columns.collect());
        range.schema = Some(object.schema.clone());
        Ok((relation, range))
    }
}
