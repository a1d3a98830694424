//! Statements that define objects: `CREATE`, `DROP`, `ALTER`, `COMMENT` and `TRUNCATE`.

mod alter;
mod function;
mod streaming;
pub(crate) mod syntax;
mod table;

use frazil_types::Result;
use sqlparser::ast::{Ident, ObjectName};
use sqlparser::tokenizer::Token;

use self::syntax::{CommentTarget, Create, Ddl, Definition, DropObjects, Kind, Target, Written};
use super::cursor::Cursor;

/// Whether this module parses statements that start with `verb` and the words of `object`.
pub(super) fn parses(verb: &str, object: &str) -> bool {
    let is_kind = Kind::ALL.iter().any(|kind| kind.noun() == object);
    match verb {
        "create" => {
            is_kind
                || matches!(
                    object,
                    "" | "or replace view" | "or replace function" | "unlogged table"
                )
        }
        "drop" | "alter" => is_kind || object.is_empty(),
        _ => matches!(verb, "comment" | "truncate" | "vacuum" | "analyze" | "analyse"),
    }
}

impl Cursor<'_> {
    /// A statement of this module, if one is next.
    pub(super) fn ddl(&mut self) -> Result<Option<Ddl>> {
        let verbs =
            ["create", "drop", "alter", "comment", "truncate", "vacuum", "analyze", "analyse"];
        Ok(Some(match self.accept_any(&verbs) {
            None => return Ok(None),
            Some("create") => self.create()?,
            Some("drop") => self.drop_objects()?,
            Some("alter") => self.alter()?,
            Some("comment") => self.comment()?,
            Some("truncate") => self.truncate()?,
            Some("vacuum") => self.upkeep("VACUUM")?,
            Some(_) => self.upkeep("ANALYZE")?,
        }))
    }

    fn create(&mut self) -> Result<Ddl> {
        let or_replace = self.accept("or replace");
        // A table that need not survive a crash may.
        self.accept("unlogged");
        let kind = self.kind()?;
        let if_not_exists = !or_replace && self.accept("if not exists");
        let name = self.object_name()?;
        let body = match kind {
            Kind::Database => {
                let options =
                    ["with", "owner", "template", "encoding", "locale", "lc_collate", "lc_ctype"];
                self.refuse(&options.map(|option| (option, "an option of CREATE DATABASE")))?;
                Definition::Database
            }
            Kind::Schema => {
                self.refuse(&[
                    ("authorization", "AUTHORIZATION"),
                    ("create", "CREATE inside CREATE SCHEMA"),
                ])?;
                Definition::Schema
            }
            Kind::Table => self.table()?,
            Kind::Sequence => Definition::Sequence(self.sequence_options()?),
            Kind::View => self.view()?,
            Kind::Function => Definition::Function(self.function()?),
            Kind::Source => self.source()?,
            Kind::MaterializedView => self.materialized_view()?,
            Kind::Sink => self.sink()?,
        };
        Ok(Ddl::Create(Create { kind, name, if_not_exists, or_replace, body }))
    }

    fn view(&mut self) -> Result<Definition> {
        let columns = self.column_names()?;
        self.refuse(&[("with", "CREATE VIEW ... WITH (options)")])?;
        self.expect("as")?;
        let query = self.written(Self::query)?;
        self.refuse(&[("with", "WITH CHECK OPTION")])?;
        Ok(Definition::View { columns, query })
    }

    fn drop_objects(&mut self) -> Result<Ddl> {
        let kind = self.kind()?;
        let if_exists = self.accept("if exists");
        let targets = self.list(|cursor| cursor.existing(kind))?;
        // Sessions never hold a database open, so there is nothing to force.
        if kind == Kind::Database {
            self.accept_any(&["with ( force )", "( force )"]);
        }
        Ok(Ddl::Drop(DropObjects { kind, targets, if_exists, cascade: self.cascade() }))
    }

    fn comment(&mut self) -> Result<Ddl> {
        self.expect("on")?;
        let others = ["constraint", "index", "type", "role", "extension", "trigger", "domain"];
        self.refuse(&others.map(|other| (other, "a comment on this kind of object")))?;
        let target = if self.accept("column") {
            let ObjectName(mut parts) = self.object_name()?;
            let column = parts.pop().and_then(|part| part.as_ident().cloned());
            let column = column.filter(|_| !parts.is_empty());
            let column =
                column.ok_or_else(|| super::syntax_error("column name must be qualified"))?;
            CommentTarget::Column { relation: ObjectName(parts), column }
        } else {
            let kind = self.kind()?;
            CommentTarget::Object(self.existing(kind)?)
        };
        self.expect("is")?;
        let text = if self.accept("null") { None } else { Some(self.string()?) };
        Ok(Ddl::Comment { target, text: text.filter(|text| !text.is_empty()) })
    }

    fn truncate(&mut self) -> Result<Ddl> {
        self.accept("table");
        let tables = self.list(|cursor| {
            cursor.accept("only");
            cursor.object_name()
        })?;
        let identity = self.accept_any(&["restart identity", "continue identity"]);
        // CASCADE follows foreign keys, and there are none.
        self.cascade();
        Ok(Ddl::Truncate { tables, restart_identity: identity == Some("restart identity") })
    }

    fn upkeep(&mut self, tag: &'static str) -> Result<Ddl> {
        self.refuse(&[("(", "a list of options")])?;
        while self.accept_any(&["full", "freeze", "verbose", "analyze", "analyse"]).is_some() {}
        let tables = if self.at_identifier() { self.list(Self::object_name)? } else { Vec::new() };
        Ok(Ddl::Upkeep { tag, tables })
    }

    fn kind(&mut self) -> Result<Kind> {
        Kind::ALL.into_iter().find(|kind| self.accept(kind.noun())).ok_or_else(|| self.unexpected())
    }

    fn existing(&mut self, kind: Kind) -> Result<Target> {
        let name = self.object_name()?;
        let parameters =
            (kind == Kind::Function && self.at("(")).then(|| self.parameters()).transpose()?;
        Ok(Target { kind, name, parameters })
    }

    fn cascade(&mut self) -> bool {
        self.accept_any(&["cascade", "restrict"]) == Some("cascade")
    }

    fn column_names(&mut self) -> Result<Vec<Ident>> {
        if self.at("(") { self.parenthesized(Self::identifier) } else { Ok(Vec::new()) }
    }

    fn string(&mut self) -> Result<String> {
        let is_string = matches!(self.peek(), Token::SingleQuotedString(_));
        is_string.then(|| self.constant()).flatten().ok_or_else(|| self.unexpected())
    }

    fn written<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<Written<T>> {
        let start = self.span();
        let tree = parse(self)?;
        Ok(Written { tree, text: self.text_since(start).to_owned() })
    }
}
