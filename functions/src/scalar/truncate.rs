//! Rounding a time down: to a unit of the calendar, or to the start of a bin of fixed length.

use frazil_types::datetime::{
    MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND,
};
use frazil_types::{Error, Interval, Result, SqlState, SqlType, TimeZone};

use super::calendar::{Civil, is_finite, overflow, timestamp};
use super::kernel::functions;
use super::timestamp::if_finite;
use super::unit::{Unit, UnitName};
use super::{Tables, interval};
use crate::value::{Timestamp, TimestampTz};

pub(super) static TABLES: Tables = &[functions! {
    "date_trunc"(unit: UnitName, at: Timestamp) -> Result<Timestamp> = truncate(&unit, at);
    "date_trunc"(unit: UnitName, at: TimestampTz) -> Result<TimestampTz> [Zoned, env] =
        truncate_in_zone(&unit, at, &env.time_zone);
    "date_trunc"(unit: UnitName, at: TimestampTz, zone: TimeZone) -> Result<TimestampTz> =
        truncate_in_zone(&unit, at, &zone);
    "date_trunc"(unit: UnitName, span: Interval) -> Result<Interval> =
        truncate_interval(&unit, span);

    "date_bin"(stride: Interval, at: Timestamp, origin: Timestamp) -> Result<Timestamp> =
        bin(stride, at, origin);
    "date_bin"(stride: Interval, at: TimestampTz, origin: TimestampTz) -> Result<TimestampTz> =
        bin(stride, at, origin);
    "window_start"(at: Timestamp, size: Interval, offset: Interval) -> Result<Timestamp> =
        window_start(at, size, offset);
    "window_start"(at: TimestampTz, size: Interval, offset: Interval) -> Result<TimestampTz> =
        window_start(at, size, offset);
}];

fn truncate(unit: &UnitName, at: i64) -> Result<i64> {
    let unit = unit.length(&SqlType::Timestamp)?;
    if_finite(at, |at| start_of(unit, at))
}

fn truncate_in_zone(unit: &UnitName, at: i64, zone: &TimeZone) -> Result<i64> {
    let unit = unit.length(&SqlType::TimestampTz)?;
    if_finite(at, |at| {
        let local = zone.to_local(at)?;
        let start = start_of(unit, local)?;
        // Keeping the offset tells apart the two hours that read the same when clocks go back.
        if unit < Unit::Day { Ok(at - (local - start)) } else { zone.to_utc(start) }
    })
}

/// The microseconds in a unit, or in a day if the unit is longer.
fn clock_length(unit: Unit) -> i64 {
    match unit {
        Unit::Microsecond => 1,
        Unit::Millisecond => 1000,
        Unit::Second => MICROS_PER_SECOND,
        Unit::Minute => MICROS_PER_MINUTE,
        Unit::Hour => MICROS_PER_HOUR,
        _ => MICROS_PER_DAY,
    }
}

/// The months in a unit, or 1 if the unit is shorter.
fn calendar_length(unit: Unit) -> i32 {
    match unit {
        Unit::Quarter => 3,
        Unit::Year => 12,
        Unit::Decade => 120,
        Unit::Century => 1200,
        Unit::Millennium => 12_000,
        _ => 1,
    }
}

fn start_of(unit: Unit, at: i64) -> Result<i64> {
    let start = at - at.rem_euclid(clock_length(unit));
    if unit <= Unit::Day {
        return Ok(start);
    }
    let date = Civil::of_timestamp(start);
    if unit == Unit::Week {
        return Ok(start - (date.weekday() - 1) * MICROS_PER_DAY);
    }
    // Decades begin with a year 0, but centuries and millennia with a year 1.
    let first_month = if unit >= Unit::Century { 12 } else { 0 };
    let months = date.year * 12 + date.month as i32 - 1;
    let months = months - (months - first_month).rem_euclid(calendar_length(unit));
    let (year, month) = (months.div_euclid(12), months.rem_euclid(12) as u32 + 1);
    Civil { year, month, day: 1, time: 0 }.to_timestamp()
}

fn truncate_interval(name: &UnitName, span: Interval) -> Result<Interval> {
    let Interval { months, days, micros } = span;
    match name.length(&SqlType::Interval)? {
        Unit::Week => Err(name
            .unsupported(&SqlType::Interval)
            .with_detail("Months usually have fractional weeks.")),
        _ if !span.is_finite() => Ok(span),
        Unit::Day => Ok(Interval { months, days, micros: 0 }),
        unit if unit < Unit::Day => {
            Ok(Interval { months, days, micros: micros - micros % clock_length(unit) })
        }
        unit => {
            Ok(Interval { months: months - months % calendar_length(unit), days: 0, micros: 0 })
        }
    }
}

#[inline]
fn fixed_length(span: Interval) -> Result<i64> {
    if span.months != 0 {
        return Err(not_fixed(span));
    }
    let micros = i64::from(span.days).checked_mul(MICROS_PER_DAY);
    micros.and_then(|micros| micros.checked_add(span.micros)).ok_or_else(interval::out_of_range)
}

#[cold]
fn not_fixed(span: Interval) -> Error {
    if !span.is_finite() {
        return overflow("timestamps cannot be binned into infinite intervals");
    }
    let message = "timestamps cannot be binned into intervals containing months or years";
    Error::new(SqlState::FeatureNotSupported, message)
}

/// Fails unless the window's end is in range too, so that the end alone can be a view's key.
#[inline]
fn window_start(at: i64, size: Interval, offset: Interval) -> Result<i64> {
    let start = bin(size, at, fixed_length(offset)?)?;
    if_finite(start, |start| timestamp(i128::from(start) + size.span()))?;
    Ok(start)
}

#[inline]
fn bin(stride: Interval, at: i64, origin: i64) -> Result<i64> {
    if !is_finite(at) {
        return Ok(at);
    }
    if !is_finite(origin) {
        return Err(overflow("origin out of range"));
    }
    let stride = fixed_length(stride)?;
    if stride <= 0 {
        return Err(overflow("stride must be greater than zero"));
    }
    let since_origin = at.checked_sub(origin).ok_or_else(interval::out_of_range)?;
    timestamp(i128::from(at) - i128::from(since_origin.rem_euclid(stride)))
}
