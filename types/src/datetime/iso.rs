//! The fast path for the ISO 8601 timestamps that programs write:
//!
//! ```text
//! YYYY-MM-DD[(T| )HH:MM:SS[.fraction][Z|(+|-)HH[[:]MM]]]
//! ```
//!
//! It never allocates and never reports an error. Whatever it declines goes to the full decoder,
//! which would give the same answer for whatever it accepts.

use super::{MICROS_PER_SECOND, Moment, days_from_civil, days_in_month};

#[inline(always)]
pub(super) fn read(text: &[u8]) -> Option<Moment> {
    let [y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2, ref rest @ ..] = *text else { return None };
    let year = (two_digits(y1, y2)? * 100 + two_digits(y3, y4)?) as i32;
    let (month @ 1..=12, day @ 1..) = (two_digits(m1, m2)?, two_digits(d1, d2)?) else {
        return None;
    };
    if year == 0 || (day > 28 && day > days_in_month(year, month)) {
        return None;
    }
    let days = days_from_civil(year, month, day);
    let [b'T' | b' ', h1, h2, b':', m1, m2, b':', s1, s2, ref rest @ ..] = *rest else {
        return rest.is_empty().then_some(Moment { days, micros: 0, offset: None });
    };
    let (hour @ ..24, minute @ ..60, second @ ..60) =
        (two_digits(h1, h2)?, two_digits(m1, m2)?, two_digits(s1, s2)?)
    else {
        return None;
    };
    let (fraction, rest) = match rest {
        [b'.', rest @ ..] => fraction(rest)?,
        _ => (0, rest),
    };
    let offset = match *rest {
        [] => None,
        [b'Z'] => Some(0),
        [sign, h1, h2] => Some(offset(sign, two_digits(h1, h2)?, 0)?),
        [sign, h1, h2, b':', m1, m2] | [sign, h1, h2, m1, m2] => {
            Some(offset(sign, two_digits(h1, h2)?, two_digits(m1, m2)?)?)
        }
        _ => return None,
    };
    let seconds = i64::from((hour * 60 + minute) * 60 + second);
    Some(Moment { days, micros: seconds * MICROS_PER_SECOND + i64::from(fraction), offset })
}

#[inline]
fn two_digits(tens: u8, units: u8) -> Option<u32> {
    let (tens, units) = (tens.wrapping_sub(b'0'), units.wrapping_sub(b'0'));
    (tens < 10 && units < 10).then(|| u32::from(tens * 10 + units))
}

/// Up to nine digits as microseconds, and what follows them.
#[inline(always)]
fn fraction(text: &[u8]) -> Option<(u32, &[u8])> {
    const NANOS_PER_UNIT: [u32; 10] =
        [0, 100_000_000, 10_000_000, 1_000_000, 100_000, 10_000, 1_000, 100, 10, 1];
    let (mut value, mut length) = (0, 0);
    while length < 9
        && let Some(digit @ b'0'..=b'9') = text.get(length)
    {
        value = value * 10 + u32::from(digit - b'0');
        length += 1;
    }
    let nanos = value * NANOS_PER_UNIT[length];
    // Postgres rounds through a double, which only shows in a tie.
    let micros = match nanos % 1000 {
        500 => (f64::from(nanos) / 1e9 * 1e6).round_ties_even() as u32,
        _ => (nanos + 500) / 1000,
    };
    (length > 0).then_some((micros, &text[length..]))
}

#[inline]
fn offset(sign: u8, hours: u32, minutes: u32) -> Option<i32> {
    let seconds = ((hours * 60 + minutes) * 60) as i32;
    match sign {
        _ if hours > 15 || minutes > 59 => None,
        b'+' => Some(seconds),
        b'-' => Some(-seconds),
        _ => None,
    }
}
