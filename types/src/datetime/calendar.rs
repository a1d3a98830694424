//! Between day numbers and years, months and days.
//!
//! Both directions count years from March, which puts the leap day last, and in eras of 400 years,
//! after which the calendar repeats. From March on, every five months have 153 days.

const DAYS_PER_ERA: i64 = 146_097;

/// From 0000-03-01 to 1970-01-01.
const DAYS_TO_EPOCH: i64 = 719_468;

/// The days from 1970-01-01 to a date. `month` and `day` count from 1.
#[inline(always)]
pub const fn days_from_civil(year: i32, month: u32, day: u32) -> i64 {
    let (year, month) = match month {
        ..=2 => (year as i64 - 1, month as i64 + 9),
        _ => (year as i64, month as i64 - 3),
    };
    let (era, year_of_era) = (year.div_euclid(400), year.rem_euclid(400));
    let day_of_year = (153 * month + 2) / 5 + day as i64 - 1;
    era * DAYS_PER_ERA + days_before(year_of_era) + day_of_year - DAYS_TO_EPOCH
}

/// The year, month and day that are `days` after 1970-01-01.
#[inline]
pub fn civil_from_days(days: i64) -> (i32, u32, u32) {
    let days = days.saturating_add(DAYS_TO_EPOCH);
    let (era, day_of_era) = (days.div_euclid(DAYS_PER_ERA), days.rem_euclid(DAYS_PER_ERA));
    let leap_days = day_of_era / 1460 - day_of_era / 36_524 + day_of_era / (DAYS_PER_ERA - 1);
    let year_of_era = (day_of_era - leap_days) / 365;
    let day_of_year = day_of_era - days_before(year_of_era);
    let month = (5 * day_of_year + 2) / 153;
    let day = day_of_year - (153 * month + 2) / 5 + 1;
    let year = era * 400 + year_of_era;
    let (year, month) = if month < 10 { (year, month + 3) } else { (year + 1, month - 9) };
    (year as i32, month as u32, day as u32)
}

const fn days_before(year_of_era: i64) -> i64 {
    year_of_era * 365 + year_of_era / 4 - year_of_era / 100
}

#[inline]
pub fn days_in_month(year: i32, month: u32) -> u32 {
    match month {
        2 => 28 + u32::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}
