//! Logarithms and exponentials to any precision, in binary fixed point.

use num_bigint::BigInt;
use num_traits::{Signed, Zero};

use super::Numeric;
use super::digits::{Rounding, big_divide, big_power_of_ten};
use crate::Result;

/// Covers the error of a series, as it grows through range reduction, with much to spare.
const GUARD_BITS: u64 = 96;

/// Arithmetic on integers that stand for themselves divided by 2^`bits`.
pub(super) struct FixedPoint {
    bits: u64,
}

impl FixedPoint {
    /// Exact enough for `digits` decimal places.
    pub fn with_digits(digits: i64) -> Self {
        Self { bits: (digits.max(0) as f64 * std::f64::consts::LOG2_10) as u64 + GUARD_BITS }
    }

    pub fn one(&self) -> BigInt {
        BigInt::from(1) << self.bits
    }

    /// `fixed` times a finite `factor`.
    pub fn times(&self, fixed: &BigInt, factor: &Numeric) -> BigInt {
        fixed * factor.unscaled() / big_power_of_ten(factor.scale().into())
    }

    pub fn divide(&self, dividend: &BigInt, divisor: &BigInt) -> BigInt {
        (dividend << self.bits) / divisor
    }

    fn multiply(&self, left: &BigInt, right: &BigInt) -> BigInt {
        // On magnitudes, so that a negative term shrinks to 0 and does not stop at -1.
        let magnitude = (left.magnitude() * right.magnitude()) >> self.bits;
        BigInt::from_biguint(left.sign() * right.sign(), magnitude)
    }

    pub fn round(&self, fixed: &BigInt, scale: u16) -> Result<Numeric> {
        let scaled = fixed * big_power_of_ten(scale.into());
        Numeric::from_big(big_divide(&scaled, &self.one(), Rounding::HalfAwayFromZero), scale)
    }

    /// The logarithm of a finite, positive value m × 2^k, with m near 1, is ln m + k ln 2.
    pub fn ln(&self, value: &Numeric) -> BigInt {
        let (numerator, denominator) = (value.unscaled(), big_power_of_ten(value.scale().into()));
        let mut twos = numerator.bits() as i64 - denominator.bits() as i64;
        let mut mantissa =
            self.divide(&(numerator << (-twos).max(0)), &(denominator << twos.max(0)));
        let one = self.one();
        if &mantissa * 2u8 >= &one * 3u8 {
            mantissa >>= 1;
            twos += 1;
        } else if &mantissa * 4u8 < &one * 3u8 {
            mantissa <<= 1;
            twos -= 1;
        }
        let ln_mantissa = self.ln_near_one(&mantissa);
        if twos == 0 { ln_mantissa } else { ln_mantissa + self.ln_near_one(&(one * 2u8)) * twos }
    }

    /// ln x = 2 (z + z³/3 + z⁵/5 + ...), where z = (x - 1) / (x + 1).
    fn ln_near_one(&self, x: &BigInt) -> BigInt {
        let mut power = self.divide(&(x - self.one()), &(x + self.one()));
        let square = self.multiply(&power, &power);
        let (mut sum, mut divisor) = (BigInt::ZERO, 1u32);
        while !power.is_zero() {
            sum += &power / divisor;
            power = self.multiply(&power, &square);
            divisor += 2;
        }
        sum * 2u8
    }

    /// Halves x until Taylor's series is short, then squares the sum as many times. The error is
    /// relative, so the precision must cover the result's whole digits too.
    pub fn exp(&self, x: &BigInt) -> BigInt {
        let halvings = (x.abs() >> self.bits).bits() + 8;
        let x = x >> halvings;
        let (mut sum, mut term, mut index) = (BigInt::ZERO, self.one(), 1u32);
        while !term.is_zero() {
            sum += &term;
            term = self.multiply(&term, &x) / index;
            index += 1;
        }
        (0..halvings).fold(sum, |power, _| self.multiply(&power, &power))
    }
}
