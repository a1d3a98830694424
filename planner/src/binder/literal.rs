//! Literals: numbers, strings read as some type, and `INTERVAL '...' field`.

use frazil_types::datetime::{MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE};
use frazil_types::{Datum, Dimension, Error, Interval, Numeric, Result, SqlType};
use sqlparser::ast::{self, DateTimeField, Value, ValueWithSpan};

use super::expr::{built_in, empty_array};
use super::operand::{self, Operand, look_up, names_objects};
use super::{Binder, foreign_syntax, refuse};
use crate::parser::{Locate, unexpected};
use crate::relation::Scalar;

/// The first of `integer`, `bigint` and `numeric` that holds it.
pub(super) fn number(text: &str) -> Result<Scalar> {
    Ok(if let Ok(value) = text.parse() {
        Scalar::literal(Datum::Int4(value), SqlType::Int4)
    } else if let Ok(value) = text.parse() {
        Scalar::literal(Datum::Int8(value), SqlType::Int8)
    } else {
        Scalar::literal(Datum::Numeric(Numeric::parse(text)?), SqlType::NUMERIC)
    })
}

pub(super) fn string(value: &ValueWithSpan) -> Result<&str> {
    match &value.value {
        Value::SingleQuotedString(text) => Ok(text),
        other => Err(unexpected(other).near(value.span)),
    }
}

pub(super) fn interval(written: &ast::Interval) -> Result<Scalar> {
    let ast::Interval {
        value,
        leading_field,
        leading_precision,
        last_field,
        fractional_seconds_precision,
    } = written;
    let has_precision = leading_precision.is_some() || fractional_seconds_precision.is_some();
    refuse(&[(has_precision, "a precision on an INTERVAL literal")])?;
    let ast::Expr::Value(value) = &**value else { return Err(foreign_syntax()) };
    let text = string(value)?;
    let interval = match (leading_field, last_field) {
        (None, None) => Interval::parse(text),
        (None, Some(_)) => Err(unexpected("TO")),
        (Some(first), last) => interval_with_fields(text, first, last.as_ref()),
    };
    Ok(Scalar::literal(Datum::Interval(interval.near(value.span)?), SqlType::Interval))
}

/// The last field is the unit of a number that has none, and all that is finer is dropped.
fn interval_with_fields(
    text: &str,
    first: &DateTimeField,
    last: Option<&DateTimeField>,
) -> Result<Interval> {
    use DateTimeField::{Day, Hour, Minute, Month, Second, Year};
    let unit = match (first, last) {
        (unit, None)
        | (Year, Some(unit @ Month))
        | (Day, Some(unit @ Hour))
        | (Day | Hour, Some(unit @ Minute))
        | (Day | Hour | Minute, Some(unit @ Second)) => unit,
        (_, Some(other)) => return Err(unexpected(other)),
    };
    let mut words: Vec<_> = text.split_whitespace().map(str::to_owned).collect();
    let is_number = |word: &str| word.parse::<f64>().is_ok_and(f64::is_finite);
    match words.as_mut_slice() {
        [.., days, hours] if *unit == Hour && is_number(days) && is_number(hours) => {
            *days += " day";
            *hours += " hour";
        }
        [.., word] if is_number(word) => *word += &format!(" {unit}"),
        [.., word] if (first, unit) == (&Minute, &Second) && word.matches(':').count() == 1 => {
            word.insert_str(usize::from(word.starts_with(['+', '-'])), "0:");
        }
        _ => {}
    }
    let whole @ Interval { months, days, micros } = Interval::parse(&words.join(" "))?;
    Ok(match unit {
        _ if !whole.is_finite() => whole,
        Year => Interval { months: months - months % 12, days: 0, micros: 0 },
        Month => Interval { months, days: 0, micros: 0 },
        Day => Interval { months, days, micros: 0 },
        Hour => Interval { months, days, micros: micros - micros % MICROS_PER_HOUR },
        Minute => Interval { months, days, micros: micros - micros % MICROS_PER_MINUTE },
        _ => whole,
    })
}

impl Binder<'_> {
    pub(super) fn literal(&mut self, literal: &ValueWithSpan) -> Result<Operand> {
        match &literal.value {
            Value::Number(digits, _) => number(digits).map(Operand::from),
            Value::SingleQuotedString(text) => Ok(Operand::String(text.clone(), literal.span)),
            Value::Boolean(value) => Ok(Scalar::boolean(*value).into()),
            Value::Null => Ok(Operand::Null),
            Value::Placeholder(placeholder) => self.parameter(placeholder),
            _ => Err(foreign_syntax()),
        }
    }

    /// Reads a string by the input function of a type.
    pub(super) fn read_literal(&self, text: &str, ty: SqlType) -> Result<Scalar> {
        if names_objects(&ty) {
            return self.read_names(text, ty);
        }
        let relative = match ty.category() {
            'D' => self.relative_time(text.trim(), &ty)?,
            _ => None,
        };
        let value = relative.map_or_else(|| Datum::parse(text, &ty, self.context.time_zone), Ok)?;
        Ok(Scalar::literal(value, ty))
    }

    /// Reads the name of an object, or a list of names. They are looked up when the query runs.
    fn read_names(&self, text: &str, ty: SqlType) -> Result<Scalar> {
        let Some(element) = ty.element() else { return look_up(operand::text(text), &ty) };
        let names = match Datum::parse(text, &SqlType::TEXT_ARRAY, self.context.time_zone)? {
            Datum::Array(names) if names.elements.is_empty() => return Ok(empty_array(ty)),
            Datum::Array(names) if matches!(names.dimensions[..], [Dimension { lower: 1, .. }]) => {
                names.elements
            }
            _ => {
                return Err(Error::unsupported(format_args!(
                    "a {ty} literal that is not a plain list"
                )));
            }
        };
        let objects =
            names.into_iter().map(|name| look_up(Scalar::literal(name, SqlType::Text), element));
        built_in("array", objects.collect::<Result<_>>()?, ty.clone())
    }

    /// `'now'`, `'today'` and its neighbours, which Postgres fixes when it reads the statement.
    fn relative_time(&self, word: &str, ty: &SqlType) -> Result<Option<Datum>> {
        let words =
            [("now", None), ("yesterday", Some(-1)), ("today", Some(0)), ("tomorrow", Some(1))];
        let Some((_, days)) = words.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(word))
        else {
            return Ok(None);
        };
        let (now, zone) = (self.context.now, self.context.time_zone);
        let local_now = zone.to_local(now)?;
        let day = local_now.div_euclid(MICROS_PER_DAY) + days.unwrap_or(0);
        let local = if days.is_some() { day * MICROS_PER_DAY } else { local_now };
        Ok(Some(match ty {
            SqlType::Date => Datum::Date(day.try_into().map_err(Error::internal)?),
            SqlType::Time if days.is_some() => return Ok(None),
            SqlType::Time => Datum::Time(local.rem_euclid(MICROS_PER_DAY)),
            SqlType::Timestamp => Datum::Timestamp(local),
            _ => Datum::TimestampTz(if days.is_some() { zone.to_utc(local)? } else { now }),
        }))
    }
}
