//! What the catalog knows of one object. The serde form is stored in the data directory.

use std::collections::BTreeMap;
use std::fmt;

use frazil_functions::Expr;
use frazil_types::{Column, SqlType};
use serde::{Deserialize, Serialize};

use super::SystemTable;
use crate::stream::StreamPlan;

/// Also the object's oid. It is never reused, and a stream plan's is larger than those of its inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectId(pub u32);

/// The `WITH (...)` options of a source or sink, under lower-case dotted names.
pub type Options = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    pub id: ObjectId,
    /// Its schema; for a schema, its database.
    pub parent: ObjectId,
    /// The name of its schema. Empty for a schema or a database.
    pub schema: String,
    pub name: String,
    /// The columns that SQL can name. For a function, those of its result.
    pub columns: Vec<Column>,
    /// The statement that created it, as typed. It is for people, and never parsed again.
    pub definition: String,
    /// What cannot be dropped while it exists, besides its parent.
    pub uses: Vec<ObjectId>,
    pub comment: Option<String>,
    /// By column name.
    pub column_comments: BTreeMap<String, String>,
    pub kind: ObjectKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ObjectKind {
    Database,
    Schema,
    Table(Table),
    Sequence(Sequence),
    View(View),
    Function(SqlFunction),
    Source(Source),
    MaterializedView(MaterializedView),
    Sink(Sink),
    /// A table of the `frazil` schema. Built in, and never stored.
    #[serde(skip)]
    System(SystemTable),
    /// A relation of `pg_catalog` or `information_schema`. Built in, and never stored.
    #[serde(skip)]
    Catalog,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Table {
    /// Without one, each stored row has a hidden `bigint` id after its columns.
    pub primary_key: Option<PrimaryKey>,
    /// In order. The key's columns are among them.
    pub not_null: Vec<usize>,
    /// By column. Each has its column's type, and uses no input.
    pub defaults: BTreeMap<usize, Formula>,
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PrimaryKey {
    /// The oid of both the constraint and its index.
    pub id: ObjectId,
    pub name: String,
    pub columns: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub id: ObjectId,
    pub name: String,
    /// Over the table's columns. A row breaks it only if this is false.
    pub condition: Formula,
}

/// An expression, and its SQL for people to read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Formula {
    pub expr: Expr,
    pub sql: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sequence {
    #[serde(rename = "type")]
    pub ty: SqlType,
    pub start: i64,
    pub increment: i64,
    pub min: i64,
    pub max: i64,
    pub cycles: bool,
    /// The column whose `serial` or identity made it. It goes when that does.
    pub owner: Option<SequenceOwner>,
    /// Counts restarts. The position is kept for one generation, so a restart can be rolled back.
    pub generation: u32,
    /// The first value of this generation.
    pub first: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SequenceOwner {
    pub table: ObjectId,
    pub column: usize,
    pub is_identity: bool,
}

/// A plain view. Its query is bound again at each use, and means what it meant when it was made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub query: String,
    pub time_zone: String,
    pub search_path: Vec<String>,
    pub names: Vec<PinnedName>,
}

/// What a name in a view's query stood for, so that later renames and new columns change nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PinnedName {
    pub schema: Option<String>,
    pub name: String,
    pub object: ObjectId,
    pub columns: Vec<String>,
}

/// `CREATE FUNCTION ... LANGUAGE sql`. A call is replaced by the body when it is bound.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SqlFunction {
    /// A parameter with no name has an empty one.
    pub parameters: Vec<Column>,
    /// One query.
    pub body: String,
    pub returns_set: bool,
    pub is_strict: bool,
    /// As declared, in `pg_proc`'s letters. Plans go by the body instead.
    pub volatility: char,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub options: Options,
    pub format: Option<Format>,
}

