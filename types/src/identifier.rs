//! The text forms of the types that only identify something: `uuid`, `oid` and `reg*`.

use crate::integer::split_sign;
use crate::string::hex_digits;
use crate::text::trim;
use crate::{Datum, Error, Result, SqlState, SqlType};

/// Reads 32 hexadecimal digits, perhaps in braces. A hyphen may follow any group of four.
pub(crate) fn parse_uuid(text: &str) -> Result<[u8; 16]> {
    let invalid = || Error::invalid_input(&SqlType::Uuid, text);
    let bare = text.strip_prefix('{').and_then(|text| text.strip_suffix('}')).unwrap_or(text);
    let mut digits = bare.chars().peekable();
    let mut value = 0u128;
    for place in 0..32 {
        if place > 0 && place % 4 == 0 {
            digits.next_if_eq(&'-');
        }
        let digit = digits.next().and_then(|digit| digit.to_digit(16)).ok_or_else(invalid)?;
        value = (value << 4) | u128::from(digit);
    }
    digits.next().map_or(Ok(value.to_be_bytes()), |_| Err(invalid()))
}

pub(crate) fn write_uuid(bytes: &[u8; 16], out: &mut Vec<u8>) {
    for (index, byte) in bytes.iter().enumerate() {
        out.extend(matches!(index, 4 | 6 | 8 | 10).then_some(b'-'));
        out.extend(hex_digits(*byte));
    }
}

/// Reads a number as C spells it (`0x1f`, `017`). A negative one wraps around.
pub(crate) fn parse_oid(text: &str) -> Result<u32> {
    let (negative, unsigned) = split_sign(trim(text).as_bytes());
    let (radix, digits) = match unsigned {
        [b'0', b'x' | b'X', digits @ ..] => (16, digits),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let magnitude = digits.iter().try_fold(0i64, |value, &digit| {
        let digit = char::from(digit).to_digit(radix)?;
        Some(value.saturating_mul(radix.into()).saturating_add(digit.into()))
    });
    match magnitude.filter(|_| !digits.is_empty()).map(|n| if negative { -n } else { n }) {
        Some(value @ -0x8000_0000..=0xffff_ffff) => Ok(value as u32),
        Some(_) => {
            let message = format!("value \"{text}\" is out of range for type oid");
            Err(Error::new(SqlState::NumericValueOutOfRange, message))
        }
        None => Err(Error::invalid_input(&SqlType::Oid, text)),
    }
}

/// Reads a `reg*` value that is given as its oid. Only the catalog knows names.
pub(crate) fn parse_reg(text: &str, ty: &SqlType) -> Result<Datum> {
    match text {
        "-" => Ok(Datum::unnamed(0)),
        _ if text.bytes().all(|byte| byte.is_ascii_digit()) => parse_oid(text).map(Datum::unnamed),
        _ => Err(Error::unsupported(format_args!("looking up the {ty} \"{text}\" here"))
            .with_hint(format!("Give it as text, and cast that to {ty}."))),
    }
}

impl Datum {
    /// The `reg*` value of an oid that names nothing.
    pub fn unnamed(oid: u32) -> Self {
        Self::Reg(oid, if oid == 0 { "-".into() } else { oid.to_string() })
    }
}
