//! The syntax of statements that define objects.

use sqlparser::ast::{DataType, Expr, Ident, ObjectName, Query};

use crate::catalog::{Format, Options};

pub enum Ddl {
    Create(Create),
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
    /// `VACUUM` or `ANALYZE`, by its tag.
    Upkeep {
        tag: &'static str,
        tables: Vec<ObjectName>,
    },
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
}

impl Kind {
    pub const ALL: [Self; 9] = [
        Self::Database,
        Self::Schema,
        Self::Table,
        Self::Sequence,
        Self::View,
        Self::Function,
        Self::Source,
        Self::MaterializedView,
        Self::Sink,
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
    Database,
    Schema,
    Table { elements: Elements, ignored_options: Vec<String> },
    TableAs { columns: Vec<Ident>, query: Box<Query>, with_data: bool },
    Sequence(SequenceOptions),
    View { columns: Vec<Ident>, query: Written<Box<Query>> },
    Function(FunctionDefinition),
    Source { elements: Elements, options: Options, format: Option<Format> },
    MaterializedView { columns: Vec<Ident>, query: Written<Box<Query>> },
    Sink { input: SinkInput, options: Options, format: Option<Format> },
}

/// What stands between the parentheses of a table or a source.
#[derive(Default)]
pub struct Elements {
    pub columns: Vec<ColumnDefinition>,
    /// Whether written on a column or on their own.
    pub constraints: Vec<Constraint>,
}

pub struct ColumnDefinition {
    pub name: Ident,
    pub ty: DataType,
    pub not_null: bool,
    pub default: Option<Written<Expr>>,
    pub identity: Option<SequenceOptions>,
}

pub struct Constraint {
    pub name: Option<Ident>,
    pub rule: Rule,
}

pub enum Rule {
    PrimaryKey(Vec<Ident>),
    Check(Box<Written<Expr>>),
}

#[derive(Default)]
pub struct SequenceOptions {
    pub ty: Option<DataType>,
    pub start: Option<i64>,
    pub increment: Option<i64>,
    pub min: Option<i64>,
    pub max: Option<i64>,
    pub cycles: bool,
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
}

pub enum SinkInput {
    Relation(ObjectName),
    Query(Box<Query>),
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

pub struct Alter {
    pub target: Target,
    pub if_exists: bool,
    pub change: Change,
}

pub enum Change {
    Rename(Ident),
    SetSchema(Ident),
    Restart(Option<i64>),
    Table(Vec<TableChange>),
}

pub enum TableChange {
    /// One column, and the constraints written on it.
    AddColumn {
        elements: Elements,
        if_not_exists: bool,
    },
    DropColumn {
        column: Ident,
        if_exists: bool,
    },
    RenameColumn {
        column: Ident,
        to: Ident,
    },
    SetType {
        column: Ident,
        ty: DataType,
        using: Option<Box<Expr>>,
    },
    SetDefault {
        column: Ident,
        default: Option<Box<Written<Expr>>>,
    },
    SetNotNull {
        column: Ident,
        not_null: bool,
    },
    AddConstraint(Constraint),
    DropConstraint {
        name: Ident,
        if_exists: bool,
    },
}
