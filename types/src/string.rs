//! The rules for `text`, `varchar(n)` and `bytea` values.

use crate::{Error, Result, SqlState, SqlType};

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
    let message = format!("value too long for type {}", SqlType::Varchar(Some(length)));
    Err(Error::new(SqlState::StringDataRightTruncation, message))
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
                (((a - b'0') << 6) | ((b - b'0') << 3) | (c - b'0'), tail)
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
    let digit = |value: u8| b"0123456789abcdef"[usize::from(value)];
    out.extend_from_slice(b"\\x");
    out.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
}
