//! Scalar expressions, fully typed: every cast is explicit and every function is resolved.
//!
//! `C` is how an expression names a column: by a plan-wide id while it is planned, and by position
//! in the input batch when it is stored and evaluated. The serde form is part of the stored plan.

use frazil_types::{Datum, SqlType};
use serde::{Deserialize, Serialize};

use crate::Function;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Expr<C = usize> {
    pub kind: ExprKind<C>,
    #[serde(rename = "type")]
    pub ty: SqlType,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExprKind<C> {
    Column(C),
    Literal(Datum),
    /// `$1` is 0.
    Parameter(usize),
    /// A function or an operator. Each argument has exactly the type that it declares.
    Call { function: Function, args: Vec<Expr<C>> },
    /// To the expression's type. An explicit cast cuts a long string short; any other refuses it.
    Cast { arg: Box<Expr<C>>, explicit: bool },
    /// Both sides have one type, and compare by value: 1.0 = 1.00.
    Compare { op: Comparison, left: Box<Expr<C>>, right: Box<Expr<C>> },
    IsNull(Box<Expr<C>>),
    Not(Box<Expr<C>>),
    // In the rest, a later operand raises no error for a row that an earlier one has decided.
    And(Vec<Expr<C>>),
    Or(Vec<Expr<C>>),
    Coalesce(Vec<Expr<C>>),
    Case { branches: Vec<(Expr<C>, Expr<C>)>, otherwise: Box<Expr<C>> },
    /// The greatest, or least, operand that is not NULL. All have the expression's type.
    Extreme { greatest: bool, args: Vec<Expr<C>> },
    /// A stand-in for the argument that Arrow groups, joins and sorts as Postgres does the value.
    Canonical(Box<Expr<C>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Comparison {
    Eq,
    NotEq,
    Lt,
    LtEq,
    Gt,
    GtEq,
    Distinct,
    NotDistinct,
}
