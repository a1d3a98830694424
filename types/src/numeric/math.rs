//! Roots, logarithms and powers. Each picks its result's scale as Postgres does, from an estimate
//! of the result's size, and then computes enough digits to round to that scale.

use std::cmp::Ordering;
use std::f64::consts::LN_10;

use num_bigint::BigInt;

use super::arithmetic::{MAX_INEXACT_SCALE, inexact_scale};
use super::digits::{Rounding, big_shift, big_shifted_quotient, least_digit_count};
use super::series::FixedPoint;
use super::{Class, MAX_SCALE, MAX_WHOLE_DIGITS, Numeric, overflow};
use crate::{Error, Result, SqlState};

/// e^x is refused from this x upwards, and is zero from its negative downwards.
const MAX_EXPONENT: f64 = 6000.0;

/// log10(e) to the digits that Postgres uses, which decide the scale in borderline cases.
#[expect(clippy::approx_constant)]
const DIGITS_PER_E: f64 = 0.434_294_481_903_252;

impl Numeric {
    pub fn sqrt(&self) -> Result<Self> {
        if self.is_negative() {
            return Err(invalid_power("cannot take square root of a negative number"));
        }
        if !self.is_finite() {
            return Ok(self.clone());
        }
        let scale = inexact_scale(2 * self.leading_group().0 + 1, self.scale());
        // One more digit, rounded down, decides the rounding exactly.
        let shift = 2 * (i64::from(scale) + 1) - i64::from(self.scale());
        let root = big_shift(&self.unscaled(), shift, Rounding::TowardZero).sqrt();
        Self::from_big(big_shift(&root, -1, Rounding::HalfAwayFromZero), scale)
    }

    pub fn ln(&self) -> Result<Self> {
        self.check_logarithm()?;
        if !self.is_finite() {
            return Ok(self.clone());
        }
        self.ln_at(inexact_scale(self.ln_exponent()?, self.scale()))
    }

    fn ln_at(&self, scale: u16) -> Result<Self> {
        let fixed = FixedPoint::with_digits(scale.into());
        fixed.round(&fixed.ln(self), scale)
    }

    /// The logarithm of `self` to `base`.
    pub fn log(&self, base: &Self) -> Result<Self> {
        if self.is_nan() || base.is_nan() {
            return Ok(Self::NAN);
        }
        base.check_logarithm()?;
        self.check_logarithm()?;
        match (self.is_finite(), base.is_finite()) {
            (true, true) => {}
            (true, false) => return Ok(Self::ZERO),
            (false, true) => return Ok(Self::INFINITY),
            (false, false) => return Ok(Self::NAN),
        }
        if base.compare(&Self::ONE).is_eq() {
            return Err(Error::division_by_zero());
        }
        let base_exponent = base.ln_exponent()?;
        let exponent = self.ln_exponent()? - base_exponent;
        let scale = inexact_scale(exponent, self.scale().max(base.scale()));
        let digits = i64::from(scale) + exponent.max(0) + (-base_exponent).max(0);
        let fixed = FixedPoint::with_digits(digits);
        fixed.round(&fixed.divide(&fixed.ln(self), &fixed.ln(base)), scale)
    }

    pub fn exp(&self) -> Result<Self> {
        match self.class() {
            Class::NegInfinity => return Ok(Self::ZERO),
            Class::Infinity | Class::NaN => return Ok(self.clone()),
            _ => {}
        }
        exponential(self.approximate(), self.scale(), 0, |fixed| fixed.times(&fixed.one(), self))
    }

    /// `self` raised to `exponent`.
    pub fn power(&self, exponent: &Self) -> Result<Self> {
        if self.is_nan() || exponent.is_nan() {
            let is_one = exponent.is_zero() || self.compare(&Self::ONE).is_eq();
            return Ok(if is_one { Self::ONE } else { Self::NAN });
        }
        if self.is_zero() && exponent.is_negative() {
            return Err(invalid_power("zero raised to a negative power is undefined"));
        }
        let whole = exponent.trunc(0)?;
        let is_integer = whole.compare(exponent).is_eq();
        if self.is_negative() && !is_integer {
            return Err(invalid_power(
                "a negative number raised to a non-integer power yields a complex result",
            ));
        }
        let negative = self.is_negative() && whole.unscaled().bit(0);
        let operand_scale = self.scale().max(exponent.scale());
        let small_exponent = whole.as_small().and_then(|(whole, _)| i32::try_from(whole).ok());
        let magnitude = match small_exponent {
            _ if !self.is_finite() || !exponent.is_finite() => self.abs().power_at_limit(exponent),
            Some(exponent) if is_integer => self.abs().integer_power(exponent, operand_scale)?,
            _ if self.is_zero() => Self::from_decimal(0, inexact_scale(0, 0)),
            _ => self.abs().real_power(exponent, operand_scale)?,
        };
        Ok(if negative { magnitude.neg() } else { magnitude })
    }

    /// The base is not negative, and it or the exponent is infinite.
    fn power_at_limit(&self, exponent: &Self) -> Self {
        match self.compare(&Self::ONE) {
            _ if exponent.is_zero() => Self::ONE,
            Ordering::Equal => Self::ONE,
            order if order.is_gt() == exponent.is_negative() => Self::ZERO,
            _ => Self::INFINITY,
        }
    }

