//! Which casts exist, where each may be applied unasked, and the casts themselves, a column at a
//! time. Both follow Postgres's `pg_cast`, plus the casts to and from text that every type has.

mod numbers;
pub(crate) mod rows;
mod strings;
mod times;

use arrow::array::ArrayRef;

use crate::{Error, Failures, Result, SqlState, SqlType, TimeZone};

/// How much it takes for a cast to be applied: any use, storing the value, or asking for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Coercion {
    Implicit,
    Assignment,
    Explicit,
}

/// The weakest context in which `from` is cast to `to`, or `None` if there is no such cast.
pub fn coercion(from: &SqlType, to: &SqlType) -> Option<Coercion> {
    use SqlType::{Bool, Bytea, Int2, Int4, Int8, Text, Varchar};
    if let (Some((from_family, from_rank)), Some((to_family, to_rank))) = (rank(from), rank(to))
        && from_family == to_family
    {
        return Some(if from_rank <= to_rank { Coercion::Implicit } else { Coercion::Assignment });
    }
    match (from, to) {
        _ if from == to => Some(Coercion::Implicit),
        (Text | Varchar(_), Text | Varchar(_)) => Some(Coercion::Implicit),
        (_, Text | Varchar(_)) => Some(Coercion::Assignment),
        (Text | Varchar(_), _)
        | (Bool, Int4)
        | (Int4, Bool)
        | (Int2 | Int4 | Int8, Bytea)
        | (Bytea, Int2 | Int4 | Int8) => Some(Coercion::Explicit),
        _ => None,
    }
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

/// Casts a column. Only an `explicit` cast cuts text to the length of a `varchar`.
pub fn cast(
    array: &ArrayRef,
    from: &SqlType,
    to: &SqlType,
    explicit: bool,
    zone: &TimeZone,
    failures: &mut Failures,
) -> Result<ArrayRef> {
    use SqlType::{Date, Text, Timestamp, TimestampTz, Varchar};
    match (from, to) {
        _ if from == to => Ok(array.clone()),
        _ if coercion(from, to).is_none() => {
            let message = format!("cannot cast type {} to {}", from.base(), to.base());
            Err(Error::new(SqlState::CannotCoerce, message))
        }
        (_, Text | Varchar(None)) => strings::to_text(array, from, zone, failures),
        (_, Varchar(Some(length))) => {
            let text = strings::to_text(array, from, zone, failures)?;
            strings::to_varchar(&text, *length, explicit, failures)
        }
        (Text | Varchar(_), _) => strings::parse(array, to, zone, failures),
        (Date | Timestamp | TimestampTz, _) => times::cast(array, from, to, zone, failures),
        _ => numbers::cast(array, from, to, failures),
    }
}
