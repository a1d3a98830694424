//! Which casts exist, where each may be applied unasked, and the casts themselves, a column at a
//! time. Both follow Postgres's `pg_cast`, plus the casts to and from text that every type has.

mod numbers;
pub(crate) mod rows;
mod strings;
mod times;
mod values;

use arrow::array::ArrayRef;

use self::values::{Caster, to_values};
use crate::{Datum, Error, Failures, RegKind, Result, SqlState, SqlType, TimeZone};

/// How much it takes for a cast to be applied: any use, storing the value, or asking for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Coercion {
    Implicit,
    Assignment,
    Explicit,
}

/// The weakest context in which `from` is cast to `to`, or `None` if there is no such cast.
pub fn coercion(from: &SqlType, to: &SqlType) -> Option<Coercion> {
    use Coercion::{Assignment, Explicit, Implicit};
    use RegKind::{Class, Oper, Operator, Proc, Procedure};
    use SqlType::*;
    let (from, to) = (from.unrounded(), to.unrounded());
    if let (Some((from_family, from_rank)), Some((to_family, to_rank))) = (rank(from), rank(to))
        && from_family == to_family
    {
        return Some(if from_rank <= to_rank { Implicit } else { Assignment });
    }
    match (from, to) {
        _ if from == to => Some(Implicit),
        (_, Pseudo(_)) => None,
        (Array(_) | Int2Vector | OidVector, Array(to)) => coercion(from.element()?, to),
        (Struct(from), Struct(to)) if from.len() == to.len() => {
            strongest(from.iter().zip(to.iter()).map(|(from, to)| (&from.ty, &to.ty)))
        }
        (Map(from), Map(to)) => strongest(from.iter().zip(to.iter())),
        (Text | Varchar(_) | Char(_), Text | Varchar(_) | Char(_) | Name)
        | (Name | InternalChar, Text)
        | (Text | Varchar(_), Reg(Class))
        | (Int2 | Int4 | Int8 | Oid, Oid | Reg(_))
        | (Reg(_), Oid)
        | (Reg(Proc | Procedure), Reg(Proc | Procedure))
        | (Reg(Oper | Operator), Reg(Oper | Operator))
        | (Time, Interval) => Some(Implicit),
        (_, Text | Varchar(_) | Char(_) | Name)
        | (Text | Varchar(_) | Char(_), InternalChar)
        | (Oid | Reg(_), Int4 | Int8)
        | (Timestamp | TimestampTz | Interval, Time)
        | (Json | Jsonb, Json | Jsonb) => Some(Assignment),
        (Text | Varchar(_) | Char(_) | Name, _)
        | (Bool | InternalChar, Int4)
        | (Int4, Bool | InternalChar)
        | (Int2 | Int4 | Int8, Bytea)
        | (Bytea, Int2 | Int4 | Int8)
        | (Jsonb, Bool | Int2 | Int4 | Int8 | Numeric(_) | Float4 | Float8) => Some(Explicit),
        _ => None,
    }
}

/// What it takes to cast every one of a value's parts.
fn strongest<'a>(mut parts: impl Iterator<Item = (&'a SqlType, &'a SqlType)>) -> Option<Coercion> {
    parts.try_fold(Coercion::Implicit, |most, (from, to)| Some(most.max(coercion(from, to)?)))
}

/// Types that can all be cast to one another: implicitly upwards, and on assignment downwards.
#[derive(PartialEq)]
enum Family {
    Number,
    Time,
}

fn rank(ty: &SqlType) -> Option<(Family, u8)> {
    Some(match ty {
        SqlType::Int2 => (Family::Number, 0),
        SqlType::Int4 => (Family::Number, 1),
        SqlType::Int8 => (Family::Number, 2),
        SqlType::Numeric(_) => (Family::Number, 3),
        SqlType::Float4 => (Family::Number, 4),
        SqlType::Float8 => (Family::Number, 5),
        SqlType::Date => (Family::Time, 0),
        SqlType::Timestamp => (Family::Time, 1),
        SqlType::TimestampTz => (Family::Time, 2),
        _ => return None,
    })
}

/// Casts a column. Only an `explicit` cast cuts text to the length of a `varchar` or a `char`.
pub fn cast(
    array: &ArrayRef,
    from: &SqlType,
    to: &SqlType,
    explicit: bool,
    zone: &TimeZone,
    failures: &mut Failures,
) -> Result<ArrayRef> {
    use SqlType::*;
    let is_number =
        |ty| matches!(ty, &(Bool | Int2 | Int4 | Int8 | Numeric(_) | Float4 | Float8 | Bytea));
    match (from, to) {
        _ if from == to => Ok(array.clone()),
        _ if coercion(from, to).is_none() => {
            let message = format!("cannot cast type {} to {}", from.base(), to.base());
            Err(Error::new(SqlState::CannotCoerce, message))
        }
        (Rounded(from, _), _) => cast(array, from, to, explicit, zone, failures),
        (_, Rounded(whole, digits)) => {
            let exact = cast(array, from, whole, explicit, zone, failures)?;
            to_values(&exact, to, failures, |row| {
                Datum::from_array(&exact, row, whole)?.round_seconds(*digits)
            })
        }
        (_, Text | Varchar(_) | Char(_) | Name) => {
            strings::fit(strings::to_text(array, from, to, zone, failures)?, to, explicit, failures)
        }
        (Text | Varchar(_) | Char(_) | Name, Array(_)) if explicit && *to != to.base() => {
            let whole = strings::parse(array, &to.base(), zone, failures)?;
            cast(&whole, &to.base(), to, explicit, zone, failures)
        }
        (Text | Varchar(_) | Char(_) | Name, _) => strings::parse(array, to, zone, failures),
        (Date | Timestamp | TimestampTz, Date | Timestamp | TimestampTz) => {
            times::cast(array, from, to, zone, failures)
        }
        _ if is_number(from) && is_number(to) => numbers::cast(array, from, to, failures),
        // A cell does not depend on the modifiers within its type.
        _ if from.base() == *to => Ok(array.clone()),
        _ => to_values(array, to, failures, |row| {
            Caster { explicit, zone }.convert(Datum::from_array(array, row, from)?, from, to)
        }),
    }
}

impl Datum {
    /// Casts one value, as [`cast`] does a column.
    pub fn cast(
        self,
        from: &SqlType,
        to: &SqlType,
        explicit: bool,
        zone: &TimeZone,
    ) -> Result<Self> {
        Caster { explicit, zone }.one(self, from, to)
    }
}
