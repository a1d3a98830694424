//! What the binder makes of a statement: all that the server needs to run it, with no SQL left.

use std::sync::Arc;
use std::time::Duration;

use frazil_functions::Expr;
use frazil_types::{Column, Error, Notice, Result, SqlType};

use crate::Statement;
pub use crate::binder::Origin;
use crate::catalog::{Object, ObjectId, UniqueKey};
use crate::copy::{CopyFormat, CopyFrom};
use crate::definition::Definition;
use crate::query::QueryPlan;
use crate::relation::{ColumnIds, Relation};

#[derive(Clone, Debug)]
pub struct BoundStatement {
    pub action: Action,
    /// The type of `$1`, `$2` and so on: as declared, or else as inferred.
    pub parameters: Vec<SqlType>,
    /// For each column of a query.
    pub origins: Vec<Option<Origin>>,
    pub notices: Vec<Notice>,
    /// Faults that do not stop it. Each is sent as a notice that keeps its SQLSTATE.
    pub waived: Vec<Error>,
}

#[derive(Clone, Debug)]
pub enum Action {
    Query(Query),
    Write(Box<Write>),
    Define(Definition),
    CopyFrom(Box<CopyFrom>),
    /// Of a query, or of a write that returns rows.
    CopyTo(Box<Action>, CopyFormat),
    /// Of a query, a write or `EXECUTE`.
    Explain(Box<Action>),
    /// `EXPLAIN ANALYZE`, which runs it.
    Analyze(Box<Action>),
    /// Queries and writes, then one that may read their rows from the stand-ins of [`stage_id`].
    Staged(Vec<Action>, Box<Action>),
    Declare(CursorOptions, Query),
    /// Types that are not listed are inferred.
    Prepare {
        name: String,
        types: Vec<SqlType>,
        statement: Statement,
    },
    /// Each argument has its parameter's type, and uses no input.
    Execute {
        name: String,
        arguments: Vec<Expr>,
    },
    /// The lines that explain the stream plan of an object.
    Plan(Vec<String>),
    Verify(Vec<Verification>),
    /// For the load of one object, or else of all.
    Wait(Option<Arc<Object>>),
    /// The stream plan of an object, with what each operator has done and holds.
    Profile(Arc<Object>),
    Subscribe(Subscribe),
    Control(Control),
}

/// How to check a view or a sink against its query.
#[derive(Clone, Debug)]
pub struct Verification<Q = Query> {
    pub object: Arc<Object>,
    /// For a sink, its rows. Otherwise the rows that differ, each with how many more copies the query
    /// gives than are stored. It is an error if no query could tell.
    pub rows: Result<Q>,
}

impl Action {
    /// Those of the rows of a query or a write, if it gives any.
    pub fn columns(&self) -> Option<&[Column]> {
        match self {
            Self::Query(query) => Some(&query.columns),
            Self::Write(write) => write.returning.as_deref(),
            Self::Staged(_, last) => last.columns(),
            _ => None,
        }
    }
}

impl Verification {
    pub fn plan(self) -> Verification<QueryPlan> {
        Verification { object: self.object, rows: self.rows.and_then(QueryPlan::new) }
    }
}

/// `DECLARE ... SUBSCRIPTION CURSOR`.
#[derive(Clone, Debug)]
pub struct Subscribe<Q = Query> {
    pub cursor: String,
    pub subscription: Arc<Object>,
    pub columns: Vec<Column>,
    pub since: Since,
    /// For `FULL`, the rows that come before the changes.
    pub existing: Option<Q>,
}

/// A relation whose columns are, in order, those of `columns`.
#[derive(Clone, Debug)]
pub struct Query {
    pub relation: Relation,
    pub columns: Vec<Column>,
    /// For rewrites that add columns.
    pub ids: ColumnIds,
}

/// `INSERT`, `UPDATE` or `DELETE`.
#[derive(Clone, Debug)]
pub struct Write<Q = Query> {
    pub table: Arc<Object>,
    pub kind: WriteKind<Q>,
    /// Gives the columns that `kind` lists, then those of `RETURNING`.
    pub rows: Q,
    pub returning: Option<Vec<Column>>,
}

