//! Splits the text of a date, timestamp or interval into tokens, going by their shape alone, and
//! reads the pieces that all three share. What a token means is up to the decoders.

use super::{MICROS_PER_MINUTE, MICROS_PER_SECOND};
use crate::text::is_space;
use crate::{Error, SqlState, SqlType, TimeZone};

/// Postgres's limit, which also bounds the work for any text.
const MAX_TOKENS: usize = 25;

/// Why a text is refused. The decoders do not know the type or the whole text that the error names.
#[derive(Debug)]
pub(crate) enum Fault {
    Syntax,
    FieldOverflow,
    /// A month or day that would be fine if the two were in another order.
    MonthOrDayOverflow,
    OffsetOverflow,
    UnknownZone(String),
    /// A word such as `today`. Its value would differ between a row's insert and its retraction.
    ReadsClock,
}

impl Fault {
    pub fn into_error(self, ty: &SqlType, text: &str) -> Error {
        let out_of_range =
            |state, what| Error::new(state, format!("{what} out of range: \"{text}\""));
        let field_overflow =
            || out_of_range(SqlState::DatetimeFieldOverflow, "date/time field value");
        match self {
            Self::Syntax => Error::invalid_input(ty, text),
            Self::FieldOverflow if *ty == SqlType::Interval => {
                out_of_range(SqlState::IntervalFieldOverflow, "interval field value")
            }
            Self::FieldOverflow => field_overflow(),
            Self::MonthOrDayOverflow => field_overflow()
                .with_hint("Write the date as year-month-day, or as month/day/year."),
            Self::OffsetOverflow => {
                out_of_range(SqlState::InvalidTimeZoneDisplacement, "time zone displacement")
            }
            Self::UnknownZone(name) => TimeZone::unrecognized(&name),
            Self::ReadsClock => Error::unsupported(format_args!("the relative time \"{text}\""))
                .with_hint("Use now() or current_date."),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Token<'a> {
    /// Digits, with at most one point: `20240131`, `1.5`.
    Number(&'a str),
    /// Digits with colons: `12:30:00.5`.
    Time(&'a str),
    /// Parts joined by punctuation: `2024-01-31`, `jan-31-2024`, `europe/oslo`.
    Joined(&'a str),
    Word(&'a str),
    /// What follows a sign: `+05:30`, `-1.5`, `-infinity`.
    Signed {
        negative: bool,
        body: &'a str,
    },
}

/// `text` is in lower case.
pub(crate) fn tokenize(text: &str) -> Result<Vec<Token<'_>>, Fault> {
    let mut scanner = Scanner { text, at: 0 };
    let mut tokens = Vec::new();
    while let Some(first) = scanner.peek() {
        match first {
            b'0'..=b'9' | b'.' => tokens.push(scanner.starting_with_digits()),
            b'a'..=b'z' => tokens.push(scanner.starting_with_letters()),
            b'+' | b'-' => tokens.push(scanner.signed(first == b'-')?),
            _ if is_space(first) || first.is_ascii_punctuation() => scanner.at += 1,
            _ => return Err(Fault::Syntax),
        }
        if tokens.len() > MAX_TOKENS {
            return Err(Fault::Syntax);
        }
    }
    Ok(tokens)
}

/// Steps over ASCII only, so it is always at the start of a character.
struct Scanner<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Scanner<'a> {
    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    /// Steps over bytes of a class and those in `others`, and returns all since `start`.
    fn extend(&mut self, start: usize, class: fn(&u8) -> bool, others: &[u8]) -> &'a str {
        while self.peek().is_some_and(|byte| class(&byte) || others.contains(&byte)) {
            self.at += 1;
        }
        &self.text[start..self.at]
    }

    fn starting_with_digits(&mut self) -> Token<'a> {
        let start = self.at;
        let digits = self.extend(start, u8::is_ascii_digit, b"");
        let separator = match self.peek() {
            Some(b':') => return Token::Time(self.extend(start, u8::is_ascii_digit, b":.")),
            Some(separator @ (b'-' | b'/' | b'.')) => separator,
            _ => return Token::Number(digits),
        };
        self.at += 1;
        if !digits.is_empty() && !self.peek().is_some_and(|byte| byte.is_ascii_digit()) {
            return Token::Joined(self.extend(start, u8::is_ascii_alphanumeric, &[separator]));
        }
        let two_parts = self.extend(start, u8::is_ascii_digit, b"");
        if !digits.is_empty() && self.peek() == Some(separator) {
            Token::Joined(self.extend(start, u8::is_ascii_digit, &[separator]))
        } else if separator == b'.' {
            Token::Number(two_parts)
        } else {
            Token::Joined(two_parts)
        }
    }

    fn starting_with_letters(&mut self) -> Token<'a> {
        let start = self.at;
        let word = self.extend(start, u8::is_ascii_alphabetic, b"");
        match self.peek() {
            Some(b'+' | b'0'..=b'9') if Keyword::find(word).is_some() => Token::Word(word),
            Some(b'+' | b'0'..=b'9' | b'-' | b'/' | b'.') => {
                Token::Joined(self.extend(start, u8::is_ascii_alphanumeric, b"+-/_.:"))
            }
            _ => Token::Word(word),
        }
    }

    fn signed(&mut self, negative: bool) -> Result<Token<'a>, Fault> {
        self.at += 1;
        self.extend(self.at, |&byte| is_space(byte), b"");
        let body = match self.peek() {
            Some(b'0'..=b'9') => self.extend(self.at, u8::is_ascii_digit, b":.-"),
            Some(b'a'..=b'z') => self.extend(self.at, u8::is_ascii_alphabetic, b""),
            _ => return Err(Fault::Syntax),
        };
        Ok(Token::Signed { negative, body })
    }
}

