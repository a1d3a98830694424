//! What the catalog knows of one object. The serde form is stored in the data directory.

use std::collections::BTreeMap;
use std::fmt;

use frazil_functions::Expr;
use frazil_types::{Column, SqlType};
use serde::{Deserialize, Serialize};

use crate::stream::StreamPlan;

/// Never reused, and larger than the id of everything that the object depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectId(pub u32);

/// The `WITH (...)` options of a source or sink, under lower-case dotted names.
pub type Options = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    pub id: ObjectId,
    pub schema: String,
    pub name: String,
    /// The columns that SQL can name.
    pub columns: Vec<Column>,
    /// The statement that created it, as typed. It is for people, and never parsed again.
    pub definition: String,
    pub kind: ObjectKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ObjectKind {
    Table(Table),
    Source(Source),
    MaterializedView(StreamPlan),
    Sink(Sink),
    /// Built in, and never stored.
    #[serde(skip)]
    System(SystemTable),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    /// Without one, each stored row has a hidden `bigint` id after its columns.
    pub primary_key: Option<Vec<usize>>,
    pub not_null: Vec<usize>,
    /// By column. Each has its column's type, and uses no input.
    pub defaults: BTreeMap<usize, Expr>,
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
pub struct Sink {
    pub plan: StreamPlan,
    pub options: Options,
    pub format: Option<Format>,
}

/// The tables of the `frazil` schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SystemTable {
    RejectedRows,
    ViewErrors,
    Sources,
    Views,
    Sinks,
}

impl SystemTable {
    pub const ALL: [Self; 5] =
        [Self::RejectedRows, Self::ViewErrors, Self::Sources, Self::Views, Self::Sinks];

    pub fn name(self) -> &'static str {
        match self {
            Self::RejectedRows => "rejected_rows",
            Self::ViewErrors => "view_errors",
            Self::Sources => "sources",
            Self::Views => "views",
            Self::Sinks => "sinks",
        }
    }

    pub fn columns(self) -> Vec<Column> {
        use SqlType::{Bytea, Int8, Text, TimestampTz};
        let columns: &[(&str, SqlType)] = match self {
            Self::RejectedRows => &[
                ("source", Text),
                ("rejected_at", TimestampTz),
                ("partition", Text),
                ("offset", Int8),
                ("payload", Bytea),
                ("reason", Text),
            ],
            Self::ViewErrors => &[
                ("view", Text),
                ("occurred_at", TimestampTz),
                ("sqlstate", Text),
                ("message", Text),
                ("input", Text),
                ("occurrences", Int8),
            ],
            Self::Sources => &[
                ("name", Text),
                ("connector", Text),
                ("state", Text),
                ("rows_read", Int8),
                ("rows_rejected", Int8),
                ("offsets", Text),
                ("error", Text),
            ],
            Self::Views => {
                &[("name", Text), ("state", Text), ("error", Text), ("definition", Text)]
            }
            Self::Sinks => &[
                ("name", Text),
                ("connector", Text),
                ("state", Text),
                ("pending_bytes", Int8),
                ("last_commit_epoch", Int8),
                ("last_commit_at", TimestampTz),
                ("error", Text),
            ],
        };
        columns.iter().map(|(name, ty)| Column::new(*name, ty.clone())).collect()
    }
}

impl Object {
    /// The types of a stored row: those of the columns, then a table's hidden id if it has one.
    pub fn stored_types(&self) -> Vec<SqlType> {
        let hidden_id = matches!(self.kind, ObjectKind::Table(Table { primary_key: None, .. }));
        let visible = self.columns.iter().map(|column| column.ty.clone());
        visible.chain(hidden_id.then_some(SqlType::Int8)).collect()
    }

    /// The stored columns that identify a row, if any do.
    pub fn key(&self) -> Option<Vec<usize>> {
        match &self.kind {
            ObjectKind::Table(table) => {
                Some(table.primary_key.clone().unwrap_or_else(|| vec![self.columns.len()]))
            }
            _ => self.stream_plan().and_then(|plan| plan.root.key.clone()),
        }
    }

    pub fn is_append_only(&self) -> bool {
        matches!(self.kind, ObjectKind::Source(_))
            || self.stream_plan().is_some_and(|plan| plan.root.append_only)
    }

    pub fn stream_plan(&self) -> Option<&StreamPlan> {
        match &self.kind {
            ObjectKind::MaterializedView(plan) | ObjectKind::Sink(Sink { plan, .. }) => Some(plan),
            ObjectKind::Table(_) | ObjectKind::Source(_) | ObjectKind::System(_) => None,
        }
    }

    /// The objects that this one reads.
    pub fn dependencies(&self) -> Vec<ObjectId> {
        self.stream_plan().map(StreamPlan::scans).unwrap_or_default()
    }
}

impl ObjectKind {
    /// What messages call it.
    pub fn noun(&self) -> &'static str {
        match self {
            Self::Table(_) | Self::System(_) => "table",
            Self::Source(_) => "source",
            Self::MaterializedView(_) => "materialized view",
            Self::Sink(_) => "sink",
        }
    }
}

/// As messages describe it: "materialized view revenue".
impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.noun(), self.name)
    }
}