/// A *new row* is every visible column of the table, with defaults filled in and casts applied.
#[derive(Clone, Debug)]
pub enum WriteKind<Q> {
    /// The new row.
    Insert,
    /// The stored row that matched, then the new row.
    Update,
    /// The stored row that matched.
    Delete,
    /// `MERGE`. The stored row or NULLs, the new row, and whether that one is written.
    Mixed,
    /// `ON CONFLICT`. As for `Update`, with NULLs for the stored row where there is none, and then
    /// whether a later proposed row has the same key.
    ///
    /// The query reads those same columns from the stand-in object [`GIVEN_ROWS`], with each of the
    /// `proposed` rows in the place of the new one. Rows conflict under any of the `arbiters`, of which
    /// there is one if it `updates`.
    Upsert { proposed: Q, updates: bool, arbiters: Vec<UniqueKey> },
    /// `INSERT` into a table that has its own rule for conflicts. The query only serves `RETURNING`,
    /// and reads what that of `Upsert` does, with the rows as the rule has settled them.
    Merge { proposed: Q },
}

/// The id of the object whose rows are handed to a query as it starts. No real object has it.
pub const GIVEN_ROWS: ObjectId = ObjectId(0);

/// That of the stand-in for a stage's rows. Real objects are numbered from the other end.
pub fn stage_id(number: usize) -> ObjectId {
    ObjectId(u32::MAX - number as u32)
}

impl Write {
    pub fn plan(self) -> Result<Write<QueryPlan>> {
        let Self { table, kind, rows, returning } = self;
        let kind = match kind {
            WriteKind::Insert => WriteKind::Insert,
            WriteKind::Update => WriteKind::Update,
            WriteKind::Delete => WriteKind::Delete,
            WriteKind::Mixed => WriteKind::Mixed,
            WriteKind::Merge { proposed } => {
                WriteKind::Merge { proposed: QueryPlan::new(proposed)? }
            }
            WriteKind::Upsert { proposed, updates, arbiters } => {
                WriteKind::Upsert { proposed: QueryPlan::new(proposed)?, updates, arbiters }
            }
        };
        Ok(Write { table, kind, rows: QueryPlan::new(rows)?, returning })
    }
}

#[derive(Clone, Debug)]
pub struct CursorOptions {
    pub name: String,
    pub is_binary: bool,
    /// `WITH HOLD`.
    pub is_held: bool,
    pub scrolls: bool,
}

/// A statement about what is running. It names nothing in the catalog, so there is nothing to bind.
#[derive(Clone, Debug)]
pub enum Control {
    Begin {
        read_only: Option<bool>,
        tag: &'static str,
    },
    Commit {
        chain: bool,
    },
    Rollback {
        chain: bool,
    },
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    /// Names are in lower case, and `TIME ZONE` is "timezone". `None` stands for `DEFAULT`.
    Set {
        values: Vec<(String, Option<String>)>,
        local: bool,
    },
    Reset(String),
    /// With no value, the default.
    AlterSystem(String, Option<String>),
    Show(String),
    /// With no name, `ALL`.
    Deallocate(Option<String>),
    /// With how long a subscription cursor may wait for a row.
    Fetch(String, Distance, Option<Duration>),
    Move(String, Distance),
    /// With no name, `ALL`.
    Close(Option<String>),
    Discard(Discarded),
    Unlisten,
    Flush,
    List(Activity),
    CancelJobs(Vec<ObjectId>),
    /// Cancels the statement of the session with this id.
    Kill(i32),
}

/// What `SHOW` lists that is not in the catalog.
#[derive(Clone, Copy, Debug)]
pub enum Activity {
    Cluster,
    Jobs,
    Processes,
    Cursors,
    SubscriptionCursors,
}

/// How far `FETCH` or `MOVE` goes. A negative number goes back, or counts from the end.
#[derive(Clone, Copy, Debug)]
pub enum Distance {
    /// Over this many rows, giving each.
    Rows(i64),
    /// To the row that is this many further on, giving only that one.
    Relative(i64),
    /// To the row of this number, giving only that one.
    Absolute(i64),
}

#[derive(Clone, Copy, Debug)]
pub enum Discarded {
    All,
    Plans,
    Sequences,
    Temporary,
}

impl Subscribe {
    pub fn plan(self) -> Result<Subscribe<QueryPlan>> {
        let Self { cursor, subscription, columns, since, existing } = self;
        Ok(Subscribe {
            cursor,
            subscription,
            columns,
            since,
            existing: existing.map(QueryPlan::new).transpose()?,
        })
    }
}

/// Where a subscription cursor starts.
#[derive(Clone, Copy, Debug)]
pub enum Since {
    Now,
    /// At the oldest change that is kept.
    Beginning,
    /// At the first change whose `rw_timestamp` is at least this.
    Millis(i64),
}
