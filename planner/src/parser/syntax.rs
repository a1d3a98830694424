//! The syntax of statements. Their queries, expressions and types are `sqlparser`'s trees.

use sqlparser::ast::{DataType, Expr, Ident, ObjectName, Query, SelectItem, TableWithJoins, With};

use super::Statement;
use super::ddl::syntax::Ddl;
use crate::statement::{Control, CursorOptions};

pub enum Syntax {
    Query(Box<Query>),
    Dml(Box<Dml>),
    Ddl(Box<Ddl>),
    Copy(Box<Copy>),
    Explain(Box<Syntax>),
    Declare(CursorOptions, Box<Query>),
    Prepare { name: String, types: Vec<DataType>, statement: Statement },
    Execute { name: String, arguments: Vec<Expr> },
    Control(Control),
}

/// `INSERT`, `UPDATE` or `DELETE`.
pub struct Dml {
    pub with: Option<With>,
    pub table: ObjectName,
    pub alias: Option<Ident>,
    pub change: Change,
    pub returning: Option<Returning>,
}

pub enum Change {
    Insert(Insert),
    Update(Vec<Assignment>, Matching),
    Delete(Matching),
}

pub struct Insert {
    pub columns: Vec<Ident>,
    /// `None` for `DEFAULT VALUES`.
    pub rows: Option<Box<Query>>,
    pub on_conflict: Option<OnConflict>,
}

pub struct OnConflict {
    pub target: Option<ConflictTarget>,
    /// Empty for `DO NOTHING`.
    pub assignments: Vec<Assignment>,
    pub predicate: Option<Expr>,
}

pub enum ConflictTarget {
    /// With the predicate that a partial index would have.
    Index(Vec<Expr>, Option<Box<Expr>>),
    Constraint(Ident),
}

pub enum Assignment {
    Value(Ident, Box<Expr>),
    /// `(a, b) = (SELECT ...)`.
    Subquery(Vec<Ident>, Box<Query>),
}

/// The rows that an `UPDATE` or a `DELETE` changes.
pub struct Matching {
    /// `UPDATE ... FROM` or `DELETE ... USING`.
    pub joined: Vec<TableWithJoins>,
    pub predicate: Option<Expr>,
}

pub struct Returning {
    /// What the row is called before and after the change.
    pub old: String,
    pub new: String,
    pub items: Vec<SelectItem>,
}

pub struct Copy {
    pub subject: CopySubject,
    /// The old syntax is put in terms of the new.
    pub options: Vec<(Ident, CopyValue)>,
}

pub enum CopySubject {
    FromClient(ObjectName, Vec<Ident>),
    Table(ObjectName, Vec<Ident>),
    Query(Syntax),
}

pub enum CopyValue {
    Absent,
    Text(String),
    /// `*`.
    All,
    Columns(Vec<String>),
}
