//! `UNIQUE` constraints, and the unique indexes that are the same thing under another statement.
//!
//! A table that gains or loses such a key is rewritten, which checks its rows and makes its entries.

use std::sync::Arc;

use frazil_types::{Error, Result, SqlState};
use sqlparser::ast::Ident;

use super::table::{TableDraft, free_name, key_positions, require_order};
use crate::binder::names::Name;
use crate::binder::rows::Output;
use crate::binder::{Binder, refuse};
use crate::catalog::{KeyKind, Object, UniqueKey};
use crate::definition::Edit;
use crate::parser::ddl::syntax::{Kind, Target, Uniqueness};

impl<'a> Binder<'a> {
    pub(super) fn add_unique_key(
        &self,
        draft: &mut TableDraft,
        name: Option<&Ident>,
        rule: &Uniqueness,
        kind: KeyKind,
    ) -> Result<()> {
        refuse(&[(self.defining == Some("source"), "UNIQUE on a source")])?;
        let (catalog, table) = (self.context.catalog, &draft.object);
        let columns = key_positions(&rule.columns, &table.columns, "unique")?;
        columns.iter().try_for_each(|&at| require_order(&table.columns[at].ty))?;
        let is_taken = |name: &str| {
            catalog.relation_in(table.parent, name).is_some()
                || catalog.key_in(table.parent, name).is_some_and(|(other, _)| other.id != table.id)
                || draft.table.keys().any(|key| key.name == name)
                || draft.has_constraint(name)
        };
        let name = match name {
            Some(name) if is_taken(&name.value) => return Err(relation_exists(&name.value)),
            Some(name) => name.value.clone(),
            None => {
                let names = Vec::from_iter(rule.columns.iter().map(|name| name.value.as_str()));
                let suffix = if kind == KeyKind::Index { "idx" } else { "key" };
                free_name(&format!("{}_{}_{suffix}", table.name, names.join("_")), is_taken)
            }
        };
        let (id, nulls_are_equal) = (catalog.fresh_id(), rule.nulls_are_equal);
        draft.table.unique_keys.push(UniqueKey { id, name, columns, kind, nulls_are_equal });
        let mut targets = catalog.dependants(table.id).filter_map(|sink| sink.sink_target());
        if targets.any(|target| target.table == table.id) {
            draft.table.refuse_unique_keys("that a sink writes to")?;
        }
        Ok(())
    }

    /// The edit that gives a table the keys of `draft`, which is otherwise the same.
    pub(super) fn rekey(&mut self, old: &Object, mut draft: TableDraft) -> Result<Edit> {
        draft.table.backfills.clear();
        let (table, _) = draft.finish()?;
        let (mut rows, fields) = self.stored_rows(&Arc::new(old.clone()));
        let visible = fields.iter().take(old.columns.len());
        rows.outputs.extend(
            visible.map(|field| Output { name: String::new(), value: field.scalar().into() }),
        );
        Ok(Edit::Rewrite { table: Arc::new(table), rows: self.finish(rows)? })
    }

    /// The key, and its table, if `index` names the index of one.
    pub(super) fn named_key(&self, index: &Target) -> Result<Option<(&'a Object, &'a UniqueKey)>> {
        let (name, catalog) = (Name::new(&index.name)?, self.context.catalog);
        if index.kind != Kind::Index || self.find_object(&name).is_some() {
            return Ok(None);
        }
        let mut schemas = catalog.searched(self.context.namespace, name.schema);
        let found = schemas.find_map(|schema| catalog.key_in(schema.id, name.name));
        found.map_or(Ok(()), |(table, _)| self.rights().require_owner(table)).map(|()| found)
    }

    /// One edit for each table that loses any of these keys.
    pub(super) fn drop_keys(&mut self, mut keys: Vec<(&Object, &UniqueKey)>) -> Result<Vec<Edit>> {
        keys.sort_by_key(|(table, _)| table.id);
        let edits = keys.chunk_by(|(left, _), (right, _)| left.id == right.id).map(|doomed| {
            let (table, _) = doomed[0];
            let mut draft = TableDraft::new(table.clone());
            draft
                .table
                .unique_keys
                .retain(|key| doomed.iter().all(|(_, other)| other.id != key.id));
            self.rekey(table, draft)
        });
        edits.collect()
    }
}

pub(super) fn relation_exists(name: &str) -> Error {
    Error::new(SqlState::DuplicateTable, format!("relation \"{name}\" already exists"))
}
