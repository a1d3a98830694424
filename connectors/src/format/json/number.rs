//! JSON numbers, and strings that hold one, as integers and decimals.
//!
//! The scanner has already read the digits of a short number. All else goes through [`Numeric`],
//! so no exact type ever sees a double.

use std::ops::RangeInclusive;

use frazil_types::{Error, Numeric, POWERS_OF_TEN, Precision, Result, SqlState, SqlType};

use super::scanner::{Kind, Token};

/// A whole number, however it is written: 3, 3.0, 0.3e1 or "3".
#[inline]
pub fn integer<T: TryFrom<i128>>(token: &Token, text: &str, ty: &SqlType) -> Result<T> {
    let value = match token {
        Token { kind: Kind::ShortNumber, scale: 0, .. } => signed_digits(token),
        _ => whole_number(token, text, ty)?,
    };
    T::try_from(value).map_err(|_| out_of_range(ty))
}

fn whole_number(token: &Token, text: &str, ty: &SqlType) -> Result<i128> {
    let refuse = |what| {
        Error::new(SqlState::InvalidTextRepresentation, format!("{what}, and the type is {ty}"))
    };
    let value = numeric(token, text).map_err(|error| match error.state {
        SqlState::NumericValueOutOfRange => out_of_range(ty),
        _ => refuse("it is not a number"),
    })?;
    if !value.is_finite() || value.trunc(0)?.compare(&value).is_ne() {
        return Err(refuse("it is not a whole number"));
    }
    value.to_decimal128(38, 0).map_err(|_| out_of_range(ty))
}

/// The value in units of `10^-scale`, rounded half away from zero, if it has at most `digits`.
#[inline]
pub fn decimal(token: &Token, text: &str, digits: u8, scale: i8) -> Result<i128> {
    // Nineteen digits times 10^18 cannot overflow.
    const SAFE_SHIFTS: RangeInclusive<i16> = 0..=18;
    let shift = i16::from(scale) - i16::from(token.scale);
    if token.kind == Kind::ShortNumber && SAFE_SHIFTS.contains(&shift) {
        let value = signed_digits(token) * POWERS_OF_TEN[shift as usize];
        if POWERS_OF_TEN.get(usize::from(digits)).is_some_and(|limit| value.abs() < *limit) {
            return Ok(value);
        }
    }
    numeric(token, text)?.to_decimal128(digits, scale)
}

pub fn numeric(token: &Token, text: &str) -> Result<Numeric> {
    match token.kind {
        Kind::ShortNumber => Ok(Numeric::from_decimal(signed_digits(token), token.scale.into())),
        _ => Numeric::parse(text),
    }
}

/// A `numeric` too wide for `Decimal128`, or with no precision at all.
pub fn wide_numeric(token: &Token, text: &str, precision: Option<Precision>) -> Result<Numeric> {
    let value = numeric(token, text)?;
    match precision {
        Some(precision) => value.fit(precision),
        None => Ok(value),
    }
}

#[inline]
fn signed_digits(token: &Token) -> i128 {
    let digits = i128::from(token.digits);
    if token.negative { -digits } else { digits }
}

#[cold]
pub fn out_of_range(ty: &SqlType) -> Error {
    Error::new(SqlState::NumericValueOutOfRange, format!("it is out of range for type {ty}"))
}
