//! Arrow compares representations, and Postgres compares values: 1.0 = 1.00, -0 = 0, and
//! 1 day = 24 hours. A canonical column has one representation for each value, in the values'
//! order, so that it can be compared, sorted, grouped and hashed as it is.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, FixedSizeBinaryArray, Float32Array, Float64Array};
use arrow::datatypes::{Float32Type, Float64Type};

use crate::cast::rows::to_bytes;
use crate::datum::downcast;
use crate::sql_type::held_as_cell;
use crate::string::strip_padding;
use crate::{Datum, Failures, Interval, Numeric, Precision, Result, SqlType};

/// The quiet NaNs with no sign and no payload, which Arrow sorts last, as Postgres does.
const NAN_32: f32 = f32::from_bits(0x7fc0_0000);
const NAN_64: f64 = f64::from_bits(0x7ff8_0000_0000_0000);

/// The type that [`canonical`] gives, or `None` where a column is its own canonical form.
pub fn canonical_type(ty: &SqlType) -> Option<SqlType> {
    match ty.unrounded() {
        SqlType::Float4 | SqlType::Float8 => Some(ty.clone()),
        SqlType::Numeric(precision) if precision.and_then(Precision::decimal128).is_none() => {
            Some(SqlType::Bytea)
        }
        SqlType::Char(_) => Some(SqlType::Text),
        SqlType::Interval | held_as_cell!() => Some(SqlType::Bytea),
        _ => None,
    }
}

pub fn canonical(array: &ArrayRef, ty: &SqlType) -> Result<ArrayRef> {
    Ok(match ty.unrounded() {
        SqlType::Float4 => {
            Arc::new(downcast::<Float32Array>(array)?.unary::<_, Float32Type>(canonical_f32))
        }
        SqlType::Float8 => {
            Arc::new(downcast::<Float64Array>(array)?.unary::<_, Float64Type>(canonical_f64))
        }
        SqlType::Numeric(_) if canonical_type(ty).is_some() => {
            let cells = downcast::<BinaryArray>(array)?;
            Arc::new(to_bytes(array, &mut Failures::raising(), |row, out| {
                Numeric::decode(cells.value(row)).map(|value| value.write_sort_key(out))
            })?)
        }
        SqlType::Interval => {
            let cells = downcast::<FixedSizeBinaryArray>(array)?;
            Arc::new(to_bytes(array, &mut Failures::raising(), |row, out| {
                Interval::from_bytes(cells.value(row)).map(|value| value.write_sort_key(out))
            })?)
        }
        SqlType::Char(_) => strip_padding(array)?,
        held_as_cell!() => {
            let cells = downcast::<BinaryArray>(array)?;
            Arc::new(to_bytes(array, &mut Failures::raising(), |row, out| {
                Datum::decode_cell(cells.value(row)).map(|value| value.write_sort_key(ty, out))
            })?)
        }
        _ => array.clone(),
    })
}

/// Adding zero turns -0 into 0, and changes nothing else.
pub(crate) fn canonical_f32(value: f32) -> f32 {
    if value.is_nan() { NAN_32 } else { value + 0.0 }
}

pub(crate) fn canonical_f64(value: f64) -> f64 {
    if value.is_nan() { NAN_64 } else { value + 0.0 }
}
