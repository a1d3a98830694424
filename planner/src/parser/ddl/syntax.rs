//! The syntax of statements that define objects.

use sqlparser::ast::{DataType, Expr, Ident, ObjectName, Query};

pub use super::access_syntax::*;
pub use super::index::syntax::*;
pub use super::like::Like;
pub use super::table::syntax::*;
use crate::catalog::{Format, Options};

pub enum Ddl {
    Create(Box<Create>),
    CreateIndex(IndexDefinition),
    Refresh(ObjectName),
    Drop(DropObjects),
    Alter(Alter),
    Comment {
        target: CommentTarget,
        text: Option<String>,
    },
    Truncate {
        tables: Vec<ObjectName>,
        restart_identity: bool,
    },
    /// `VACUUM`, `ANALYZE` or `LOCK TABLE`, by its tag.
    Upkeep {
        tag: &'static str,
        is_full: bool,
        tables: Vec<ObjectName>,
    },
    Access(AccessChange),
}

impl Ddl {
    /// What to show in the place of its text, if that may hold a secret or a password.
    pub fn hides_text(&self) -> Option<&'static str> {
        match self {
            Self::Create(create) if create.kind == Kind::Secret => Some("CREATE SECRET"),
            Self::Alter(Alter { change: Change::Secret { .. }, .. }) => Some("ALTER SECRET"),
            Self::Access(AccessChange::CreateRole { .. }) => Some("CREATE ROLE"),
            Self::Access(AccessChange::AlterRole(..)) => Some("ALTER ROLE"),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Database,
    Schema,
    Table,
    Sequence,
    View,
    Function,
    Source,
    MaterializedView,
    Sink,
    Index,
    Subscription,
    Secret,
    Connection,
}

impl Kind {
    pub const ALL: [Self; 13] = [
        Self::Database,
        Self::Schema,
        Self::Table,
        Self::Sequence,
        Self::View,
        Self::Function,
        Self::Source,
        Self::MaterializedView,
        Self::Sink,
        Self::Index,
        Self::Subscription,
        Self::Secret,
        Self::Connection,
    ];

    /// Its keywords, which are also what messages call it.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Database => "database",
            Self::Schema => "schema",
            Self::Table => "table",
            Self::Sequence => "sequence",
            Self::View => "view",
            Self::Function => "function",
            Self::Source => "source",
            Self::MaterializedView => "materialized view",
            Self::Sink => "sink",
            Self::Index => "index",
            Self::Subscription => "subscription",
            Self::Secret => "secret",
            Self::Connection => "connection",
        }
    }

    /// The command tag of a statement on it.
    pub fn tag(self, verb: &str) -> String {
        format!("{verb} {}", self.noun().to_uppercase())
    }
}

/// A tree, with its text as typed.
pub struct Written<T> {
    pub tree: T,
    pub text: String,
}

pub struct Create {
    pub kind: Kind,
    pub name: ObjectName,
    pub if_not_exists: bool,
    pub or_replace: bool,
    pub body: Definition,
}

pub enum Definition {
    /// With its owner, as has a schema.
    Database(Role),
    Schema(Role),
    Table(TableDefinition),
    Sequence(SequenceOptions),
    View {
        columns: Vec<Ident>,
        query: Written<Box<Query>>,
    },
    Function(FunctionDefinition),
    Source(SourceDefinition),
    MaterializedView(ViewDefinition),
    Sink(SinkDefinition),
    Subscription {
        relation: ObjectName,
        options: Options,
    },
    Secret {
        options: Options,
        value: String,
    },
    Connection(Options),
}

pub struct ViewDefinition {
    pub columns: Vec<Ident>,
    pub options: Options,
    pub query: Written<Box<Query>>,
    pub emits_on_window_close: bool,
}

pub struct SinkDefinition {
    /// A table, and the columns to fill if not its first ones.
    pub into: Option<(ObjectName, Vec<Ident>)>,
    pub input: SinkInput,
    pub emits_on_window_close: bool,
    pub options: Options,
    pub format: Option<Format>,
}

#[derive(Default)]
pub struct SequenceOptions {
    pub ty: Option<DataType>,
    pub start: Option<i64>,
    pub increment: Option<i64>,
    pub min: Option<i64>,
    pub max: Option<i64>,
    pub cycles: bool,
    /// Of an identity column: `GENERATED ALWAYS`.
    pub is_always: bool,
}

pub struct FunctionDefinition {
    pub parameters: Vec<Parameter>,
    /// One with no name, unless it `RETURNS TABLE`.
    pub results: Vec<Parameter>,
    pub returns_set: bool,
    pub is_strict: bool,
    pub volatility: char,
    pub body: String,
}

pub struct Parameter {
    pub name: Option<Ident>,
    pub ty: DataType,
    pub is_output: bool,
    pub default: Option<Written<Expr>>,
}

pub enum SinkInput {
    Relation(ObjectName),
    Query(Written<Box<Query>>),
}

/// An object that exists. A function's name may come with its parameters.
pub struct Target {
    pub kind: Kind,
    pub name: ObjectName,
    pub parameters: Option<Vec<Parameter>>,
}

pub struct DropObjects {
    pub kind: Kind,
    pub targets: Vec<Target>,
    pub if_exists: bool,
    pub cascade: bool,
}

pub enum CommentTarget {
    Object(Target),
    Column { relation: ObjectName, column: Ident },
}

/// `None` for the session's own, as `CURRENT_USER` names it.
pub type Role = Option<Ident>;

pub struct Alter {
    pub target: Target,
    pub if_exists: bool,
    pub change: Change,
}

pub enum Change {
    Rename(Ident),
    SetSchema(Ident),
    Restart(Option<i64>),
    /// Of a table or a source.
    Table(Vec<TableChange>),
    Owner(Role),
    Swap(ObjectName),
    /// `SET name = value`. There is no value for `DEFAULT`.
    Set(String, Option<String>),
    Pause(bool),
    Resync,
    ResetOffsets(Startup),
    /// A materialized view's new query.
    Query(ViewDefinition),
    /// `CONNECTOR WITH (options)`.
    Options(Options),
    Secret {
        options: Options,
        value: String,
    },
}

/// Where a connector is to go on.
pub enum Startup {
    /// A value of `scan.startup.mode`.
    Mode(&'static str),
    /// A timestamp, as typed.
    At(String),
}
