//! The two stored forms of `NUMERIC`. Both are in data directories, so neither may change.
//!
//! A **cell** keeps the representation:
//!
//! ```text
//! 0..=251, integer             the scale, and the integer in the fewest bytes of little-endian
//! 252, scale (u16 LE), integer     two's complement (none for zero)
//! 253 | 254 | 255              -Infinity | Infinity | NaN
//! ```
//!
//! A **sort key** keeps the value, and its bytes sort as the values do. With the magnitude written
//! as 0.d1 d2 ... × 10^e, where neither the first nor the last digit is zero:
//!
//! ```text
//! 1 | 3 | 5 | 6                -Infinity | zero | Infinity | NaN
//! 4, e + 2^23 (u24 BE), pairs, 0   positive; two digits make a byte, 1 + 10 × d1 + d2
//! 2, the same with all bits flipped    negative
//! ```

use arrow::array::BinaryArray;
use num_bigint::BigInt;

use super::{Class, Numeric, Repr};
use crate::{Error, Result};

const LONG_SCALE: u8 = 252;
const NEG_INFINITY: u8 = 253;
const INFINITY: u8 = 254;
const NAN: u8 = 255;

const EXPONENT_BIAS: i32 = 1 << 23;

impl Numeric {
    /// Appends the value's cell.
    #[inline(always)]
    pub fn encode(&self, out: &mut Vec<u8>) {
        match &self.0 {
            Repr::Small(unscaled, scale) => {
                encode_scale(*scale, out);
                let sign_bits = (unscaled ^ (unscaled >> 127)).leading_zeros() as usize;
                let length = if *unscaled == 0 { 0 } else { (128 - sign_bits) / 8 + 1 };
                // A copy of fixed length compiles to two stores; any other calls `memcpy`.
                let end = out.len() + length;
                out.extend_from_slice(&unscaled.to_le_bytes());
                out.truncate(end);
            }
            Repr::Big(unscaled, scale) => {
                encode_scale(*scale, out);
                out.append(&mut unscaled.to_signed_bytes_le());
            }
            Repr::NegInfinity => out.push(NEG_INFINITY),
            Repr::Infinity => out.push(INFINITY),
            Repr::NaN => out.push(NAN),
        }
    }

    /// Reads one whole cell.
    #[inline]
    pub fn decode(cell: &[u8]) -> Result<Self> {
        match cell {
            [scale, integer @ ..] if *scale < LONG_SCALE && integer.len() <= 8 => {
                let sign = integer.last().map_or(0, |&top| i64::from(top.cast_signed() >> 7));
                let unscaled =
                    integer.iter().rfold(sign, |value, &byte| (value << 8) | i64::from(byte));
                Ok(Self(Repr::Small(unscaled.into(), (*scale).into())))
            }
            _ => Self::decode_long(cell),
        }
    }

    /// Reads a cell of a column, with no loop over its length if it is short.
    #[inline]
    pub fn decode_in(column: &BinaryArray, row: usize) -> Result<Self> {
        let [start, end] = [row, row + 1].map(|at| column.value_offsets()[at] as usize);
        let bytes = &column.value_data()[start..];
        match (bytes.first_chunk::<9>(), end - start) {
            (Some(&[scale, ref word @ ..]), length @ 2..=9) if scale < LONG_SCALE => {
                let foreign_bits = 8 * (9 - length);
                let unscaled = i64::from_le_bytes(*word) << foreign_bits >> foreign_bits;
                Ok(Self(Repr::Small(unscaled.into(), scale.into())))
            }
            (_, length) => Self::decode(&bytes[..length]),
        }
    }

    fn decode_long(cell: &[u8]) -> Result<Self> {
        let (scale, integer) = match *cell {
            [scale, ref integer @ ..] if scale < LONG_SCALE => (scale.into(), integer),
            [LONG_SCALE, low, high, ref integer @ ..] => (u16::from_le_bytes([low, high]), integer),
            [NEG_INFINITY] => return Ok(Self::NEG_INFINITY),
            [INFINITY] => return Ok(Self::INFINITY),
            [NAN] => return Ok(Self::NAN),
            _ => return Err(Error::corrupt("a numeric value has no valid header")),
        };
        if integer.len() > 16 {
            return Self::from_big(BigInt::from_signed_bytes_le(integer), scale);
        }
        let mut bytes = [if integer.last() >= Some(&0x80) { 0xff } else { 0 }; 16];
        bytes[..integer.len()].copy_from_slice(integer);
        Ok(Self::from_decimal(i128::from_le_bytes(bytes), scale))
    }

    /// Appends the value's sort key. Equal values have equal keys, and no key starts another.
    pub fn write_sort_key(&self, out: &mut Vec<u8>) {
        let class = self.class();
        out.push(class as u8);
        let flip = match class {
            Class::Positive => 0,
            Class::Negative => 0xff,
            _ => return,
        };
        self.with_digits(|digits| {
            let exponent = digits.len() as i32 - i32::from(self.scale());
            let [_, exponent @ ..] = (exponent + EXPONENT_BIAS).to_be_bytes();
            out.extend(exponent.map(|byte| byte ^ flip));
            let end = digits.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1);
            out.extend(digits[..end].chunks(2).map(|pair| {
                (1 + 10 * (pair[0] - b'0') + pair.get(1).map_or(0, |digit| digit - b'0')) ^ flip
            }));
            out.push(flip);
        });
    }
}

#[inline]
fn encode_scale(scale: u16, out: &mut Vec<u8>) {
    match u8::try_from(scale) {
        Ok(short) if short < LONG_SCALE => out.push(short),
        _ => {
            out.push(LONG_SCALE);
            out.extend(scale.to_le_bytes());
        }
    }
}
