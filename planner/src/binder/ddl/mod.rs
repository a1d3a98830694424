//! Statements that define objects, each bound to a list of [`Edit`]s of the catalog.

mod alter;
mod change;
mod create;
mod credentials;
mod drop;
mod engine;
mod function;
mod grant;
mod index;
mod keys;
mod like;
mod mirror;
mod options;
mod rebuild;
mod role;
mod sequence;
mod sink_into;
mod source;
mod streaming;
mod table;
mod temporary;
mod text;
mod view;

use std::sync::Arc;

use frazil_types::{Error, Notice, Result, SqlState};
use sqlparser::ast::ObjectName;

pub(super) use self::streaming::writes_to_iceberg;
pub(super) use self::view::Uses;
use super::Binder;
use super::names::Name;
use crate::catalog::{Catalog, Object, ObjectKind, Privilege};
use crate::definition::{Definition, Edit, Errand};
use crate::parser::ddl::syntax::{CommentTarget, Ddl, Kind, Target};

impl<'a> Binder<'a> {
    pub(super) fn ddl(&mut self, ddl: &'a Ddl, text: &str) -> Result<Definition> {
        let (tag, edits) = match ddl {
            Ddl::Create(create) => (create.kind.tag("CREATE"), self.create(create, text)?),
            Ddl::CreateIndex(index) => (Kind::Index.tag("CREATE"), self.create_index(index, text)?),
            Ddl::Refresh(name) => (Kind::MaterializedView.tag("REFRESH"), self.refresh(name)?),
            Ddl::Drop(drop) => (drop.kind.tag("DROP"), self.drop_objects(drop)?),
            Ddl::Alter(alter) => (alter.target.kind.tag("ALTER"), self.alter_with_sinks(alter)?),
            Ddl::Comment { target, text } => {
                ("COMMENT".into(), vec![self.comment(target, text.clone())?])
            }
            Ddl::Truncate { tables, restart_identity } => {
                ("TRUNCATE TABLE".into(), self.truncate(tables, *restart_identity)?)
            }
            Ddl::Upkeep { tag, is_full, tables } => {
                // RocksDB compacts by itself, and the planner keeps no statistics.
                for name in tables {
                    let object = self.object(&Name::new(name)?)?;
                    let needed =
                        if *tag == "LOCK TABLE" { Privilege::Select } else { Privilege::Maintain };
                    self.rights().require(needed, object)?;
                    let object = self.context.catalog.engine_sink(object.id).unwrap_or(object);
                    if *tag == "VACUUM" && matches!(object.kind, ObjectKind::Sink(_)) {
                        self.errands
                            .push(Errand::Vacuum { sink: object.clone(), is_full: *is_full });
                    }
                }
                ((*tag).into(), Vec::new())
            }
            Ddl::Access(change) => self.change_access(change)?,
        };
        self.require_lake_tables(&edits)?;
        Ok(Definition { tag, edits, errands: std::mem::take(&mut self.errands) })
    }

    fn comment(&mut self, target: &CommentTarget, text: Option<String>) -> Result<Edit> {
        let changed = match target {
            CommentTarget::Object(target) => {
                Object { comment: text, ..Object::clone(self.named_object(target, true)?) }
            }
            CommentTarget::Column { relation, column } => {
                let mut changed = Object::clone(changeable(self.object(&Name::new(relation)?)?)?);
                self.rights().require_owner(&changed)?;
                table::position(&changed, column)?;
                match text {
                    Some(text) => changed.column_comments.insert(column.value.clone(), text),
                    None => changed.column_comments.remove(&column.value),
                };
                changed
            }
        };
        Ok(Edit::Replace(Arc::new(changed)))
    }

    fn truncate(&mut self, names: &[ObjectName], restart_identity: bool) -> Result<Vec<Edit>> {
        let (mut edits, mut seen) = (Vec::new(), Vec::new());
        for name in names {
            let table = of_kind(changeable(self.object(&Name::new(name)?)?)?, Kind::Table)?;
            self.rights().require(Privilege::Truncate, table)?;
            if restart_identity {
                self.rights().require_owner(table)?;
            }
            table.refuse_if_mirror()?;
            if seen.contains(&table.id) {
                continue;
            }
            seen.push(table.id);
            let (rows, _) = self.stored_rows(table);
            edits.push(Edit::Empty { table: table.clone(), rows: self.finish(rows)? });
            for sequence in
                sequence::owned_by(self.context.catalog, table.id).filter(|_| restart_identity)
            {
                edits.push(sequence::restart(sequence, None)?);
            }
        }
        Ok(edits)
    }

