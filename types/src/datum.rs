//! One SQL value: a literal, a parameter or a cell. Operators work on whole columns instead.

use std::hash::{Hash, Hasher};
use std::mem::discriminant;

use arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, FixedSizeBinaryArray,
    Float32Array, Float64Array, Int16Array, Int32Array, Int64Array, StringArray,
    Time64MicrosecondArray, TimestampMicrosecondArray, UInt32Array,
};
use serde::{Deserialize, Serialize};

use crate::sql_type::{held_as_cell, held_as_text};
use crate::{ArrayValue, ColumnBuilder, Error, Interval, Json, Numeric, Result, SqlType};

/// Equality and hashing are by representation (1.0 differs from 1.00, NaN equals itself), so two
/// expressions are equal only if they give the same text. The serde form is part of stored plans.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Datum {
    Null,
    Bool(bool),
    Int2(i16),
    Int4(i32),
    Int8(i64),
    Float4(#[serde(with = "float_bits")] f32),
    Float8(#[serde(with = "float_bits")] f64),
    /// Of any precision.
    Numeric(Numeric),
    /// Of a string type, `"char"`, `json`, `jsonpath` or `void`.
    Text(String),
    Bytea(Vec<u8>),
    Date(i32),
    Timestamp(i64),
    TimestampTz(i64),
    Interval(Interval),
    Time(i64),
    Uuid([u8; 16]),
    Oid(u32),
    /// An oid, which it compares by, and the name that it prints as.
    Reg(u32, String),
    Jsonb(Json),
    /// An array or a vector.
    Array(Box<ArrayValue>),
    Struct(Vec<Datum>),
    /// With unique keys that are not NULL. The order of the entries shows, but does not compare.
    Map(Vec<(Datum, Datum)>),
}

impl Datum {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Reads one cell of a column of type `ty`.
    pub fn from_array(array: &dyn Array, row: usize, ty: &SqlType) -> Result<Self> {
        if array.is_null(row) {
            return Ok(Self::Null);
        }
        let micros = || downcast::<TimestampMicrosecondArray>(array).map(|array| array.value(row));
        Ok(match ty {
            SqlType::Bool => Self::Bool(downcast::<BooleanArray>(array)?.value(row)),
            SqlType::Int2 => Self::Int2(downcast::<Int16Array>(array)?.value(row)),
            SqlType::Int4 => Self::Int4(downcast::<Int32Array>(array)?.value(row)),
            SqlType::Int8 => Self::Int8(downcast::<Int64Array>(array)?.value(row)),
            SqlType::Float4 => Self::Float4(downcast::<Float32Array>(array)?.value(row)),
            SqlType::Float8 => Self::Float8(downcast::<Float64Array>(array)?.value(row)),
            SqlType::Numeric(_) => {
                Self::Numeric(match array.as_any().downcast_ref::<Decimal128Array>() {
                    Some(array) => Numeric::from_decimal(array.value(row), array.scale() as u16),
                    None => Numeric::decode(downcast::<BinaryArray>(array)?.value(row))?,
                })
            }
            held_as_text!() => Self::Text(downcast::<StringArray>(array)?.value(row).to_owned()),
            SqlType::Bytea => Self::Bytea(downcast::<BinaryArray>(array)?.value(row).to_vec()),
            SqlType::Date => Self::Date(downcast::<Date32Array>(array)?.value(row)),
            SqlType::Timestamp => Self::Timestamp(micros()?),
            SqlType::TimestampTz => Self::TimestampTz(micros()?),
            SqlType::Interval => Self::Interval(Interval::from_bytes(
                downcast::<FixedSizeBinaryArray>(array)?.value(row),
            )?),
            SqlType::Time => Self::Time(downcast::<Time64MicrosecondArray>(array)?.value(row)),
            SqlType::Rounded(ty, _) => Self::from_array(array, row, ty)?,
            SqlType::Uuid => {
                let bytes = downcast::<FixedSizeBinaryArray>(array)?.value(row);
                Self::Uuid(bytes.try_into().map_err(Error::internal)?)
            }
            SqlType::Oid => Self::Oid(downcast::<UInt32Array>(array)?.value(row)),
            held_as_cell!() => Self::decode_cell(downcast::<BinaryArray>(array)?.value(row))?,
        })
    }

    /// A column of type `ty` that holds this value `len` times.
    pub fn to_array(&self, ty: &SqlType, len: usize) -> Result<ArrayRef> {
        let mut column = ColumnBuilder::new(ty, len);
        column.push_repeated(self, len)?;
        Ok(column.finish())
    }

    fn representation(&self) -> Representation<'_> {
        match self {
            Self::Null => Representation::Bits(0),
            Self::Bool(value) => Representation::Bits((*value).into()),
            Self::Int2(value) => Representation::Bits((*value).into()),
            Self::Int4(value) | Self::Date(value) => Representation::Bits((*value).into()),
            Self::Int8(value)
            | Self::Time(value)
            | Self::Timestamp(value)
            | Self::TimestampTz(value) => Representation::Bits(*value),
            Self::Float4(value) => Representation::Bits(value.to_bits().into()),
            Self::Float8(value) => Representation::Bits(value.to_bits().cast_signed()),
            Self::Numeric(value) => Representation::Numeric(value),
            Self::Text(value) => Representation::Bytes(value.as_bytes()),
            Self::Bytea(value) => Representation::Bytes(value),
            Self::Interval(value) => Representation::Interval(*value),
            Self::Uuid(bytes) => Representation::Bytes(bytes),
            Self::Oid(oid) => Representation::Bits((*oid).into()),
            Self::Reg(oid, name) => Representation::Reg(*oid, name),
            Self::Jsonb(value) => Representation::Json(value),
            Self::Array(array) => Representation::Array(array),
            Self::Struct(fields) => Representation::Struct(fields),
            Self::Map(entries) => Representation::Map(entries),
        }
    }
}

/// What tells apart two datums of the same variant.
#[derive(PartialEq, Hash)]
enum Representation<'a> {
    Bits(i64),
    Bytes(&'a [u8]),
    Numeric(&'a Numeric),
    Interval(Interval),
    Reg(u32, &'a str),
    Json(&'a Json),
    Array(&'a ArrayValue),
    Struct(&'a [Datum]),
    Map(&'a [(Datum, Datum)]),
}

impl PartialEq for Datum {
    fn eq(&self, other: &Self) -> bool {
        discriminant(self) == discriminant(other) && self.representation() == other.representation()
    }
}

impl Eq for Datum {}

impl Hash for Datum {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (discriminant(self), self.representation()).hash(state);
    }
}

/// The concrete array behind a column. A mismatch means that a plan gave the wrong type.
pub(crate) fn downcast<A: Array + 'static>(array: &dyn Array) -> Result<&A> {
    array.as_any().downcast_ref().ok_or_else(|| {
        Error::internal(format_args!("a column has the unexpected type {}", array.data_type()))
    })
}

/// Stores a float as the integer of its bits, since JSON has neither NaN nor infinities.
mod float_bits {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::float::Float;

    pub fn serialize<F: Float, S: Serializer>(value: &F, to: S) -> Result<S::Ok, S::Error> {
        value.bits().serialize(to)
    }

    pub fn deserialize<'de, F: Float, D: Deserializer<'de>>(from: D) -> Result<F, D::Error> {
        u64::deserialize(from).map(F::with_bits)
    }
}
