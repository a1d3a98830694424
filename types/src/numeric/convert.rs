//! Conversions between `NUMERIC` and integers, floats and `NUMERIC(p,s)`.

use num_bigint::BigInt;

use super::digits::{Rounding, big_power_of_ten, power_of_ten, scale_up};
use super::{Numeric, Repr};
use crate::float::{self, Decimal, Float};
use crate::{Error, Precision, Result, SqlState, SqlType};

impl Numeric {
    /// Keeps 15 significant digits, as Postgres does.
    pub fn from_f64(value: f64) -> Self {
        Self::from_float(value)
    }

    /// Keeps 6 significant digits, as Postgres does.
    pub fn from_f32(value: f32) -> Self {
        Self::from_float(value)
    }

    fn from_float<F: Float>(value: F) -> Self {
        if value.is_nan() {
            return Self::NAN;
        }
        if value.is_infinite() {
            return Self::infinity(value.is_sign_negative());
        }
        let Decimal { digits, exponent } = Decimal::rounded(value.abs(), F::DIGITS);
        let digits = i128::from(digits) * if value.is_sign_negative() { -1 } else { 1 };
        let (zeros, scale) = (exponent.max(0) as u32, (-exponent).max(0) as u16);
        match scale_up(digits, zeros) {
            Some(unscaled) => Self::from_decimal(unscaled, scale),
            None => Self::normalized(BigInt::from(digits) * big_power_of_ten(zeros), scale),
        }
    }

    /// The nearest float. It is an error if that is infinite or zero and the value is not.
    pub fn to_f64(&self) -> Result<f64> {
        // Where a float holds both operands exactly, their quotient is rounded correctly.
        if let Repr::Small(unscaled, scale @ ..=18) = self.0
            && unscaled.unsigned_abs() < 1 << f64::MANTISSA_DIGITS
        {
            return Ok(unscaled as i64 as f64 / 10u64.pow(scale.into()) as f64);
        }
        float::parse(&self.to_string())
    }

    pub fn to_f32(&self) -> Result<f32> {
        if let Repr::Small(unscaled, scale @ ..=10) = self.0
            && unscaled.unsigned_abs() < 1 << f32::MANTISSA_DIGITS
        {
            return Ok(unscaled as i32 as f32 / 10u64.pow(scale.into()) as f32);
        }
        float::parse(&self.to_string())
    }

    /// Rounds half away from zero.
    pub fn to_i64(&self) -> Result<i64> {
        self.to_integer(&SqlType::Int8)
    }

    /// As [`Self::to_i64`], with errors that name `ty`.
    pub(crate) fn to_integer(&self, ty: &SqlType) -> Result<i64> {
        if !self.is_finite() {
            let value = if self.is_nan() { "NaN" } else { "infinity" };
            let message = format!("cannot convert {value} to {ty}");
            return Err(Error::new(SqlState::FeatureNotSupported, message));
        }
        let rounded = self.unscaled_at(0).and_then(|rounded| i64::try_from(rounded).ok());
        rounded.ok_or_else(|| Error::out_of_range(ty))
    }

    /// The cell of a `Decimal128(digits, scale)` column, rounded half away from zero.
    #[inline]
    pub fn to_decimal128(&self, digits: u8, scale: i8) -> Result<i128> {
        let bound = power_of_ten(digits.into()).unwrap_or(i128::MAX);
        match self.unscaled_at(scale.into()) {
            Some(unscaled) if unscaled.abs() < bound => Ok(unscaled),
            _ => Err(self.misfit(Precision { digits: digits.into(), scale: scale.into() })),
        }
    }

    /// The value as `NUMERIC(digits, scale)` holds it: rounded, and an error if it is too large.
    pub fn fit(&self, precision: Precision) -> Result<Self> {
        if self.is_nan() {
            return Ok(Self::NAN);
        }
        let most_whole_digits = i64::from(precision.digits) - i64::from(precision.scale);
        match self.round(precision.scale.into()) {
            Ok(rounded) if rounded.is_zero() => Ok(rounded),
            Ok(rounded) if rounded.is_finite() && rounded.whole_digits() <= most_whole_digits => {
                Ok(rounded)
            }
            _ => Err(self.misfit(precision)),
        }
    }

    /// The value times 10^`scale`, rounded half away from zero, if it is finite and fits.
    #[inline]
    fn unscaled_at(&self, scale: i32) -> Option<i128> {
        let rounding = Rounding::HalfAwayFromZero;
        self.shift_small(i64::from(scale) - i64::from(self.scale()), rounding)
            .or_else(|| self.round(scale).ok()?.shift_small(scale.min(0).into(), rounding))
    }

    #[cold]
    fn misfit(&self, precision: Precision) -> Error {
        if self.is_nan() {
            let ty = SqlType::Numeric(Some(precision));
            return Error::unsupported(format_args!("NaN in type {ty}"))
                .with_hint("Use numeric with no precision.");
        }
        let Precision { digits, scale } = precision;
        let reason = match i32::from(digits) - i32::from(scale) {
            _ if !self.is_finite() => "cannot hold an infinite value".into(),
            0 => "must round to an absolute value less than 1".into(),
            whole => format!("must round to an absolute value less than 10^{whole}"),
        };
        Error::new(SqlState::NumericValueOutOfRange, "numeric field overflow")
            .with_detail(format!("A field with precision {digits}, scale {scale} {reason}."))
    }
}
