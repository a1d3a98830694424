//! A number that is never rounded and never overflows: `units / RADIX^scale`.
//!
//! Every numeric is such a number in radix 10, and every finite float in radix 2. Sums of values
//! within about 38 digits of each other stay in an `i128`, and allocate nothing.
//!
//! Saved: the scale, then the units. If they fit an `i128`, that is 0 and an integer; otherwise 1
//! and bytes, in two's complement with the lowest first.

use frazil_types::{Numeric, Result};
use num_bigint::{BigInt, Sign};
use num_traits::{ToPrimitive, Zero};

use super::saved::{damaged, read_bytes, read_integer, write_bytes, write_integer};

/// That of the square of the finest numeric.
const MAX_SCALE: i32 = 1 << 15;

#[derive(Default)]
pub(super) struct Exact<const RADIX: u32> {
    /// The units, unless there is a `big`.
    small: i128,
    big: Option<Box<BigInt>>,
    scale: i32,
}

impl<const RADIX: u32> Exact<RADIX> {
    #[inline]
    pub fn new(units: i128, scale: i32) -> Self {
        Self { small: units, big: None, scale }
    }

    pub fn from_big(units: BigInt, scale: i32) -> Self {
        match units.to_i128() {
            Some(small) => Self::new(small, scale),
            None => Self { small: 0, big: Some(Box::new(units)), scale },
        }
    }

    /// Adds `other` times `weight`.
    #[inline(always)]
    pub fn add(&mut self, other: &Self, weight: i64) {
        if let (1, None, None) = (weight, &self.big, &other.big)
            && self.scale == other.scale
            && let Some(small) = self.small.checked_add(other.small)
        {
            self.small = small;
        } else {
            self.add_unlike(other, weight);
        }
    }

    #[inline(never)]
    fn add_unlike(&mut self, other: &Self, weight: i64) {
        let scale = self.scale.max(other.scale);
        match self.add_small(other, weight, scale) {
            Some(small) => (self.small, self.scale) = (small, scale),
            None => self.add_big(other, weight, scale),
        }
    }

    #[inline]
    fn add_small(&self, other: &Self, weight: i64, scale: i32) -> Option<i128> {
        let term = other.small_at(scale)?;
        let term = if weight == 1 { term } else { term.checked_mul(weight.into())? };
        self.small_at(scale)?.checked_add(term)
    }

    #[cold]
    fn add_big(&mut self, other: &Self, weight: i64, scale: i32) {
        *self = Self::from_big(self.big_at(scale) + other.big_at(scale) * weight, scale);
    }

    pub fn times(&self, other: &Self) -> Self {
        let scale = self.scale + other.scale;
        let small = self.small_at(self.scale).zip(other.small_at(other.scale));
        match small.and_then(|(a, b)| a.checked_mul(b)) {
            Some(units) => Self::new(units, scale),
            None => Self::from_big(self.big_at(self.scale) * other.big_at(other.scale), scale),
        }
    }

    pub fn squared(&self) -> Self {
        self.times(self)
    }

    pub fn is_positive(&self) -> bool {
        self.big.as_ref().map_or(self.small > 0, |big| big.sign() == Sign::Plus)
    }

    /// The units at another scale, cut toward zero, if they fit.
    #[inline]
    fn small_at(&self, scale: i32) -> Option<i128> {
        if self.big.is_some() {
            return None;
        }
        if scale == self.scale || self.small == 0 {
            return Some(self.small);
        }
        let places = scale.abs_diff(self.scale);
        let factor = match RADIX {
            2 => (places < 127).then(|| 1 << places)?,
            _ => i128::from(RADIX).checked_pow(places)?,
        };
        if scale > self.scale { self.small.checked_mul(factor) } else { Some(self.small / factor) }
    }

    /// The units at another scale, cut toward zero.
    fn big_at(&self, scale: i32) -> BigInt {
        let units = self.big.as_deref().cloned().unwrap_or_else(|| self.small.into());
        let places = scale.abs_diff(self.scale);
        if places == 0 || units.is_zero() {
            return units;
        }
        let factor = match RADIX {
            2 => BigInt::from(1) << places,
            _ => BigInt::from(RADIX).pow(places),
        };
        if scale > self.scale { units * factor } else { units / factor }
    }

    pub fn save(&self, out: &mut Vec<u8>) {
        write_integer(self.scale, out);
        write_integer(self.big.is_some(), out);
        match &self.big {
            None => write_integer(self.small, out),
            Some(big) => write_bytes(&big.to_signed_bytes_le(), out),
        }
    }

    pub fn merge(&mut self, saved: &mut &[u8]) -> Result<()> {
        let other = match (read_integer(saved)?, read_integer(saved)?) {
            (scale @ 0..=MAX_SCALE, 0) => Self::new(read_integer(saved)?, scale),
            (scale @ 0..=MAX_SCALE, 1_u8) => {
                Self::from_big(BigInt::from_signed_bytes_le(read_bytes(saved)?), scale)
            }
            _ => return Err(damaged()),
        };
        self.add(&other, 1);
        Ok(())
    }

    #[inline]
    pub fn heap_size(&self) -> usize {
        self.big.as_ref().map_or(0, |big| size_of::<BigInt>() + big.bits() as usize / 8)
    }
}

impl Exact<10> {
    /// Written with `scale` decimal places, which must be enough.
    pub fn to_numeric(&self, scale: u16) -> Result<Numeric> {
        match self.small_at(scale.into()) {
            Some(units) => Ok(Numeric::from_decimal(units, scale)),
            None => Numeric::from_big(self.big_at(scale.into()), scale),
        }
    }
}

impl Exact<2> {
    /// Of a finite float.
    #[inline]
    pub fn from_float(value: f64) -> Self {
        if value == 0.0 {
            return Self::default();
        }
        let (mantissa, exponent, sign) = num_traits::Float::integer_decode(value);
        let zeros = mantissa.trailing_zeros();
        let units = (mantissa >> zeros) as i64 * i64::from(sign);
        Self::new(units.into(), -i32::from(exponent) - zeros as i32)
    }

    /// The leading bits and their power of two. The last bit is set if any later one was, so
    /// rounding these gives the same as rounding the whole.
    pub fn leading_bits(&self) -> (i128, i32) {
        let Some(big) = &self.big else { return (self.small, -self.scale) };
        let dropped = big.bits() - 126;
        let inexact = big.trailing_zeros().is_some_and(|zeros| zeros < dropped);
        let bits = (big.magnitude() >> dropped).to_i128().unwrap_or(0) | i128::from(inexact);
        (if big.sign() == Sign::Minus { -bits } else { bits }, dropped as i32 - self.scale)
    }
}

/// `value * 2^exponent`, also where that power is itself too large or small for a float.
pub(super) fn times_power_of_two(value: f64, exponent: i32) -> f64 {
    let power = |exponent: i32| f64::from_bits(((exponent.clamp(-1022, 1023) + 1023) as u64) << 52);
    value * power(exponent / 2) * power(exponent - exponent / 2)
}
