//! Plain views, and the reading of any relation that the catalog has.
//!
//! A view is stored as its query's text, with what each name in it stood for. A use of the view
//! binds that text again under those names, so no later rename or new column changes its meaning.

use std::collections::BTreeSet;

use frazil_types::{Error, Result, SqlState, TimeZone};
use sqlparser::ast::{Ident, Query};

use crate::binder::names::Name;
use crate::binder::scope::{Named, Range};
use crate::binder::{BindContext, Binder, from};
use crate::catalog::{Namespace, Object, ObjectId, ObjectKind, PinnedName, View};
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
        let Uses { objects, names } = std::mem::take(&mut self.uses);
        object.uses = objects.into_iter().collect();
        object.kind = ObjectKind::View(View {
            query: query.text.clone(),
            time_zone: self.context.time_zone.name().to_owned(),
            search_path: self.context.namespace.search_path.clone(),
            names,
        });
        Ok(())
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
        let (relation, mut range) = match &object.kind {
            ObjectKind::View(view) => self.expand_view(object, view)?,
            ObjectKind::Sink(_) | ObjectKind::Sequence(_) => {
                let message =
                    format!("cannot read from {} \"{}\"", object.kind.noun(), object.name);
                return Err(Error::new(SqlState::WrongObjectType, message));
            }
            ObjectKind::System(_) | ObjectKind::Catalog
                if matches!(self.defining, Some("materialized view" | "sink")) =>
            {
                let noun = self.defining.unwrap_or_default();
                return Err(Error::unsupported(format_args!(
                    "a {noun} over the system table {name}"
                )));
            }
            _ => {
                let fields = object.columns.iter().map(|column| self.ids.fresh(column.ty.clone()));
                from::scan(object, fields.collect())
            }
        };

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
        Ok((relation, range))
    }

    fn expand_view(&mut self, object: &Object, view: &View) -> Result<(Relation, Range)> {
        let namespace = Namespace {
            database: self.context.namespace.database,
            search_path: view.search_path.clone(),
        };
        let time_zone = TimeZone::parse(&view.time_zone)?;
        let context = BindContext {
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
