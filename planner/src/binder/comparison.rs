//! Comparisons, and the constructs made of them: `BETWEEN`, `IN` and `NULLIF`.
//!
//! Both sides of a comparison have one type. Postgres's operator decides what the answer is; among
//! the types that give that answer, the one that leaves a column uncast is taken. So
//! `price > 5` compares `numeric(10,2)` values, and `small_id = 7` can still use a key.

use frazil_functions::{Comparison, ExprKind};
use frazil_types::{Datum, Precision, Result, SqlType};

use super::Binder;
use super::operand::{Operand, common_type, convert, literal_as, null};
use super::overloads::Callee;
use super::scope::Clause;
use crate::relation::{Relation, Scalar};

/// How many items of an `IN` list repay building a hash table.
const LONG_LIST: usize = 100;

impl Binder<'_> {
    pub(super) fn compare(
        &mut self,
        op: Comparison,
        left: Operand,
        right: Operand,
    ) -> Result<Scalar> {
        let wide = comparison_type(op, left.ty(), right.ty())?;
        let (left, right) = (self.resolve(left, &wide)?, self.resolve(right, &wide)?);
        let ty = cheaper_type(&left, &right)
            .filter(|_| !matches!(wide, SqlType::Char(_)) || left.ty == right.ty)
            .unwrap_or(wide);
        Ok(Scalar::compare(op, convert(left, &ty, false), convert(right, &ty, false)))
    }

    pub(super) fn between(
        &mut self,
        value: Operand,
        low: Operand,
        high: Operand,
    ) -> Result<Scalar> {
        let value = self.share(value)?;
        let mut bounds = Vec::new();
        for (op, bound) in [(Comparison::GtEq, low), (Comparison::LtEq, high)] {
            let value = self.reuse(&value)?;
            bounds.push(self.compare(op, value, bound)?);
        }
        Ok(Scalar::and(bounds))
    }

    /// `BETWEEN` with its bounds in either order.
    pub(super) fn between_symmetric(
        &mut self,
        value: Operand,
        one: Operand,
        other: Operand,
    ) -> Result<Scalar> {
        let (value, one, other) = (self.share(value)?, self.share(one)?, self.share(other)?);
        let mut tests = Vec::new();
        for (low, high) in [(&one, &other), (&other, &one)] {
            let (value, low, high) = (self.reuse(&value)?, self.reuse(low)?, self.reuse(high)?);
            tests.push(self.between(value, low, high)?);
        }
        Ok(Scalar::or(tests))
    }

    /// `value IN (items)`. Several constants first take one type with `value`, if there is one.
    pub(super) fn in_list(&mut self, value: Operand, items: Vec<Operand>) -> Result<Scalar> {
        let value = self.share(value)?;
        let constants = items.iter().filter(|item| is_constant(item));
        let types = [&value].into_iter().chain(constants.clone()).map(Operand::ty);
        let common = common_type("IN", types).ok().filter(|_| constants.count() > 1);
        let mut tests = Vec::with_capacity(items.len());
        for item in items {
            let item = match &common {
                Some(ty) if is_constant(&item) => self.coerce(item, ty)?.into(),
                _ => item,
            };
            let value = self.reuse(&value)?;
            tests.push(self.compare(Comparison::Eq, value, item)?);
        }
        match self.join_with_list(&tests)? {
            Some(found) => Ok(found),
            None => Ok(Scalar::or(tests)),
        }
    }

    /// Tests a long list of literals by one hash join, where `OR` would scan the column for each.
    /// A view cannot keep such a join, and an operand that can fail must stay behind its guards.
    fn join_with_list(&mut self, tests: &[Scalar]) -> Result<Option<Scalar>> {
        let in_filter = self.level.clause == Clause::Other("WHERE") && self.defining.is_none();
        if !in_filter || tests.len() < LONG_LIST {
            return Ok(None);
        }
        let (value, mut rows) = (tests[0].children()[0], Vec::with_capacity(tests.len()));
        for test in tests {
            match test.children()[..] {
                [left, item] if left == value && matches!(item.kind, ExprKind::Literal(_)) => {
                    rows.push(vec![item.clone()]);
                }
                _ => return Ok(None),
            }
        }
        if value.can_fail() {
            return Ok(None);
        }
        let item = self.ids.fresh(value.ty.clone());
        let on = Scalar::compare(Comparison::Eq, value.clone(), item.scalar());
        self.mark(Relation::Values { fields: vec![item], rows }, on).map(Some)
    }

    pub(super) fn null_if(&mut self, value: Operand, other: Operand) -> Result<Scalar> {
        // The result has the type in which the `=` operator takes its left side.
        let wide = operator_type(value.ty(), other.ty()).unwrap_or(SqlType::Text);
        let ty = match value.ty() {
            Some(own)
                if matches!(
                    own.unrounded(),
                    SqlType::Name | SqlType::Float4 | SqlType::Date | SqlType::Timestamp
                ) =>
            {
                own.clone()
            }
            Some(own) if own.base() == wide || is_integer(&wide) => own.clone(),
            _ => wide,
        };
        let value = self.share(value)?;
        let tested = self.reuse(&value)?;
        let branches = vec![(self.compare(Comparison::Eq, tested, other)?, null(&ty))];
        let otherwise = Box::new(self.coerce(value, &ty)?);
        Ok(Scalar { kind: ExprKind::Case { branches, otherwise }, ty })
    }
}

