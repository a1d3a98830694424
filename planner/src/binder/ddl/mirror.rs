//! Tables that follow an upstream database, in their three spellings:
//!
//! ```text
//! CREATE SOURCE s WITH (connector = 'postgres-cdc', ...); CREATE TABLE t (*) FROM s TABLE 'a.b'
//! CREATE TABLE t (...) WITH (connector = 'postgres-cdc', table.name = 'a.b', ...)
//! CREATE SOURCE t WITH (connector = 'postgres-cdc', table.name = 'a.b', ...)
//! ```

use std::sync::Arc;

use frazil_types::{Column, Error, Notice, Result, SqlState};
use sqlparser::ast::ObjectName;

use super::options::invalid;
use super::table::TableDraft;
use crate::binder::names::Name;
use crate::binder::{Binder, refuse};
use crate::catalog::{
    Connector, KeyKind, Mirror, Object, ObjectKind, Options, Privilege, Table, UniqueKey,
    names_database,
};
use crate::definition::{Edit, Errand};
use crate::parser::ddl::syntax::{Elements, SourceDefinition};

const TABLE_OPTION: &str = "table.name";

impl<'a> Binder<'a> {
    pub(super) fn define_cdc_source(
        &mut self,
        object: Object,
        definition: &'a SourceDefinition,
    ) -> Result<Object> {
        let SourceDefinition { elements, options, format } = definition;
        refuse(&[(format.is_some(), "a FORMAT clause on a CDC source")])?;
        let mut options = options.clone();
        if !options.contains_key(TABLE_OPTION) && elements.columns.is_empty() {
            return Ok(Object {
                kind: ObjectKind::Source(self.new_source(options, None)),
                ..object
            });
        }
        let mut draft = TableDraft::new(object);
        self.context.time_zone.name().clone_into(&mut draft.table.time_zone);
        self.add_mirror(&mut draft, elements, None, &mut options)?;
        draft.table.connector = Some(self.own_connector(options));
        draft.table.mirror.iter_mut().for_each(|mirror| mirror.is_source = true);
        Ok(draft.finish()?.0)
    }

    /// Adds the elements of a mirror, and takes the options that are about its table. It gets
    /// upstream's key, unless it declares one or leaves out part of that.
    pub(super) fn add_mirror(
        &mut self,
        draft: &mut TableDraft,
        elements: &'a Elements,
        from: Option<&(ObjectName, String)>,
        options: &mut Options,
    ) -> Result<()> {
        refuse(&[(!elements.includes.is_empty(), "INCLUDE on a CDC table")])?;
        let skips_existing_rows = self.take_snapshot_options(options)?;
        let (capture, table) = match from {
            Some(_) if options.contains_key("connector") => {
                return Err(invalid("a table with FROM takes its connector from that source"));
            }
            Some((source, table)) => {
                (self.shared_capture(source, &mut draft.object)?, table.clone())
            }
            None => {
                let table = options.remove(TABLE_OPTION);
                let table = table.ok_or_else(|| invalid("option \"table.name\" is required"))?;
                (self.own_capture(&draft.object, options)?, table)
            }
        };
        let (columns, key) = self.upstream_schemas()?.describe(&capture, &table)?;
        let known = names(&columns);
        if elements.has_outside_columns {
            draft.object.columns = columns;
        }
        self.add_elements(draft, elements)?;

        let key =
            key.iter().map(|name| find(&draft.object.columns, name)).collect::<Option<Vec<_>>>();
        if let Some(columns) =
            key.filter(|key| !key.is_empty() && draft.table.primary_key.is_none())
        {
            columns.iter().for_each(|&column| draft.set_not_null(column));
            let (id, name) =
                (self.context.catalog.fresh_id(), format!("{}_pkey", draft.object.name));
            let (kind, nulls_are_equal) = (KeyKind::default(), false);
            draft.table.primary_key = Some(UniqueKey { id, name, columns, kind, nulls_are_equal });
        }
        let (capture, is_source, resyncs) = (capture.id, false, 0);
        draft.table.mirror =
            Some(Mirror { capture, table, skips_existing_rows, is_source, resyncs, known });
        Ok(())
    }