    /// Squares and multiplies, dropping only digits that are too small to matter.
    fn integer_power(&self, exponent: i32, operand_scale: u16) -> Result<Self> {
        let size = if self.is_zero() {
            0.0
        } else {
            let (digits, power) = self.leading_groups(4);
            f64::from(exponent) * (digits.log10() + power)
        };
        if size > MAX_WHOLE_DIGITS as f64 {
            return Err(overflow());
        }
        if size + 1.0 < -f64::from(MAX_INEXACT_SCALE) {
            return Ok(Self::from_decimal(0, MAX_INEXACT_SCALE));
        }
        let scale = inexact_scale(size as i64, operand_scale);
        let significant = (i64::from(scale) + size as i64).max(0) + 32;
        let product = |(left, left_scale): &(BigInt, i64), (right, right_scale): &(BigInt, i64)| {
            let exact = left * right;
            let dropped = (least_digit_count(&exact) - significant).max(0);
            (big_shift(&exact, -dropped, Rounding::TowardZero), left_scale + right_scale - dropped)
        };
        let one = BigInt::from(1);
        let (base, mut power) = ((self.unscaled(), self.scale().into()), (one.clone(), 0));
        let count = exponent.unsigned_abs();
        for bit in (0..u32::BITS - count.leading_zeros()).rev() {
            power = product(&power, &power);
            if (count >> bit) & 1 == 1 {
                power = product(&power, &base);
            }
        }
        let ((power, power_scale), rounding) = (power, Rounding::HalfAwayFromZero);
        let unscaled = if exponent < 0 {
            big_shifted_quotient(&one, i64::from(scale) + power_scale, &power, rounding)
        } else {
            big_shift(&power, i64::from(scale) - power_scale, rounding)
        };
        Self::from_big(unscaled, scale)
    }

    /// e^(exponent × ln self), for a positive base.
    fn real_power(&self, exponent: &Self, operand_scale: u16) -> Result<Self> {
        // The scale comes from a first pass with about eight significant digits.
        let rough_scale = (8 - self.ln_exponent()?).clamp(0, MAX_SCALE.into()) as u16;
        let rough_ln = self.ln_at(rough_scale)?;
        let estimate = match rough_ln.mul(exponent) {
            Ok(product) => product.round(rough_scale.into())?.approximate(),
            Err(_) => rough_ln.approximate() * exponent.approximate(),
        };
        let extra_digits = if rough_ln.is_zero() { 0 } else { exponent.whole_digits().max(0) };
        exponential(estimate, operand_scale, extra_digits, |fixed| {
            fixed.times(&fixed.ln(self), exponent)
        })
    }

    fn check_logarithm(&self) -> Result<()> {
        let operand = match self.class() {
            Class::Zero => "zero",
            Class::Negative | Class::NegInfinity => "a negative number",
            _ => return Ok(()),
        };
        let message = format!("cannot take logarithm of {operand}");
        Err(Error::new(SqlState::InvalidArgumentForLogarithm, message))
    }

    /// About the power of ten of the logarithm of a finite, positive value.
    fn ln_exponent(&self) -> Result<i64> {
        // Near 1, ln x is about x - 1.
        let distance = self.sub(&Self::ONE)?.abs();
        if distance.compare(&Self::from_decimal(1, 1)).is_le() {
            return Ok(if distance.is_zero() { 0 } else { distance.whole_digits() - 1 });
        }
        let (digits, power) = self.leading_groups(2);
        Ok((digits.ln() + power * LN_10).abs().log10() as i64)
    }

    /// The value as about digits × 10^power, from at most `groups` digits in base 10000.
    fn leading_groups(&self, groups: i64) -> (f64, f64) {
        let mut power = 4 * (self.leading_group().0 + 1 - groups);
        let mut digits = self.leading_digits(power);
        while digits != 0 && digits.is_multiple_of(10_000) {
            digits /= 10_000;
            power += 4;
        }
        (digits as f64, power as f64)
    }

    /// The nearest float, even if that is zero or infinite.
    fn approximate(&self) -> f64 {
        self.to_f64().unwrap_or_else(|_| {
            let magnitude = if self.whole_digits() > 0 { f64::INFINITY } else { 0.0 };
            if self.is_negative() { -magnitude } else { magnitude }
        })
    }
}

/// e^x, where x is about `estimate`, and computing it loses up to `extra_digits`.
fn exponential(
    estimate: f64,
    operand_scale: u16,
    extra_digits: i64,
    x: impl FnOnce(&FixedPoint) -> BigInt,
) -> Result<Numeric> {
    if estimate >= MAX_EXPONENT {
        return Err(overflow());
    }
    if estimate <= -MAX_EXPONENT {
        return Ok(Numeric::from_decimal(0, MAX_INEXACT_SCALE));
    }
    let size = (estimate * DIGITS_PER_E) as i64;
    let scale = inexact_scale(size, operand_scale);
    let fixed = FixedPoint::with_digits(i64::from(scale) + size.max(0) + extra_digits);
    fixed.round(&fixed.exp(&x(&fixed)), scale)
}

fn invalid_power(message: &str) -> Error {
    Error::new(SqlState::InvalidArgumentForPower, message)
}
