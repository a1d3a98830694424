//! What the catalog knows of one object. The serde form is stored in the data directory.

use std::collections::BTreeMap;
use std::fmt;

use frazil_types::{Column, Interval, SqlType};
use serde::{Deserialize, Serialize};

use super::{
    Access, Connection, Index, LakeRelation, Mirror, Owner, References, Role, Secret, SinkTarget,
    Source, SystemTable, Table,
};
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
    #[serde(default)]
    pub controls: Controls,
    #[serde(default)]
    pub references: References,
    /// Set for the sink of a table with `ENGINE = iceberg`.
    #[serde(default)]
    pub owner: Option<Owner>,
    #[serde(default)]
    pub access: Access,
    pub kind: ObjectKind,
}

/// What can be changed while an object runs. Each limit is in rows a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Controls {
    pub is_paused: bool,
    pub source_rate_limit: Option<u32>,
    pub sink_rate_limit: Option<u32>,
    pub backfill_rate_limit: Option<u32>,
    /// How often its connector was told to go on at other offsets.
    pub resets: u32,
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
    Index(Index),
    Subscription(Subscription),
    Secret(Secret),
    Connection(Connection),
    Role(Role),
    /// A table of the `frazil` schema. Built in, and never stored.
    #[serde(skip)]
    System(SystemTable),
    /// A relation of `pg_catalog` or `information_schema`. Built in, and never stored.
    #[serde(skip)]
    Catalog,
    /// What one plan reads of an Iceberg table. Never stored.
    #[serde(skip)]
    Lake(Box<LakeRelation>),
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
    /// `GENERATED ALWAYS`: a statement must say so to give the column a value.
    #[serde(default)]
    pub is_always: bool,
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
    /// Those of its last parameters.
    #[serde(default)]
    pub defaults: Vec<super::Formula>,
}

/// `FORMAT format ENCODE encode (options)`, in lower case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Format {
    pub format: String,
    pub encode: String,
    /// A sink's `KEY ENCODE` is among them, as "key.encode".
    pub options: Options,
    #[serde(default)]
    pub includes: Vec<Include>,
}

/// `INCLUDE field ['header']`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Include {
    pub column: usize,
    pub field: String,
    pub header: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MaterializedView {
    pub plan: StreamPlan,
    /// As typed.
    pub query: String,
    /// What the query meant. A view that was stored without it cannot be bound again.
    #[serde(default)]
    pub pins: Option<Pins>,
    #[serde(default)]
    pub emits_on_window_close: bool,
    #[serde(default)]
    pub retention: Option<Retention>,
    /// The view whose place it takes once it has loaded. Until then it is hidden.
    #[serde(default)]
    pub replaces: Option<ObjectId>,
}

/// With the time zone, all that a stored query needs to be bound as it first was.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pins {
    pub search_path: Vec<String>,
    pub names: Vec<PinnedName>,
}

/// Rows are dropped, with no deletes sent, once `column` is this far behind the clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retention {
    pub period: Interval,
    /// A date or a timestamp.
    pub column: usize,
}

/// The changes of one relation, kept as a log for cursors to read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subscription {
    pub plan: StreamPlan,
    pub retention: Interval,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sink {
    pub plan: StreamPlan,
    pub options: Options,
    pub format: Option<Format>,
    /// Where it writes, if not to a connector.
    #[serde(default)]
    pub into: Option<SinkTarget>,
    /// The query that gives its rows, and what that meant.
    #[serde(default)]
    pub query: Option<(String, Pins)>,
    #[serde(default)]
    pub emits_on_window_close: bool,
    /// Whether its query is `SELECT * FROM` one relation, and so follows that one's columns.
    #[serde(default)]
    pub takes_every_column: bool,
}

impl Controls {
    /// By its name in SQL.
    pub fn rate_limit_mut(&mut self, name: &str) -> &mut Option<u32> {
        match name {
            "source_rate_limit" => &mut self.source_rate_limit,
            "sink_rate_limit" => &mut self.sink_rate_limit,
            _ => &mut self.backfill_rate_limit,
        }
    }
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
            controls: Controls::default(),
            references: References::new(),
            owner: None,
            access: Access::default(),
            kind,
        }
    }

    /// Whether its rows show a write only once that is committed.
    pub fn follows_commits(&self) -> bool {
        !matches!(self.kind, ObjectKind::Table(_) | ObjectKind::Catalog)
    }

    pub fn stream_plan(&self) -> Option<&StreamPlan> {
        match &self.kind {
            ObjectKind::MaterializedView(MaterializedView { plan, .. })
            | ObjectKind::Sink(Sink { plan, .. })
            | ObjectKind::Index(Index { plan, .. })
            | ObjectKind::Subscription(Subscription { plan, .. }) => Some(plan),
            _ => None,
        }
    }

    /// Whether it is a sink that only counts its changes.
    pub fn is_blackhole(&self) -> bool {
        let ObjectKind::Sink(sink) = &self.kind else { return false };
        sink.options.get("connector").is_some_and(|name| name.eq_ignore_ascii_case("blackhole"))
    }

    /// Whether it first loads the rows that its inputs, or upstream, already have.
    pub fn has_load(&self) -> bool {
        self.stream_plan().is_some() || self.mirror().is_some()
    }

    /// The view that this one is being built to replace.
    pub fn replaces(&self) -> Option<ObjectId> {
        match &self.kind {
            ObjectKind::MaterializedView(view) => view.replaces,
            _ => None,
        }
    }

    /// Makes what it needs, and the names in its query, mean `new` where they meant `old`. Its stream
    /// plan is left as it is.
    pub fn repoint(&mut self, old: ObjectId, new: ObjectId) {
        let names = match &mut self.kind {
            ObjectKind::View(View { names, .. })
            | ObjectKind::Sink(Sink { query: Some((_, Pins { names, .. })), .. })
            | ObjectKind::MaterializedView(MaterializedView {
                pins: Some(Pins { names, .. }),
                ..
            }) => names.as_mut_slice(),
            _ => &mut [],
        };
        let ids = self.uses.iter_mut().chain(names.iter_mut().map(|name| &mut name.object));
        ids.filter(|id| **id == old).for_each(|id| *id = new);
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
            Self::Table(Table { mirror: Some(Mirror { is_source: true, .. }), .. }) => "source",
            Self::Table(_) | Self::System(_) | Self::Catalog | Self::Lake(_) => "table",
            Self::Sequence(_) => "sequence",
            Self::View(_) => "view",
            Self::Function(_) => "function",
            Self::Source(_) => "source",
            Self::MaterializedView(_) => "materialized view",
            Self::Sink(_) => "sink",
            Self::Index(_) => "index",
            Self::Subscription(_) => "subscription",
            Self::Secret(_) => "secret",
            Self::Connection(_) => "connection",
            Self::Role(_) => "role",
        }
    }
}

/// As messages describe it: "materialized view revenue".
impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun =
            if self.owner.is_some() { "the Iceberg copy of table" } else { self.kind.noun() };
        write!(f, "{noun} ")?;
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
