//! One column being filled from JSON values.
//!
//! The buffers are plain vectors that become Arrow's without a copy. Arrow's own builders cannot
//! take a row back.

use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, BinaryArray, BooleanArray, NullBufferBuilder, StringArray, make_array,
};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::datatypes::ArrowNativeType;
use arrow::error::ArrowError;
use frazil_types::{
    Column, ColumnBuilder, Datum, Error, Failures, Interval, Precision, Result, SqlState, SqlType,
    TimeZone, cast, fit_varchar, parse_bytea,
};

use super::nested::NestedWriter;
use super::scanner::{Kind, Token};
use super::time::EpochUnit;
use super::{number, time};

pub struct ColumnWriter {
    column: Column,
    values: Values,
    nulls: NullBufferBuilder,
    utc: TimeZone,
}

enum Values {
    Bool(Vec<bool>),
    Int2(Vec<i16>),
    Int4(Vec<i32>),
    Int8(Vec<i64>),
    Float4(Vec<f32>),
    Float8(Vec<f64>),
    Decimal {
        values: Vec<i128>,
        digits: u8,
        scale: i8,
    },
    Numeric(Strings, Option<Precision>),
    Text {
        values: Strings,
        max_chars: u32,
    },
    Bytea(Strings),
    Date(Vec<i32>),
    Timestamp(Vec<i64>),
    TimestampTz(Vec<i64>, EpochUnit),
    Interval(Vec<[u8; 16]>),
    Time(Vec<i64>),
    Nested(Box<NestedWriter>),
    /// The types whose values take an allocation or are rare, so are built one by one.
    Other(Vec<Datum>),
}

impl ColumnWriter {
    pub fn new(column: &Column, timestamptz_unit: EpochUnit) -> Self {
        let text = |max_chars| Values::Text { values: Strings::new(), max_chars };
        let values = match column.ty.unrounded() {
            SqlType::Bool => Values::Bool(Vec::new()),
            SqlType::Int2 => Values::Int2(Vec::new()),
            SqlType::Int4 => Values::Int4(Vec::new()),
            SqlType::Int8 => Values::Int8(Vec::new()),
            SqlType::Float4 => Values::Float4(Vec::new()),
            SqlType::Float8 => Values::Float8(Vec::new()),
            SqlType::Numeric(precision) => match precision.and_then(Precision::decimal128) {
                Some((digits, scale)) => Values::Decimal { values: Vec::new(), digits, scale },
                None => Values::Numeric(Strings::new(), *precision),
            },
            SqlType::Text | SqlType::Varchar(None) => text(u32::MAX),
            SqlType::Varchar(Some(max_chars)) => text(*max_chars),
            SqlType::Bytea => Values::Bytea(Strings::new()),
            SqlType::Date => Values::Date(Vec::new()),
            SqlType::Timestamp => Values::Timestamp(Vec::new()),
            SqlType::TimestampTz => Values::TimestampTz(Vec::new(), timestamptz_unit),
            SqlType::Interval => Values::Interval(Vec::new()),
            SqlType::Time => Values::Time(Vec::new()),
            ty => match NestedWriter::new(ty, timestamptz_unit) {
                Some(nested) => Values::Nested(Box::new(nested)),
                None => Values::Other(Vec::new()),
            },
        };
        let nulls = NullBufferBuilder::new(0);
        Self { column: column.clone(), values, nulls, utc: TimeZone::utc() }
    }

    pub fn name(&self) -> &str {
        &self.column.name
    }

    pub fn ty(&self) -> &SqlType {
        &self.column.ty
    }

