//! One field of a date, timestamp or interval: as a numeric from `extract`, and as a float from
//! `date_part`. Of an infinite value, a field that only grows is infinite, and any other is NULL.

use frazil_types::datetime::{
    MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND,
};
use frazil_types::{Interval, Numeric, Result, SqlType, TimeZone};

use super::Tables;
use super::calendar::{Civil, is_finite, is_finite_date, midnight, period_number};
use super::kernel::functions;
use super::unit::{Unit, UnitName};
use crate::value::{Date, Time, Timestamp, TimestampTz};

pub(super) static TABLES: Tables = &[functions! {
    "extract"(unit: UnitName, date: Date) -> Result<Option<Numeric>> =
        numeric(of_date(&unit, date)?);
    "extract"(unit: UnitName, at: Timestamp) -> Result<Option<Numeric>> =
        numeric(of_timestamp(&unit, at, None)?);
    "extract"(unit: UnitName, at: TimestampTz) -> Result<Option<Numeric>> [Zoned, env] =
        numeric(of_timestamp(&unit, at, Some(&env.time_zone))?);
    "extract"(unit: UnitName, time: Time) -> Result<Option<Numeric>> =
        numeric(of_time(&unit, time)?);
    "extract"(unit: UnitName, span: Interval) -> Result<Option<Numeric>> =
        numeric(of_interval(&unit, span)?);

    "date_part"(unit: UnitName, date: Date) -> Result<Option<f64>> =
        of_timestamp(&unit, midnight(date)?, None).map(float);
    "date_part"(unit: UnitName, at: Timestamp) -> Result<Option<f64>> =
        of_timestamp(&unit, at, None).map(float);
    "date_part"(unit: UnitName, at: TimestampTz) -> Result<Option<f64>> [Zoned, env] =
        of_timestamp(&unit, at, Some(&env.time_zone)).map(float);
    "date_part"(unit: UnitName, time: Time) -> Result<Option<f64>> =
        of_time(&unit, time).map(float);
    "date_part"(unit: UnitName, span: Interval) -> Result<Option<f64>> =
        of_interval(&unit, span).map(float);
}];

const SECONDS_PER_DAY: i64 = MICROS_PER_DAY / MICROS_PER_SECOND;

enum Field {
    Null,
    Infinite {
        negative: bool,
    },
    Whole(i64),
    /// `whole + parts / 10^scale`.
    Decimal {
        whole: i64,
        parts: i64,
        scale: u16,
    },
    /// A Julian day, and the microseconds of it that have passed.
    Julian {
        day: i64,
        time: i64,
    },
}

fn numeric(field: Field) -> Result<Option<Numeric>> {
    Ok(Some(match field {
        Field::Null => return Ok(None),
        Field::Infinite { negative: false } => Numeric::INFINITY,
        Field::Infinite { negative: true } => Numeric::NEG_INFINITY,
        Field::Whole(value) => value.into(),
        Field::Decimal { whole, parts, scale } => {
            let units = i128::from(whole) * 10_i128.pow(scale.into()) + i128::from(parts);
            Numeric::from_decimal(units, scale)
        }
        Field::Julian { day, time } => {
            Numeric::from(time).div(&MICROS_PER_DAY.into())?.add(&day.into())?
        }
    }))
}

fn float(field: Field) -> Option<f64> {
    Some(match field {
        Field::Null => return None,
        Field::Infinite { negative: false } => f64::INFINITY,
        Field::Infinite { negative: true } => f64::NEG_INFINITY,
        Field::Whole(value) => value as f64,
        Field::Decimal { whole, parts, scale } => {
            whole as f64 + parts as f64 / f64::from(10_i32.pow(scale.into()))
        }
        Field::Julian { day, time } => day as f64 + time as f64 / MICROS_PER_DAY as f64,
    })
}

fn of_infinite_time(unit: Unit, negative: bool) -> Field {
    use Unit::{Century, Decade, Epoch, IsoYear, Julian, Millennium, Year};
    match unit {
        Year | Decade | Century | Millennium | IsoYear | Julian | Epoch => {
            Field::Infinite { negative }
        }
        _ => Field::Null,
    }
}

fn of_date(name: &UnitName, date: i32) -> Result<Field> {
    let unit = name.field(&SqlType::Date)?;
    let civil = Civil::of_date(date.into());
    let value = match unit {
        Unit::Epoch => i64::from(date) * SECONDS_PER_DAY,
        Unit::Julian => civil.julian_day(),
        _ => of_calendar(unit, civil).ok_or_else(|| name.unsupported(&SqlType::Date))?,
    };
    Ok(if is_finite_date(date) { Field::Whole(value) } else { of_infinite_time(unit, date < 0) })
}

