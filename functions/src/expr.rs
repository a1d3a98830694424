//! Scalar expressions, fully typed: every cast is explicit and every function is resolved.
//!
//! `C` is how an expression names a column: by a plan-wide id while it is planned, and by position
//! in the input batch when it is stored and evaluated. The serde form is part of the stored plan.

use frazil_types::{Datum, Result, SqlType, canonical_type};
use serde::{Deserialize, Serialize};

use crate::{Function, Volatility};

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
    Call {
        function: Function,
        args: Vec<Expr<C>>,
    },
    /// To the expression's type. An explicit cast cuts a long string short; any other refuses it.
    Cast {
        arg: Box<Expr<C>>,
        explicit: bool,
    },
    /// Both sides have one type, and compare by value: 1.0 = 1.00.
    Compare {
        op: Comparison,
        left: Box<Expr<C>>,
        right: Box<Expr<C>>,
    },
    /// `left op ALL (array)`, or else `ANY`.
    Quantified {
        all: bool,
        array: Box<Expr<C>>,
        left: Box<Expr<C>>,
        test: Test,
    },
    IsNull(Box<Expr<C>>),
    Not(Box<Expr<C>>),
    // In the rest, a later operand raises no error for a row that an earlier one has decided.
    And(Vec<Expr<C>>),
    Or(Vec<Expr<C>>),
    Coalesce(Vec<Expr<C>>),
    Case {
        branches: Vec<(Expr<C>, Expr<C>)>,
        otherwise: Box<Expr<C>>,
    },
    /// The greatest, or least, operand that is not NULL. All have the expression's type.
    Extreme {
        greatest: bool,
        args: Vec<Expr<C>>,
    },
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

impl Comparison {
    /// As SQL writes it.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Eq => "=",
            Self::NotEq => "<>",
            Self::Lt => "<",
            Self::LtEq => "<=",
            Self::Gt => ">",
            Self::GtEq => ">=",
            Self::Distinct => "IS DISTINCT FROM",
            Self::NotDistinct => "IS NOT DISTINCT FROM",
        }
    }
}

/// What [`ExprKind::Quantified`] asks of its left side and each element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Test {
    /// The two have one type.
    Compare(Comparison),
    /// The two are its arguments. With true, its result is negated.
    Function(Function, bool),
}

/// The operands of an `ExprKind`, in the order that they are evaluated, shared or mutable.
macro_rules! operands {
    ($kind:expr, $iter:ident, $unbox:ident) => {
        match $kind {
            ExprKind::Column(_) | ExprKind::Literal(_) | ExprKind::Parameter(_) => Vec::new(),
            ExprKind::Cast { arg, .. }
            | ExprKind::IsNull(arg)
            | ExprKind::Not(arg)
            | ExprKind::Canonical(arg) => vec![arg.$unbox()],
            ExprKind::Compare { left, right, .. } => vec![left.$unbox(), right.$unbox()],
            ExprKind::Quantified { left, array, .. } => vec![left.$unbox(), array.$unbox()],
            ExprKind::Call { args, .. }
            | ExprKind::And(args)
            | ExprKind::Or(args)
            | ExprKind::Coalesce(args)
            | ExprKind::Extreme { args, .. } => args.$iter().collect(),
            ExprKind::Case { branches, otherwise } => {
                let branches = branches.$iter().flat_map(|(when, then)| [when, then]);
                branches.chain([otherwise.$unbox()]).collect()
            }
        }
    };
}

impl<C> Expr<C> {
    pub fn column(column: C, ty: SqlType) -> Self {
        Self { kind: ExprKind::Column(column), ty }
    }

    pub fn literal(value: Datum, ty: SqlType) -> Self {
        Self { kind: ExprKind::Literal(value), ty }
    }

    pub fn boolean(value: bool) -> Self {
        Self::literal(Datum::Bool(value), SqlType::Bool)
    }

    pub fn call(function: Function, args: Vec<Self>) -> Self {
        let types: Vec<_> = args.iter().map(|arg| arg.ty.clone()).collect();
        Self { kind: ExprKind::Call { function, args }, ty: function.result_type(&types) }
    }

