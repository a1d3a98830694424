//! What the binder makes of a statement: all that the server needs to run it, with no SQL left.

use std::sync::Arc;

use frazil_types::{Column, Notice, SqlType};

use crate::catalog::Object;
use crate::definition::Definition;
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
    /// `rows` gives every visible column of the table, with defaults filled in and casts applied.
    Insert {
        table: Arc<Object>,
        rows: Query,
    },
    /// `rows` gives each stored row that matched, then the new value of every visible column.
    Update {
        table: Arc<Object>,
        rows: Query,
    },
    /// `rows` gives each stored row that matched.
    Delete {
        table: Arc<Object>,
        rows: Query,
    },
    Define(Definition),
    Begin {
        read_only: Option<bool>,
    },
    Commit,
    Rollback,
    /// `SET`, or `RESET` if there is no value. The name is in lower case; `TIME ZONE` is "timezone".
    Set {
        name: String,
        value: Option<String>,
        local: bool,
    },
    Show {
        name: String,
    },
    /// `DEALLOCATE name`, or `DEALLOCATE ALL`.
    Deallocate {
        name: Option<String>,
    },
    Flush,
}

/// A relation whose columns are, in order, those of `columns`.
#[derive(Clone, Debug)]
pub struct Query {
    pub relation: Relation,
    pub columns: Vec<Column>,
    /// For rewrites that add columns.
    pub ids: ColumnIds,
}
