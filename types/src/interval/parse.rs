//! Reads intervals in the style of Postgres (`1 year 2.5 days 03:04 ago`) and of the SQL standard
//! (`1-2 3 04:05:06`).
//!
//! Tokens are read from the right, so that a unit is known before its number. A number with no unit
//! is seconds if it comes last, and days if hours follow it. No unit may be given twice.

use super::sum::{Sum, Unit};
use super::{Interval, iso};
use crate::datetime::MICROS_PER_HOUR;
use crate::datetime::tokens::{Fault, Token, clock_time, fraction, leading_number, tokenize};
use crate::{Error, Result, SqlType};

const SECONDS: [Unit; 3] = [Unit::Second, Unit::Millisecond, Unit::Microsecond];

impl Interval {
    pub fn parse(text: &str) -> Result<Self> {
        let lower = text.to_ascii_lowercase();
        let sum = match tokenize(&lower).as_deref() {
            Ok([Token::Word("infinity") | Token::Signed { negative: false, body: "infinity" }]) => {
                return Ok(Self::INFINITY);
            }
            Ok([Token::Signed { negative: true, body: "infinity" }]) => {
                return Ok(Self::NEG_INFINITY);
            }
            _ if text.starts_with('P') => iso::read(&text[1..]),
            Ok([tokens @ .., Token::Word("ago")]) => {
                read(tokens, None).and_then(|sum| sum.negated().ok_or(Fault::FieldOverflow))
            }
            Ok(tokens) => read(tokens, Some(Unit::Second)),
            Err(_) => Err(Fault::Syntax),
        };
        let sum = sum.map_err(|fault| fault.into_error(&SqlType::Interval, text))?;
        sum.finish().ok_or_else(|| Error::out_of_range(&SqlType::Interval))
    }
}

fn read(tokens: &[Token], last_unit: Option<Unit>) -> Result<Sum, Fault> {
    let mut reader = Reader { unit: last_unit, ..Reader::default() };
    for token in tokens.iter().rev() {
        match *token {
            Token::Word(_) if reader.lacks_number => return Err(Fault::Syntax),
            Token::Word(word) => reader.unit = Some(unit_named(word).ok_or(Fault::Syntax)?),
            Token::Time(text) => reader.take_time(1, text)?,
            Token::Number(text) | Token::Joined(text) => reader.take_number(1, text)?,
            Token::Signed { negative, body } => {
                let sign = if negative { -1 } else { 1 };
                if body.contains(':') {
                    reader.take_time(sign, body).map_err(|_| Fault::Syntax)?;
                } else {
                    reader.take_number(sign, body)?;
                }
            }
        }
        reader.lacks_number = matches!(token, Token::Word(_));
    }
    if reader.given == 0 || reader.lacks_number { Err(Fault::Syntax) } else { Ok(reader.sum) }
}

#[derive(Default)]
struct Reader {
    sum: Sum,
    /// The unit of the next number.
    unit: Option<Unit>,
    /// Whether the last token named a unit.
    lacks_number: bool,
    /// A bit for each unit that has its number.
    given: u16,
}

impl Reader {
    fn take_time(&mut self, sign: i8, text: &str) -> Result<(), Fault> {
        let (hours, micros) = clock_time(text)?;
        let micros = i128::from(hours) * i128::from(MICROS_PER_HOUR) + i128::from(micros);
        self.sum.add(i128::from(sign) * micros, 0.0, Unit::Microsecond)?;
        self.unit = Some(Unit::Day);
        self.claim(&[Unit::Hour, Unit::Minute])?;
        self.claim(&SECONDS)
    }

    /// A number with or without a fraction, or `years-months`.
    fn take_number(&mut self, sign: i8, text: &str) -> Result<(), Fault> {
        let (whole, rest) = leading_number::<i128>(text)?;
        let (whole, fraction, unit) = match rest.strip_prefix('-') {
            Some(months) => match leading_number::<i128>(months)? {
                (12.., _) => return Err(Fault::FieldOverflow),
                (months, "") => (whole * 12 + months, 0.0, Unit::Month),
                _ => return Err(Fault::Syntax),
            },
            None => (whole, fraction(rest)?, self.unit.ok_or(Fault::Syntax)?),
        };
        self.sum.add(i128::from(sign) * whole, f64::from(sign) * fraction, unit)?;
        self.unit = Some(if unit == Unit::Hour { Unit::Day } else { unit });
        if unit == Unit::Second && fraction != 0.0 {
            self.claim(&SECONDS)
        } else {
            self.claim(&[unit])
        }
    }

    fn claim(&mut self, units: &[Unit]) -> Result<(), Fault> {
        let bits = units.iter().fold(0, |bits, &unit| bits | (1 << unit as u16));
        if self.given & bits != 0 {
            return Err(Fault::Syntax);
        }
        self.given |= bits;
        Ok(())
    }
}

/// Postgres looks at only the first ten letters.
fn unit_named(word: &str) -> Option<Unit> {
    Some(match word.get(..10).unwrap_or(word) {
        "us" | "usec" | "usecs" | "usecond" | "useconds" | "microsecon" => Unit::Microsecond,
        "ms" | "msec" | "msecs" | "msecond" | "mseconds" | "millisecon" => Unit::Millisecond,
        "s" | "sec" | "secs" | "second" | "seconds" => Unit::Second,
        "m" | "min" | "mins" | "minute" | "minutes" => Unit::Minute,
        "h" | "hr" | "hrs" | "hour" | "hours" => Unit::Hour,
        "d" | "day" | "days" => Unit::Day,
        "w" | "week" | "weeks" => Unit::Week,
        "mon" | "mons" | "month" | "months" => Unit::Month,
        "y" | "yr" | "yrs" | "year" | "years" => Unit::Year,
        "dec" | "decs" | "decade" | "decades" => Unit::Decade,
        "c" | "cent" | "century" | "centuries" => Unit::Century,
        "mil" | "mils" | "millennium" | "millennia" => Unit::Millennium,
        _ => return None,
    })
}
