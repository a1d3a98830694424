//! What the binder makes of a statement: all that the server needs to run it, with no SQL left.

use std::sync::Arc;

use frazil_functions::Expr;
use frazil_types::{Column, Notice, Result, SqlType};

use crate::Statement;
use crate::catalog::Object;
use crate::copy::{CopyFormat, CopyFrom};
use crate::definition::Definition;
use crate::query::QueryPlan;
use crate::relation::{ColumnIds, Relation};

#[derive(Clone, Debug)]
pub struct BoundStatement {
    pub action: Action,
    /// The type of `$1`, `$2` and so on: as declared, or else as inferred.
    pub parameters: Vec<SqlType>,
    pub notices: Vec<Notice>,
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
    Control(Control),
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
    /// `ON CONFLICT`. As for `Update`, with NULLs for the stored row where there is none, and then
    /// whether a later proposed row has the same key.
    ///
    /// The query reads those same columns from the stand-in object [`GIVEN_ROWS`], with each of the
    /// `proposed` rows in the place of the new one.
    Upsert { proposed: Q, updates: bool },
}

/// The id of the object whose rows are handed to a query as it starts. No real object has it.
pub const GIVEN_ROWS: crate::catalog::ObjectId = crate::catalog::ObjectId(0);

impl Write {
    pub fn plan(self) -> Result<Write<QueryPlan>> {
        let Self { table, kind, rows, returning } = self;
        let kind = match kind {
            WriteKind::Insert => WriteKind::Insert,
            WriteKind::Update => WriteKind::Update,
            WriteKind::Delete => WriteKind::Delete,
            WriteKind::Upsert { proposed, updates } => {
                WriteKind::Upsert { proposed: QueryPlan::new(proposed)?, updates }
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
}

/// A statement about the session. It names nothing in the catalog, so there is nothing to bind.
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
    Show(String),
    /// With no name, `ALL`.
    Deallocate(Option<String>),
    Fetch(String, Distance),
    Move(String, Distance),
    /// With no name, `ALL`.
    Close(Option<String>),
    Discard(Discarded),
    Unlisten,
    Flush,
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
