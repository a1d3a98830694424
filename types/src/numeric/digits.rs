//! Decimal digits of integers: counting, shifting and rounding, for `i128` and for `BigInt`.
//!
//! Checked multiplication and division of 128 bits are slow library calls, so operands that fit in
//! 64 bits go around them.

use num_bigint::BigInt;
use num_integer::Integer;
use num_traits::Signed;

/// All that an `i128` can hold, by exponent.
pub const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// What to do with the digits that a division drops.
#[derive(Clone, Copy)]
pub(super) enum Rounding {
    HalfAwayFromZero,
    TowardZero,
    Floor,
    Ceiling,
}

impl Rounding {
    /// What to add to a truncated quotient whose remainder is not zero.
    #[inline]
    fn step(self, negative: bool, at_least_half: bool) -> i8 {
        let away_from_zero = match self {
            Self::HalfAwayFromZero => at_least_half,
            Self::TowardZero => false,
            Self::Floor => negative,
            Self::Ceiling => !negative,
        };
        i8::from(away_from_zero) * if negative { -1 } else { 1 }
    }
}

#[inline]
pub(super) fn power_of_ten(exponent: u32) -> Option<i128> {
    POWERS_OF_TEN.get(exponent as usize).copied()
}

pub(super) fn big_power_of_ten(exponent: u32) -> BigInt {
    power_of_ten(exponent).map_or_else(|| BigInt::from(10).pow(exponent), BigInt::from)
}

#[inline]
pub(super) fn multiply(left: i128, right: i128) -> Option<i128> {
    match (i64::try_from(left), i64::try_from(right)) {
        (Ok(left), Ok(right)) => Some(i128::from(left) * i128::from(right)),
        _ => left.checked_mul(right),
    }
}

/// `value` × 10^`digits`.
#[inline]
pub(super) fn scale_up(value: i128, digits: u32) -> Option<i128> {
    multiply(value, power_of_ten(digits)?)
}

/// The divisor is not zero, and neither operand is `i128::MIN`.
#[inline]
pub(super) fn divide(dividend: i128, divisor: i128, rounding: Rounding) -> i128 {
    let negative = (dividend < 0) != (divisor < 0);
    let (dividend, divisor) = (dividend.abs(), divisor.abs());
    let quotient = match (u64::try_from(dividend), u64::try_from(divisor)) {
        (Ok(dividend), Ok(divisor)) => i128::from(dividend / divisor),
        _ => dividend / divisor,
    };
    let remainder = dividend - quotient * divisor;
    let step = match remainder {
        0 => 0,
        _ => rounding.step(negative, remainder >= divisor - remainder),
    };
    (if negative { -quotient } else { quotient }) + i128::from(step)
}

/// The divisor is not zero.
pub(super) fn big_divide(dividend: &BigInt, divisor: &BigInt, rounding: Rounding) -> BigInt {
    let (quotient, remainder) = dividend.div_rem(divisor);
    if remainder == BigInt::ZERO {
        return quotient;
    }
    let negative = dividend.is_negative() != divisor.is_negative();
    quotient + rounding.step(negative, remainder.magnitude() * 2u8 >= *divisor.magnitude())
}

/// `dividend` × 10^`digits` / `divisor`, where `digits` may be negative.
pub(super) fn big_shifted_quotient(
    dividend: &BigInt,
    digits: i64,
    divisor: &BigInt,
    rounding: Rounding,
) -> BigInt {
    let power = big_power_of_ten(digits.unsigned_abs() as u32);
    if digits >= 0 {
        big_divide(&(dividend * power), divisor, rounding)
    } else {
        big_divide(dividend, &(divisor * power), rounding)
    }
}

/// `value` × 10^`digits`, where `digits` may be negative.
pub(super) fn big_shift(value: &BigInt, digits: i64, rounding: Rounding) -> BigInt {
    big_shifted_quotient(value, digits, &BigInt::from(1), rounding)
}

/// Zero has no digits.
pub(super) fn digit_count(value: i128) -> i64 {
    value.unsigned_abs().checked_ilog10().map_or(0, |log| i64::from(log) + 1)
}

/// The digits that `value` has for certain, going by its bits. It may have a few more.
pub(super) fn least_digit_count(value: &BigInt) -> i64 {
    (value.bits().saturating_sub(1) as f64 * std::f64::consts::LOG10_2) as i64
}

pub(super) fn big_digit_count(value: &BigInt) -> i64 {
    let mut count = least_digit_count(value);
    let mut bound = big_power_of_ten(count as u32);
    while value.magnitude() >= bound.magnitude() {
        bound *= 10u8;
        count += 1;
    }
    count
}
