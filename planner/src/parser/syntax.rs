//! The syntax of statements. Their queries, expressions and types are `sqlparser`'s trees.

use sqlparser::ast::{Expr, Ident, ObjectName, Query, TableWithJoins};

use super::ddl::syntax::Ddl;
use crate::statement::Action;

pub enum Syntax {
    Query(Box<Query>),
    Insert(Insert),
    Update(Box<Matching>, Vec<(Ident, Expr)>),
    Delete(Box<Matching>),
    Ddl(Box<Ddl>),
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
