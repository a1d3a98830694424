//! Statements that define objects: `CREATE`, `DROP`, `ALTER`, `COMMENT`, `GRANT` and the like.

mod access_syntax;
mod alter;
mod function;
mod index;
mod like;
mod privileges;
mod role;
mod streaming;
pub(crate) mod syntax;
mod table;

use frazil_types::{Error, Result, SqlState};
use sqlparser::ast::{Ident, ObjectName};
use sqlparser::tokenizer::Token;

use self::syntax::{
    CommentTarget, Create, Ddl, Definition, DropObjects, Kind, Role, Target, Written,
};
use super::cursor::Cursor;
use crate::catalog::TEMPORARY_SCHEMA;

/// Whether this module parses statements that start with `verb` and the words of `object`.
pub(super) fn parses(verb: &str, object: &str) -> bool {
    let is_kind =
        Kind::ALL.iter().any(|kind| kind.noun() == object) || role::SUBJECTS.contains(&object);
    match verb {
        "create" => {
            let last = object.rsplit(' ').next().unwrap_or_default();
            is_kind
                || object.contains("temp") && matches!(last, "table" | "view" | "sequence")
                || matches!(
                    object,
                    "" | "or replace view"
                        | "or replace function"
                        | "unlogged table"
                        | "unique index"
                )
        }
        "alter" if object == "system" => true,
        "drop" | "alter" => is_kind || object.is_empty(),
        "replace" => object == "sink",
        _ => matches!(verb, "refresh" | "reassign"),
    }
}

