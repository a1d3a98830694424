//! The binary form of every type on the wire: Postgres's send and receive functions.
//!
//! Numbers are big-endian, and dates and timestamps count from 2000-01-01 rather than 1970-01-01.

use arrow::array::{Array, BinaryArray, StringArray};

use crate::datetime::{MICROS_PER_DAY, check_date, check_timestamp};
use crate::datum::downcast;
use crate::{Datum, Error, Interval, Numeric, Result, SqlState, SqlType, TimeZone, check_text};

const DAYS_TO_2000: i32 = 10_957;
const MICROS_TO_2000: i64 = DAYS_TO_2000 as i64 * MICROS_PER_DAY;

impl Datum {
    /// Reads a value of type `ty`, enforcing its modifier as an assignment does.
    pub fn from_binary(bytes: &[u8], ty: &SqlType) -> Result<Self> {
        Ok(match ty {
            SqlType::Bool => Self::Bool(exactly(bytes)? != [0]),
            SqlType::Int2 => Self::Int2(i16::from_be_bytes(exactly(bytes)?)),
            SqlType::Int4 => Self::Int4(i32::from_be_bytes(exactly(bytes)?)),
            SqlType::Int8 => Self::Int8(i64::from_be_bytes(exactly(bytes)?)),
            SqlType::Float4 => Self::Float4(f32::from_be_bytes(exactly(bytes)?)),
            SqlType::Float8 => Self::Float8(f64::from_be_bytes(exactly(bytes)?)),
            SqlType::Numeric(None) => Self::Numeric(Numeric::from_binary(bytes)?),
            SqlType::Numeric(Some(precision)) => {
                Self::Numeric(Numeric::from_binary(bytes)?.fit(*precision)?)
            }
            SqlType::Text | SqlType::Varchar(_) => {
                Self::parse(check_text(bytes)?, ty, &TimeZone::utc())?
            }
            SqlType::Bytea => Self::Bytea(bytes.to_vec()),
            SqlType::Date => Self::Date(match i32::from_be_bytes(exactly(bytes)?) {
                infinite @ (i32::MIN | i32::MAX) => infinite,
                days => check_date(i64::from(days) + i64::from(DAYS_TO_2000))?,
            }),
            SqlType::Timestamp => Self::Timestamp(read_timestamp(bytes)?),
            SqlType::TimestampTz => Self::TimestampTz(read_timestamp(bytes)?),
            SqlType::Interval => Self::Interval(Interval::from_bytes(&exactly::<16>(bytes)?)?),
        })
    }

    fn write_binary(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Null => {}
            Self::Bool(value) => out.push(value.into()),
            Self::Int2(value) => out.extend(value.to_be_bytes()),
            Self::Int4(value) | Self::Date(value @ (i32::MIN | i32::MAX)) => {
                out.extend(value.to_be_bytes());
            }
            Self::Int8(value)
            | Self::Timestamp(value @ (i64::MIN | i64::MAX))
            | Self::TimestampTz(value @ (i64::MIN | i64::MAX)) => out.extend(value.to_be_bytes()),
            Self::Float4(value) => out.extend(value.to_be_bytes()),
            Self::Float8(value) => out.extend(value.to_be_bytes()),
            Self::Numeric(ref value) => value.write_binary(out),
            Self::Text(ref value) => out.extend_from_slice(value.as_bytes()),
            Self::Bytea(ref value) => out.extend_from_slice(value),
            Self::Date(days) => out.extend(days.saturating_sub(DAYS_TO_2000).to_be_bytes()),
            Self::Timestamp(micros) | Self::TimestampTz(micros) => {
                out.extend(micros.saturating_sub(MICROS_TO_2000).to_be_bytes());
            }
            Self::Interval(value) => out.extend(value.to_bytes()),
        }
    }
}

/// Appends the binary form of a cell that is not NULL.
pub fn write_binary(array: &dyn Array, row: usize, ty: &SqlType, out: &mut Vec<u8>) -> Result<()> {
    match ty {
        SqlType::Text | SqlType::Varchar(_) => {
            out.extend_from_slice(downcast::<StringArray>(array)?.value(row).as_bytes());
        }
        SqlType::Bytea => out.extend_from_slice(downcast::<BinaryArray>(array)?.value(row)),
        _ => Datum::from_array(array, row, ty)?.write_binary(out),
    }
    Ok(())
}

fn read_timestamp(bytes: &[u8]) -> Result<i64> {
    match i64::from_be_bytes(exactly(bytes)?) {
        infinite @ (i64::MIN | i64::MAX) => Ok(infinite),
        micros => check_timestamp(micros.saturating_add(MICROS_TO_2000)),
    }
}

fn exactly<const N: usize>(bytes: &[u8]) -> Result<[u8; N]> {
    bytes.try_into().map_err(|_| wrong_length(bytes.len(), N))
}

pub(crate) fn wrong_length(given: usize, expected: usize) -> Error {
    if given < expected {
        Error::new(SqlState::ProtocolViolation, "insufficient data left in message")
    } else {
        Error::new(SqlState::InvalidBinaryRepresentation, "incorrect binary data format")
    }
}
