//! The kinds of value that settings take, read and written by Postgres's rules.

use std::ops::RangeInclusive;
use std::time::Duration;

use frazil_types::{Datum, Error, Result, SqlState, SqlType, TimeZone};

/// Units of time in milliseconds, largest first.
const UNITS: [(&str, u32); 5] =
    [("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000), ("ms", 1)];

/// Units of memory in kilobytes, largest first.
const MEMORY_UNITS: [(&str, u32); 4] =
    [("TB", 1 << 30), ("GB", 1 << 20), ("MB", 1 << 10), ("kB", 1)];

/// The text given for a setting.
#[derive(Clone, Copy)]
pub struct Given<'a> {
    pub name: &'static str,
    pub text: &'a str,
}

impl<'a> Given<'a> {
    pub fn boolean(self) -> Result<bool> {
        match Datum::parse(self.text, &SqlType::Bool, &TimeZone::utc()) {
            Ok(Datum::Bool(value)) => Ok(value),
            _ => Err(refusal(format!("parameter \"{}\" requires a Boolean value", self.name))),
        }
    }

    pub fn integer(self, range: RangeInclusive<i32>) -> Result<i32> {
        let value = self.text.trim().parse().map_err(|_| self.invalid())?;
        self.check_range(value, range, "")
    }

    /// A number of milliseconds, or of the unit that follows it.
    pub fn duration(self) -> Result<Duration> {
        let millis =
            self.quantity(&UNITS, ("us", 0.001), r#""us", "ms", "s", "min", "h", and "d""#)?;
        let millis = self.check_range(millis, 0..=i32::MAX, " ms")?;
        Ok(Duration::from_millis(millis.unsigned_abs().into()))
    }

    pub fn kilobytes(self) -> Result<u32> {
        let names = r#""B", "kB", "MB", "GB", and "TB""#;
        let kilobytes = self.quantity(&MEMORY_UNITS, ("B", 1.0 / 1024.0), names)?;
        Ok(self.check_range(kilobytes, 64..=i32::MAX, " kB")?.unsigned_abs())
    }

    /// A whole number of the last of `units`. It may be written in a `smaller` one too.
    fn quantity(self, units: &[(&str, u32)], smaller: (&str, f64), names: &str) -> Result<i32> {
        let text = self.text.trim();
        let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
        let number: f64 = number.trim_end().parse().map_err(|_| self.invalid())?;
        let scale = match units.iter().find(|(name, _)| *name == unit) {
            Some(&(_, scale)) => f64::from(scale),
            None if unit.is_empty() => 1.0,
            None if unit == smaller.0 => smaller.1,
            None => {
                let hint = format!("Valid units for this parameter are {names}.");
                return Err(self.invalid().with_hint(hint));
            }
        };
        let whole = (number * scale).round_ties_even();
        if !(f64::from(i32::MIN)..=f64::from(i32::MAX)).contains(&whole) {
            return Err(self.invalid().with_hint("Value exceeds integer range."));
        }
        Ok(whole as i32)
    }

    /// Identifiers with commas between. One in double quotes keeps its case, and may hold anything.
    pub fn names(self) -> Result<Vec<String>> {
        if self.text.trim().is_empty() {
            return Ok(Vec::new());
        }
        let mut is_quoted = false;
        let words = self.text.split(|c| {
            is_quoted ^= c == '"';
            c == ',' && !is_quoted
        });
        let name = |word: &str| match word.strip_prefix('"') {
            Some(rest) => Some(rest.strip_suffix('"')?.replace("\"\"", "\"")),
            None if word.is_empty() || word.contains(char::is_whitespace) => None,
            None => Some(word.to_ascii_lowercase()),
        };
        let names: Option<_> = words.map(str::trim).map(name).collect();
        names.ok_or_else(|| self.invalid().with_detail("List syntax is invalid."))
    }

    pub fn choice(self, choices: &[&'static str]) -> Result<&'static str> {
        let found = choices.iter().find(|choice| choice.eq_ignore_ascii_case(self.text));
        found.copied().ok_or_else(|| {
            self.invalid().with_hint(format!("Available values: {}.", choices.join(", ")))
        })
    }

    pub fn list(self) -> impl Iterator<Item = &'a str> {
        self.text.split(',').map(str::trim)
    }

    /// For a setting of which Frazil honours one value, `ours`: gives it if that is what was meant.
    pub fn honour_if(self, is_ours: bool, ours: &str) -> Result<String> {
        if is_ours { Ok(ours.to_owned()) } else { Err(self.unsupported(ours)) }
    }

    pub fn unsupported(self, ours: &str) -> Error {
        Error::unsupported(format_args!("value \"{}\" for parameter \"{}\"", self.text, self.name))
            .with_hint(format!("Use \"{ours}\"."))
    }

    pub fn invalid(self) -> Error {
        refusal(format!("invalid value for parameter \"{}\": \"{}\"", self.name, self.text))
    }

    fn check_range(self, value: i32, range: RangeInclusive<i32>, unit: &str) -> Result<i32> {
        if range.contains(&value) {
            return Ok(value);
        }
        let (name, least, most) = (self.name, range.start(), range.end());
        Err(refusal(format!(
            "{value}{unit} is outside the valid range for parameter \"{name}\" \
             ({least}{unit} .. {most}{unit})"
        )))
    }
}

pub fn show_bool(value: bool) -> String {
    if value { "on" } else { "off" }.to_owned()
}

pub fn show_duration(duration: Duration) -> String {
    show_quantity(duration.as_millis(), &UNITS)
}

pub fn show_kilobytes(kilobytes: u32) -> String {
    show_quantity(kilobytes.into(), &MEMORY_UNITS)
}

/// In the largest unit that gives a whole number.
fn show_quantity(amount: u128, units: &[(&str, u32)]) -> String {
    let mut units = units.iter().map(|&(unit, scale)| (unit, u128::from(scale)));
    match units.find(|&(_, scale)| amount > 0 && amount.is_multiple_of(scale)) {
        Some((unit, scale)) => format!("{}{unit}", amount / scale),
        None => "0".to_owned(),
    }
}

fn refusal(message: String) -> Error {
    Error::new(SqlState::InvalidParameterValue, message)
}