/// The words of a date or timestamp, other than zones.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Keyword {
    Month(u32),
    Weekday,
    Meridiem {
        afternoon: bool,
    },
    Era {
        before_christ: bool,
    },
    /// The `T` before a time.
    TimeFollows,
    JulianDayFollows,
    Epoch,
    Infinity,
    Midnight,
    Relative,
    /// A one-letter unit of an interval. Digits may follow it directly, as in `1h30m`.
    Unit,
    Noise,
}

impl Keyword {
    pub fn find(word: &str) -> Option<Self> {
        const MONTHS: [&str; 12] = [
            "january",
            "february",
            "march",
            "april",
            "may",
            "june",
            "july",
            "august",
            "september",
            "october",
            "november",
            "december",
        ];
        const WEEKDAYS: [&str; 7] =
            ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
        let spells = |name: &&str| *name == word || name[..3] == *word;
        Some(match word {
            "sept" => Self::Month(9),
            "tues" | "weds" | "thur" | "thurs" => Self::Weekday,
            "am" | "pm" => Self::Meridiem { afternoon: word == "pm" },
            "ad" | "bc" => Self::Era { before_christ: word == "bc" },
            "t" => Self::TimeFollows,
            "j" | "jd" | "julian" => Self::JulianDayFollows,
            "epoch" => Self::Epoch,
            "infinity" => Self::Infinity,
            "allballs" => Self::Midnight,
            "now" | "today" | "tomorrow" | "yesterday" => Self::Relative,
            "y" | "m" | "d" | "h" | "s" => Self::Unit,
            "at" | "on" => Self::Noise,
            _ if WEEKDAYS.iter().any(spells) => Self::Weekday,
            _ => Self::Month(MONTHS.iter().position(spells)? as u32 + 1),
        })
    }
}

/// The leading digits of `text` as a number, 0 if there are none, and the rest.
pub(crate) fn leading_number<T: TryFrom<u64>>(text: &str) -> Result<(T, &str), Fault> {
    let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let value = if digits.is_empty() { Some(0) } else { digits.parse::<u64>().ok() };
    Ok((value.and_then(|value| value.try_into().ok()).ok_or(Fault::FieldOverflow)?, rest))
}

/// The value of nothing, or of a point and any digits.
pub(crate) fn fraction(text: &str) -> Result<f64, Fault> {
    match text.as_bytes() {
        [] | [b'.'] => Ok(0.0),
        [b'.', digits @ ..] if digits.iter().all(u8::is_ascii_digit) => {
            text.parse().map_err(|_| Fault::Syntax)
        }
        _ => Err(Fault::Syntax),
    }
}

/// As [`fraction`], of a second, in microseconds.
pub(crate) fn fraction_micros(text: &str) -> Result<i64, Fault> {
    Ok((fraction(text)? * MICROS_PER_SECOND as f64).round_ties_even() as i64)
}

/// Reads `H:M`, `H:M:S[.f]` or `M:S.f`, as hours and the microseconds beyond them.
pub(crate) fn clock_time(text: &str) -> Result<(u64, i64), Fault> {
    let (first, rest) = leading_number::<u64>(text)?;
    let (second, rest) = leading_number::<u64>(rest.strip_prefix(':').ok_or(Fault::Syntax)?)?;
    let (hours, minutes, (seconds, rest)) = match rest.strip_prefix(':') {
        Some(rest) => (first, second, leading_number(rest)?),
        None if rest.is_empty() => (first, second, (0, rest)),
        None => (0, first, (second, rest)),
    };
    let fraction = fraction_micros(rest)?;
    // Second 60 is a leap second.
    if minutes > 59 || seconds > 60 {
        return Err(Fault::FieldOverflow);
    }
    Ok((hours, minutes as i64 * MICROS_PER_MINUTE + seconds as i64 * MICROS_PER_SECOND + fraction))
}