    /// Appends a value of `message`, with `unescaped` as scratch space. A failure appends nothing.
    #[inline(always)]
    pub fn push(&mut self, token: &Token, message: &str, unescaped: &mut String) -> Result<()> {
        if token.kind == Kind::Null {
            self.push_null();
            return Ok(());
        }
        let (ty, text) = (&self.column.ty, token.content(message, unescaped));
        match &mut self.values {
            Values::Text { values, max_chars } => {
                if token.kind == Kind::EscapedString && text.contains('\0') {
                    let message = "text cannot hold the character \\u0000";
                    return Err(Error::new(SqlState::CharacterNotInRepertoire, message));
                }
                let text = fit_varchar(text, *max_chars, false)?;
                values.push(|bytes| {
                    bytes.extend_from_slice(text.as_bytes());
                    Ok(())
                })?;
            }
            Values::Bool(values) => values.push(match text {
                "true" => true,
                "false" => false,
                _ => Datum::parse(text, ty, &self.utc)? == Datum::Bool(true),
            }),
            Values::Nested(values) => values.push(token.source(message))?,
            Values::Other(values) => values.push(match ty {
                SqlType::Json | SqlType::Jsonb => {
                    Datum::parse(token.source(message), ty, &self.utc)?
                }
                _ => Datum::parse(text, ty, &self.utc)?,
            }),
            _ if matches!(token.kind, Kind::Bool | Kind::Nested) => return Err(mismatch(ty)),
            Values::Int2(values) => values.push(number::integer(token, text, ty)?),
            Values::Int4(values) => values.push(number::integer(token, text, ty)?),
            Values::Int8(values) => values.push(number::integer(token, text, ty)?),
            Values::Float4(values) => match Datum::parse(text, ty, &self.utc)? {
                Datum::Float4(value) => values.push(value),
                _ => return Err(mismatch(ty)),
            },
            Values::Float8(values) => match Datum::parse(text, ty, &self.utc)? {
                Datum::Float8(value) => values.push(value),
                _ => return Err(mismatch(ty)),
            },
            Values::Decimal { values, digits, scale } => {
                values.push(number::decimal(token, text, *digits, *scale)?);
            }
            Values::Numeric(values, precision) => {
                let value = number::wide_numeric(token, text, *precision)?;
                values.push(|bytes| {
                    value.encode(bytes);
                    Ok(())
                })?;
            }
            Values::Date(values) => values.push(time::date(token, text)?),
            Values::Time(values) => values.push(time::time_of_day(token, text)?),
            Values::Timestamp(values) => values.push(time::timestamp(token, text)?),
            Values::TimestampTz(values, unit) => {
                values.push(time::timestamptz(token, text, *unit, &self.utc)?);
            }
            _ if !token.is_string() => return Err(mismatch(ty)),
            Values::Bytea(values) => values.push(|bytes| parse_bytea(text, bytes))?,
            Values::Interval(values) => values.push(Interval::parse(text)?.to_bytes()),
        }
        self.nulls.append_non_null();
        Ok(())
    }

    pub fn push_null(&mut self) {
        self.nulls.append_null();
        self.values.resize(self.nulls.len());
    }

    pub fn truncate(&mut self, rows: usize) {
        self.nulls.truncate(rows);
        self.values.resize(rows);
    }

