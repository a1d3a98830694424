//! Arithmetic and rounding, with the result scales of Postgres: the greater scale for a sum, the
//! sum of the scales for a product, and about 16 significant digits for a quotient.

use num_traits::ToPrimitive;

use super::digits::{
    Rounding, big_shift, big_shifted_quotient, divide, multiply, power_of_ten, scale_up,
};
use super::{MAX_SCALE, MAX_WHOLE_DIGITS, Numeric, Repr};
use crate::{Error, Result};

/// An inexact result has at least this many significant digits, so it is no worse than a float.
const MIN_SIGNIFICANT_DIGITS: i64 = 16;
pub(super) const MAX_INEXACT_SCALE: u16 = 1000;

/// The scale of an inexact result of about 10^`exponent`: never less than that of an operand.
pub(super) fn inexact_scale(exponent: i64, operand_scale: u16) -> u16 {
    let scale = (MIN_SIGNIFICANT_DIGITS - exponent).max(operand_scale.into());
    scale.min(MAX_INEXACT_SCALE.into()) as u16
}

impl Numeric {
    #[inline]
    pub fn add(&self, other: &Self) -> Result<Self> {
        if let Some((left, right, scale)) = self.align_small(other)
            && let Some(sum) = left.checked_add(right)
        {
            return Ok(Self::from_decimal(sum, scale));
        }
        self.add_slowly(other)
    }

    fn add_slowly(&self, other: &Self) -> Result<Self> {
        match (self.is_finite(), other.is_finite()) {
            (true, true) => {
                let (left, right, scale) = self.align_big(other);
                Self::from_big(left + right, scale)
            }
            (true, false) => Ok(other.clone()),
            (false, false) if self != other => Ok(Self::NAN),
            (false, _) => Ok(self.clone()),
        }
    }

    #[inline]
    pub fn sub(&self, other: &Self) -> Result<Self> {
        self.add(&other.neg())
    }

    #[inline]
    pub fn mul(&self, other: &Self) -> Result<Self> {
        if let (Repr::Small(left, left_scale), Repr::Small(right, right_scale)) =
            (&self.0, &other.0)
            && let scale @ ..=MAX_SCALE = left_scale.saturating_add(*right_scale)
            && let Some(product) = multiply(*left, *right)
        {
            return Ok(Self::from_decimal(product, scale));
        }
        self.mul_slowly(other)
    }

    fn mul_slowly(&self, other: &Self) -> Result<Self> {
        if self.is_finite() && other.is_finite() {
            let exact_scale = self.scale().saturating_add(other.scale());
            let scale = exact_scale.min(MAX_SCALE);
            let product = self.unscaled() * other.unscaled();
            let shift = i64::from(scale) - i64::from(exact_scale);
            Self::from_big(big_shift(&product, shift, Rounding::HalfAwayFromZero), scale)
        } else if self.is_nan() || other.is_nan() || self.is_zero() || other.is_zero() {
            Ok(Self::NAN)
        } else {
            Ok(Self::infinity(self.is_negative() != other.is_negative()))
        }
    }

    pub fn div(&self, divisor: &Self) -> Result<Self> {
        // Postgres estimates the size of the quotient from the leading base-10000 digits.
        let (dividend_weight, dividend_digit) = self.leading_group();
        let (divisor_weight, divisor_digit) = divisor.leading_group();
        let weight = dividend_weight - divisor_weight - i64::from(dividend_digit <= divisor_digit);
        let scale = inexact_scale(4 * weight, self.scale().max(divisor.scale()));
        self.quotient(divisor, scale, Rounding::HalfAwayFromZero)
    }

    /// The quotient with its fraction cut off.
    pub fn div_trunc(&self, divisor: &Self) -> Result<Self> {
        self.quotient(divisor, 0, Rounding::TowardZero)
    }

    fn quotient(&self, divisor: &Self, scale: u16, rounding: Rounding) -> Result<Self> {
        if self.is_nan() || divisor.is_nan() {
            return Ok(Self::NAN);
        }
        if divisor.is_zero() {
            return Err(Error::division_by_zero());
        }
        match (self.is_finite(), divisor.is_finite()) {
            (true, true) => {}
            (true, false) => return Ok(Self::ZERO),
            (false, true) => {
                return Ok(Self::infinity(self.is_negative() != divisor.is_negative()));
            }
            (false, false) => return Ok(Self::NAN),
        }
        let shift = i64::from(scale) + i64::from(divisor.scale()) - i64::from(self.scale());
        if let (Repr::Small(dividend, _), Repr::Small(divisor, _)) = (&self.0, &divisor.0)
            && let Some(dividend) = scale_up(*dividend, shift.max(0) as u32)
            && let Some(divisor) = scale_up(*divisor, (-shift).max(0) as u32)
        {
            return Ok(Self::from_decimal(divide(dividend, divisor, rounding), scale));
        }
        let quotient = big_shifted_quotient(&self.unscaled(), shift, &divisor.unscaled(), rounding);
        Self::from_big(quotient, scale)
    }

