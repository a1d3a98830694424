//! Casts among `date`, `timestamp` and `timestamptz`. Infinities stay infinite.

use std::sync::Arc;

use arrow::array::{ArrayRef, Date32Array, TimestampMicrosecondArray};
use arrow::datatypes::{Date32Type, TimestampMicrosecondType};

use super::rows::to_primitives;
use crate::datetime::{MICROS_PER_DAY, MICROS_PER_SECOND, check_timestamp};
use crate::datum::downcast;
use crate::{Error, Failures, Result, SqlState, SqlType, TimeZone};

pub(super) fn cast(
    array: &ArrayRef,
    from: &SqlType,
    to: &SqlType,
    zone: &TimeZone,
    failures: &mut Failures,
) -> Result<ArrayRef> {
    // A date or a plain timestamp is the same in every zone.
    let zone_of = |ty| if ty == &SqlType::TimestampTz { zone.clone() } else { TimeZone::utc() };
    let (from_zone, to_zone) = (zone_of(from), zone_of(to));
    let timestamps = if *from == SqlType::Date {
        let days = downcast::<Date32Array>(array)?.values();
        to_primitives::<TimestampMicrosecondType>(array, failures, |row| {
            midnight(days[row], &to_zone)
        })?
    } else {
        let micros = downcast::<TimestampMicrosecondArray>(array)?.values();
        if *to == SqlType::Date {
            let day = |row: usize| Ok(day_of(micros[row], &from_zone));
            return Ok(Arc::new(to_primitives::<Date32Type>(array, failures, day)?));
        }
        to_primitives(array, failures, |row| to_zone.to_utc(from_zone.to_local(micros[row])?))?
    };
    Ok(Arc::new(timestamps.with_data_type(to.arrow_type())))
}

fn midnight(days: i32, zone: &TimeZone) -> Result<i64> {
    match days {
        i32::MIN => Ok(i64::MIN),
        i32::MAX => Ok(i64::MAX),
        _ => check_timestamp(i64::from(days).saturating_mul(MICROS_PER_DAY))
            .and_then(|local| zone.to_utc(local))
            .map_err(|_| {
                Error::new(SqlState::DatetimeFieldOverflow, "date out of range for timestamp")
            }),
    }
}

fn day_of(micros: i64, zone: &TimeZone) -> i32 {
    match micros {
        i64::MIN => i32::MIN,
        i64::MAX => i32::MAX,
        _ => {
            let offset = i64::from(zone.offset_at(micros)) * MICROS_PER_SECOND;
            micros.saturating_add(offset).div_euclid(MICROS_PER_DAY) as i32
        }
    }
}
