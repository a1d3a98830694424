//! One SQL value: a literal, a parameter or a cell. Operators work on whole columns instead.

use crate::{Interval, Numeric};

/// Equality and hashing are by representation (1.0 differs from 1.00, NaN equals itself), so two
/// expressions are equal only if they give the same text.
#[derive(Clone, Debug)]
pub enum Datum {
    Null,
    Bool(bool),
    Int2(i16),
    Int4(i32),
    Int8(i64),
    Float4(f32),
    Float8(f64),
    /// Of any precision.
    Numeric(Numeric),
    /// `text` or `varchar`.
    Text(String),
    Bytea(Vec<u8>),
    Date(i32),
    Timestamp(i64),
    TimestampTz(i64),
    Interval(Interval),
}
