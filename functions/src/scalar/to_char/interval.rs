//! `to_char` for intervals. Each pattern shows one field with its own sign, and `HH24` does not
//! stop at 24. Those that need a calendar or a zone are refused.

use frazil_types::datetime::{MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND};
use frazil_types::{Error, Interval, Result, SqlState};

use super::{Field, Pattern, Template, write_number};

impl Template {
    pub(super) fn format_interval<'o>(
        &self,
        span: Interval,
        out: &'o mut String,
    ) -> Result<Option<&'o str>> {
        if !span.is_finite() {
            return Ok(None);
        }
        self.write(out, |pattern, out| pattern.write_interval(span, out))
    }
}

impl Pattern {
    fn write_interval(&self, span: Interval, out: &mut String) -> Result<()> {
        let (months, days) = (i64::from(span.months), i64::from(span.days));
        let hours = span.micros / MICROS_PER_HOUR;
        let (value, width) = match (self.name, self.field) {
            ("HH24", _) => (hours, 2),
            ("HH12", _) => (if hours % 12 == 0 { 12 } else { hours % 12 }, 2),
            ("MI", _) => (span.micros / MICROS_PER_MINUTE % 60, 2),
            ("SS", _) => (span.micros / MICROS_PER_SECOND % 60, 2),
            ("SSSSS", _) => (span.micros / MICROS_PER_SECOND, 0),
            ("YYYY", _) => (months / 12, 4),
            ("YYY", _) => (months / 12 % 1000, 3),
            ("YY", _) => (months / 12 % 100, 2),
            ("Y", _) => (months / 12 % 10, 1),
            ("MM", _) => (months % 12, 2),
            // In these, a minus sign counts towards the width.
            ("DD", _) => (days, 2 - usize::from(days < 0)),
            ("DDD", _) => (months * 30 + days, 3 - usize::from(months * 30 + days < 0)),
            (_, Field::Fraction(digits)) => {
                let fraction = span.micros % MICROS_PER_SECOND / 10_i64.pow(6 - digits);
                let width = digits as usize - usize::from(fraction < 0);
                write_number(fraction, width, self.ordinal, out);
                return Ok(());
            }
            (morning @ ("AM" | "A.M."), _) => {
                let half = morning.replace('A', if hours % 24 < 12 { "A" } else { "P" });
                out.push_str(&self.case.of_word(&half));
                return Ok(());
            }
            ("FX", _) => return Ok(()),
            (name @ ("RM" | "Y,YYY"), _) | (name, Field::Number(..))
                if !matches!(name, "D" | "ID" | "TZM") =>
            {
                return Err(Error::unsupported(format_args!("pattern {name} for an interval")));
            }
            _ => {
                let message = "invalid format specification for an interval value";
                return Err(Error::new(SqlState::InvalidDatetimeFormat, message)
                    .with_hint("Intervals are not tied to specific calendar dates."));
            }
        };
        write_number(value, if self.padded { width } else { 0 }, self.ordinal, out);
        Ok(())
    }
}
