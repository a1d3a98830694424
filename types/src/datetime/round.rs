//! Rounds seconds to the digits that a type such as `timestamp(3)` keeps. Halves go away from zero,
//! which for Postgres's timestamps is 2000-01-01.

use super::{MICROS_PER_SECOND, MICROS_TO_2000, check_timestamp};
use crate::{Datum, Error, Interval, Result, SqlType};

impl Datum {
    /// Rounds a time, a timestamp or an interval. Infinities stay as they are.
    pub(crate) fn round_seconds(self, digits: u8) -> Result<Self> {
        Ok(match self {
            Self::Time(micros) => Self::Time(round(micros, digits).unwrap_or(micros)),
            Self::Timestamp(micros) => Self::Timestamp(round_timestamp(micros, digits)?),
            Self::TimestampTz(micros) => Self::TimestampTz(round_timestamp(micros, digits)?),
            Self::Interval(interval) if interval.is_finite() => {
                let micros = round(interval.micros, digits);
                let micros = micros.ok_or_else(|| Error::out_of_range(&SqlType::Interval))?;
                Self::Interval(Interval { micros, ..interval })
            }
            other => other,
        })
    }
}

fn round_timestamp(micros: i64, digits: u8) -> Result<i64> {
    if matches!(micros, i64::MIN | i64::MAX) {
        return Ok(micros);
    }
    let rounded = round(micros.saturating_sub(MICROS_TO_2000), digits).unwrap_or(i64::MAX);
    check_timestamp(rounded.saturating_add(MICROS_TO_2000))
}

fn round(micros: i64, digits: u8) -> Option<i64> {
    let unit = MICROS_PER_SECOND / 10_i64.pow(digits.min(6).into());
    Some(micros.checked_add(micros.signum() * (unit / 2))? / unit * unit)
}
