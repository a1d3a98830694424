//! The text form of `NUMERIC`, which is also its serde form.

use std::fmt;

use num_bigint::{BigInt, Sign};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::digits::{big_power_of_ten, scale_up};
use super::{MAX_SCALE, MAX_WHOLE_DIGITS, Numeric, Repr, overflow};
use crate::float::write_with_point;
use crate::integer::{digit_values, split_digits, split_radix, split_sign};
use crate::text::{trim, written};
use crate::{Error, Result, SqlType};

/// The most decimal digits that always fit in a `u64`.
const U64_DIGITS: usize = 19;

impl Numeric {
    /// Reads `-1.50`, `1_000e-2`, `0xff`, `NaN`, `Infinity` and the like.
    pub fn parse(text: &str) -> Result<Self> {
        let invalid = || Error::invalid_input(&SqlType::NUMERIC, text);
        let trimmed = trim(text).as_bytes();
        let (negative, unsigned) = split_sign(trimmed);
        let (radix, body) = split_radix(unsigned);
        let (whole, rest) = split_digits(body, radix);
        let (fraction, rest) = match rest {
            [b'.', rest @ ..] if radix == 10 => split_digits(rest, 10),
            _ => (&[][..], rest),
        };
        if whole.is_empty() && fraction.is_empty() {
            let is = |word: &str| unsigned.eq_ignore_ascii_case(word.as_bytes());
            return if is("infinity") || is("inf") {
                Ok(Self::infinity(negative))
            } else if trimmed.eq_ignore_ascii_case(b"nan") {
                Ok(Self::NAN)
            } else {
                Err(invalid())
            };
        }
        let exponent = match rest {
            [] => 0,
            [b'e' | b'E', rest @ ..] if radix == 10 => read_exponent(rest).ok_or_else(invalid)?,
            _ => return Err(invalid()),
        };
        let digits = digit_values(whole, radix).chain(digit_values(fraction, radix));
        let scale = digit_values(fraction, radix).count() as i64 - exponent;
        if exponent.abs() > i64::from(i32::MAX / 2) || scale > MAX_SCALE.into() {
            return Err(overflow());
        }
        let (zeros, scale) = ((-scale).max(0) as u32, scale.max(0) as u16);
        let unscaled = if radix == 10 && whole.len() + fraction.len() <= U64_DIGITS {
            Some(digits.clone().fold(0, |value, digit| value * 10 + u64::from(digit)).into())
        } else {
            digits.clone().try_fold(0i128, |value, digit| {
                value.checked_mul(radix.into())?.checked_add(digit.into())
            })
        };
        match unscaled.and_then(|small| if small == 0 { Some(0) } else { scale_up(small, zeros) }) {
            Some(small) => Ok(Self::from_decimal(if negative { -small } else { small }, scale)),
            None => Self::from_many_digits(negative, digits, radix, zeros, scale),
        }
    }

    fn from_many_digits(
        negative: bool,
        digits: impl Iterator<Item = u8>,
        radix: u32,
        zeros: u32,
        scale: u16,
    ) -> Result<Self> {
        let digits: Vec<_> = digits.skip_while(|&digit| digit == 0).collect();
        // Conversion takes quadratic time, so what is plainly too long is refused first.
        let length = digits.len() as f64 * f64::from(radix).log10() + f64::from(zeros);
        if length - f64::from(scale) > (MAX_WHOLE_DIGITS + 2) as f64 {
            return Err(overflow());
        }
        let sign = if negative { Sign::Minus } else { Sign::Plus };
        let unscaled = BigInt::from_radix_be(sign, &digits, radix).ok_or_else(overflow)?;
        Self::from_big(unscaled * big_power_of_ten(zeros), scale)
    }

    pub(crate) fn write_text(&self, out: &mut Vec<u8>) {
        if self.is_negative() {
            out.push(b'-');
        }
        match self.0 {
            Repr::NaN => out.extend_from_slice(b"NaN"),
            Repr::Infinity | Repr::NegInfinity => out.extend_from_slice(b"Infinity"),
            _ => self.with_digits(|digits| write_with_point(digits, self.scale().into(), out)),
        }
    }

    /// Lends the ASCII digits of the integer's magnitude; "0" if the value is not finite.
    pub(super) fn with_digits<T>(&self, read: impl FnOnce(&[u8]) -> T) -> T {
        let mut buffer = itoa::Buffer::new();
        match &self.0 {
            Repr::Small(unscaled, _) => read(match u64::try_from(unscaled.unsigned_abs()) {
                Ok(short) => buffer.format(short).as_bytes(),
                Err(_) => buffer.format(unscaled.unsigned_abs()).as_bytes(),
            }),
            Repr::Big(unscaled, _) => read(unscaled.magnitude().to_string().as_bytes()),
            _ => read(b"0"),
        }
    }
}

/// An exponent that is too large for any value comes out as some other that is too.
fn read_exponent(text: &[u8]) -> Option<i64> {
    let (negative, unsigned) = split_sign(text);
    let (digits @ [_, ..], []) = split_digits(unsigned, 10) else { return None };
    let magnitude = digit_values(digits, 10)
        .fold(0u32, |value, digit| value.saturating_mul(10).saturating_add(digit.into()));
    Some(if negative { -i64::from(magnitude) } else { magnitude.into() })
}

impl fmt::Display for Numeric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&written(|out| self.write_text(out)))
    }
}

impl Serialize for Numeric {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Numeric {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(from)?).map_err(serde::de::Error::custom)
    }
}
