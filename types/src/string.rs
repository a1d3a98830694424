//! The rules for values of the string types, `"char"` and `bytea`.

use arrow::array::{ArrayRef, StringArray};

use crate::cast::rows::to_strings;
use crate::datum::downcast;
use crate::{Error, Failures, Result, SqlState, SqlType};

/// The longest `name`.
pub(crate) const NAME_BYTES: usize = 63;

/// Checks that `bytes` are a text value: UTF-8, with no NUL.
pub fn check_text(bytes: &[u8]) -> Result<&str> {
    let fault = match std::str::from_utf8(bytes) {
        Ok(text) if !bytes.contains(&0) => return Ok(text),
        Ok(_) => bytes.len(),
        Err(error) => error.valid_up_to(),
    };
    let rest = &bytes[bytes[..fault].iter().position(|&byte| byte == 0).unwrap_or(fault)..];
    let character_length = match rest.first().map(|byte| byte.leading_ones()) {
        Some(length @ 2..=4) => length as usize,
        _ => 1,
    };
    let shown: Vec<_> = rest.iter().take(character_length).map(|b| format!("0x{b:02x}")).collect();
    let message = format!("invalid byte sequence for encoding \"UTF8\": {}", shown.join(" "));
    Err(Error::new(SqlState::CharacterNotInRepertoire, message))
}

/// Cuts `text` to `length` characters. Only an explicit cast may cut off more than spaces.
pub fn fit_varchar(text: &str, length: u32, explicit: bool) -> Result<&str> {
    if text.len() <= length as usize {
        return Ok(text);
    }
    let end = text.char_indices().nth(length as usize).map_or(text.len(), |(at, _)| at);
    let (kept, cut) = text.split_at(end);
    if explicit || cut.bytes().all(|byte| byte == b' ') {
        return Ok(kept);
    }
    Err(too_long(&SqlType::Varchar(Some(length))))
}

/// Appends `text` with exactly `length` characters: cut as a `varchar` is, or padded with spaces.
pub(crate) fn fit_char(text: &str, length: u32, explicit: bool, out: &mut Vec<u8>) -> Result<()> {
    let too_long = |_| too_long(&SqlType::Char(Some(length)));
    let kept = fit_varchar(text, length, explicit).map_err(too_long)?;
    out.extend_from_slice(kept.as_bytes());
    out.resize(out.len() + length as usize - kept.chars().count(), b' ');
    Ok(())
}

fn too_long(ty: &SqlType) -> Error {
    Error::new(SqlState::StringDataRightTruncation, format!("value too long for type {ty}"))
}

pub(crate) fn without_padding(text: &str) -> &str {
    text.trim_end_matches(' ')
}

/// A `char(n)` column as text.
pub(crate) fn strip_padding(array: &ArrayRef) -> Result<ArrayRef> {
    let texts = downcast::<StringArray>(array)?;
    to_strings(array, &mut Failures::raising(), |row, out| {
        out.extend_from_slice(without_padding(texts.value(row)).as_bytes());
        Ok(())
    })
}

pub(crate) fn fit_name(text: &str) -> &str {
    &text[..text.floor_char_boundary(NAME_BYTES)]
}

/// The byte of a `"char"`: the first of `text`, unless that is all one octal escape.
pub(crate) fn internal_char_byte(text: &str) -> u8 {
    match *text.as_bytes() {
        [b'\\', a @ b'0'..=b'7', b @ b'0'..=b'7', c @ b'0'..=b'7'] => from_octal(a, b, c),
        [first, ..] => first,
        [] => 0,
    }
}

/// The text of a `"char"`.
pub(crate) fn internal_char(byte: u8) -> String {
    match byte {
        0 => String::new(),
        1..0x80 => char::from(byte).into(),
        _ => format!("\\{byte:o}"),
    }
}

fn from_octal(a: u8, b: u8, c: u8) -> u8 {
    ((a - b'0') << 6) | ((b - b'0') << 3) | (c - b'0')
}

/// Reads `bytea` in the hex format (`\x00ff`) or the escape format (`a\\b\377`).
pub fn parse_bytea(text: &str, out: &mut Vec<u8>) -> Result<()> {
    if let Some(hex) = text.strip_prefix("\\x") {
        return parse_hex(hex, out);
    }
    let mut rest = text.as_bytes();
    loop {
        let (byte, tail) = match rest {
            [] => return Ok(()),
            [b'\\', b'\\', tail @ ..] => (b'\\', tail),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', tail @ ..] => {
                (from_octal(*a, *b, *c), tail)
            }
            [b'\\', ..] => {
                let message = "invalid input syntax for type bytea";
                return Err(Error::new(SqlState::InvalidTextRepresentation, message));
            }
            [byte, tail @ ..] => (*byte, tail),
        };
        out.push(byte);
        rest = tail;
    }
}

fn parse_hex(hex: &str, out: &mut Vec<u8>) -> Result<()> {
    let invalid = |message: String| Error::new(SqlState::InvalidParameterValue, message);
    let value = |digit: char| {
        digit.to_digit(16).ok_or_else(|| invalid(format!("invalid hexadecimal digit: \"{digit}\"")))
    };
    let mut digits = hex.chars();
    while let Some(high) = digits.find(|digit| !matches!(digit, ' ' | '\t' | '\n' | '\r')) {
        let high = value(high)?;
        let odd = || invalid("invalid hexadecimal data: odd number of digits".into());
        out.push(((high << 4) | value(digits.next().ok_or_else(odd)?)?) as u8);
    }
    Ok(())
}

pub(crate) fn write_bytea(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(b"\\x");
    out.extend(bytes.iter().flat_map(|byte| hex_digits(*byte)));
}

pub(crate) fn hex_digits(byte: u8) -> [u8; 2] {
    [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)])
}
