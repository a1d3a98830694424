//! A table that is kept equal to one upstream, and how their columns match.

use std::collections::BTreeSet;
use std::fmt;

use frazil_types::{Column, Error, Result, SqlState, coercion, nearest_name};
use serde::{Deserialize, Serialize};

use crate::options::invalid;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mirror {
    pub id: u32,
    pub upstream: TableName,
    pub columns: Vec<Column>,
    /// Without one, a row is known by all its values.
    pub key: Option<Vec<usize>>,
    pub skips_existing_rows: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableName {
    /// In MySQL, the database.
    pub(crate) schema: String,
    pub(crate) name: String,
}

impl TableName {
    /// From `table`, or from `schema.table`.
    pub(super) fn parse(given: &str, usual_schema: &str) -> Result<Self> {
        let (schema, name) = given.split_once('.').unwrap_or((usual_schema, given));
        let bare = |part: &str| part.trim().trim_matches(['"', '`']).to_owned();
        if bare(name).is_empty() {
            return Err(invalid(format!("\"{given}\" names no upstream table")));
        }
        Ok(Self { schema: bare(schema), name: bare(name) })
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "upstream table {}.{}", self.schema, self.name)
    }
}

impl Mirror {
    /// The place of each of its columns among upstream's, whose key has the names in `key`.
    pub(crate) fn places(&self, upstream: &[Column], key: &[String]) -> Result<Vec<usize>> {
        let places = self.columns.iter().map(|column| self.place(column, upstream));
        let places = places.collect::<Result<Vec<_>>>()?;
        let own: BTreeSet<_> =
            self.key.iter().flatten().map(|&at| &upstream[places[at]].name).collect();
        if !own.is_empty() && own != key.iter().collect() {
            let message = format!("the primary key is not that of {}", self.upstream);
            let hint = match key.join(", ").as_str() {
                "" => "That table has none, or a deferrable one. Declare none.".into(),
                names => format!("Declare PRIMARY KEY ({names})."),
            };
            return Err(Error::new(SqlState::InvalidTableDefinition, message).with_hint(hint));
        }
        Ok(places)
    }

    /// By its exact name, or else the only one that differs in letter case.
    fn place(&self, column: &Column, upstream: &[Column]) -> Result<usize> {
        let (name, table) = (&column.name, &self.upstream);
        let names = || upstream.iter().map(|column| column.name.as_str());
        let mut alike = names().enumerate().filter(|(_, it)| it.eq_ignore_ascii_case(name));
        let only = alike.next().filter(|_| alike.next().is_none()).map(|(at, _)| at);
        let Some(at) = names().position(|it| it == name).or(only) else {
            let hint = match nearest_name(name, names()) {
                Some(nearest) => format!("Did you mean \"{nearest}\"?"),
                None => "Leave it out here. Postgres does not replicate generated columns.".into(),
            };
            let message = format!("{table} has no column \"{name}\"");
            return Err(Error::new(SqlState::UndefinedColumn, message).with_hint(hint));
        };
        if coercion(&upstream[at].ty, &column.ty).is_none() {
            let message =
                format!("column \"{name}\" is {}, but {} in {table}", column.ty, upstream[at].ty);
            return Err(Error::new(SqlState::DatatypeMismatch, message));
        }
        Ok(at)
    }
}
