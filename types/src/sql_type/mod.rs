//! The SQL types, and the Arrow type that holds each.
//!
//! An Arrow type does not identify a SQL type (`bytea` and plain `numeric` are both `Binary`), so
//! a [`SqlType`] travels beside every column. Arrays, structs, maps, `jsonb` and the `reg*` types
//! are `Binary` too, with one encoded value a cell, so no operator meets a nested Arrow array.

mod catalog;
mod element;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use serde::{Deserialize, Serialize};

pub use element::Element;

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
    /// `bpchar`, with the length that a value is padded to. Trailing spaces do not compare.
    Char(Option<u32>),
    /// An identifier of at most 63 bytes.
    Name,
    /// `"char"`: one byte, held as its text form.
    InternalChar,
    Bytea,
    /// Days since 1970-01-01. `i32::MIN` and `i32::MAX` are the infinities.
    Date,
    /// Microseconds since midnight, up to a whole day.
    Time,
    /// Microseconds since 1970-01-01 00:00. `i64::MIN` and `i64::MAX` are the infinities.
    Timestamp,
    /// As `Timestamp`, in UTC.
    TimestampTz,
    Interval,
    /// A time, timestamp or interval with this many digits of a second, at most six.
    Rounded(Element, u8),
    Uuid,
    /// Valid JSON, as it was typed.
    Json,
    Jsonb,
    JsonPath,
    Oid,
    /// An oid that prints as the name of its object.
    Reg(RegKind),
    /// The result of a function that has none. Its one value is the empty text.
    Void,
    /// Of any number of dimensions.
    Array(Element),
    /// An array that counts from 0, and is written with spaces: `1 2`.
    Int2Vector,
    /// As `Int2Vector`.
    OidVector,
    /// The fields of an anonymous row are named `f1`, `f2` and so on.
    Struct(Arc<[Column]>),
    /// With the types of its keys and values.
    Map(Arc<[SqlType; 2]>),
    Pseudo(Pseudo),
}

/// What the oid of a `reg*` type names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RegKind {
    Class,
    Type,
    Proc,
    Procedure,
    Oper,
    Operator,
    Namespace,
    Role,
    Collation,
    Config,
    Dictionary,
}

/// A set of types, for the signature of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pseudo {
    Any,
    AnyElement,
    AnyNonArray,
    AnyArray,
    AnyCompatible,
    AnyCompatibleArray,
    AnyMap,
    MapKey,
    MapValue,
    Record,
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

/// Stands for the type of a value that is known only by its variant.
pub(crate) const UNTYPED: &SqlType = &SqlType::Pseudo(Pseudo::Any);

/// Matches the types whose values are `Datum::Text`, in a `Utf8` column.
macro_rules! held_as_text {
    () => {
        SqlType::Text
            | SqlType::Varchar(_)
            | SqlType::Char(_)
            | SqlType::Name
            | SqlType::InternalChar
            | SqlType::Json
            | SqlType::JsonPath
            | SqlType::Void
    };
}

/// Matches the types whose values are written by `Datum::encode_cell`, in a `Binary` column.
macro_rules! held_as_cell {
    () => {
        SqlType::Jsonb
            | SqlType::Reg(_)
            | SqlType::Array(_)
            | SqlType::Int2Vector
            | SqlType::OidVector
            | SqlType::Struct(_)
            | SqlType::Map(_)
            | SqlType::Pseudo(_)
    };
}

pub(crate) use {held_as_cell, held_as_text};

impl SqlType {
    pub const NUMERIC: Self = Self::Numeric(None);

    /// The type of `ROW(...)` with values of these types.
    pub fn row_of(types: impl IntoIterator<Item = Self>) -> Self {
        Self::Struct((1..).zip(types).map(|(n, ty)| Column::new(format!("f{n}"), ty)).collect())
    }

    pub fn map_of(key: Self, value: Self) -> Self {
        Self::Map(Arc::new([key, value]))
    }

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
            held_as_text!() => DataType::Utf8,
            Self::Bytea | held_as_cell!() => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
            // Arrow's own interval counts nanoseconds, which spans too few years.
            Self::Interval | Self::Uuid => DataType::FixedSizeBinary(16),
            Self::Rounded(ty, _) => ty.arrow_type(),
            Self::Oid => DataType::UInt32,
        }
    }

    /// The same type with no modifier, which is what functions and operators take.
    pub fn base(&self) -> Self {
        match self {
            Self::Numeric(_) => Self::NUMERIC,
            Self::Varchar(_) => Self::Varchar(None),
            Self::Char(_) => Self::Char(None),
            Self::Array(element) => Self::array_of(element.base()),
            Self::Struct(fields) => Self::Struct(
                fields.iter().map(|field| Column::new(&field.name, field.ty.base())).collect(),
            ),
            Self::Map(types) => Self::map_of(types[0].base(), types[1].base()),
            other => other.unrounded().clone(),
        }
    }

    /// This time, timestamp or interval type, keeping only `digits` digits of a second.
    pub fn rounded(self, digits: u8) -> Self {
        Self::Rounded(self.base().into(), digits.min(6))
    }

    /// The type without its precision, if it is [`SqlType::Rounded`].
    pub fn unrounded(&self) -> &Self {
        match self {
            Self::Rounded(ty, _) => ty,
            other => other,
        }
    }

    /// Whether values can be compared for equality, and so grouped and joined.
    pub fn has_equality(&self) -> bool {
        match self {
            Self::Json | Self::JsonPath | Self::Void => false,
            Self::Array(element) => element.has_equality(),
            Self::Struct(fields) => fields.iter().all(|field| field.ty.has_equality()),
            Self::Map(types) => types.iter().all(Self::has_equality),
            _ => true,
        }
    }

    /// Whether values can be sorted, which every type with an equality can.
    pub fn has_order(&self) -> bool {
        self.has_equality()
    }

    /// The type of an array's elements, of a struct's field at `index`, or of a map's keys (0) or
    /// values (1).
    pub(crate) fn part(&self, index: usize) -> &Self {
        let part = match self {
            Self::Struct(fields) => fields.get(index).map(|field| &field.ty),
            Self::Map(types) => types.get(index),
            _ => self.element(),
        };
        part.unwrap_or(UNTYPED)
    }
}

/// A named column of a relation or a result, or a field of a struct.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
