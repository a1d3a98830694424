//! Names of objects: `[[database.]schema.]name`, and their lookup in the catalog.

use std::fmt;
use std::sync::Arc;

use frazil_types::{Error, Result, SqlState};
use sqlparser::ast::{Ident, ObjectName};
use sqlparser::tokenizer::Span;

use super::{Binder, foreign_syntax};
pub(super) use crate::catalog::BUILTIN_SCHEMA;
use crate::catalog::{Object, RW_CATALOG};
use crate::parser::keywords::RESERVED;
use crate::parser::{Locate, syntax_error, unexpected};

#[derive(Clone, Copy)]
pub(super) struct Name<'a> {
    database: Option<&'a str>,
    pub schema: Option<&'a str>,
    pub name: &'a str,
    pub span: Span,
}

impl<'a> Name<'a> {
    pub fn new(name: &'a ObjectName) -> Result<Self> {
        Self::from_parts(&parts(name)?)
    }

    pub fn from_parts(parts: &[&'a Ident]) -> Result<Self> {
        let dotted = || parts.iter().map(|part| part.value.as_str()).collect::<Vec<_>>().join(".");
        let span = parts.first().map_or(Span::empty(), |first| first.span);
        let (database, schema, name) = match parts {
            [name] => (None, None, name),
            [schema, name] => (None, Some(schema.value.as_str()), name),
            [database, schema, name] => {
                (Some(database.value.as_str()), Some(schema.value.as_str()), name)
            }
            _ => {
                let message = "improper qualified name (too many dotted names)";
                return Err(syntax_error(format!("{message}: {}", dotted())).near(span));
            }
        };
        Ok(Self { database, schema, name: label(name)?, span })
    }

    /// Whether it could name a built-in function or type.
    pub fn may_be_builtin(&self) -> bool {
        self.schema.is_none_or(|schema| schema == BUILTIN_SCHEMA)
            || self.schema == Some("information_schema") && self.name.starts_with("_pg_")
    }

    /// The name of a database or a schema, which has one part.
    pub fn unqualified(&self) -> Result<&'a str> {
        if self.schema.is_some() { Err(unexpected(".").near(self.span)) } else { Ok(self.name) }
    }
}

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.schema {
            Some(schema) => write!(f, "{schema}.{}", self.name),
            None => f.write_str(self.name),
        }
    }
}

pub(super) fn parts(name: &ObjectName) -> Result<Vec<&Ident>> {
    name.0.iter().map(|part| part.as_ident().ok_or_else(foreign_syntax)).collect()
}

/// A name that may be a reserved word. `sqlparser` takes a string for a name too.
pub(super) fn label(ident: &Ident) -> Result<&str> {
    match ident.quote_style {
        Some('\'') => Err(unexpected(ident).near(ident.span)),
        _ => Ok(&ident.value),
    }
}

/// A name that must be quoted if it is a reserved word.
pub(super) fn identifier(ident: &Ident) -> Result<&str> {
    if ident.quote_style.is_none() && RESERVED.contains(ident.value.as_str()) {
        return Err(unexpected(ident).near(ident.span));
    }
    label(ident)
}

/// Whether the name is this word, without quotes.
pub(super) fn is_word(ident: &Ident, word: &str) -> bool {
    ident.quote_style.is_none() && ident.value == word
}

pub(super) fn duplicate_column(name: &str) -> Error {
    Error::new(SqlState::DuplicateColumn, format!("column \"{name}\" specified more than once"))
}

impl<'a> Binder<'a> {
    pub(super) fn database(&self) -> Result<&'a Arc<Object>> {
        let dropped = || Error::new(SqlState::InvalidCatalogName, "this database has been dropped");
        self.context.catalog.get(self.context.namespace.database).ok_or_else(dropped)
    }

    pub(super) fn schema(&self, name: &str) -> Result<&'a Arc<Object>> {
        let namespace = self.context.namespace;
        self.context.catalog.schema(namespace.database, namespace.schema_name(name)).ok_or_else(
            || Error::new(SqlState::InvalidSchemaName, format!("schema \"{name}\" does not exist")),
        )
    }

    /// Checks the database and the schema of a name, if it has them.
    pub(super) fn check_schema(&self, name: &Name) -> Result<()> {
        self.check_database(name)?;
        name.schema.map_or(Ok(()), |schema| self.schema(schema).map(drop)).near(name.span)
    }

    fn check_database(&self, name: &Name) -> Result<()> {
        match name.database {
            Some(database) if database != self.database()?.name => {
                let message =
                    format!("cross-database references are not implemented: {database}.{name}");
                Err(Error::new(SqlState::FeatureNotSupported, message).near(name.span))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn find_object(&self, name: &Name) -> Option<&'a Arc<Object>> {
        let catalog = self.context.catalog;
        // That schema is on no search path, so that listings of what is visible leave it out.
        let of_risingwave =
            || catalog.relation_in(RW_CATALOG, name.name).filter(|_| name.schema.is_none());
        catalog.relation(self.context.namespace, name.schema, name.name).or_else(of_risingwave)
    }

    pub(super) fn object(&self, name: &Name) -> Result<&'a Arc<Object>> {
        self.check_database(name)?;
        let is_catalog = match name.schema {
            Some(schema) => [BUILTIN_SCHEMA, "information_schema", "rw_catalog"].contains(&schema),
            None => name.name.starts_with("pg_") || name.name.starts_with("rw_"),
        };
        let missing = || match is_catalog {
            true => Error::unsupported(format_args!("the system catalog {name}")),
            false => {
                Error::new(SqlState::UndefinedTable, format!("relation \"{name}\" does not exist"))
            }
        };
        let object = self.find_object(name).ok_or_else(missing).near(name.span)?;
        self.require_visible(object).near(name.span).map(|()| object)
    }
}
