//! Reads every spelling of a date and time that Postgres takes with `DateStyle` MDY.
//!
//! Tokens are read from the left, and each fills fields that are still empty: what a bare number
//! means depends on its length and on the fields that came before it. A field given twice is a
//! syntax error.

use super::tokens::{
    Fault, Keyword, Token, clock_time, fraction, fraction_micros, leading_number, tokenize,
};
use super::{
    FIRST_DAY, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, Moment,
    Reading, days_from_civil, days_in_month,
};
use crate::TimeZone;

type Result<T = ()> = std::result::Result<T, Fault>;

pub(super) fn read(text: &str, session_zone: &TimeZone) -> Result<Reading> {
    let text = text.to_ascii_lowercase();
    let mut fields = Fields::default();
    for token in tokenize(&text)? {
        fields.take(token)?;
    }
    fields.finish(session_zone)
}

/// Reads a time of day, as microseconds since midnight.
pub(super) fn read_time(text: &str) -> Result<i64> {
    let text = text.to_ascii_lowercase();
    let tokens = tokenize(&text)?;
    let mut fields = Fields::default();
    match tokens[..] {
        [Token::Joined(_), Token::Time(_), ..] | [Token::Joined(_), .., Token::Joined(_)] => {}
        // With a date in place already, numbers are taken for the time.
        _ => fields.julian_day = Some(0),
    }
    tokens.into_iter().try_for_each(|token| fields.take(token))?;
    let has_time = fields.time.is_some();
    match fields.finish(&TimeZone::utc())? {
        Reading::Finite(moment) if moment.micros > MICROS_PER_DAY => Err(Fault::FieldOverflow),
        Reading::Finite(moment) if has_time => Ok(moment.micros),
        _ => Err(Fault::Syntax),
    }
}

#[derive(Default)]
struct Fields<'a> {
    /// With the number of digits it was written in.
    year: Option<(i32, usize)>,
    month: Option<u32>,
    month_is_named: bool,
    day: Option<u32>,
    day_of_year: Option<u32>,
    julian_day: Option<i32>,
    before_christ: Option<bool>,
    weekday: Option<()>,
    /// Hours, and the microseconds beyond them.
    time: Option<(i64, i64)>,
    afternoon: Option<bool>,
    zone: Option<Zone<'a>>,
    /// `epoch` or an infinity, which stands alone.
    special: Option<Reading>,
    /// A keyword that says what the next token is.
    announced: Option<Keyword>,
}

enum Zone<'a> {
    Offset(i32),
    Named(TimeZone),
    /// An abbreviation or a name. The former may depend on the date.
    Word(&'a str),
}

fn set<T>(field: &mut Option<T>, value: T) -> Result {
    field.replace(value).map_or(Ok(()), |_| Err(Fault::Syntax))
}

impl<'a> Fields<'a> {
    fn take(&mut self, token: Token<'a>) -> Result {
        match (self.announced.take(), token) {
            (Some(Keyword::JulianDayFollows), Token::Number(text)) => self.take_julian_day(text),
            (Some(Keyword::JulianDayFollows), Token::Joined(text)) => {
                self.take_trailing_offset(text).and_then(|day| self.take_julian_day(day))
            }
            (Some(Keyword::TimeFollows), Token::Number(text)) => self.take_packed(text),
            (Some(Keyword::TimeFollows), Token::Joined(text)) => self.take_time_and_offset(text),
            (Some(Keyword::TimeFollows) | None, Token::Time(text)) => {
                let (hours, micros) = clock_time(text)?;
                self.set_time(hours.try_into().map_err(|_| Fault::FieldOverflow)?, micros)
            }
            (Some(_), _) => Err(Fault::Syntax),
            (None, Token::Number(text)) => self.take_number(text),
            (None, Token::Joined(text)) if !self.has_month_and_day() => self.take_date(text),
            (None, Token::Joined(text)) if starts_with_digit(text) => {
                self.take_time_and_offset(text)
            }
            (None, Token::Joined(name)) => {
                let zone = TimeZone::named(name).ok_or_else(|| Fault::UnknownZone(name.into()))?;
                set(&mut self.zone, Zone::Named(zone))
            }
            (None, Token::Signed { negative, body: "infinity" }) => {
                set(&mut self.special, Reading::Infinite { negative })
            }
            (None, Token::Signed { negative, body }) => self.take_offset(negative, body),
            (None, Token::Word(word)) => self.take_word(word),
        }
    }

    fn has_month_and_day(&self) -> bool {
        (self.month.is_some() && self.day.is_some())
            || self.day_of_year.is_some()
            || self.julian_day.is_some()
    }

    fn has_whole_date(&self) -> bool {
        self.julian_day.is_some() || (self.year.is_some() && self.has_month_and_day())
    }

    fn has_no_date(&self) -> bool {
        self.year.is_none() && self.month.is_none() && self.julian_day.is_none()
    }

