//! Adds up the parts of an interval as they are read. A fraction cascades into smaller units:
//! 1.5 months is 1 month 15 days. Only that of a year stops, at whole months.

use super::{DAYS_PER_MONTH, Interval};
use crate::datetime::tokens::Fault;
use crate::datetime::{MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unit {
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Year,
    Decade,
    Century,
    Millennium,
}

#[derive(Default)]
pub(super) struct Sum {
    years: i32,
    months: i32,
    days: i32,
    micros: i64,
}

impl Sum {
    /// Adds `whole` + `fraction` of `unit`. The two have the same sign.
    pub fn add(&mut self, whole: i128, fraction: f64, unit: Unit) -> Result<(), Fault> {
        match unit {
            Unit::Microsecond => self.add_micros(whole, fraction, 1),
            Unit::Millisecond => self.add_micros(whole, fraction, 1000),
            Unit::Second => self.add_micros(whole, fraction, MICROS_PER_SECOND),
            Unit::Minute => self.add_micros(whole, fraction, MICROS_PER_MINUTE),
            Unit::Hour => self.add_micros(whole, fraction, MICROS_PER_HOUR),
            Unit::Day => self.add_days(whole, fraction, 1),
            Unit::Week => self.add_days(whole, fraction, 7),
            Unit::Month => {
                increase(&mut self.months, whole)?;
                self.add_days(0, fraction, DAYS_PER_MONTH)
            }
            Unit::Year => self.add_years(whole, fraction, 1),
            Unit::Decade => self.add_years(whole, fraction, 10),
            Unit::Century => self.add_years(whole, fraction, 100),
            Unit::Millennium => self.add_years(whole, fraction, 1000),
        }
    }

    fn add_micros(&mut self, whole: i128, fraction: f64, size: i64) -> Result<(), Fault> {
        // Half a microsecond rounds toward zero.
        let micros = fraction * size as f64;
        let rounded = if micros.fract().abs() > 0.5 { micros.round() } else { micros.trunc() };
        increase(&mut self.micros, whole * i128::from(size) + rounded as i128)
    }

    fn add_days(&mut self, whole: i128, fraction: f64, size: i64) -> Result<(), Fault> {
        let days = fraction * size as f64;
        increase(&mut self.days, whole * i128::from(size) + days as i128)?;
        self.add_micros(0, days.fract(), MICROS_PER_DAY)
    }

    fn add_years(&mut self, whole: i128, fraction: f64, size: i32) -> Result<(), Fault> {
        increase(&mut self.years, whole * i128::from(size))?;
        increase(&mut self.months, (fraction * f64::from(size) * 12.0).round_ties_even() as i128)
    }

    pub fn negated(&self) -> Option<Self> {
        Some(Self {
            years: self.years.checked_neg()?,
            months: self.months.checked_neg()?,
            days: self.days.checked_neg()?,
            micros: self.micros.checked_neg()?,
        })
    }

    /// `None` if the years and months are too many together.
    pub fn finish(&self) -> Option<Interval> {
        let months = (i64::from(self.years) * 12 + i64::from(self.months)).try_into().ok()?;
        Some(Interval { months, days: self.days, micros: self.micros })
    }
}

fn increase<T: Copy + Into<i128> + TryFrom<i128>>(field: &mut T, by: i128) -> Result<(), Fault> {
    *field = T::try_from((*field).into() + by).map_err(|_| Fault::FieldOverflow)?;
    Ok(())
}
