//! Dates, timestamps and intervals made from numbers.

use frazil_types::datetime::{
    MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, check_date,
    days_in_month,
};
use frazil_types::{Datum, Interval, Result, TimeZone};

use super::calendar::{Civil, overflow, timestamp};
use super::kernel::functions;
use super::{Tables, interval};
use crate::value::{Date, Time, Timestamp, TimestampTz};

pub(super) static TABLES: Tables = &[functions! {
    "make_date"(year: i32, month: i32, day: i32) -> Result<Date> = make_date([year, month, day]);
    "make_timestamp"(year: i32, month: i32, day: i32, hour: i32, minute: i32, second: f64)
        -> Result<Timestamp> = make_timestamp([year, month, day], hour, minute, second);
    "make_timestamptz"(year: i32, month: i32, day: i32, hour: i32, minute: i32, second: f64)
        -> Result<TimestampTz> [Zoned, env] =
        env.time_zone.to_utc(make_timestamp([year, month, day], hour, minute, second)?);
    "make_timestamptz"(
        year: i32, month: i32, day: i32, hour: i32, minute: i32, second: f64, zone: TimeZone
    ) -> Result<TimestampTz> = zone.to_utc(make_timestamp([year, month, day], hour, minute, second)?);
    "make_time"(hour: i32, minute: i32, second: f64) -> Result<Time> =
        make_time(hour, minute, second);
    "make_interval"(
        years: i32, months: i32, weeks: i32, days: i32, hours: i32, minutes: i32, seconds: f64
    ) -> Result<Interval> = make_interval([years, months, weeks, days, hours, minutes], seconds);
    "to_timestamp"(seconds: f64) -> Result<TimestampTz> = from_epoch(seconds);
}];

/// A negative year is BC.
fn civil([year, month, day]: [i32; 3]) -> Result<Civil> {
    let date =
        Civil { year: year + i32::from(year < 0), month: month as u32, day: day as u32, time: 0 };
    if year != 0
        && (1..=12).contains(&month)
        && (1..=days_in_month(date.year, date.month)).contains(&date.day)
    {
        return Ok(date);
    }
    Err(overflow(format!("date field value out of range: {year}-{month:02}-{day:02}")))
}

fn make_date(fields: [i32; 3]) -> Result<i32> {
    let date = civil(fields)?;
    check_date(date.days()).map_err(|_| {
        overflow(format!("date out of range: {}-{:02}-{:02}", date.year, date.month, date.day))
    })
}

fn make_timestamp(date: [i32; 3], hour: i32, minute: i32, second: f64) -> Result<i64> {
    let date = civil(date)?;
    Civil { time: make_time(hour, minute, second)?, ..date }.to_timestamp()
}

fn make_time(hour: i32, minute: i32, second: f64) -> Result<i64> {
    let micros = (second * 1e6).round_ties_even();
    let valid = (0..=24).contains(&hour)
        && (0..60).contains(&minute)
        && (0.0..=MICROS_PER_MINUTE as f64).contains(&micros);
    let time = valid.then(|| clock_micros(hour, minute) as i64 + micros as i64);
    let Some(time) = time.filter(|&time| time <= MICROS_PER_DAY) else {
        let second = float_text(second);
        return Err(overflow(format!(
            "time field value out of range: {hour}:{minute:02}:{second:0>2}"
        )));
    };
    Ok(time)
}

fn clock_micros(hours: i32, minutes: i32) -> i128 {
    i128::from(hours) * i128::from(MICROS_PER_HOUR)
        + i128::from(minutes) * i128::from(MICROS_PER_MINUTE)
}

fn make_interval(fields: [i32; 6], seconds: f64) -> Result<Interval> {
    if !seconds.is_finite() {
        return Err(interval::out_of_range());
    }
    let [years, months, weeks, days, ..] = fields.map(i128::from);
    let micros = (seconds * 1e6).round_ties_even() as i128;
    let micros = micros.saturating_add(clock_micros(fields[4], fields[5]));
    interval::finite(years * 12 + months, weeks * 7 + days, micros)
}

fn from_epoch(seconds: f64) -> Result<i64> {
    // Postgres counts from 2000-01-01, and the rounding of its result shows it.
    const YEAR_2000: i64 = 946_684_800;
    if seconds.is_nan() {
        return Err(overflow("timestamp cannot be NaN"));
    }
    if seconds.is_infinite() {
        return Ok(if seconds < 0.0 { i64::MIN } else { i64::MAX });
    }
    let micros = ((seconds - YEAR_2000 as f64) * 1e6).round_ties_even() as i128;
    timestamp(micros.saturating_add((YEAR_2000 * MICROS_PER_SECOND).into()))
        .map_err(|_| overflow(format!("timestamp out of range: \"{}\"", float_text(seconds))))
}

fn float_text(value: f64) -> String {
    Datum::Float8(value).to_text(&TimeZone::utc()).unwrap_or_default()
}
