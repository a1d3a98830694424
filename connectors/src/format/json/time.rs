//! JSON values as dates and times: a count since 1970, or any spelling that Postgres takes
//! and that can mean only one thing.

use frazil_types::datetime::{self, MICROS_PER_DAY};
use frazil_types::{Error, Result, SqlState, SqlType, TimeZone};

use super::number;
use super::scanner::Token;

/// What a number counts, when it stands for a moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EpochUnit {
    /// Seconds below 10^11, milliseconds below 10^14, microseconds below 10^17, and nanoseconds
    /// from there. That is right for any moment from March 1973 to the year 5138.
    BySize,
    Milliseconds,
    Microseconds,
}

/// The length of YYYYMMDD.
const COMPACT_DATE: usize = 8;

#[inline]
pub fn timestamptz(token: &Token, text: &str, unit: EpochUnit, utc: &TimeZone) -> Result<i64> {
    if is_count(token, text) {
        return micros_since_epoch(token, text, unit);
    }
    datetime::parse_timestamptz(unambiguous(text)?, utc)
}

#[inline]
pub fn timestamp(token: &Token, text: &str) -> Result<i64> {
    if is_count(token, text) {
        return micros_since_epoch(token, text, EpochUnit::BySize);
    }
    datetime::parse_timestamp(unambiguous(text)?)
}

/// A number shorter than YYYYMMDD counts days. A longer one is a moment, and gives its day in UTC.
pub fn date(token: &Token, text: &str) -> Result<i32> {
    if !token.is_string() && text.len() < COMPACT_DATE {
        datetime::check_date(number::integer(token, text, &SqlType::Date)?)
    } else if is_count(token, text) && text.len() > COMPACT_DATE {
        let micros = micros_since_epoch(token, text, EpochUnit::BySize)?;
        datetime::check_date(micros.div_euclid(MICROS_PER_DAY))
    } else {
        datetime::parse_date(unambiguous(text)?)
    }
}

/// A number counts milliseconds since midnight.
pub fn time_of_day(token: &Token, text: &str) -> Result<i64> {
    if token.is_string() {
        return datetime::parse_time(text);
    }
    let micros = i64::try_from(number::decimal(token, text, 38, 3)?).ok();
    let in_range = micros.filter(|micros| (0..=MICROS_PER_DAY).contains(micros));
    in_range.ok_or_else(|| number::out_of_range(&SqlType::Time))
}

/// Whether the value is a number, or a string of one other than YYYYMMDD.
#[inline]
fn is_count(token: &Token, text: &str) -> bool {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_number = || {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        match unsigned.split_once('.') {
            Some((whole, fraction)) => is_digits(whole) && is_digits(fraction),
            None => is_digits(unsigned) && text.len() != COMPACT_DATE,
        }
    };
    !token.is_string() || (!begins_with_year(text) && is_number())
}

fn micros_since_epoch(token: &Token, text: &str, unit: EpochUnit) -> Result<i64> {
    const MILLION: i128 = 1_000_000;
    let millionths = number::decimal(token, text, 38, 6)?;
    let size = millionths.abs();
    let per_micro = match unit {
        EpochUnit::BySize if size < 10_i128.pow(11) * MILLION => 1,
        EpochUnit::BySize if size < 10_i128.pow(14) * MILLION => 1000,
        EpochUnit::BySize if size < 10_i128.pow(17) * MILLION => MILLION,
        EpochUnit::BySize => 1000 * MILLION,
        EpochUnit::Milliseconds => 1000,
        EpochUnit::Microseconds => MILLION,
    };
    let micros = i64::try_from((size + per_micro / 2) / per_micro)
        .map_err(|_| number::out_of_range(&SqlType::Timestamp))?;
    datetime::check_timestamp(if millionths < 0 { -micros } else { micros })
}

#[inline]
fn begins_with_year(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', b'-', ..])
}

/// Refuses what Postgres would settle by `DateStyle` or by the clock.
#[inline]
fn unambiguous(text: &str) -> Result<&str> {
    let problem = if begins_with_year(text) {
        return Ok(text);
    } else if text.split([' ', ',', 'T']).any(has_uncertain_order) {
        "the date is ambiguous, as its day, month and year can be read in more than one order"
    } else if text.split(|c: char| !c.is_ascii_alphabetic()).any(is_relative) {
        "the date is ambiguous, as it depends on when it is read"
    } else {
        return Ok(text);
    };
    Err(Error::new(SqlState::InvalidDatetimeFormat, format!("{problem}; write YYYY-MM-DD")))
}

/// True of 01/02/2024 and 24-01-13, and false of 01/13/2024, 01/01/2024 and 2024/01/02.
fn has_uncertain_order(word: &str) -> bool {
    let mut fields = word.split(['/', '-', '.']);
    let mut short_field = || fields.next().filter(|field| field.len() <= 2)?.parse::<u8>().ok();
    let (Some(first), Some(second)) = (short_field(), short_field()) else { return false };
    fields
        .next()
        .is_some_and(|last| last.len() <= 2 || (first != second && first.max(second) <= 12))
}

fn is_relative(word: &str) -> bool {
    ["now", "today", "tomorrow", "yesterday"].iter().any(|name| name.eq_ignore_ascii_case(word))
}
