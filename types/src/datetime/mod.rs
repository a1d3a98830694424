//! Dates and timestamps: the calendar, the range of each type, and their text forms.
//!
//! The calendar is Gregorian for all time, and years are numbered as astronomers do: year 0 is
//! 1 BC. A date counts days from 1970-01-01, and a timestamp microseconds.

mod calendar;
mod decode;
mod format;
mod iso;
mod round;
pub(crate) mod tokens;

use std::ops::Range;

pub use calendar::{civil_from_days, days_from_civil, days_in_month};
pub(crate) use format::{write_date, write_offset, write_time, write_timestamp};

use self::tokens::Fault;
use crate::{Error, Result, SqlState, SqlType, TimeZone};

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_MINUTE: i64 = 60 * MICROS_PER_SECOND;
pub const MICROS_PER_HOUR: i64 = 60 * MICROS_PER_MINUTE;
pub const MICROS_PER_DAY: i64 = 24 * MICROS_PER_HOUR;

/// Where Postgres counts its dates and timestamps from.
pub(crate) const DAYS_TO_2000: i32 = 10_957;
pub(crate) const MICROS_TO_2000: i64 = DAYS_TO_2000 as i64 * MICROS_PER_DAY;

/// Julian day 0, 4714-11-24 BC, where Postgres's dates and timestamps begin.
const FIRST_DAY: i64 = days_from_civil(-4713, 11, 24);
const DATES: Range<i64> = FIRST_DAY..days_from_civil(5_874_898, 1, 1);
/// Postgres counts from 2000, so its timestamps end thirty years later than these.
const TIMESTAMPS: Range<i64> =
    FIRST_DAY * MICROS_PER_DAY..days_from_civil(294_247, 1, 1) * MICROS_PER_DAY;

/// The system clock, as a `timestamptz`.
pub fn now_micros() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}

/// Checks that a computed date is finite and in range.
#[inline]
pub fn check_date(days: i64) -> Result<i32> {
    if DATES.contains(&days) { Ok(days as i32) } else { Err(Error::out_of_range(&SqlType::Date)) }
}

/// Checks that a computed timestamp is finite and in range.
#[inline]
pub fn check_timestamp(micros: i64) -> Result<i64> {
    if TIMESTAMPS.contains(&micros) {
        Ok(micros)
    } else {
        Err(Error::out_of_range(&SqlType::Timestamp))
    }
}

/// Reads a date. A time or a zone after it is checked and dropped.
pub fn parse_date(text: &str) -> Result<i32> {
    if let Some(moment) = iso::read(text.as_bytes()) {
        return Ok(moment.days as i32);
    }
    match read(text, &SqlType::Date, &TimeZone::utc())? {
        Reading::Infinite { negative } => Ok(if negative { i32::MIN } else { i32::MAX }),
        Reading::Finite(moment) => check_date(moment.days).map_err(|_| out_of_range("date", text)),
    }
}

/// Reads a time of day. A date before it and a zone after it are checked and dropped.
pub fn parse_time(text: &str) -> Result<i64> {
    decode::read_time(text).map_err(|fault| fault.into_error(&SqlType::Time, text))
}

/// Reads a timestamp. A zone after it is checked and dropped.
#[inline]
pub fn parse_timestamp(text: &str) -> Result<i64> {
    match iso::read(text.as_bytes()) {
        Some(moment) => Ok(moment.local()),
        None => read_timestamp(text, &SqlType::Timestamp, &TimeZone::utc(), |moment| {
            check_timestamp(moment.local())
        }),
    }
}

/// Reads a timestamp, which is in `zone` unless the text gives another.
#[inline]
pub fn parse_timestamptz(text: &str, zone: &TimeZone) -> Result<i64> {
    match iso::read(text.as_bytes()) {
        Some(moment) => moment.utc(zone),
        None => read_timestamp(text, &SqlType::TimestampTz, zone, |moment| moment.utc(zone)),
    }
}

fn read_timestamp(
    text: &str,
    ty: &SqlType,
    zone: &TimeZone,
    to_micros: impl FnOnce(Moment) -> Result<i64>,
) -> Result<i64> {
    match read(text, ty, zone)? {
        Reading::Infinite { negative } => Ok(if negative { i64::MIN } else { i64::MAX }),
        Reading::Finite(moment) => to_micros(moment).map_err(|_| out_of_range("timestamp", text)),
    }
}

fn read(text: &str, ty: &SqlType, zone: &TimeZone) -> Result<Reading> {
    decode::read(text, zone).map_err(|fault: Fault| fault.into_error(ty, text))
}

fn out_of_range(type_name: &str, text: &str) -> Error {
    Error::new(SqlState::DatetimeFieldOverflow, format!("{type_name} out of range: \"{text}\""))
}

enum Reading {
    Finite(Moment),
    Infinite { negative: bool },
}

/// What a text says of a date and time.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Moment {
    days: i64,
    /// Since midnight; up to a whole day, for 24:00.
    micros: i64,
    /// Seconds east of UTC, if the text gives a zone.
    offset: Option<i32>,
}

impl Moment {
    /// Saturates, which leaves it out of range.
    #[inline]
    fn local(self) -> i64 {
        self.days.saturating_mul(MICROS_PER_DAY).saturating_add(self.micros)
    }

    #[inline]
    fn utc(self, zone: &TimeZone) -> Result<i64> {
        let local = self.local();
        let offset = self.offset.unwrap_or_else(|| zone.offset_of_local(local));
        check_timestamp(local.saturating_sub(i64::from(offset) * MICROS_PER_SECOND))
    }
}
