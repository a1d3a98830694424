//! Casts among the number types, and between integers and `boolean` or `bytea`.
//!
//! Each source type is a [`Number`], so every pair of types compiles to a loop of its own. Floats
//! round to integers half to even, and numerics half away from zero.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Int32Array, PrimitiveArray,
};
use arrow::datatypes::{
    ArrowPrimitiveType, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
};

use super::rows::{to_bytes, to_primitives};
use crate::datum::downcast;
use crate::{Error, Failures, Numeric, Precision, Result, SqlState, SqlType, write_binary};

pub(super) fn cast(
    array: &ArrayRef,
    from: &SqlType,
    to: &SqlType,
    failures: &mut Failures,
) -> Result<ArrayRef> {
    match (from, to) {
        (_, SqlType::Bool) => {
            Ok(Arc::new(BooleanArray::from_unary(downcast::<Int32Array>(array)?, |n| n != 0)))
        }
        (_, SqlType::Bytea) => {
            Ok(Arc::new(to_bytes(array, failures, |row, out| write_binary(array, row, from, out))?))
        }
        (SqlType::Bool, _) => {
            let values = downcast::<BooleanArray>(array)?;
            convert(array, to, failures, |row| Ok(i64::from(values.value(row))))
        }
        (SqlType::Bytea, _) => {
            let values = downcast::<BinaryArray>(array)?;
            convert(array, to, failures, |row| integer_from_bytes(values.value(row), to))
        }
        (SqlType::Int2, _) => convert_primitives::<Int16Type, i64>(array, to, failures),
        (SqlType::Int4, _) => convert_primitives::<Int32Type, i64>(array, to, failures),
        (SqlType::Int8, _) => convert_primitives::<Int64Type, i64>(array, to, failures),
        (SqlType::Float4, _) => convert_primitives::<Float32Type, f32>(array, to, failures),
        (SqlType::Float8, _) => convert_primitives::<Float64Type, f64>(array, to, failures),
        _ => match array.as_any().downcast_ref::<Decimal128Array>() {
            Some(decimals) => {
                let (values, scale) = (decimals.values(), decimals.scale() as u16);
                convert(array, to, failures, |row| Ok(Numeric::from_decimal(values[row], scale)))
            }
            None if *to == SqlType::NUMERIC => Ok(array.clone()),
            None => {
                let cells = downcast::<BinaryArray>(array)?;
                convert(array, to, failures, |row| Numeric::decode(cells.value(row)))
            }
        },
    }
}

fn convert_primitives<T: ArrowPrimitiveType, N: Number + From<T::Native>>(
    array: &ArrayRef,
    to: &SqlType,
    failures: &mut Failures,
) -> Result<ArrayRef> {
    let values = downcast::<PrimitiveArray<T>>(array)?.values();
    convert(array, to, failures, |row| Ok(N::from(values[row])))
}

fn convert<N: Number>(
    source: &dyn Array,
    to: &SqlType,
    failures: &mut Failures,
    read: impl Fn(usize) -> Result<N>,
) -> Result<ArrayRef> {
    Ok(match to {
        SqlType::Int2 => Arc::new(to_primitives::<Int16Type>(source, failures, |row| {
            read(row)?.into_integer(to)?.try_into().map_err(|_| Error::out_of_range(to))
        })?),
        SqlType::Int4 => Arc::new(to_primitives::<Int32Type>(source, failures, |row| {
            read(row)?.into_integer(to)?.try_into().map_err(|_| Error::out_of_range(to))
        })?),
        SqlType::Int8 => Arc::new(to_primitives::<Int64Type>(source, failures, |row| {
            read(row)?.into_integer(to)
        })?),
        SqlType::Float4 => {
            Arc::new(to_primitives::<Float32Type>(source, failures, |row| read(row)?.into_f32())?)
        }
        SqlType::Float8 => {
            Arc::new(to_primitives::<Float64Type>(source, failures, |row| read(row)?.into_f64())?)
        }
        SqlType::Numeric(None) => Arc::new(to_bytes(source, failures, |row, out| {
            read(row).map(|value| value.into_numeric().encode(out))
        })?),
        SqlType::Numeric(Some(precision)) => {
            return with_precision(source, *precision, failures, |row| {
                read(row).map(N::into_numeric)
            });
        }
        _ => return Err(Error::internal(format_args!("{to} is not a number type"))),
    })
}

