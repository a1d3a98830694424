//! The text form of `real` and `double precision`: the fewest digits that read back exactly.

use std::fmt::LowerExp;
use std::io::Write;
use std::str::FromStr;

use crate::text::trim;
use crate::{Error, Result, SqlState, SqlType, integer};

pub(crate) trait Float: num_traits::Float + ryu::Float + FromStr + LowerExp {
    const TYPE: SqlType;
    /// How many decimal digits always survive a trip through the type.
    const DIGITS: u32;

    fn bits(self) -> u64;
    fn with_bits(bits: u64) -> Self;
}

impl Float for f32 {
    const TYPE: SqlType = SqlType::Float4;
    const DIGITS: u32 = f32::DIGITS;

    fn bits(self) -> u64 {
        self.to_bits().into()
    }

    fn with_bits(bits: u64) -> Self {
        Self::from_bits(bits as u32)
    }
}

impl Float for f64 {
    const TYPE: SqlType = SqlType::Float8;
    const DIGITS: u32 = f64::DIGITS;

    fn bits(self) -> u64 {
        self.to_bits()
    }

    fn with_bits(bits: u64) -> Self {
        Self::from_bits(bits)
    }
}

/// Reads a float. A number that would become infinite or zero is out of range.
pub(crate) fn parse<F: Float>(text: &str) -> Result<F> {
    let number = trim(text);
    let value: F = number.parse().map_err(|_| Error::invalid_input(&F::TYPE, text))?;
    let mut mantissa = number.bytes().take_while(|byte| !byte.is_ascii_alphabetic());
    if (value.is_infinite() || value.is_zero()) && mantissa.any(|byte| matches!(byte, b'1'..=b'9'))
    {
        let message = format!("\"{number}\" is out of range for type {}", F::TYPE);
        return Err(Error::new(SqlState::NumericValueOutOfRange, message));
    }
    Ok(value)
}

pub(crate) fn write<F: Float>(value: F, out: &mut Vec<u8>) {
    if value.is_nan() {
        return out.extend_from_slice(b"NaN");
    }
    if value.is_sign_negative() {
        out.push(b'-');
    }
    if value.is_infinite() {
        return out.extend_from_slice(b"Infinity");
    }
    let decimal = Decimal::shortest(value.abs());
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(decimal.digits).as_bytes();
    let leading_exponent = decimal.exponent + digits.len() as i32 - 1;
    if !(-4..F::DIGITS as i32).contains(&leading_exponent) {
        write_with_point(digits, digits.len() - 1, out);
        out.extend_from_slice(if leading_exponent < 0 { b"e-" } else { b"e+" });
        integer::write_padded(leading_exponent.unsigned_abs().into(), 2, out);
    } else if decimal.exponent < 0 {
        write_with_point(digits, decimal.exponent.unsigned_abs() as usize, out);
    } else {
        out.extend_from_slice(digits);
        out.resize(out.len() + decimal.exponent as usize, b'0');
    }
}

/// Writes `digits` so that `scale` of them follow the decimal point.
pub(crate) fn write_with_point(digits: &[u8], scale: usize, out: &mut Vec<u8>) {
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + scale - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

/// The magnitude of a finite float as `digits` × 10^`exponent`, with no trailing zeros.
pub(crate) struct Decimal {
    pub digits: u64,
    pub exponent: i32,
}

impl Decimal {
    /// `value` rounded to `significant` digits, at most 17.
    pub fn rounded<F: Float>(value: F, significant: u32) -> Self {
        let mut text = [0; 32];
        // The longest text takes 24 bytes, so the write cannot fail.
        let _ = write!(&mut text[..], "{:.*e}", significant as usize - 1, value);
        Self::read(&text)
    }

    /// The shortest decimal that is strictly nearer to `value` than to any other float. Ryu also
    /// takes one that lies midway between two floats; Postgres does not.
    fn shortest<F: Float>(value: F) -> Self {
        let mut decimal = Self::read(ryu::Buffer::new().format_finite(value).as_bytes());
        let mut significant = decimal.digits.checked_ilog10().unwrap_or(0) + 1;
        while decimal.is_midway_from(value) && significant < 17 {
            significant += 1;
            decimal = Self::rounded(value, significant);
        }
        decimal
    }

    /// A midpoint beside m × 2^e is (2m ± 1) × 2^(e-1), so it is enough to compare odd parts.
    fn is_midway_from<F: Float>(&self, value: F) -> bool {
        let Ok(exponent @ 0..=23) = u32::try_from(self.exponent) else { return false };
        let (mantissa, binary_exponent, _) = value.integer_decode();
        if binary_exponent <= 0 {
            return false;
        }
        let odd_part =
            u128::from(self.digits >> self.digits.trailing_zeros()) * 5u128.pow(exponent);
        odd_part.abs_diff(2 * u128::from(mantissa)) == 1
    }

    /// Reads what Rust or Ryu wrote, in fixed or scientific notation.
    fn read(text: &[u8]) -> Self {
        let mut parts = text.split(|&byte| byte == b'e');
        let (mantissa, power) = (parts.next().unwrap_or(text), parts.next().unwrap_or(b""));
        let number = |text| {
            integer::digit_values(text, 10).fold(0, |value, digit| value * 10 + u64::from(digit))
        };
        let fraction = mantissa.split(|&byte| byte == b'.').nth(1).unwrap_or(b"");
        let sign = if power.starts_with(b"-") { -1 } else { 1 };
        let mut digits = number(mantissa);
        if digits == 0 {
            return Self { digits, exponent: 0 };
        }
        let mut exponent = sign * number(power) as i32 - fraction.len() as i32;
        while digits.is_multiple_of(10) {
            digits /= 10;
            exponent += 1;
        }
        Self { digits, exponent }
    }
}
