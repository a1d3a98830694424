//! Names of types, with their modifiers.

use frazil_types::{Error, Precision, Result, SqlState, SqlType};
use sqlparser::ast::{CharacterLength, DataType, ExactNumberInfo, TimezoneInfo};

use super::missing;
use super::names::{Name, parts};
use crate::parser::{Locate, syntax_error};

const MAX_NUMERIC_DIGITS: i64 = 1_000;
const MAX_VARCHAR_LENGTH: i64 = 10_485_760;
/// Timestamps and intervals count microseconds.
const FRACTION_DIGITS: i64 = 6;

pub(super) fn sql_type(written: &DataType) -> Result<SqlType> {
    let signed = |value: u64| i64::try_from(value).unwrap_or(i64::MAX);
    let single = |value: Option<u64>| Vec::from_iter(value.map(signed));
    let (ty, modifiers) = match written {
        DataType::Custom(name, modifiers) => {
            let modifiers = modifiers.iter().map(|modifier| modifier.parse::<i64>());
            let modifiers = modifiers.collect::<Result<Vec<_>, _>>().unwrap_or(vec![i64::MAX]);
            return named(&parts(name)?, &modifiers);
        }
        DataType::Numeric(info) | DataType::Decimal(info) | DataType::Dec(info) => match *info {
            ExactNumberInfo::None => (SqlType::NUMERIC, Vec::new()),
            ExactNumberInfo::Precision(digits) => (SqlType::NUMERIC, vec![signed(digits)]),
            ExactNumberInfo::PrecisionAndScale(digits, scale) => {
                (SqlType::NUMERIC, vec![signed(digits), scale])
            }
        },
        DataType::CharacterVarying(length) | DataType::CharVarying(length) => match *length {
            None => (SqlType::Varchar(None), Vec::new()),
            Some(CharacterLength::IntegerLength { length, unit: None }) => {
                (SqlType::Varchar(None), vec![signed(length)])
            }
            Some(_) => return Err(super::foreign_syntax()),
        },
        DataType::DoublePrecision => (SqlType::Float8, Vec::new()),
        DataType::Timestamp(digits, TimezoneInfo::WithTimeZone | TimezoneInfo::Tz) => {
            (SqlType::TimestampTz, single(*digits))
        }
        DataType::Timestamp(digits, _) => (SqlType::Timestamp, single(*digits)),
        DataType::Interval { fields: None, precision } => (SqlType::Interval, single(*precision)),
        other => {
            let name = other.to_string().to_lowercase();
            return Err(Error::unsupported(format_args!("type {name}")));
        }
    };
    with_modifiers(ty, &modifiers)
}

/// The type that has this name in Postgres's catalog.
pub(super) fn builtin_type(name: &str) -> Option<SqlType> {
    Some(match name {
        "bool" => SqlType::Bool,
        "int2" => SqlType::Int2,
        "int4" => SqlType::Int4,
        "int8" => SqlType::Int8,
        "float4" => SqlType::Float4,
        "float8" => SqlType::Float8,
        "numeric" => SqlType::NUMERIC,
        "text" => SqlType::Text,
        "varchar" => SqlType::Varchar(None),
        "bytea" => SqlType::Bytea,
        "date" => SqlType::Date,
        "timestamp" => SqlType::Timestamp,
        "timestamptz" => SqlType::TimestampTz,
        "interval" => SqlType::Interval,
        _ => return None,
    })
}

fn named(parts: &[&sqlparser::ast::Ident], modifiers: &[i64]) -> Result<SqlType> {
    let name = Name::from_parts(parts)?;

    // The standard's names are keywords, so they cannot be quoted or qualified.
    let keyword = match parts {
        [word] if word.quote_style.is_none() => name.name,
        _ => "",
    };
    let ty = match (keyword, modifiers) {
        ("boolean", _) => Some(SqlType::Bool),
        ("smallint", _) => Some(SqlType::Int2),
        ("int" | "integer", _) => Some(SqlType::Int4),
        ("bigint", _) => Some(SqlType::Int8),
        ("real", _) => Some(SqlType::Float4),
        ("float", [1..=24]) => return Ok(SqlType::Float4),
        ("float", [] | [25..=53]) => return Ok(SqlType::Float8),
        ("float", _) => return Err(invalid("precision for type float must be 1 to 53 bits")),
        _ => builtin_type(name.name).filter(|_| name.may_be_builtin()),
    };
    match ty {
        Some(ty) => with_modifiers(ty, modifiers),
        None if missing::is_type(name.name) => {
            Err(Error::unsupported(format_args!("type {}", name.name)))
        }
        None => {
            Err(Error::new(SqlState::UndefinedObject, format!("type \"{name}\" does not exist")))
        }
    }
    .near(name.span)
}

fn with_modifiers(ty: SqlType, modifiers: &[i64]) -> Result<SqlType> {
    match (&ty, modifiers) {
        (_, []) => Ok(ty),
        (SqlType::Numeric(_), [digits]) => numeric(*digits, 0),
        (SqlType::Numeric(_), [digits, scale]) => numeric(*digits, *scale),
        (SqlType::Numeric(_), _) => Err(invalid("invalid NUMERIC type modifier")),
        (SqlType::Varchar(_), [length @ 1..=MAX_VARCHAR_LENGTH]) => {
            Ok(SqlType::Varchar(Some(*length as u32)))
        }
        (SqlType::Varchar(_), [..1]) => Err(invalid("length for type varchar must be at least 1")),
        (SqlType::Varchar(_), [_]) => {
            Err(invalid(format!("length for type varchar cannot exceed {MAX_VARCHAR_LENGTH}")))
        }
        (SqlType::Timestamp | SqlType::TimestampTz | SqlType::Interval, [digits]) => {
            let rounded = format_args!("type {}({digits})", ty.internal_name()).to_string();
            if *digits >= FRACTION_DIGITS { Ok(ty) } else { Err(Error::unsupported(rounded)) }
        }
        _ => {
            let name = ty.internal_name();
            Err(syntax_error(format!("type modifier is not allowed for type \"{name}\"")))
        }
    }
}

fn numeric(digits: i64, scale: i64) -> Result<SqlType> {
    let most = MAX_NUMERIC_DIGITS;
    if !(1..=most).contains(&digits) {
        return Err(invalid(format!("NUMERIC precision {digits} must be between 1 and {most}")));
    }
    if !(-most..=most).contains(&scale) {
        return Err(invalid(format!("NUMERIC scale {scale} must be between -{most} and {most}")));
    }
    Ok(SqlType::Numeric(Some(Precision { digits: digits as u16, scale: scale as i16 })))
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(SqlState::InvalidParameterValue, message)
}