    pub fn cast(self, ty: SqlType, explicit: bool) -> Self {
        if self.ty == ty {
            return self;
        }
        Self { kind: ExprKind::Cast { arg: Box::new(self), explicit }, ty }
    }

    pub fn compare(op: Comparison, left: Self, right: Self) -> Self {
        Self::predicate(ExprKind::Compare { op, left: Box::new(left), right: Box::new(right) })
    }

    /// True if there are no operands.
    pub fn and(operands: Vec<Self>) -> Self {
        let operands = operands.into_iter().flat_map(Self::into_conjuncts).collect();
        Self::connect(operands, true, ExprKind::And)
    }

    /// False if there are no operands.
    pub fn or(operands: Vec<Self>) -> Self {
        let operands = operands.into_iter().flat_map(|operand| match operand.kind {
            ExprKind::Or(nested) => nested,
            _ => vec![operand],
        });
        Self::connect(operands.collect(), false, ExprKind::Or)
    }

    fn connect(mut operands: Vec<Self>, empty: bool, kind: fn(Vec<Self>) -> ExprKind<C>) -> Self {
        match operands.len() {
            0 | 1 => operands.pop().unwrap_or_else(|| Self::boolean(empty)),
            _ => Self::predicate(kind(operands)),
        }
    }

    pub fn is_null(self) -> Self {
        Self::predicate(ExprKind::IsNull(Box::new(self)))
    }

    /// `NOT self`.
    pub fn negated(self) -> Self {
        match self.kind {
            ExprKind::Not(operand) => *operand,
            _ => Self::predicate(ExprKind::Not(Box::new(self))),
        }
    }

    fn predicate(kind: ExprKind<C>) -> Self {
        Self { kind, ty: SqlType::Bool }
    }

    /// Wraps in [`ExprKind::Canonical`], if equal values of this type can differ in Arrow.
    pub fn canonical(self) -> Self {
        match canonical_type(&self.ty) {
            Some(ty) => Self { kind: ExprKind::Canonical(Box::new(self)), ty },
            None => self,
        }
    }

    pub fn as_column(&self) -> Option<&C> {
        match &self.kind {
            ExprKind::Column(column) => Some(column),
            _ => None,
        }
    }

    /// The predicates that must all be true for this one to be, left to right.
    pub fn into_conjuncts(self) -> Vec<Self> {
        match self.kind {
            ExprKind::And(args) => args.into_iter().flat_map(Self::into_conjuncts).collect(),
            ExprKind::Literal(Datum::Bool(true)) => Vec::new(),
            _ => vec![self],
        }
    }

    pub fn children(&self) -> Vec<&Self> {
        operands!(&self.kind, iter, as_ref)
    }

    pub fn children_mut(&mut self) -> Vec<&mut Self> {
        operands!(&mut self.kind, iter_mut, as_mut)
    }

    pub fn visit_columns(&self, visit: &mut impl FnMut(&C)) {
        match &self.kind {
            ExprKind::Column(column) => visit(column),
            _ => self.children().into_iter().for_each(|child| child.visit_columns(visit)),
        }
    }

    /// A copy in which `replace` has put an expression in the place of each column.
    pub fn map_columns<D>(
        &self,
        replace: &mut impl FnMut(&C, &SqlType) -> Result<Expr<D>>,
    ) -> Result<Expr<D>> {
        let mut map = |expr: &Self| expr.map_columns(replace);
        let kind = match &self.kind {
            ExprKind::Column(column) => return replace(column, &self.ty),
            ExprKind::Literal(value) => ExprKind::Literal(value.clone()),
            ExprKind::Parameter(index) => ExprKind::Parameter(*index),
            ExprKind::Call { function, args } => {
                ExprKind::Call { function: *function, args: map_all(args, map)? }
            }
            ExprKind::Cast { arg, explicit } => {
                ExprKind::Cast { arg: map(arg)?.into(), explicit: *explicit }
            }
            ExprKind::Compare { op, left, right } => {
                ExprKind::Compare { op: *op, left: map(left)?.into(), right: map(right)?.into() }
            }
            ExprKind::Quantified { all, array, left, test } => ExprKind::Quantified {
                all: *all,
                left: map(left)?.into(),
                array: map(array)?.into(),
                test: *test,
            },
            ExprKind::IsNull(arg) => ExprKind::IsNull(map(arg)?.into()),
            ExprKind::Not(arg) => ExprKind::Not(map(arg)?.into()),
            ExprKind::And(args) => ExprKind::And(map_all(args, map)?),
            ExprKind::Or(args) => ExprKind::Or(map_all(args, map)?),
            ExprKind::Coalesce(args) => ExprKind::Coalesce(map_all(args, map)?),
            ExprKind::Case { branches, otherwise } => ExprKind::Case {
                branches: map_all(branches, |(when, then)| Ok((map(when)?, map(then)?)))?,
                otherwise: map(otherwise)?.into(),
            },
            ExprKind::Extreme { greatest, args } => {
                ExprKind::Extreme { greatest: *greatest, args: map_all(args, map)? }
            }
            ExprKind::Canonical(arg) => ExprKind::Canonical(map(arg)?.into()),
        };
        Ok(Expr { kind, ty: self.ty.clone() })
    }