fn with_precision(
    source: &dyn Array,
    precision: Precision,
    failures: &mut Failures,
    read: impl Fn(usize) -> Result<Numeric>,
) -> Result<ArrayRef> {
    Ok(match precision.decimal128() {
        Some((digits, scale)) => Arc::new(
            to_primitives::<Decimal128Type>(source, failures, |row| {
                read(row)?.to_decimal128(digits, scale)
            })?
            .with_precision_and_scale(digits, scale)?,
        ),
        None => Arc::new(to_bytes(source, failures, |row, out| {
            read(row)?.fit(precision).map(|value| value.encode(out))
        })?),
    })
}

/// Big-endian bytes, which carry a sign only if they fill the type `to`.
fn integer_from_bytes(bytes: &[u8], to: &SqlType) -> Result<i64> {
    let size = to.size() as usize;
    if bytes.len() > size {
        return Err(Error::out_of_range(to));
    }
    let negative = bytes.len() == size && bytes.first().is_some_and(|&byte| byte >= 0x80);
    Ok(bytes.iter().fold(-i64::from(negative), |value, &byte| (value << 8) | i64::from(byte)))
}

trait Number {
    /// The nearest integer. An error names `to`, whose own range the caller checks.
    fn into_integer(self, to: &SqlType) -> Result<i64>;
    fn into_f32(self) -> Result<f32>;
    fn into_f64(self) -> Result<f64>;
    fn into_numeric(self) -> Numeric;
}

impl Number for i64 {
    fn into_integer(self, _: &SqlType) -> Result<i64> {
        Ok(self)
    }

    fn into_f32(self) -> Result<f32> {
        Ok(self as f32)
    }

    fn into_f64(self) -> Result<f64> {
        Ok(self as f64)
    }

    fn into_numeric(self) -> Numeric {
        self.into()
    }
}

impl Number for f32 {
    fn into_integer(self, to: &SqlType) -> Result<i64> {
        f64::from(self).into_integer(to)
    }

    fn into_f32(self) -> Result<f32> {
        Ok(self)
    }

    fn into_f64(self) -> Result<f64> {
        Ok(self.into())
    }

    fn into_numeric(self) -> Numeric {
        Numeric::from_f32(self)
    }
}

impl Number for f64 {
    fn into_integer(self, to: &SqlType) -> Result<i64> {
        num_traits::cast(self.round_ties_even()).ok_or_else(|| Error::out_of_range(to))
    }

    fn into_f32(self) -> Result<f32> {
        let narrow = self as f32;
        let fault = if narrow.is_infinite() && self.is_finite() {
            "overflow"
        } else if narrow == 0.0 && self != 0.0 {
            "underflow"
        } else {
            return Ok(narrow);
        };
        Err(Error::new(SqlState::NumericValueOutOfRange, format!("value out of range: {fault}")))
    }

    fn into_f64(self) -> Result<f64> {
        Ok(self)
    }

    fn into_numeric(self) -> Numeric {
        Numeric::from_f64(self)
    }
}

impl Number for Numeric {
    fn into_integer(self, to: &SqlType) -> Result<i64> {
        self.to_integer(to)
    }

    fn into_f32(self) -> Result<f32> {
        self.to_f32()
    }

    fn into_f64(self) -> Result<f64> {
        self.to_f64()
    }

    fn into_numeric(self) -> Numeric {
        self
    }
}
