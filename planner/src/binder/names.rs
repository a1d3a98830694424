//! Names of objects: `[[database.]schema.]name`, and their lookup in the catalog.

use std::fmt;
use std::sync::Arc;

use frazil_types::{Error, Result, SqlState};
use sqlparser::ast::{Ident, ObjectName};
use sqlparser::tokenizer::Span;

use super::{Binder, foreign_syntax};
use crate::catalog::{DATABASE, DEFAULT_SCHEMA, Object, SYSTEM_SCHEMA};
use crate::parser::keywords::RESERVED;
use crate::parser::{Locate, syntax_error, unexpected};

/// Where Postgres keeps its built-in functions and types.
pub(super) const BUILTIN_SCHEMA: &str = "pg_catalog";
/// Schemas that clients expect, and whose tables Frazil lacks.
const CATALOG_SCHEMAS: [&str; 3] = [BUILTIN_SCHEMA, "information_schema", "rw_catalog"];

#[derive(Clone, Copy)]
pub(super) struct Name<'a> {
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
        let (schema, name) = match parts {
            [name] => (None, name),
            [schema, name] => (Some(schema), name),
            [database, schema, name] if database.value == DATABASE => (Some(schema), name),
            [_, _, _] => {
                let message =
                    format!("cross-database references are not implemented: {}", dotted());
                return Err(Error::new(SqlState::FeatureNotSupported, message).near(span));
            }
            _ => {
                let message = "improper qualified name (too many dotted names)";
                return Err(syntax_error(format!("{message}: {}", dotted())).near(span));
            }
        };
        Ok(Self { schema: schema.map(|schema| schema.value.as_str()), name: label(name)?, span })
    }

    /// Whether it could name a built-in function or type.
    pub fn may_be_builtin(&self) -> bool {
        self.schema.is_none_or(|schema| schema == BUILTIN_SCHEMA)
    }

    pub fn check_schema(&self) -> Result<()> {
        match self.schema {
            None | Some(DEFAULT_SCHEMA | SYSTEM_SCHEMA) => Ok(()),
            Some(schema) if CATALOG_SCHEMAS.contains(&schema) => Ok(()),
            Some(schema) => {
                let message = format!("schema \"{schema}\" does not exist");
                Err(Error::new(SqlState::InvalidSchemaName, message).near(self.span))
            }
        }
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
    pub(super) fn find_object(&self, name: &Name) -> Option<&'a Arc<Object>> {
        self.context.catalog.find(name.schema.unwrap_or(DEFAULT_SCHEMA), name.name)
    }

    pub(super) fn object(&self, name: &Name) -> Result<&'a Arc<Object>> {
        let is_catalog = match name.schema {
            Some(schema) => CATALOG_SCHEMAS.contains(&schema),
            None => name.name.starts_with("pg_") || name.name.starts_with("rw_"),
        };
        let missing = || match is_catalog {
            true => Error::unsupported(format_args!("the system catalog {name}")),
            false => {
                Error::new(SqlState::UndefinedTable, format!("relation \"{name}\" does not exist"))
            }
        };
        self.find_object(name).ok_or_else(missing).near(name.span)
    }
}
