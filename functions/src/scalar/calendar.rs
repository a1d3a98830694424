//! A date and a time of day as fields of the Gregorian calendar, in no particular zone.

use frazil_types::datetime::{
    MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, check_timestamp, civil_from_days,
    days_from_civil,
};
use frazil_types::{Error, Result, SqlState};

/// The Julian day of 1970-01-01.
const UNIX_EPOCH_JULIAN: i64 = 2_440_588;

#[derive(Clone, Copy)]
pub(super) struct Civil {
    /// Year 0 is 1 BC.
    pub year: i32,
    pub month: u32,
    pub day: u32,
    /// Microseconds since midnight.
    pub time: i64,
}

impl Civil {
    pub fn of_date(days: i64) -> Self {
        let (year, month, day) = civil_from_days(days);
        Self { year, month, day, time: 0 }
    }

    pub fn of_timestamp(micros: i64) -> Self {
        Self { time: micros.rem_euclid(MICROS_PER_DAY), ..Self::of_date(date_of(micros).into()) }
    }

    pub fn to_timestamp(self) -> Result<i64> {
        timestamp(i128::from(self.days()) * i128::from(MICROS_PER_DAY) + i128::from(self.time))
    }

    /// Since 1970-01-01.
    pub fn days(self) -> i64 {
        days_from_civil(self.year, self.month, self.day)
    }

    pub fn julian_day(self) -> i64 {
        self.days() + UNIX_EPOCH_JULIAN
    }

    pub fn hour(self) -> i64 {
        self.time / MICROS_PER_HOUR
    }

    pub fn minute(self) -> i64 {
        self.time % MICROS_PER_HOUR / MICROS_PER_MINUTE
    }

    pub fn quarter(self) -> i64 {
        self.month.div_ceil(3).into()
    }

    /// From 1 for Monday to 7 for Sunday.
    pub fn weekday(self) -> i64 {
        (self.days() + 3).rem_euclid(7) + 1
    }

    pub fn day_of_year(self) -> i64 {
        self.days() - days_from_civil(self.year, 1, 1) + 1
    }

    /// The ISO 8601 year and week. A week belongs to the year that has its Thursday.
    pub fn iso_week(self) -> (i32, i64) {
        let thursday = Self::of_date(self.days() - self.weekday() + 4);
        (thursday.year, (thursday.day_of_year() + 6) / 7)
    }
}

/// Numbers the periods of `years` years, as 2001 begins century 21. There is no period 0: the one
/// that ends with 1 BC is -1.
pub(super) fn period_number(year: i32, years: i32) -> i64 {
    let number = (year - 1).div_euclid(years);
    (number + i32::from(number >= 0)).into()
}

/// The date of a finite timestamp.
pub(super) fn date_of(micros: i64) -> i32 {
    micros.div_euclid(MICROS_PER_DAY) as i32
}

/// The timestamp at which a date begins.
pub(super) fn midnight(date: i32) -> Result<i64> {
    match date {
        i32::MIN => Ok(i64::MIN),
        i32::MAX => Ok(i64::MAX),
        _ => timestamp(i128::from(date) * i128::from(MICROS_PER_DAY))
            .map_err(|_| overflow("date out of range for timestamp")),
    }
}

/// Checks that a computed timestamp is in range, which the infinities are not.
#[inline]
pub(super) fn timestamp(micros: i128) -> Result<i64> {
    check_timestamp(i64::try_from(micros).unwrap_or(i64::MAX))
}

#[inline]
pub(super) fn is_finite(timestamp: i64) -> bool {
    timestamp != i64::MIN && timestamp != i64::MAX
}

pub(super) fn is_finite_date(date: i32) -> bool {
    date != i32::MIN && date != i32::MAX
}

#[cold]
pub(super) fn overflow(message: impl Into<String>) -> Error {
    Error::new(SqlState::DatetimeFieldOverflow, message)
}