    fn take_word(&mut self, word: &'a str) -> Result {
        let Some(keyword) = Keyword::find(word) else {
            return set(&mut self.zone, Zone::Word(word));
        };
        match keyword {
            Keyword::Month(month) => {
                // In `31 January`, the number was taken for the month.
                if !self.month_is_named && self.day.is_none() {
                    self.day = self.month.take_if(|number| (1..=31).contains(number));
                }
                self.set_named_month(month)
            }
            Keyword::Weekday => set(&mut self.weekday, ()),
            Keyword::Meridiem { afternoon } => set(&mut self.afternoon, afternoon),
            Keyword::Era { before_christ } => set(&mut self.before_christ, before_christ),
            Keyword::TimeFollows if self.has_whole_date() => set(&mut self.announced, keyword),
            Keyword::JulianDayFollows if self.has_no_date() => set(&mut self.announced, keyword),
            Keyword::Epoch => {
                let epoch = Moment { days: 0, micros: 0, offset: Some(0) };
                set(&mut self.special, Reading::Finite(epoch))
            }
            Keyword::Infinity => set(&mut self.special, Reading::Infinite { negative: false }),
            Keyword::Midnight => self.set_time(0, 0).and(set(&mut self.zone, Zone::Offset(0))),
            Keyword::Relative => Err(Fault::ReadsClock),
            Keyword::Noise => Ok(()),
            Keyword::TimeFollows | Keyword::JulianDayFollows | Keyword::Unit => Err(Fault::Syntax),
        }
    }

    fn set_named_month(&mut self, month: u32) -> Result {
        self.month_is_named = true;
        set(&mut self.month, month)
    }

    fn set_time(&mut self, hours: i32, micros: i64) -> Result {
        if i64::from(hours) * MICROS_PER_HOUR + micros > MICROS_PER_DAY {
            return Err(Fault::FieldOverflow);
        }
        set(&mut self.time, (hours.into(), micros))
    }

    fn take_number(&mut self, text: &str) -> Result {
        let lacks_a_part = self.has_no_date() || self.time.is_none();
        match text.find('.') {
            Some(_) if self.has_no_date() => self.take_date(text),
            Some(3..) => self.take_packed(text),
            Some(_) => Err(Fault::Syntax),
            None if text.len() >= 6 && lacks_a_part => self.take_packed(text),
            None => self.take_date_field(text),
        }
    }

    /// A whole date with separators: `2024-01-31`, `1/31/24`, `31-jan-2024`, `2024.031`.
    fn take_date(&mut self, text: &str) -> Result {
        let parts = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        let parts = parts.flat_map(|run| run.split(|byte| !byte.is_ascii_alphanumeric()));
        let parts = parts.filter_map(|part| str::from_utf8(part).ok()).filter(|p| !p.is_empty());
        for word in parts.clone().filter(|part| !starts_with_digit(part)) {
            match Keyword::find(word) {
                Some(Keyword::Month(month)) => self.set_named_month(month)?,
                _ => return Err(Fault::Syntax),
            }
        }
        for number in parts.filter(|part| starts_with_digit(part)) {
            self.take_date_field(number)?;
        }
        let only_a_date = self.time.is_none() && self.weekday.is_none();
        if self.has_whole_date() && only_a_date { Ok(()) } else { Err(Fault::Syntax) }
    }

    /// A year comes first if it has over two digits; otherwise the order is month, day, year.
    fn take_date_field(&mut self, digits: &str) -> Result {
        let (value, _) = leading_number::<i32>(digits)?;
        let (year, number, long) = ((value, digits.len()), value.unsigned_abs(), digits.len() > 2);
        match (self.year, self.month, self.day) {
            _ if self.has_whole_date() => return self.take_packed(digits),
            (Some(_), None, None) if digits.len() == 3 && (1..=366).contains(&value) => {
                self.day_of_year = Some(number);
            }
            (None, None, None) if long => self.year = Some(year),
            (_, None, _) => self.month = Some(number),
            (None, Some(_), None) if long && self.month_is_named => self.year = Some(year),
            (_, Some(_), None) => self.day = Some(number),
            (_, Some(_), Some(_)) => self.year = Some(year),
        }
        Ok(())
    }

    /// Fields with nothing between them: `YYYYMMDD`, `YYMMDD`, `HHMMSS[.f]` or `HHMM`.
    fn take_packed(&mut self, text: &str) -> Result {
        let (digits, fraction) = text.split_at(text.find('.').unwrap_or(text.len()));
        let (value, "") = leading_number::<u64>(digits)? else { return Err(Fault::Syntax) };
        let (high, middle, low) =
            (value / 10_000, (value / 100 % 100) as u32, (value % 100) as u32);
        if fraction.is_empty() && digits.len() >= 6 && !self.has_whole_date() {
            let year = i32::try_from(high).map_err(|_| Fault::FieldOverflow)?;
            set(&mut self.year, (year, digits.len() - 4))?;
            set(&mut self.month, middle)?;
            return set(&mut self.day, low);
        }
        let (hours, minutes, seconds) = match digits.len() {
            6 => (high as i64, middle, low),
            4 => (middle.into(), low, 0),
            _ => return Err(Fault::Syntax),
        };
        let micros =
            i64::from(minutes) * MICROS_PER_MINUTE + i64::from(seconds) * MICROS_PER_SECOND;
        set(&mut self.time, (hours, micros + fraction_micros(fraction)?))
    }

