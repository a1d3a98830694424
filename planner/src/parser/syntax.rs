//! The syntax of statements. Their queries, expressions and types are `sqlparser`'s trees.

use sqlparser::ast::{DataType, Expr, Ident, ObjectName, Query, TableWithJoins};

use crate::catalog::{Format, Options};
use crate::statement::Action;

pub enum Syntax {
    Query(Box<Query>),
    Insert(Insert),
    Update(Box<Matching>, Vec<(Ident, Expr)>),
    Delete(Box<Matching>),
    Create(Box<Create>),
    Drop(DropObjects),
    /// Names nothing in the catalog, so there is nothing to bind.
    Session(Box<Action>),
}

pub struct Insert {
    pub table: ObjectName,
    pub columns: Vec<Ident>,
    /// `None` for `DEFAULT VALUES`.
    pub rows: Option<Box<Query>>,
}

/// The rows that an `UPDATE` or a `DELETE` changes.
pub struct Matching {
    pub table: ObjectName,
    pub alias: Option<Ident>,
    /// `UPDATE ... FROM` or `DELETE ... USING`.
    pub joined: Vec<TableWithJoins>,
    pub predicate: Option<Expr>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Table,
    Source,
    MaterializedView,
    Sink,
}

pub struct Create {
    pub kind: Kind,
    pub name: ObjectName,
    pub if_not_exists: bool,
    pub body: Definition,
}

pub enum Definition {
    Table(Elements),
    Source { elements: Elements, options: Options, format: Option<Format> },
    MaterializedView { columns: Vec<Ident>, query: Box<Query> },
    Sink { input: SinkInput, options: Options, format: Option<Format> },
}

/// What stands between the parentheses of a table or a source.
#[derive(Default)]
pub struct Elements {
    pub columns: Vec<ColumnDefinition>,
    /// Each `PRIMARY KEY`, whether written on a column or on its own.
    pub primary_keys: Vec<Vec<Ident>>,
}

pub struct ColumnDefinition {
    pub name: Ident,
    pub ty: DataType,
    pub not_null: bool,
    pub default: Option<Expr>,
}

pub enum SinkInput {
    Relation(ObjectName),
    Query(Box<Query>),
}

pub struct DropObjects {
    pub kind: Kind,
    pub names: Vec<ObjectName>,
    pub if_exists: bool,
    pub cascade: bool,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Table, Self::Source, Self::MaterializedView, Self::Sink];

    /// Its keywords, which are also what messages call it.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Table => "table",
            Self::Source => "source",
            Self::MaterializedView => "materialized view",
            Self::Sink => "sink",
        }
    }

    /// The command tags of its `CREATE` and its `DROP`.
    pub fn tags(self) -> (&'static str, &'static str) {
        match self {
            Self::Table => ("CREATE TABLE", "DROP TABLE"),
            Self::Source => ("CREATE SOURCE", "DROP SOURCE"),
            Self::MaterializedView => ("CREATE MATERIALIZED VIEW", "DROP MATERIALIZED VIEW"),
            Self::Sink => ("CREATE SINK", "DROP SINK"),
        }
    }
}
