//! Writes dates and timestamps in Postgres's ISO style: `0044-03-15 12:00:00.5+00:49:56 BC`.

use super::{MICROS_PER_DAY, MICROS_PER_SECOND, civil_from_days};
use crate::TimeZone;
use crate::integer::write_padded;

pub(crate) fn write_date(days: i32, out: &mut Vec<u8>) {
    match days {
        i32::MIN => out.extend_from_slice(b"-infinity"),
        i32::MAX => out.extend_from_slice(b"infinity"),
        _ => write_day(days.into(), out, |_| {}),
    }
}

/// With a zone, writes the time there and its offset.
pub(crate) fn write_timestamp(micros: i64, zone: Option<&TimeZone>, out: &mut Vec<u8>) {
    match micros {
        i64::MIN => write_date(i32::MIN, out),
        i64::MAX => write_date(i32::MAX, out),
        _ => {
            let offset = zone.map(|zone| zone.offset_at(micros));
            let local = micros.saturating_add(i64::from(offset.unwrap_or(0)) * MICROS_PER_SECOND);
            write_day(local.div_euclid(MICROS_PER_DAY), out, |out| {
                out.push(b' ');
                write_time(local.rem_euclid(MICROS_PER_DAY).unsigned_abs(), out);
                if let Some(offset) = offset {
                    write_offset(offset, out);
                }
            });
        }
    }
}

/// The era comes last, after whatever `write_rest` adds.
fn write_day(days: i64, out: &mut Vec<u8>, write_rest: impl FnOnce(&mut Vec<u8>)) {
    let (year, month, day) = civil_from_days(days);
    let year_of_era = if year > 0 { year } else { 1 - year };
    write_padded(year_of_era.unsigned_abs().into(), 4, out);
    write_field(b'-', month.into(), out);
    write_field(b'-', day.into(), out);
    write_rest(out);
    if year <= 0 {
        out.extend_from_slice(b" BC");
    }
}

/// `HH:MM:SS`, and the fraction without its trailing zeros. The hours may pass 24.
pub(crate) fn write_time(micros: u64, out: &mut Vec<u8>) {
    let per_second = MICROS_PER_SECOND.unsigned_abs();
    let (seconds, fraction) = (micros / per_second, micros % per_second);
    write_padded(seconds / 3600, 2, out);
    write_field(b':', seconds / 60 % 60, out);
    write_field(b':', seconds % 60, out);
    if fraction != 0 {
        out.push(b'.');
        write_padded(fraction, 6, out);
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}

/// `+HH[:MM[:SS]]`.
pub(crate) fn write_offset(seconds_east: i32, out: &mut Vec<u8>) {
    let seconds = u64::from(seconds_east.unsigned_abs());
    write_field(if seconds_east < 0 { b'-' } else { b'+' }, seconds / 3600, out);
    if !seconds.is_multiple_of(3600) {
        write_field(b':', seconds / 60 % 60, out);
    }
    if !seconds.is_multiple_of(60) {
        write_field(b':', seconds % 60, out);
    }
}

fn write_field(separator: u8, value: u64, out: &mut Vec<u8>) {
    out.push(separator);
    write_padded(value, 2, out);
}
