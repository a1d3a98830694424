//! The SQL types, and the Arrow type that holds each.
//!
//! An Arrow type does not identify a SQL type (`bytea` and plain `numeric` are both `Binary`), so
//! a [`SqlType`] travels beside every column.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use serde::{Deserialize, Serialize};

/// A Postgres type with its modifier. The serde form is part of the stored catalog.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SqlType {
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    Numeric(Option<Precision>),
    Text,
    /// With the most characters that a value may have.
    Varchar(Option<u32>),
    Bytea,
    /// Days since 1970-01-01. `i32::MIN` and `i32::MAX` are the infinities.
    Date,
    /// Microseconds since 1970-01-01 00:00. `i64::MIN` and `i64::MAX` are the infinities.
    Timestamp,
    /// As `Timestamp`, in UTC.
    TimestampTz,
    Interval,
}

/// The modifier of `NUMERIC(digits, scale)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Precision {
    pub digits: u16,
    pub scale: i16,
}

impl Precision {
    /// The precision and scale of the `Decimal128` that holds every such value, if there is one.
    pub fn decimal128(self) -> Option<(u8, i8)> {
        let (digits, scale) = (u8::try_from(self.digits).ok()?, u8::try_from(self.scale).ok()?);
        (digits <= 38 && scale <= digits).then_some((digits, scale as i8))
    }
}

impl SqlType {
    pub const NUMERIC: Self = Self::Numeric(None);

    pub fn arrow_type(&self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::Int2 => DataType::Int16,
            Self::Int4 => DataType::Int32,
            Self::Int8 => DataType::Int64,
            Self::Float4 => DataType::Float32,
            Self::Float8 => DataType::Float64,
            Self::Numeric(precision) => match precision.and_then(Precision::decimal128) {
                Some((digits, scale)) => DataType::Decimal128(digits, scale),
                None => DataType::Binary,
            },
            Self::Text | Self::Varchar(_) => DataType::Utf8,
            Self::Bytea => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
            // Arrow's own interval counts nanoseconds, which spans too few years.
            Self::Interval => DataType::FixedSizeBinary(16),
        }
    }

    /// The same type with no modifier, which is what functions and operators take.
    pub fn base(&self) -> Self {
        match self {
            Self::Numeric(_) => Self::NUMERIC,
            Self::Varchar(_) => Self::Varchar(None),
            other => other.clone(),
        }
    }
}

/// A named column of a relation or a result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: SqlType,
}

impl Column {
    pub fn new(name: impl Into<String>, ty: SqlType) -> Self {
        Self { name: name.into(), ty }
    }
}

/// An Arrow schema of nullable fields named by position, since SQL names need not be unique.
pub fn positional_schema(types: impl IntoIterator<Item = DataType>) -> SchemaRef {
    let fields = types.into_iter().enumerate().map(|(i, ty)| Field::new(i.to_string(), ty, true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}