fn of_timestamp(name: &UnitName, at: i64, zone: Option<&TimeZone>) -> Result<Field> {
    let ty = if zone.is_some() { SqlType::TimestampTz } else { SqlType::Timestamp };
    let unit = name.field(&ty)?;
    if !is_finite(at) {
        return Ok(of_infinite_time(unit, at < 0));
    }
    let local = zone.map_or(Ok(at), |zone| zone.to_local(at))?;
    let offset = zone.map(|_| (local - at) / MICROS_PER_SECOND);
    if let Some(field) = of_clock(unit, local.rem_euclid(MICROS_PER_DAY)) {
        return Ok(field);
    }
    let civil = Civil::of_timestamp(local);
    let field = match unit {
        Unit::Epoch => Some(Field::Decimal { whole: 0, parts: at, scale: 6 }),
        Unit::Julian => Some(Field::Julian { day: civil.julian_day(), time: civil.time }),
        Unit::Zone => offset.map(Field::Whole),
        Unit::ZoneHour => offset.map(|seconds| Field::Whole(seconds / 3600)),
        Unit::ZoneMinute => offset.map(|seconds| Field::Whole(seconds / 60 % 60)),
        _ => of_calendar(unit, civil).map(Field::Whole),
    };
    field.ok_or_else(|| name.unsupported(&ty))
}

fn of_time(name: &UnitName, time: i64) -> Result<Field> {
    match name.field(&SqlType::Time)? {
        Unit::Epoch => Ok(Field::Decimal { whole: 0, parts: time, scale: 6 }),
        unit => of_clock(unit, time).ok_or_else(|| name.unsupported(&SqlType::Time)),
    }
}

fn of_calendar(unit: Unit, date: Civil) -> Option<i64> {
    Some(match unit {
        Unit::Day => date.day.into(),
        Unit::Week => date.iso_week().1,
        Unit::Month => date.month.into(),
        Unit::Quarter => date.quarter(),
        Unit::Year => period_number(date.year, 1),
        Unit::Decade => date.year.div_euclid(10).into(),
        Unit::Century => period_number(date.year, 100),
        Unit::Millennium => period_number(date.year, 1000),
        Unit::DayOfWeek => date.weekday() % 7,
        Unit::IsoDayOfWeek => date.weekday(),
        Unit::DayOfYear => date.day_of_year(),
        Unit::IsoYear => period_number(date.iso_week().0, 1),
        _ => return None,
    })
}

fn of_clock(unit: Unit, time: i64) -> Option<Field> {
    let (seconds, parts) = (time % MICROS_PER_MINUTE / MICROS_PER_SECOND, time % MICROS_PER_SECOND);
    Some(match unit {
        Unit::Microsecond => Field::Whole(time % MICROS_PER_MINUTE),
        Unit::Millisecond => Field::Decimal { whole: seconds * 1000, parts, scale: 3 },
        Unit::Second => Field::Decimal { whole: seconds, parts, scale: 6 },
        Unit::Minute => Field::Whole(time % MICROS_PER_HOUR / MICROS_PER_MINUTE),
        Unit::Hour => Field::Whole(time / MICROS_PER_HOUR),
        _ => return None,
    })
}

fn of_interval(name: &UnitName, span: Interval) -> Result<Field> {
    let unit = name.field(&SqlType::Interval)?;
    let (years, months) = (i64::from(span.months / 12), i64::from(span.months % 12));
    let field = match unit {
        Unit::Day => Field::Whole(span.days.into()),
        Unit::Week => Field::Whole((span.days / 7).into()),
        Unit::Month => Field::Whole(months),
        Unit::Quarter => Field::Whole(months / 3 + if span.months < 0 { -1 } else { 1 }),
        Unit::Year => Field::Whole(years),
        Unit::Decade => Field::Whole(years / 10),
        Unit::Century => Field::Whole(years / 100),
        Unit::Millennium => Field::Whole(years / 1000),
        Unit::Epoch => {
            // A year counts as 365.25 days.
            let quarter_days = years * 1461 + (months * 30 + i64::from(span.days)) * 4;
            let whole = quarter_days * (SECONDS_PER_DAY / 4);
            Field::Decimal { whole, parts: span.micros, scale: 6 }
        }
        _ => of_clock(unit, span.micros).ok_or_else(|| name.unsupported(&SqlType::Interval))?,
    };
    Ok(match unit {
        _ if span.is_finite() => field,
        Unit::Hour | Unit::Day => Field::Infinite { negative: span.months < 0 },
        _ => of_infinite_time(unit, span.months < 0),
    })
}
