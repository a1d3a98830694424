//! The two fields of which every saved state is made.
//!
//! - An integer: zigzag (0, -1, 1, -2 become 0, 1, 2, 3), then seven bits a byte, lowest first,
//!   with the top bit set on all bytes but the last.
//! - Bytes: their number as an integer, then themselves.

use frazil_types::{Error, Result};

pub(super) fn write_integer(value: impl Into<i128>, out: &mut Vec<u8>) {
    let value = value.into();
    let mut rest = ((value << 1) ^ (value >> 127)) as u128;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

pub(super) fn read_integer<T: TryFrom<i128>>(saved: &mut &[u8]) -> Result<T> {
    let mut zigzag = 0;
    for shift in (0..128).step_by(7) {
        let byte = *saved.split_off_first().ok_or_else(damaged)?;
        zigzag |= u128::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            let value = (zigzag >> 1) as i128 ^ -((zigzag & 1) as i128);
            return T::try_from(value).map_err(|_| damaged());
        }
    }
    Err(damaged())
}

pub(super) fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_integer(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

pub(super) fn read_bytes<'a>(saved: &mut &'a [u8]) -> Result<&'a [u8]> {
    let len: usize = read_integer(saved)?;
    saved.split_off(..len).ok_or_else(damaged)
}

/// Adds a saved integer to a count.
pub(super) fn merge_count(count: &mut i64, saved: &mut &[u8]) -> Result<()> {
    *count = count.wrapping_add(read_integer(saved)?);
    Ok(())
}

pub(super) fn damaged() -> Error {
    Error::corrupt("the state of an aggregate")
}