fn is_constant(operand: &Operand) -> bool {
    let mut reads_column = false;
    if let Some(scalar) = operand.scalar() {
        scalar.visit_columns(&mut |_| reads_column = true);
    }
    !reads_column
}

fn is_integer(ty: &SqlType) -> bool {
    matches!(ty, SqlType::Int2 | SqlType::Int4 | SqlType::Int8)
}

fn symbol(op: Comparison) -> &'static str {
    match op {
        Comparison::Eq | Comparison::Distinct | Comparison::NotDistinct => "=",
        Comparison::NotEq => "<>",
        Comparison::Lt => "<",
        Comparison::LtEq => "<=",
        Comparison::Gt => ">",
        Comparison::GtEq => ">=",
    }
}

/// The type in which Postgres compares the two. `None` stands for an unknown.
pub(super) fn comparison_type(
    op: Comparison,
    left: Option<&SqlType>,
    right: Option<&SqlType>,
) -> Result<SqlType> {
    operator_type(left, right).ok_or_else(|| {
        let operands = [left, right].map(|ty| ty.map_or(Operand::Null, |ty| null(ty).into()));
        Callee::Operator(symbol(op)).undefined(&operands)
    })
}

fn operator_type(left: Option<&SqlType>, right: Option<&SqlType>) -> Option<SqlType> {
    use SqlType::{Char, Float4, Float8, InternalChar, Interval, Oid, Reg, Text, Time, Varchar};
    let (Some(left), Some(right)) = (left.or(right), right.or(left)) else {
        return Some(Text);
    };
    let is_string = |ty: &SqlType| ty.category() == 'S' || *ty == InternalChar;
    let ty = match (left.base(), right.base()) {
        (Varchar(_), Varchar(_)) => Text,
        (Reg(_), Reg(_)) => Oid,
        (left, right) if left == right => left,
        (Char(_), Varchar(_)) | (Varchar(_), Char(_)) => Char(None),
        (left, right) if is_string(&left) && is_string(&right) => Text,
        (Time, Interval) | (Interval, Time) => Interval,
        // No cast is made to bring two arrays' elements together.
        (left, right) if left.element() != right.element() && !is_rows(&left) => return None,
        (left, right) => {
            match common_type("comparison", [Some(&left), Some(&right)].into_iter()).ok()? {
                Float4 => Float8,
                Reg(_) => Oid,
                ty => ty,
            }
        }
    };
    ty.has_equality().then_some(ty)
}

fn is_rows(array: &SqlType) -> bool {
    matches!(array.element(), Some(SqlType::Struct(_)))
}

/// A type that holds both sides exactly, and is cheaper than [`operator_type`].
fn cheaper_type(left: &Scalar, right: &Scalar) -> Option<SqlType> {
    if left.ty == right.ty {
        return Some(left.ty.clone());
    }
    for (kept, other) in [(left, right), (right, left)] {
        let fits = match (&kept.kind, &other.kind) {
            (ExprKind::Literal(_), _) => false,
            (_, ExprKind::Literal(_)) => literal_as(other, &kept.ty).is_some(),
            (ExprKind::Column(_), _) => matches!(
                (&kept.ty, &other.ty),
                (SqlType::Text | SqlType::Varchar(None), SqlType::Text | SqlType::Varchar(_))
            ),
            _ => false,
        };
        if fits {
            return Some(kept.ty.clone());
        }
    }
    if is_integer(&left.ty) && is_integer(&right.ty) {
        return None;
    }
    let ((left_whole, left_scale), (right_whole, right_scale)) = (digits(left)?, digits(right)?);
    let scale = left_scale.max(right_scale);
    let digits = left_whole.max(right_whole).checked_add(scale)?;
    let precision = Precision { digits, scale: scale.try_into().ok()? };
    precision.decimal128().map(|_| SqlType::Numeric(Some(precision)))
}

/// The most digits that an exact number can have before its point, and after.
fn digits(number: &Scalar) -> Option<(u16, u16)> {
    match (&number.ty, &number.kind) {
        (SqlType::Int2, _) => Some((5, 0)),
        (SqlType::Int4, _) => Some((10, 0)),
        (SqlType::Int8, _) => Some((19, 0)),
        (SqlType::Numeric(Some(precision)), _) => {
            let (digits, scale) = precision.decimal128()?;
            let scale = u16::try_from(scale).ok()?;
            Some((u16::from(digits) - scale, scale))
        }
        (SqlType::Numeric(None), ExprKind::Literal(Datum::Numeric(value))) => {
            let (unscaled, scale) = value.as_small()?;
            let digits = unscaled.unsigned_abs().checked_ilog10().unwrap_or(0) as u16 + 1;
            Some((digits.saturating_sub(scale), scale))
        }
        _ => None,
    }
}
