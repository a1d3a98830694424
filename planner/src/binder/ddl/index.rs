//! `CREATE INDEX`.

use std::sync::Arc;

use frazil_types::{Error, Result, SqlState};
use sqlparser::ast::Ident;

use super::keys::relation_exists;
use super::table::{TableDraft, free_name, require_order};
use crate::binder::names::Name;
use crate::binder::{Binder, refuse};
use crate::catalog::{Index, KeyKind, Object, ObjectKind};
use crate::definition::Edit;
use crate::parser::Locate;
use crate::parser::ddl::syntax::{IndexDefinition, Uniqueness};
use crate::relation::Relation;
use crate::statement::Query;

impl<'a> Binder<'a> {
    pub(super) fn create_index(
        &mut self,
        definition: &'a IndexDefinition,
        text: &str,
    ) -> Result<Vec<Edit>> {
        let catalog = self.context.catalog;
        let relation = super::changeable(self.object(&Name::new(&definition.relation)?)?)?;
        self.rights().require_owner(relation)?;
        check_indexable(relation)?;
        if let Some(Ident { value: name, .. }) = &definition.name
            && (catalog.key_in(relation.parent, name).is_some()
                || catalog.relation_in(relation.parent, name).is_some())
        {
            return self
                .skip_if(definition.if_not_exists, relation_exists(name))
                .map(|()| Vec::new());
        } else if definition.is_unique && relation.as_table().is_some() {
            return self.create_unique_index(relation, definition).map(|edit| vec![edit]);
        }
        let (mut columns, mut order) = (Vec::new(), Vec::new());
        for (name, direction) in &definition.keys {
            let at = position(relation, name)?;
            require_order(&relation.columns[at].ty)?;
            // Where a column is repeated, its first place has decided the order.
            order.extend(add(&mut columns, at).then_some(*direction));
        }
        // A view's rows cannot be refused, so its query must make them unique.
        if definition.is_unique
            && !relation.key().is_some_and(|key| key.iter().all(|at| columns.contains(at)))
        {
            return Err(Error::unsupported("a unique index that lacks a column of its view's key"));
        }
        for (name, at) in definition.distributed_by.iter().zip(0..) {
            if columns.get(at) != Some(&position(relation, name)?) {
                let message = "DISTRIBUTED BY must name the first columns of the index";
                return Err(Error::new(SqlState::InvalidObjectDefinition, message).near(name.span));
            }
        }
        for name in definition.included.iter().flatten() {
            add(&mut columns, position(relation, name)?);
        }
        let included = columns.len() - order.len();

        let name = definition.name.as_ref().map(|name| name.value.clone()).unwrap_or_else(|| {
            let names = Vec::from_iter(columns.iter().map(|&at| &*relation.columns[at].name));
            let wanted = format!("{}_{}_idx", relation.name, names.join("_"));
            free_name(&wanted, |name| catalog.relation_in(relation.parent, name).is_some())
        });
        let (key, covers_all) = (relation.key().unwrap_or_default(), definition.included.is_none());
        for (at, _) in relation.live_columns().filter(|(at, _)| covers_all || key.contains(at)) {
            add(&mut columns, at);
        }

        let mut object = Object {
            schema: relation.schema.clone(),
            definition: text.to_owned(),
            controls: self.context.settings.controls,
            ..Object::outermost(catalog.fresh_id(), relation.parent, &name, ObjectKind::Catalog)
        };
        let query = self.columns_of(relation, columns);
        let mut plan = self.stream(&mut object, query, self.context.time_zone, false, None)?;
        // Equal rows share an entry, so they must meet to be counted; and rows that expire leave it.
        plan.root.append_only = false;
        object.kind = ObjectKind::Index(Index { plan, on: relation.id, order, included });
        Ok(vec![Edit::Create(Arc::new(object))])
    }

    fn create_unique_index(&mut self, table: &Object, index: &IndexDefinition) -> Result<Edit> {
        refuse(&[(index.included.is_some(), "INCLUDE in a unique index")])?;
        let columns = index.keys.iter().map(|(name, _)| name.clone()).collect();
        let rule = Uniqueness { columns, nulls_are_equal: index.nulls_are_equal };
        let mut draft = TableDraft::new(table.clone());
        self.add_unique_key(&mut draft, index.name.as_ref(), &rule, KeyKind::Index)?;
        self.rekey(table, draft)
    }

    fn columns_of(&mut self, relation: &Arc<Object>, positions: Vec<usize>) -> Query {
        let columns: Vec<_> = positions.iter().map(|&at| relation.columns[at].clone()).collect();
        let fields = columns.iter().map(|column| self.ids.fresh(column.ty.clone()));
        let scan =
            Relation::Scan { object: relation.clone(), columns: fields.zip(positions).collect() };
        Query { relation: scan, columns, ids: self.ids.clone() }
    }
}

fn check_indexable(relation: &Object) -> Result<()> {
    if matches!(relation.kind, ObjectKind::Table(_) | ObjectKind::MaterializedView(_)) {
        return Ok(());
    }
    let message = format!("cannot create index on relation \"{}\"", relation.name);
    Err(Error::new(SqlState::WrongObjectType, message).with_detail(format!(
        "It is a {}, and only tables and materialized views store rows.",
        relation.kind.noun()
    )))
}

fn position(relation: &Object, name: &Ident) -> Result<usize> {
    super::table::position(relation, name).map_err(|error| {
        Error::new(error.state, format!("column \"{}\" does not exist", name.value))
    })
}

/// Tells whether it is new.
fn add(columns: &mut Vec<usize>, column: usize) -> bool {
    let is_new = !columns.contains(&column);
    columns.extend(is_new.then_some(column));
    is_new
}
