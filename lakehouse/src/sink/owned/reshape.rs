//! Gives an owned table the columns of its owner.
//!
//! A table property maps each of the owner's column positions to a field id, and is committed with
//! the schema. So a renamed column keeps its values, and one that is dropped and added again does
//! not get them back. Fields that another engine has added are left alone.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use frazil_types::{Error, Result, SqlState};
use iceberg::spec::{NestedField, NestedFieldRef, Schema, TableMetadataBuilder, Type};
use iceberg::{TableRequirement, TableUpdate};

use super::OwnedSink;
use crate::catalog::Commit;
use crate::sink::convert::iceberg_type;
use crate::table::{Table, misuse};

const FIELDS_PROPERTY: &str = "frazil.field-ids";

/// By the position of the owner's column.
pub type FieldIds = BTreeMap<usize, i32>;

impl OwnedSink {
    /// If it `starts_over`, a field that has been lost is added again.
    pub(super) async fn reshape(
        &mut self,
        table: &mut Table,
        starts_over: bool,
    ) -> Result<FieldIds> {
        let stored = table.property(FIELDS_PROPERTY).map(serde_json::from_str::<FieldIds>);
        let known = stored.transpose().map_err(|_| {
            self.unfit(&format!("has a property \"{FIELDS_PROPERTY}\" that cannot be read"))
        })?;
        let (fields, ids) = self.wanted_fields(table, known.as_ref(), starts_over)?;

        let (metadata, mut updates) = (&table.metadata, Vec::new());
        if fields != metadata.current_schema().as_struct().fields() {
            let last = metadata.schemas_iter().map(|schema| schema.schema_id()).max();
            let schema =
                Schema::builder().with_fields(fields).with_schema_id(last.unwrap_or(0) + 1);
            updates.extend([
                TableUpdate::AddSchema { schema: schema.build().map_err(misuse)? },
                TableUpdate::SetCurrentSchema { schema_id: TableMetadataBuilder::LAST_ADDED },
            ]);
        }
        if known.as_ref() != Some(&ids) {
            let json = serde_json::to_string(&ids).map_err(Error::internal)?;
            let property = HashMap::from([(FIELDS_PROPERTY.to_owned(), json)]);
            updates.push(TableUpdate::SetProperties { updates: property });
        }
        if updates.is_empty() {
            return Ok(ids);
        }
        let requirements = vec![
            TableRequirement::UuidMatch { uuid: metadata.uuid() },
            TableRequirement::CurrentSchemaIdMatch {
                current_schema_id: metadata.current_schema_id(),
            },
            TableRequirement::LastAssignedFieldIdMatch {
                last_assigned_field_id: metadata.last_column_id(),
            },
        ];
        let target = &mut self.inner.target;
        target.alter(table, Commit { requirements, updates }).await?;
        *table = target.load().await?;
        Ok(ids)
    }

    fn wanted_fields(
        &self,
        table: &Table,
        known: Option<&FieldIds>,
        starts_over: bool,
    ) -> Result<(Vec<NestedFieldRef>, FieldIds)> {
        let (present, columns) = (table.metadata.current_schema().as_struct(), &self.inner.columns);
        // Then every row is about to be written again.
        let is_rewritten = starts_over && !self.ownership.is_only_copy;
        let mut kept = Vec::new();
        for (index, position) in self.ownership.positions.iter().enumerate() {
            let name = &columns.input[index].name;
            let id = known.and_then(|known| known.get(position));
            let found = match known {
                Some(_) => id.and_then(|id| present.field_by_id(*id)),
                None => present.field_by_name(name),
            };
            if id.is_some() && found.is_none() && !starts_over {
                return Err(self.unfit(&format!("has lost column \"{name}\"")));
            }
            let written = iceberg_type(&columns.types[index], &mut 0);
            let found =
                found.filter(|field| !is_rewritten || is_alike(&field.field_type, &written));
            kept.push(found.map(|field| NestedField { name: name.clone(), ..(**field).clone() }));
        }

        let missing = Vec::from_iter((0..kept.len()).filter(|&index| kept[index].is_none()));
        let mut added = columns.new_fields(&missing, table.metadata.last_column_id()).into_iter();
        let fields =
            kept.into_iter().filter_map(|kept| kept.map(Arc::new).or_else(|| added.next()));
        let mut fields: Vec<_> = fields.collect();
        let positions = self.ownership.positions.iter().copied();
        let ids: FieldIds = positions.zip(fields.iter().map(|field| field.id)).collect();

        let is_foreign = |field: &&NestedFieldRef| {
            known.is_some_and(|known| known.values().all(|id| *id != field.id))
                && columns.input.iter().all(|column| column.name != field.name)
        };
        fields
            .extend(present.fields().iter().filter(is_foreign).filter(|_| !is_rewritten).cloned());
        Ok((fields, ids))
    }

    pub(super) fn unfit(&self, what: &str) -> Error {
        let message = format!("Iceberg table \"{}\" {what}", self.inner.target.name);
        Error::new(SqlState::ObjectNotInPrerequisiteState, message)
            .with_hint("Undo that, or use ALTER TABLE ... RESYNC.")
    }
}

/// Whether two types differ in nothing but the ids within them.
fn is_alike(a: &Type, b: &Type) -> bool {
    let parts = |a: &NestedFieldRef, b: &NestedFieldRef| {
        (&a.name, a.required) == (&b.name, b.required) && is_alike(&a.field_type, &b.field_type)
    };
    match (a, b) {
        (Type::List(a), Type::List(b)) => parts(&a.element_field, &b.element_field),
        (Type::Map(a), Type::Map(b)) => {
            parts(&a.key_field, &b.key_field) && parts(&a.value_field, &b.value_field)
        }
        (Type::Struct(a), Type::Struct(b)) => {
            a.fields().len() == b.fields().len()
                && a.fields().iter().zip(b.fields()).all(|(a, b)| parts(a, b))
        }
        _ => a == b,
    }
}
