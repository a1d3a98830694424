//! Arithmetic on times of day, which wraps at midnight, and `OVERLAPS`.

use frazil_types::datetime::MICROS_PER_DAY;
use frazil_types::{Interval, Result, TimeZone};

use super::calendar::{midnight, overflow};
use super::kernel::functions;
use super::timestamp::if_finite;
use super::{Tables, add_interval};
use crate::value::{Date, Time, Timestamp, TimestampTz};

pub(super) static TABLES: Tables = &[functions! {
    "+"(time: Time, span: Interval) -> Result<Time> = shift(time, span, 1);
    "+"(span: Interval, time: Time) -> Result<Time> = shift(time, span, 1);
    "-"(time: Time, span: Interval) -> Result<Time> = shift(time, span, -1);
    "-"(a: Time, b: Time) -> Interval = Interval { months: 0, days: 0, micros: a - b };
    "+"(date: Date, time: Time) -> Result<Timestamp> = combine(date, time);
    "+"(time: Time, date: Date) -> Result<Timestamp> = combine(date, time);

    "overlaps"(a: Option<Time>, a_end: Option<Time>, b: Option<Time>, b_end: Option<Time>)
        -> Option<bool> = overlaps([a, a_end], [b, b_end]);
    "overlaps"(a: Option<Time>, a_span: Span, b: Option<Time>, b_end: Option<Time>)
        -> Result<Option<bool>> = Ok(overlaps(from_time(a, a_span)?, [b, b_end]));
    "overlaps"(a: Option<Time>, a_end: Option<Time>, b: Option<Time>, b_span: Span)
        -> Result<Option<bool>> = Ok(overlaps([a, a_end], from_time(b, b_span)?));
    "overlaps"(a: Option<Time>, a_span: Span, b: Option<Time>, b_span: Span)
        -> Result<Option<bool>> = Ok(overlaps(from_time(a, a_span)?, from_time(b, b_span)?));

    "overlaps"(a: Local, a_end: Local, b: Local, b_end: Local) -> Option<bool> =
        overlaps([a, a_end], [b, b_end]);
    "overlaps"(a: Local, a_span: Span, b: Local, b_end: Local) -> Result<Option<bool>> =
        Ok(overlaps(from(a, a_span, None)?, [b, b_end]));
    "overlaps"(a: Local, a_end: Local, b: Local, b_span: Span) -> Result<Option<bool>> =
        Ok(overlaps([a, a_end], from(b, b_span, None)?));
    "overlaps"(a: Local, a_span: Span, b: Local, b_span: Span) -> Result<Option<bool>> =
        Ok(overlaps(from(a, a_span, None)?, from(b, b_span, None)?));

    "overlaps"(a: Instant, a_end: Instant, b: Instant, b_end: Instant) -> Option<bool> =
        overlaps([a, a_end], [b, b_end]);
    "overlaps"(a: Instant, a_span: Span, b: Instant, b_end: Instant) -> Result<Option<bool>>
        [Zoned, env] = Ok(overlaps(from(a, a_span, Some(&env.time_zone))?, [b, b_end]));
    "overlaps"(a: Instant, a_end: Instant, b: Instant, b_span: Span) -> Result<Option<bool>>
        [Zoned, env] = Ok(overlaps([a, a_end], from(b, b_span, Some(&env.time_zone))?));
    "overlaps"(a: Instant, a_span: Span, b: Instant, b_span: Span) -> Result<Option<bool>>
        [Zoned, env] = {
        let zone = Some(&env.time_zone);
        Ok(overlaps(from(a, a_span, zone)?, from(b, b_span, zone)?))
    };
}];

type Local = Option<Timestamp>;
type Instant = Option<TimestampTz>;
type Span = Option<Interval>;

/// Its two ends, in either order.
type Period = [Option<i64>; 2];

/// `time + sign * span`, in which months and days count for nothing.
fn shift(time: i64, span: Interval, sign: i64) -> Result<i64> {
    match sign {
        _ if span.is_finite() => {
            Ok((time + sign * (span.micros % MICROS_PER_DAY)).rem_euclid(MICROS_PER_DAY))
        }
        1 => Err(overflow("cannot add infinite interval to time")),
        _ => Err(overflow("cannot subtract infinite interval from time")),
    }
}

fn combine(date: i32, time: i64) -> Result<i64> {
    if_finite(midnight(date)?, |start| Ok(start.saturating_add(time)))
}

fn from_time(start: Option<i64>, span: Span) -> Result<Period> {
    Ok([start, start.zip(span).map(|(start, span)| shift(start, span, 1)).transpose()?])
}

fn from(start: Option<i64>, span: Span, zone: Option<&TimeZone>) -> Result<Period> {
    Ok([start, start.zip(span).map(|(start, span)| add_interval(start, span, zone)).transpose()?])
}

/// A period includes its start but not its end. One known end may be enough to answer yes.
fn overlaps(a: Period, b: Period) -> Option<bool> {
    let ordered = |period: Period| match period {
        [Some(one), Some(other)] => Some((one.min(other), Some(one.max(other)))),
        [one, other] => Some((one.or(other)?, None)),
    };
    let (a, b) = (ordered(a)?, ordered(b)?);
    let ((start, end), (later_start, later_end)) = if a.0 <= b.0 { (a, b) } else { (b, a) };
    match start == later_start {
        true => end.and(later_end).map(|_| true),
        false if later_start < end? => Some(true),
        false => later_end.map(|_| false),
    }
}
