//! `NUMERIC`: a decimal of any precision, NaN, or an infinity.
//!
//! A finite value is an integer with a scale: 1.50 is 150 at scale 2. The scale is part of the
//! representation, since it shows in the text, so `==` tells 1.5 from 1.50 and `compare` does not.
//!
//! Invariant: the integer is an `i128` whenever its magnitude fits one, and only then. Operations
//! try that path first, which never allocates, and fall back to a `BigInt`.

mod arithmetic;
mod convert;
mod digits;
mod encoding;
mod math;
mod series;
mod text;
mod wire;

use std::cmp::Ordering;

use num_bigint::BigInt;
use num_traits::{Signed, ToPrimitive};

pub use self::digits::POWERS_OF_TEN;
use self::digits::{big_digit_count, big_power_of_ten, digit_count, scale_up};
use crate::{Error, Result, SqlType};

/// Postgres's limits on the digits after and before the decimal point.
const MAX_SCALE: u16 = 16_383;
const MAX_WHOLE_DIGITS: i64 = 131_072;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Numeric(Repr);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Repr {
    /// Never `i128::MIN`, so it can be negated.
    Small(i128, u16),
    Big(Box<BigInt>, u16),
    NaN,
    Infinity,
    NegInfinity,
}

impl Numeric {
    pub const NAN: Self = Self(Repr::NaN);
    pub const INFINITY: Self = Self(Repr::Infinity);
    pub const NEG_INFINITY: Self = Self(Repr::NegInfinity);
    pub const ZERO: Self = Self(Repr::Small(0, 0));
    pub const ONE: Self = Self(Repr::Small(1, 0));

    /// `unscaled` / 10^`scale`.
    #[inline]
    pub fn from_decimal(unscaled: i128, scale: u16) -> Self {
        match unscaled {
            i128::MIN => Self::normalized(unscaled.into(), scale),
            _ => Self(Repr::Small(unscaled, scale)),
        }
    }

    /// `unscaled` / 10^`scale`, if that is within Postgres's limits.
    pub fn from_big(unscaled: BigInt, scale: u16) -> Result<Self> {
        let most_digits = MAX_WHOLE_DIGITS + i64::from(scale);
        // A digit takes over three bits, which spares most values the exact count.
        let too_long =
            unscaled.bits() as i64 > 3 * most_digits && big_digit_count(&unscaled) > most_digits;
        if too_long || scale > MAX_SCALE {
            return Err(overflow());
        }
        Ok(Self::normalized(unscaled, scale))
    }

    #[cold]
    fn normalized(unscaled: BigInt, scale: u16) -> Self {
        match unscaled.to_i128() {
            Some(small) if small != i128::MIN => Self(Repr::Small(small, scale)),
            _ => Self(Repr::Big(Box::new(unscaled), scale)),
        }
    }

    fn infinity(negative: bool) -> Self {
        if negative { Self::NEG_INFINITY } else { Self::INFINITY }
    }

    /// The integer and its scale, if the value is finite.
    pub fn to_big(&self) -> Option<(BigInt, u16)> {
        self.is_finite().then(|| (self.unscaled(), self.scale()))
    }

    /// The integer and its scale, if the value is finite and the integer fits.
    #[inline]
    pub fn as_small(&self) -> Option<(i128, u16)> {
        match self.0 {
            Repr::Small(unscaled, scale) => Some((unscaled, scale)),
            _ => None,
        }
    }

    pub fn is_nan(&self) -> bool {
        matches!(self.0, Repr::NaN)
    }

    pub fn is_finite(&self) -> bool {
        matches!(self.0, Repr::Small(..) | Repr::Big(..))
    }

    pub fn is_zero(&self) -> bool {
        matches!(self.0, Repr::Small(0, _))
    }

    pub fn is_negative(&self) -> bool {
        match &self.0 {
            Repr::Small(unscaled, _) => *unscaled < 0,
            Repr::Big(unscaled, _) => unscaled.is_negative(),
            Repr::NegInfinity => true,
            Repr::Infinity | Repr::NaN => false,
        }
    }

    /// The number of digits after the point; 0 if the value is not finite.
    pub fn scale(&self) -> u16 {
        match self.0 {
            Repr::Small(_, scale) | Repr::Big(_, scale) => scale,
            _ => 0,
        }
    }

    /// Orders by value. NaN equals itself, and is greater than all else.
    pub fn compare(&self, other: &Self) -> Ordering {
        if let Some((left, right, _)) = self.align_small(other) {
            return left.cmp(&right);
        }
        self.class().cmp(&other.class()).then_with(|| {
            let (left, right, _) = self.align_big(other);
            left.cmp(&right)
        })
    }

    fn class(&self) -> Class {
        match self.0 {
            Repr::NaN => Class::NaN,
            Repr::Infinity => Class::Infinity,
            Repr::NegInfinity => Class::NegInfinity,
            Repr::Small(0, _) => Class::Zero,
            _ if self.is_negative() => Class::Negative,
            _ => Class::Positive,
        }
    }

    /// The integer of a finite value; 0 for the others.
    fn unscaled(&self) -> BigInt {
        match &self.0 {
            Repr::Small(unscaled, _) => (*unscaled).into(),
            Repr::Big(unscaled, _) => unscaled.as_ref().clone(),
            _ => BigInt::ZERO,
        }
    }

    /// For a finite value other than zero, the n for which 10^(n-1) <= |value| < 10^n.
    fn whole_digits(&self) -> i64 {
        match &self.0 {
            Repr::Small(unscaled, scale) => digit_count(*unscaled) - i64::from(*scale),
            Repr::Big(unscaled, scale) => big_digit_count(unscaled) - i64::from(*scale),
            _ => 0,
        }
    }

    /// Both integers at the greater of the two scales, and that scale, if they fit.
    #[inline]
    fn align_small(&self, other: &Self) -> Option<(i128, i128, u16)> {
        let ((left, left_scale), (right, right_scale)) = (self.as_small()?, other.as_small()?);
        Some(match left_scale.cmp(&right_scale) {
            Ordering::Equal => (left, right, left_scale),
            Ordering::Less => {
                (scale_up(left, (right_scale - left_scale).into())?, right, right_scale)
            }
            Ordering::Greater => {
                (left, scale_up(right, (left_scale - right_scale).into())?, left_scale)
            }
        })
    }

    fn align_big(&self, other: &Self) -> (BigInt, BigInt, u16) {
        let scale = self.scale().max(other.scale());
        let align =
            |value: &Self| value.unscaled() * big_power_of_ten((scale - value.scale()).into());
        (align(self), align(other), scale)
    }
}

/// The kinds of value, in their order. The numbers are stored in sort keys.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    NegInfinity = 1,
    Negative = 2,
    Zero = 3,
    Positive = 4,
    Infinity = 5,
    NaN = 6,
}

impl From<i64> for Numeric {
    #[inline]
    fn from(value: i64) -> Self {
        Self(Repr::Small(value.into(), 0))
    }
}

fn overflow() -> Error {
    Error::out_of_range(&SqlType::NUMERIC)
}
