//! The spelling of integers, which the integer types and `numeric` share: a sign, a prefix for the
//! radix (`0x`, `0o`, `0b`), and digits with single underscores between them.

use crate::text::trim;
use crate::{Error, Result, SqlState, SqlType};

/// Reads an integer of type `ty`, which `T` holds.
pub(crate) fn parse<T: TryFrom<i128>>(text: &str, ty: &SqlType) -> Result<T> {
    let out_of_range = || {
        let message = format!("value \"{text}\" is out of range for type {ty}");
        Error::new(SqlState::NumericValueOutOfRange, message)
    };
    let (negative, unsigned) = split_sign(trim(text).as_bytes());
    let (radix, body) = split_radix(unsigned);
    let (digits, rest) = split_digits(body, radix);
    let magnitude = digit_values(digits, radix)
        .try_fold(0u64, |value, digit| value.checked_mul(radix.into())?.checked_add(digit.into()));
    let magnitude = i128::from(magnitude.ok_or_else(out_of_range)?);
    // Postgres notices an overflow as it goes, one digit late, and so before any junk that follows.
    let bound = 1i128 << (8 * size_of::<T>() - 1);
    if magnitude / i128::from(radix) > bound / i128::from(radix) {
        return Err(out_of_range());
    }
    if digits.is_empty() || !rest.is_empty() {
        return Err(Error::invalid_input(ty, text));
    }
    T::try_from(if negative { -magnitude } else { magnitude }).map_err(|_| out_of_range())
}

/// Whether `text` starts with a minus, and what follows its sign.
pub(crate) fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

/// The radix, and what follows its prefix and the underscore that may come after that.
pub(crate) fn split_radix(text: &[u8]) -> (u32, &[u8]) {
    let (radix, rest) = match text {
        [b'0', b'x' | b'X', rest @ ..] => (16, rest),
        [b'0', b'o' | b'O', rest @ ..] => (8, rest),
        [b'0', b'b' | b'B', rest @ ..] => (2, rest),
        _ => return (10, text),
    };
    (radix, rest.strip_prefix(b"_").unwrap_or(rest))
}

/// The leading digits of `text` with the underscores that stand between two of them, and the rest.
pub(crate) fn split_digits(text: &[u8], radix: u32) -> (&[u8], &[u8]) {
    let is_digit = |at: usize| text.get(at).is_some_and(|&byte| char::from(byte).is_digit(radix));
    let mut end = 0;
    while is_digit(end) || (end > 0 && text.get(end) == Some(&b'_') && is_digit(end + 1)) {
        end += 1;
    }
    text.split_at(end)
}

/// The value of each digit, without the underscores.
pub(crate) fn digit_values(digits: &[u8], radix: u32) -> impl Iterator<Item = u8> + Clone {
    digits.iter().filter_map(move |&byte| char::from(byte).to_digit(radix)).map(|digit| digit as u8)
}

pub(crate) fn write(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// Writes at least `width` digits, with zeros in front.
pub(crate) fn write_padded(value: u64, width: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits.as_bytes());
}