    /// The remainder of [`Self::div_trunc`], which has the sign of the dividend.
    pub fn rem(&self, divisor: &Self) -> Result<Self> {
        if divisor.is_zero() && !self.is_nan() {
            return Err(Error::division_by_zero());
        }
        if !self.is_finite() || divisor.is_nan() {
            return Ok(Self::NAN);
        }
        if !divisor.is_finite() {
            return Ok(self.clone());
        }
        if let Some((dividend, divisor, scale)) = self.align_small(divisor) {
            return Ok(Self::from_decimal(dividend % divisor, scale));
        }
        let (dividend, divisor, scale) = self.align_big(divisor);
        Self::from_big(dividend % divisor, scale)
    }

    #[inline]
    #[must_use]
    pub fn neg(&self) -> Self {
        Self(match &self.0 {
            Repr::Small(unscaled, scale) => Repr::Small(-unscaled, *scale),
            Repr::Big(unscaled, scale) => Repr::Big(Box::new(-unscaled.as_ref()), *scale),
            Repr::NaN => Repr::NaN,
            Repr::Infinity => Repr::NegInfinity,
            Repr::NegInfinity => Repr::Infinity,
        })
    }

    #[must_use]
    pub fn abs(&self) -> Self {
        if self.is_negative() { self.neg() } else { self.clone() }
    }

    /// Rounds half away from zero to `scale` digits after the point, or before it if negative.
    pub fn round(&self, scale: i32) -> Result<Self> {
        self.rescale(scale, Rounding::HalfAwayFromZero)
    }

    pub fn trunc(&self, scale: i32) -> Result<Self> {
        self.rescale(scale, Rounding::TowardZero)
    }

    pub fn ceil(&self) -> Result<Self> {
        self.rescale(0, Rounding::Ceiling)
    }

    pub fn floor(&self) -> Result<Self> {
        self.rescale(0, Rounding::Floor)
    }

    fn rescale(&self, scale: i32, rounding: Rounding) -> Result<Self> {
        if !self.is_finite() {
            return Ok(self.clone());
        }
        let kept = i64::from(scale).clamp(-MAX_WHOLE_DIGITS - 1, MAX_SCALE.into());
        let (scale, zeros) = (kept.max(0) as u16, (-kept).max(0));
        let shift = kept - i64::from(self.scale());
        if let Some(rounded) = self.shift_small(shift, rounding)
            && let Some(unscaled) = scale_up(rounded, zeros as u32)
        {
            return Ok(Self::from_decimal(unscaled, scale));
        }
        let rounded = big_shift(&self.unscaled(), shift, rounding);
        Self::from_big(big_shift(&rounded, zeros, rounding), scale)
    }

    /// The integer times 10^`digits`, which may be negative, if all of that fits.
    #[inline]
    pub(super) fn shift_small(&self, digits: i64, rounding: Rounding) -> Option<i128> {
        let (unscaled, _) = self.as_small()?;
        match digits {
            0 => Some(unscaled),
            1.. => scale_up(unscaled, digits as u32),
            _ => Some(divide(unscaled, power_of_ten(-digits as u32)?, rounding)),
        }
    }

    /// The position and value of the first digit in base 10000, where position 0 holds the units.
    pub(super) fn leading_group(&self) -> (i64, u16) {
        if self.is_zero() || !self.is_finite() {
            return (0, 0);
        }
        let weight = (self.whole_digits() - 1).div_euclid(4);
        (weight, self.leading_digits(4 * weight) as u16)
    }

    /// |value| / 10^`exponent`, cut to an integer. The caller picks an exponent for which it fits.
    pub(super) fn leading_digits(&self, exponent: i64) -> u64 {
        let shift = -exponent - i64::from(self.scale());
        let digits = self
            .shift_small(shift, Rounding::TowardZero)
            .or_else(|| big_shift(&self.unscaled(), shift, Rounding::TowardZero).to_i128());
        digits.map_or(0, |digits| digits.unsigned_abs() as u64)
    }
}