    /// That of the most volatile part. A parameter is stable: it is fixed for one statement.
    pub fn volatility(&self) -> Volatility {
        let own = match &self.kind {
            ExprKind::Parameter(_) => Volatility::Stable,
            ExprKind::Call { function, .. }
            | ExprKind::Quantified { test: Test::Function(function, _), .. } => {
                function.volatility()
            }
            ExprKind::Cast { arg, .. } if is_zoned(&arg.ty) || is_zoned(&self.ty) => {
                Volatility::Zoned
            }
            _ => Volatility::Immutable,
        };
        self.children().into_iter().map(Self::volatility).fold(own, Ord::max)
    }

    /// False only if no row can raise an error, so that it is harmless to evaluate on any row.
    pub fn can_fail(&self) -> bool {
        let own = match &self.kind {
            ExprKind::Call { function, args } => {
                function.can_fail() && !is_made_safe(function, args)
            }
            ExprKind::Quantified { test: Test::Function(function, _), .. } => function.can_fail(),
            ExprKind::Cast { arg, .. } => !is_widening(&arg.ty, &self.ty),
            _ => false,
        };
        own || self.children().into_iter().any(Self::can_fail)
    }
}

/// Whether a literal rules out all errors of a function: a pattern that does not end with an escape,
/// or a divisor that is neither zero nor the one that can overflow.
fn is_made_safe<C>(function: &Function, args: &[Expr<C>]) -> bool {
    let [_, Expr { kind: ExprKind::Literal(second), .. }] = args else { return false };
    let is_integer = |ty: &SqlType| matches!(ty, SqlType::Int2 | SqlType::Int4 | SqlType::Int8);
    match (function.name(), second) {
        ("~~" | "~~*" | "!~~" | "!~~*", Datum::Text(pattern)) => !pattern.ends_with('\\'),
        ("/" | "%" | "mod", Datum::Int2(1..) | Datum::Int4(1..) | Datum::Int8(1..)) => {
            function.params().iter().all(is_integer)
        }
        _ => false,
    }
}

fn map_all<T, U>(items: &[T], map: impl FnMut(&T) -> Result<U>) -> Result<Vec<U>> {
    items.iter().map(map).collect()
}

/// Whether a cast to or from the type may read the time zone.
fn is_zoned(ty: &SqlType) -> bool {
    match ty {
        SqlType::Struct(fields) => fields.iter().any(|field| is_zoned(&field.ty)),
        SqlType::Map(parts) => parts.iter().any(is_zoned),
        _ => *ty.unrounded() == SqlType::TimestampTz || ty.element().is_some_and(is_zoned),
    }
}

/// Whether every value of one type has a value of the other.
fn is_widening(from: &SqlType, to: &SqlType) -> bool {
    use SqlType::{Float4, Float8, Int2, Int4, Int8, Numeric, Text, Varchar};
    from.unrounded() == to
        || matches!(
            (from, to),
            (Int2, Int4 | Int8)
                | (Int4, Int8)
                | (Int2 | Int4 | Int8, Float4 | Float8 | Numeric(None))
                | (Float4, Float8)
                | (Numeric(_), Numeric(None))
                | (Text | Varchar(_), Text | Varchar(None))
        )
}