    /// The object that a statement changes, which must be the role's own. With `any_relation`, `TABLE` stands for every kind of
    /// relation, as it does in `ALTER TABLE ... RENAME`.
    fn named_object(&self, target: &Target, any_relation: bool) -> Result<&'a Arc<Object>> {
        self.rights().require_owner(self.any_object(target, true).and_then(changeable)?)?;
        self.any_object(target, any_relation)
    }

    /// As [`Self::named_object`], but it may be built in, or another's.
    pub(super) fn any_object(
        &self,
        target: &Target,
        any_relation: bool,
    ) -> Result<&'a Arc<Object>> {
        let (name, catalog) = (Name::new(&target.name)?, self.context.catalog);
        let missing = |state| {
            Error::new(state, format!("{} \"{}\" does not exist", target.kind.noun(), name.name))
        };
        let object = match target.kind {
            Kind::Database => catalog
                .database(name.unqualified()?)
                .ok_or_else(|| missing(SqlState::InvalidCatalogName))?,
            Kind::Schema => self.schema(name.unqualified()?)?,
            Kind::Function => self.named_function(&name, target.parameters.as_deref())?,
            _ => {
                self.check_schema(&name)?;
                let state = match target.kind {
                    Kind::Secret | Kind::Connection | Kind::Index => SqlState::UndefinedObject,
                    _ => SqlState::UndefinedTable,
                };
                if let Some((table, _)) = self.named_key(target)? {
                    let message = format!("index {} belongs to a key of {table}", name.name);
                    return Err(Error::new(SqlState::DependentObjectsStillExist, message)
                        .with_hint("To drop it, drop that constraint."));
                }
                self.find_object(&name).ok_or_else(|| missing(state))?
            }
        };
        self.require_visible(object)?;
        if any_relation && target.kind == Kind::Table {
            Ok(object)
        } else {
            of_kind(object, target.kind)
        }
    }

    /// As [`Self::named_object`], but with `IF EXISTS` a missing object is only a notice.
    fn target_if_exists(
        &mut self,
        target: &Target,
        any_relation: bool,
        if_exists: bool,
    ) -> Result<Option<&'a Arc<Object>>> {
        use SqlState::{
            InvalidCatalogName, InvalidSchemaName, UndefinedFunction, UndefinedObject,
            UndefinedTable,
        };
        match self.named_object(target, any_relation) {
            Err(error)
                if matches!(
                    error.state,
                    InvalidCatalogName
                        | InvalidSchemaName
                        | UndefinedFunction
                        | UndefinedObject
                        | UndefinedTable
                ) =>
            {
                self.skip_if(if_exists, error).map(|()| None)
            }
            found => found.map(Some),
        }
    }

    /// Under `IF EXISTS` or `IF NOT EXISTS`, what would be an error is a notice.
    fn skip_if(&mut self, is_allowed: bool, reason: Error) -> Result<()> {
        if !is_allowed {
            return Err(reason);
        }
        // Postgres keeps the code only of what already exists.
        use SqlState::{DuplicateColumn, DuplicateObject, DuplicateSchema, DuplicateTable};
        let message = format!("{}, skipping", reason.message);
        match reason.state {
            DuplicateColumn | DuplicateObject | DuplicateSchema | DuplicateTable => {
                self.waived.push(Error::new(reason.state, message));
            }
            _ => self.notices.push(Notice(message)),
        }
        Ok(())
    }
}

pub(super) fn changeable(object: &Arc<Object>) -> Result<&Arc<Object>> {
    if object.id >= Catalog::FIRST_USER_ID {
        return Ok(object);
    }
    let message =
        format!("permission denied: \"{}\" is a system {}", object.name, object.kind.noun());
    Err(Error::new(SqlState::InsufficientPrivilege, message))
}

fn of_kind(object: &Arc<Object>, kind: Kind) -> Result<&Arc<Object>> {
    if object.kind.noun() == kind.noun() {
        return Ok(object);
    }
    let a = |noun| format!("{} {noun}", if noun == "index" { "an" } else { "a" });
    let message = format!("\"{}\" is not {}", object.name, a(kind.noun()));
    Err(Error::new(SqlState::WrongObjectType, message)
        .with_hint(format!("It is {}.", a(object.kind.noun()))))
}