    /// The columns that the upstream table of a mirror has now.
    pub(super) fn upstream_columns(&self, mirror: &Mirror) -> Result<Vec<Column>> {
        let capture = self.context.catalog.get(mirror.capture);
        let capture =
            capture.ok_or_else(|| Error::corrupt("a CDC table has outlived its source"))?;
        Ok(self.upstream_schemas()?.describe(capture, &mirror.table)?.0)
    }

    /// `ALTER TABLE ... RESYNC`.
    pub(super) fn resync_mirror(&mut self, table: &Object) -> Edit {
        let mut table = table.clone();
        if let ObjectKind::Table(Table { mirror: Some(mirror), .. }) = &mut table.kind {
            mirror.resyncs += 1;
        }
        let table = Arc::new(table);
        self.errands.push(Errand::CheckMirror(table.clone()));
        Edit::Replace(table)
    }

    /// Gives whether the rows that upstream has now are skipped.
    fn take_snapshot_options(&mut self, options: &mut Options) -> Result<bool> {
        if options.remove("snapshot.batch_size").is_some() {
            self.notices.push(Notice("option \"snapshot.batch_size\" has no effect".into()));
        }
        match options.remove("snapshot").map(|value| value.trim().to_lowercase()).as_deref() {
            None | Some("true") => Ok(false),
            Some("false") => Ok(true),
            Some(other) => {
                Err(invalid(format!("invalid value for option \"snapshot\": \"{other}\"")))
            }
        }
    }

    fn shared_capture(&self, name: &ObjectName, table: &mut Object) -> Result<Arc<Object>> {
        let source = self.object(&Name::new(name)?)?;
        self.rights().require(Privilege::Select, source)?;
        if !source.is_shared_capture() {
            let message = format!("{source} is not a CDC source for a whole database");
            return Err(Error::new(SqlState::WrongObjectType, message)
                .with_hint("Create one with a CDC connector, and no table.name."));
        }
        table.uses.push(source.id);
        Ok(source.clone())
    }

    /// The table as far as connecting needs it.
    fn own_capture(&mut self, table: &Object, options: &Options) -> Result<Arc<Object>> {
        let connector = Some(self.own_connector(options.clone()));
        let kind = ObjectKind::Table(Table { connector, ..Table::default() });
        let mut capture = Object { kind, ..table.clone() };
        self.settle_options(&mut capture)?;
        Ok(Arc::new(capture))
    }

    fn own_connector(&self, options: Options) -> Connector {
        Connector { options, format: None, created_at: self.context.now }
    }
}

pub(super) fn is_mirror(from: Option<&(ObjectName, String)>, options: &Options) -> bool {
    from.is_some() || names_database(options)
}

/// Refuses what would make a mirror differ from its table.
pub(super) fn check_mirror(table: &Table) -> Result<()> {
    let Some(_) = table.mirror else { return Ok(()) };
    let has_format = table.connector.as_ref().is_some_and(|connector| connector.format.is_some());
    refuse(&[
        (table.append_only, "APPEND ONLY on a CDC table"),
        (table.watermark.is_some(), "a watermark on a CDC table"),
        (table.retention.is_some(), "a retention on a CDC table"),
        (table.on_conflict.is_some(), "ON CONFLICT on a CDC table"),
        (!table.unique_keys.is_empty(), "UNIQUE on a CDC table"),
        (has_format, "a FORMAT clause on a CDC table"),
    ])
}

pub(super) fn names(columns: &[Column]) -> Vec<String> {
    columns.iter().map(|column| column.name.clone()).collect()
}

fn find(columns: &[Column], name: &str) -> Option<usize> {
    let exact = columns.iter().position(|column| column.name == name);
    exact.or_else(|| columns.iter().position(|column| column.name.eq_ignore_ascii_case(name)))
}