    pub fn finish(&mut self) -> Result<ArrayRef> {
        let len = self.nulls.len();
        let nulls = self.nulls.finish().filter(|nulls| nulls.null_count() > 0);
        let buffer = match &mut self.values {
            Values::Bool(values) => {
                return Ok(Arc::new(BooleanArray::new(take(values).into(), nulls)));
            }
            Values::Text { values, .. } => {
                let (offsets, bytes) = values.finish();
                return Ok(Arc::new(StringArray::try_new(offsets, bytes, nulls)?));
            }
            Values::Numeric(values, _) | Values::Bytea(values) => {
                let (offsets, bytes) = values.finish();
                return Ok(Arc::new(BinaryArray::try_new(offsets, bytes, nulls)?));
            }
            Values::Nested(values) => return values.finish(),
            Values::Other(values) => {
                let mut column = ColumnBuilder::new(&self.column.ty, len);
                values.drain(..).try_for_each(|value| column.push(&value))?;
                return Ok(column.finish());
            }
            Values::Int2(values) => take_buffer(values),
            Values::Int4(values) | Values::Date(values) => take_buffer(values),
            Values::Int8(values)
            | Values::Time(values)
            | Values::Timestamp(values)
            | Values::TimestampTz(values, _) => take_buffer(values),
            Values::Float4(values) => take_buffer(values),
            Values::Float8(values) => take_buffer(values),
            Values::Decimal { values, .. } => take_buffer(values),
            Values::Interval(values) => Buffer::from_vec(take(values).into_flattened()),
        };
        let data = ArrayData::builder(self.column.ty.arrow_type()).len(len).nulls(nulls);
        let (array, ty) = (make_array(data.add_buffer(buffer).build()?), &self.column.ty);
        // Only the last instant that a type holds can fail to be rounded. It becomes NULL.
        cast(&array, ty.unrounded(), ty, false, &self.utc, &mut Failures::collecting())
    }
}

impl Values {
    /// Cuts rows off, or adds the blank ones that lie under NULLs.
    fn resize(&mut self, rows: usize) {
        match self {
            Self::Bool(values) => values.resize(rows, false),
            Self::Int2(values) => values.resize(rows, 0),
            Self::Int4(values) | Self::Date(values) => values.resize(rows, 0),
            Self::Int8(values)
            | Self::Time(values)
            | Self::Timestamp(values)
            | Self::TimestampTz(values, _) => {
                values.resize(rows, 0);
            }
            Self::Float4(values) => values.resize(rows, 0.0),
            Self::Float8(values) => values.resize(rows, 0.0),
            Self::Decimal { values, .. } => values.resize(rows, 0),
            Self::Numeric(values, _) | Self::Text { values, .. } | Self::Bytea(values) => {
                values.resize(rows);
            }
            Self::Interval(values) => values.resize(rows, [0; 16]),
            Self::Nested(values) => values.resize(rows),
            Self::Other(values) => values.resize(rows, Datum::Null),
        }
    }
}

/// Values of any length, end to end. `offsets` has one entry more than there are values.
struct Strings {
    offsets: Vec<i32>,
    bytes: Vec<u8>,
}

impl Strings {
    fn new() -> Self {
        Self { offsets: vec![0], bytes: Vec::new() }
    }

    #[inline]
    fn push(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        let start = self.bytes.len();
        let end = write(&mut self.bytes).and_then(|()| {
            let len = self.bytes.len();
            i32::try_from(len).map_err(|_| ArrowError::OffsetOverflowError(len).into())
        });
        self.offsets.push(end.inspect_err(|_| self.bytes.truncate(start))?);
        Ok(())
    }

    fn resize(&mut self, rows: usize) {
        let end = self.offsets[rows.min(self.offsets.len() - 1)];
        self.offsets.resize(rows + 1, end);
        self.bytes.truncate(end.as_usize());
    }

    fn finish(&mut self) -> (OffsetBuffer<i32>, Buffer) {
        let offsets = OffsetBuffer::new(take(&mut self.offsets).into());
        self.offsets.push(0);
        (offsets, take_buffer(&mut self.bytes))
    }
}

/// Takes the values, and leaves room for as many again.
fn take<T>(values: &mut Vec<T>) -> Vec<T> {
    let mut taken = std::mem::replace(values, Vec::with_capacity(values.len()));
    // Whoever holds the batch pays for its capacity.
    if taken.capacity() > 2 * taken.len() {
        taken.shrink_to_fit();
    }
    taken
}

fn take_buffer<T: ArrowNativeType>(values: &mut Vec<T>) -> Buffer {
    Buffer::from_vec(take(values))
}

#[cold]
pub fn mismatch(ty: &SqlType) -> Error {
    Error::new(SqlState::DatatypeMismatch, format!("it is not of type {ty}"))
}
