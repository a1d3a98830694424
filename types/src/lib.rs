//! Postgres types on Arrow: their values, text and binary forms, casts and errors.
//!
//! Start with [`SqlType`], which says how each type lies in an Arrow array, and [`Batch`] and
//! [`ChangeBatch`], which carry rows between all the other crates. A [`Datum`] is one value.
//! Functions and operators on these types belong to `frazil-functions`.

mod batch;
mod binary;
mod builder;
mod bytes;
mod canonical;
pub mod cast;
mod cell;
mod chunk;
pub mod datetime;
mod datum;
mod encoding;
mod error;
mod failures;
mod float;
mod hint;
mod identifier;
mod integer;
mod interval;
mod json;
mod nested;
mod numeric;
mod sort_key;
mod sql_type;
mod sqlstate;
mod string;
#[cfg(test)]
mod tests;
mod text;
mod time_zone;

pub use batch::{BATCH_ROWS, Batch, ChangeBatch, Epoch};
pub use binary::write_binary;
pub use builder::ColumnBuilder;
pub use bytes::are_same_bytes;
pub use canonical::{canonical, canonical_type};
pub use cast::{Coercion, cast, coercion};
pub use chunk::{decode_chunk, encode_chunk};
pub use datetime::{
    MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, check_date,
    check_timestamp, civil_from_days, days_from_civil, days_in_month, now_micros, parse_date,
    parse_time, parse_timestamp, parse_timestamptz,
};
pub use datum::Datum;
pub use encoding::Encoding;
pub use error::{Error, Notice, Report, Result};
pub use failures::Failures;
pub use hint::nearest_name;
pub use interval::Interval;
pub use json::Json;
pub use nested::{ArrayValue, Dimension};
pub use numeric::{Numeric, POWERS_OF_TEN};
pub use sql_type::{Column, Element, Precision, Pseudo, RegKind, SqlType, positional_schema};
pub use sqlstate::SqlState;
pub use string::{check_text, fit_varchar, parse_bytea};
pub use text::write_text;
pub use time_zone::TimeZone;