    /// `HHMMSS-zz`, which has the shape of a date.
    fn take_time_and_offset(&mut self, text: &str) -> Result {
        self.take_trailing_offset(text).and_then(|time| self.take_packed(time))
    }

    /// Takes the offset of `digits-zz`, and returns the digits.
    fn take_trailing_offset<'t>(&mut self, text: &'t str) -> Result<&'t str> {
        let (digits, offset) = text.split_once('-').ok_or(Fault::Syntax)?;
        self.take_offset(true, offset)?;
        Ok(digits)
    }

    fn take_julian_day(&mut self, text: &str) -> Result {
        let (day, rest) = leading_number(text)?;
        if !rest.is_empty() {
            self.set_time(0, (fraction(rest)? * MICROS_PER_DAY as f64) as i64)?;
        }
        set(&mut self.julian_day, day)
    }

    /// What follows the sign of an offset: `H`, `HHMM`, `H:M` or `H:M:S`.
    fn take_offset(&mut self, negative: bool, text: &str) -> Result {
        let number = |text| leading_number::<i32>(text).map_err(|_| Fault::OffsetOverflow);
        let next_part = |rest| match str::strip_prefix(rest, ':') {
            Some(part) => number(part),
            None => Ok((0, rest)),
        };
        let (hours, rest) = number(text)?;
        let (hours, (minutes, rest)) = match rest {
            "" if text.len() > 2 => (hours / 100, (hours % 100, rest)),
            _ => (hours, next_part(rest)?),
        };
        let (seconds, rest) = next_part(rest)?;
        if hours > 15 || minutes > 59 || seconds > 59 {
            return Err(Fault::OffsetOverflow);
        }
        if !rest.is_empty() {
            return Err(Fault::Syntax);
        }
        let seconds = (hours * 60 + minutes) * 60 + seconds;
        set(&mut self.zone, Zone::Offset(if negative { -seconds } else { seconds }))
    }

    fn finish(mut self, session_zone: &TimeZone) -> Result<Reading> {
        if self.announced.is_some() {
            return Err(Fault::Syntax);
        }
        if let Some(special) = self.special.take() {
            let alone = self.has_no_date() && self.time.is_none() && self.zone.is_none();
            return if alone { Ok(special) } else { Err(Fault::Syntax) };
        }
        let offset_of_word = |word, local| {
            let offset = session_zone.offset_of_abbreviation(word, local);
            offset
                .or_else(|| Some(TimeZone::lookup(word).ok()?.offset_of_local(local)))
                .ok_or(Fault::Syntax)
        };
        // A word that is no zone is reported before a field that is out of range.
        let days = self.days().or_else(|fault| match self.zone {
            Some(Zone::Word(word)) => offset_of_word(word, 0).and(Err(fault)),
            _ => Err(fault),
        })?;
        let mut moment = Moment { days, micros: self.micros()?, offset: None };
        let local = moment.local();
        moment.offset = match self.zone {
            None => None,
            Some(Zone::Offset(seconds)) => Some(seconds),
            Some(Zone::Named(zone)) => Some(zone.offset_of_local(local)),
            Some(Zone::Word(word)) => Some(offset_of_word(word, local)?),
        };
        Ok(Reading::Finite(moment))
    }

    fn days(&self) -> Result<i64> {
        if let Some(day) = self.julian_day {
            return Ok(FIRST_DAY + i64::from(day));
        }
        let year = match (self.year, self.before_christ == Some(true)) {
            (None, _) => None,
            (Some((year @ ..70, ..=2)), false) => Some(year + 2000),
            (Some((year, ..=2)), false) => Some(year + 1900),
            (Some((0, _)), _) => return Err(Fault::FieldOverflow),
            (Some((year, _)), true) => Some(1 - year),
            (Some((year, _)), false) => Some(year),
        };
        match (year, self.month, self.day, self.day_of_year) {
            (_, Some(0 | 13..), _, _) | (_, _, Some(0 | 32..), _) => Err(Fault::MonthOrDayOverflow),
            (Some(year), None, None, Some(day)) => Ok(days_from_civil(year, 1, day)),
            (Some(year), Some(month), Some(day), None) if day <= days_in_month(year, month) => {
                Ok(days_from_civil(year, month, day))
            }
            (Some(_), Some(_), Some(_), None) => Err(Fault::FieldOverflow),
            _ => Err(Fault::Syntax),
        }
    }

    fn micros(&self) -> Result<i64> {
        let (hours, micros) = self.time.unwrap_or_default();
        let hours = match self.afternoon {
            None => hours,
            Some(_) if hours > 12 => return Err(Fault::FieldOverflow),
            Some(afternoon) => hours % 12 + 12 * i64::from(afternoon),
        };
        Ok(hours * MICROS_PER_HOUR + micros)
    }
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_digit())
}
