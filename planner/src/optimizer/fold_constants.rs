//! Replaces an expression of literals by its value.
//!
//! One that fails is left as it is, so that `CASE WHEN x THEN 1 / 0 END` is an error only for a row
//! that gets there.

use frazil_functions::{Environment, ExprKind, Volatility};
use frazil_types::{Datum, MICROS_PER_DAY, SqlType, TimeZone};

use super::scalars::{by_position, is_trivial};
use crate::relation::{Relation, Scalar};

/// What depends on the time zone is folded only if `time_zone` is given.
pub fn fold_constants(relation: &mut Relation, time_zone: Option<&TimeZone>) {
    let folder = Folder {
        environment: Environment::new(time_zone.cloned().unwrap_or_else(TimeZone::utc)),
        most_volatile: if time_zone.is_some() { Volatility::Zoned } else { Volatility::Immutable },
    };
    folder.relation(relation);
}

/// For `day < DATE '2024-01-01' + INTERVAL '1 year'`, whose right side is a timestamp. To cast each
/// date could fail, and that would keep the test above every join.
fn compare_as_dates(operand: &mut Scalar, constant: &mut Scalar) {
    if let (ExprKind::Cast { arg, .. }, &ExprKind::Literal(Datum::Timestamp(time))) =
        (&operand.kind, &constant.kind)
        && (&arg.ty, &operand.ty) == (&SqlType::Date, &SqlType::Timestamp)
        && time % MICROS_PER_DAY == 0
        && let Ok(day) = i32::try_from(time / MICROS_PER_DAY)
    {
        (*operand, *constant) = ((**arg).clone(), Scalar::literal(Datum::Date(day), SqlType::Date));
    }
}

struct Folder {
    environment: Environment,
    most_volatile: Volatility,
}

impl Folder {
    fn relation(&self, relation: &mut Relation) {
        // Their cells are evaluated only once in any case.
        if matches!(relation, Relation::Values { .. }) {
            return;
        }
        relation.scalars_mut().into_iter().for_each(|scalar| self.scalar(scalar));
        relation.inputs_mut().into_iter().for_each(|input| self.relation(input));
    }

    fn scalar(&self, scalar: &mut Scalar) {
        if is_trivial(scalar) {
            return;
        }
        scalar.children_mut().into_iter().for_each(|child| self.scalar(child));
        if let Some(value) = self.value(scalar) {
            scalar.kind = ExprKind::Literal(value);
        } else if let ExprKind::Compare { left, right, .. } = &mut scalar.kind {
            compare_as_dates(left, right);
            compare_as_dates(right, left);
        }
    }

    fn value(&self, scalar: &Scalar) -> Option<Datum> {
        let is = |arg: &Scalar, truth| arg.kind == ExprKind::Literal(Datum::Bool(truth));
        match &scalar.kind {
            ExprKind::And(args) if args.iter().any(|arg| is(arg, false)) => {
                return Some(Datum::Bool(false));
            }
            ExprKind::Or(args) if args.iter().any(|arg| is(arg, true)) => {
                return Some(Datum::Bool(true));
            }
            _ => {}
        }
        let constant = scalar.children().iter().all(|c| matches!(c.kind, ExprKind::Literal(_)));
        if !constant || scalar.volatility() > self.most_volatile {
            return None;
        }
        by_position(scalar, &[]).ok()?.evaluate_constant(&self.environment).ok()
    }
}
