//! The SQL types, and the Arrow type that holds each.
//!
//! An Arrow type does not identify a SQL type (`bytea` and plain `numeric` are both `Binary`), so
//! a [`SqlType`] travels beside every column.

use std::fmt;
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

    /// Every type, with no modifier.
    pub const BASE_TYPES: [Self; 14] = [
        Self::Bool,
        Self::Int2,
        Self::Int4,
        Self::Int8,
        Self::Float4,
        Self::Float8,
        Self::NUMERIC,
        Self::Text,
        Self::Varchar(None),
        Self::Bytea,
        Self::Date,
        Self::Timestamp,
        Self::TimestampTz,
        Self::Interval,
    ];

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

    /// The name in `pg_type`, such as `int4`.
    pub fn internal_name(&self) -> &'static str {
        self.entry().internal_name
    }

    pub fn oid(&self) -> u32 {
        self.entry().oid
    }

    pub fn from_oid(oid: u32) -> Option<Self> {
        Self::BASE_TYPES.into_iter().find(|ty| ty.oid() == oid)
    }

    /// The bytes in a value's binary form, or -1 if that varies.
    pub fn size(&self) -> i16 {
        self.entry().size
    }

    /// The modifier as Postgres packs it (`atttypmod`), or -1 if there is none.
    pub fn modifier(&self) -> i32 {
        const HEADER: i32 = 4;
        match self {
            Self::Numeric(Some(Precision { digits, scale })) => {
                ((i32::from(*digits) << 16) | (i32::from(*scale) & 0x7ff)) + HEADER
            }
            Self::Varchar(Some(length)) => HEADER.saturating_add_unsigned(*length),
            _ => -1,
        }
    }

    fn entry(&self) -> CatalogEntry {
        let (name, internal_name, oid, size) = match self {
            Self::Bool => ("boolean", "bool", 16, 1),
            Self::Int2 => ("smallint", "int2", 21, 2),
            Self::Int4 => ("integer", "int4", 23, 4),
            Self::Int8 => ("bigint", "int8", 20, 8),
            Self::Float4 => ("real", "float4", 700, 4),
            Self::Float8 => ("double precision", "float8", 701, 8),
            Self::Numeric(_) => ("numeric", "numeric", 1700, -1),
            Self::Text => ("text", "text", 25, -1),
            Self::Varchar(_) => ("character varying", "varchar", 1043, -1),
            Self::Bytea => ("bytea", "bytea", 17, -1),
            Self::Date => ("date", "date", 1082, 4),
            Self::Timestamp => ("timestamp without time zone", "timestamp", 1114, 8),
            Self::TimestampTz => ("timestamp with time zone", "timestamptz", 1184, 8),
            Self::Interval => ("interval", "interval", 1186, 16),
        };
        CatalogEntry { name, internal_name, oid, size }
    }
}

/// What Postgres's catalog says of a type.
struct CatalogEntry {
    name: &'static str,
    internal_name: &'static str,
    oid: u32,
    size: i16,
}

/// The name that `format_type` gives, such as `numeric(10,2)`.
impl fmt::Display for SqlType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.entry().name)?;
        match self {
            Self::Numeric(Some(Precision { digits, scale })) => write!(f, "({digits},{scale})"),
            Self::Varchar(Some(length)) => write!(f, "({length})"),
            _ => Ok(()),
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