impl Cursor<'_> {
    /// A statement of this module, if one is next.
    pub(super) fn ddl(&mut self) -> Result<Option<Ddl>> {
        if let Some(change) = self.access_change()? {
            return Ok(Some(Ddl::Access(change)));
        }
        let verbs = [
            "create", "drop", "alter", "comment", "truncate", "vacuum", "analyze", "analyse",
            "refresh", "replace", "lock",
        ];
        Ok(Some(match self.accept_any(&verbs) {
            None => return Ok(None),
            Some("create") => {
                let or_replace = self.accept("or replace");
                self.create(or_replace)?
            }
            Some("replace") => self.create(true)?,
            Some("drop") => self.drop_objects()?,
            Some("alter") => self.alter()?,
            Some("comment") => self.comment()?,
            Some("refresh") => self.refresh()?,
            Some("truncate") => self.truncate()?,
            Some("lock") => self.lock()?,
            Some("vacuum") => self.upkeep("VACUUM")?,
            Some(_) => self.upkeep("ANALYZE")?,
        }))
    }

    fn create(&mut self, or_replace: bool) -> Result<Ddl> {
        // A table that need not survive a crash may.
        self.accept("unlogged");
        self.accept_any(&["global", "local"]);
        let is_temporary = self.accept_any(&["temporary", "temp"]).is_some();
        let is_unique = self.accept("unique");
        let kind = self.kind()?;
        if kind == Kind::Index {
            return self.index(is_unique).map(Ddl::CreateIndex);
        }
        let if_not_exists = !or_replace && self.accept("if not exists");
        let is_named_by_owner = kind == Kind::Schema && self.accept("authorization");
        let name = if is_temporary { self.temporary_name()? } else { self.object_name()? };
        let body = match kind {
            Kind::Database => Definition::Database(self.database_options()?),
            Kind::Schema => {
                let owner = match is_named_by_owner {
                    true => name.0.last().and_then(|part| part.as_ident()).cloned(),
                    false => {
                        self.accept("authorization").then(|| self.role()).transpose()?.flatten()
                    }
                };
                self.refuse(&[("create", "CREATE inside CREATE SCHEMA")])?;
                Definition::Schema(owner)
            }
            Kind::Table => Definition::Table(self.table()?),
            Kind::Sequence => Definition::Sequence(self.sequence_options()?),
            Kind::View => self.view()?,
            Kind::Function => Definition::Function(self.function()?),
            Kind::Source => Definition::Source(self.source()?),
            Kind::MaterializedView => Definition::MaterializedView(self.materialized_view()?),
            Kind::Sink => Definition::Sink(self.sink()?),
            Kind::Subscription => {
                self.refuse(&[("connection", "a subscription to another server")])?;
                self.expect("from")?;
                Definition::Subscription {
                    relation: self.object_name()?,
                    options: self.with_options()?,
                }
            }
            Kind::Secret => {
                self.secret().map(|(options, value)| Definition::Secret { options, value })?
            }
            Kind::Connection => Definition::Connection(self.with_options()?),
            Kind::Index => return Err(self.unexpected()),
        };
        Ok(Ddl::Create(Box::new(Create { kind, name, if_not_exists, or_replace, body })))
    }

    fn temporary_name(&mut self) -> Result<ObjectName> {
        if *self.peek_second() != Token::Period {
            let schema = Ident::with_span(self.span(), TEMPORARY_SCHEMA);
            Ok(vec![schema, self.identifier()?].into())
        } else if self.at(TEMPORARY_SCHEMA) {
            self.object_name()
        } else {
            let message = "cannot create temporary relation in non-temporary schema";
            Err(Error::new(SqlState::InvalidTableDefinition, message))
        }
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
        if kind == Kind::Index {
            self.accept("concurrently");
        }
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
        let others = ["constraint", "type", "role", "extension", "trigger", "domain"];
        self.refuse(&others.map(|other| (other, "a comment on this kind of object")))?;
        let target = if self.accept("column") {
            let ObjectName(mut parts) = self.object_name()?;
            let column = parts.pop().and_then(|part| part.as_ident().cloned());
            let column = column.filter(|_| !parts.is_empty());
            let column =
                column.ok_or_else(|| super::syntax_error("column name must be qualified"))?;
            CommentTarget::Column { relation: ObjectName(parts), column }
        } else {
            CommentTarget::Object(self.target()?)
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
        let mut is_full = self.accept("full");
        if self.at("(") {
            let option = |cursor: &mut Self| {
                let is_full = cursor.label()?.value == "full";
                let is_off = cursor
                    .accept_any(&["true", "on", "false", "off"])
                    .is_some_and(|value| matches!(value, "false" | "off"));
                Ok(is_full && !is_off)
            };
            is_full = self.parenthesized(option)?.contains(&true);
        }
        while self.accept_any(&["freeze", "verbose", "analyze", "analyse"]).is_some() {}
        let tables = if self.at_identifier() { self.list(Self::object_name)? } else { Vec::new() };
        Ok(Ddl::Upkeep { tag, is_full, tables })
    }

    /// It locks nothing, since transactions are serializable.
    fn lock(&mut self) -> Result<Ddl> {
        self.accept("table");
        let tables = self.list(Self::object_name)?;
        if self.accept("in") {
            while self.accept_any(&["access", "row", "share", "update", "exclusive"]).is_some() {}
            self.expect("mode")?;
        }
        self.accept("nowait");
        Ok(Ddl::Upkeep { tag: "LOCK TABLE", is_full: false, tables })
    }

    /// Gives the owner. The others may only ask for what every database is.
    fn database_options(&mut self) -> Result<Role> {
        let mut owner = None;
        self.accept("with");
        while !self.at_end() {
            let option = self.label()?.value;
            self.accept_token(&Token::Eq);
            let value = self.word_or_constant()?;
            match (option.as_str(), value.to_ascii_lowercase().as_str()) {
                ("encoding", "utf8" | "utf-8" | "unicode")
                | ("template", "template0" | "template1")
                | ("locale" | "lc_collate" | "lc_ctype", "c" | "posix")
                | ("owner", "default" | "current_user") => {}
                ("owner", _) => owner = Some(Ident::new(value)),
                _ => {
                    return Err(Error::unsupported(format_args!(
                        "CREATE DATABASE with {option} {value}"
                    )));
                }
            }
        }
        Ok(owner)
    }

    /// "tables", "materialized views" or the like, if that is next.
    pub(super) fn plural_kind(&mut self) -> Option<Kind> {
        Kind::ALL.into_iter().find(|kind| match kind {
            Kind::Index => self.accept("indexes"),
            _ => self.accept(&format!("{}s", kind.noun())),
        })
    }

    /// Whether a name is next that no kind precedes. It may itself be a kind's word, if the statement
    /// ends after it or one of `followers` comes.
    pub(super) fn at_name_before(&self, followers: &[&str]) -> bool {
        let Some(kind) = Kind::ALL.into_iter().find(|kind| self.at(kind.noun())) else {
            return true;
        };
        matches!(self.peek_second(), Token::Period | Token::Comma | Token::EOF)
            || followers.iter().any(|word| self.at(&format!("{} {word}", kind.noun())))
    }

    /// A kind, and the name of an object of it.
    pub(super) fn target(&mut self) -> Result<Target> {
        let kind = self.kind()?;
        self.existing(kind)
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

    pub(super) fn string(&mut self) -> Result<String> {
        let is_string = matches!(self.peek(), Token::SingleQuotedString(_));
        is_string.then(|| self.constant()).flatten().ok_or_else(|| self.unexpected())
    }

    fn written<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<Written<T>> {
        let start = self.span();
        let tree = parse(self)?;
        Ok(Written { tree, text: self.text_since(start).to_owned() })
    }
}