/// `FORMAT format ENCODE encode (options)`, in lower case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Format {
    pub format: String,
    pub encode: String,
    pub options: Options,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MaterializedView {
    pub plan: StreamPlan,
    /// As typed, for people to read.
    pub query: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sink {
    pub plan: StreamPlan,
    pub options: Options,
    pub format: Option<Format>,
}

impl Object {
    /// An object with no columns, uses or comments, in the schema or database `parent`.
    pub fn new(id: ObjectId, parent: &Self, name: &str, kind: ObjectKind) -> Self {
        let schema = if parent.kind == ObjectKind::Schema { &parent.name } else { "" };
        Self { schema: schema.to_owned(), ..Self::outermost(id, parent.id, name, kind) }
    }

    /// A database, or a schema that every database has.
    pub(crate) fn outermost(id: ObjectId, parent: ObjectId, name: &str, kind: ObjectKind) -> Self {
        Self {
            id,
            parent,
            schema: String::new(),
            name: name.to_owned(),
            columns: Vec::new(),
            definition: String::new(),
            uses: Vec::new(),
            comment: None,
            column_comments: BTreeMap::new(),
            kind,
        }
    }

    pub fn as_table(&self) -> Option<&Table> {
        match &self.kind {
            ObjectKind::Table(table) => Some(table),
            _ => None,
        }
    }

    /// The types of a stored row: those of the columns, then a table's hidden id if it has one.
    pub fn stored_types(&self) -> Vec<SqlType> {
        let hidden_id = self.as_table().is_some_and(|table| table.primary_key.is_none());
        let visible = self.columns.iter().map(|column| column.ty.clone());
        visible.chain(hidden_id.then_some(SqlType::Int8)).collect()
    }

    /// The stored columns that identify a row, if any do.
    pub fn key(&self) -> Option<Vec<usize>> {
        match self.as_table().map(|table| &table.primary_key) {
            Some(Some(key)) => Some(key.columns.clone()),
            Some(None) => Some(vec![self.columns.len()]),
            None => self.stream_plan().and_then(|plan| plan.root.key.clone()),
        }
    }

    pub fn is_append_only(&self) -> bool {
        matches!(self.kind, ObjectKind::Source(_))
            || self.stream_plan().is_some_and(|plan| plan.root.append_only)
    }

    /// Whether its rows show a write only once that is committed.
    pub fn follows_commits(&self) -> bool {
        !matches!(self.kind, ObjectKind::Table(_) | ObjectKind::Catalog)
    }

    pub fn stream_plan(&self) -> Option<&StreamPlan> {
        match &self.kind {
            ObjectKind::MaterializedView(MaterializedView { plan, .. })
            | ObjectKind::Sink(Sink { plan, .. }) => Some(plan),
            _ => None,
        }
    }

    /// The query of a plain or materialized view, as typed.
    pub fn query(&self) -> Option<&str> {
        match &self.kind {
            ObjectKind::View(View { query, .. })
            | ObjectKind::MaterializedView(MaterializedView { query, .. }) => Some(query),
            _ => None,
        }
    }

    /// The object of each scan in its stream plan.
    pub fn inputs(&self) -> Vec<ObjectId> {
        self.stream_plan().map(StreamPlan::scans).unwrap_or_default()
    }

    /// Whether it must go before `other` can.
    pub fn needs(&self, other: ObjectId) -> bool {
        self.parent == other || self.uses.contains(&other)
    }
}

impl ObjectKind {
    /// What messages call it.
    pub fn noun(&self) -> &'static str {
        match self {
            Self::Database => "database",
            Self::Schema => "schema",
            Self::Table(_) | Self::System(_) | Self::Catalog => "table",
            Self::Sequence(_) => "sequence",
            Self::View(_) => "view",
            Self::Function(_) => "function",
            Self::Source(_) => "source",
            Self::MaterializedView(_) => "materialized view",
            Self::Sink(_) => "sink",
        }
    }
}

/// As messages describe it: "materialized view revenue".
impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.kind.noun())?;
        if !matches!(self.schema.as_str(), "" | super::DEFAULT_SCHEMA) {
            write!(f, "{}.", self.schema)?;
        }
        f.write_str(&self.name)?;
        if let ObjectKind::Function(function) = &self.kind {
            let types: Vec<_> =
                function.parameters.iter().map(|column| column.ty.to_string()).collect();
            write!(f, "({})", types.join(","))?;
        }
        Ok(())
    }
}
