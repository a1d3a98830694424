//! `to_char` for numbers, and `to_number`: `to_char(-1234.5, '99,999.00')` is ` -1,234.50`.
//!
//! A template has a place for each digit and for the point. The sign goes just before the first
//! place that is not blank, unless a pattern puts it elsewhere. A number too large shows as `#`s.

use std::rc::Rc;

use frazil_types::{Error, Numeric, Result, SqlState};

use super::{Case, ordinal_suffix, take, take_char, take_text};
use crate::scalar::kernel::functions;
use crate::scalar::{Scalar, append};
use crate::signature::Table;
use crate::value::{FromText, Text};

pub(super) const TABLE: Table<Scalar> = functions! {
    "to_char"(value: i32, layout: Layout; out) -> Result<Text> =
        layout.exact(i64::from(value).into(), out);
    "to_char"(value: i64, layout: Layout; out) -> Result<Text> = layout.exact(value.into(), out);
    "to_char"(value: Numeric, layout: Layout; out) -> Result<Text> = layout.exact(value, out);
    "to_char"(value: f32, layout: Layout; out) -> Result<Text> =
        layout.float(value.into(), f32::DIGITS, out);
    "to_char"(value: f64, layout: Layout; out) -> Result<Text> =
        layout.float(value, f64::DIGITS, out);
    "to_number"(text: Text, layout: Layout) -> Result<Option<Numeric>> = layout.read(text);
};

enum Piece {
    /// A digit or the point.
    Place,
    Comma,
    Currency,
    Minus,
    Plus,
    Sign,
    Ordinal(Case),
    Roman(Case),
    Text(String),
}

/// How the sign that travels with the digits is shown.
#[derive(Clone, Copy, Default, PartialEq)]
enum Sign {
    #[default]
    Minus,
    Leading,
    Trailing,
    Brackets,
    Elsewhere,
}

#[derive(Clone, Default)]
struct Layout {
    pieces: Rc<[Piece]>,
    whole: usize,
    fraction: usize,
    has_point: bool,
    /// How many of the whole places come after `V`.
    shift: Option<usize>,
    /// The first and last digits that are `0`, by their number among the digits.
    zeros: Option<(usize, usize)>,
    sign: Sign,
    is_filled: bool,
    is_scientific: bool,
}

const PATTERNS: &str = "9 0 . D , G L MI PL SG PR S FM TH RN V EEEE B C";

impl FromText for Layout {
    fn from_text(mut rest: &str) -> Result<Self> {
        let (mut layout, mut pieces, mut whole_before_sign) = (Self::default(), Vec::new(), None);
        let refuse = |message| Err(Error::new(SqlState::SyntaxError, message));
        while !rest.is_empty() {
            let Some((name, written)) =
                PATTERNS.split(' ').find_map(|name| Some((name, take(&mut rest, name)?)))
            else {
                pieces.push(Piece::Text(take_text(&mut rest)));
                continue;
            };
            let has_own_sign =
                pieces.iter().any(|p| matches!(p, Piece::Minus | Piece::Plus | Piece::Sign));
            match name {
                _ if layout.is_scientific => {
                    return refuse("\"EEEE\" must be the last pattern used");
                }
                "9" | "0" if layout.sign == Sign::Brackets => {
                    return refuse("digits must be ahead of \"PR\"");
                }
                "." | "D" if layout.has_point => return refuse("multiple decimal points"),
                "." | "D" | "V" if layout.has_point || layout.shift.is_some() => {
                    return refuse("cannot use \"V\" and decimal point together");
                }
                "S" | "MI" | "PL" | "SG" | "PR" if whole_before_sign.is_some() => {
                    return refuse("cannot use \"S\" with another sign");
                }
                "S" | "PR" if has_own_sign || layout.sign == Sign::Brackets => {
                    return refuse("cannot use \"S\" or \"PR\" with another sign");
                }
                "9" | "0" => layout.add_digit(name == "0"),
                "." | "D" => layout.has_point = true,
                "S" => whole_before_sign = Some(layout.whole),
                "MI" | "SG" => layout.sign = Sign::Elsewhere,
                "PR" => layout.sign = Sign::Brackets,
                "FM" => layout.is_filled = true,
                "V" => layout.shift = Some(0),
                "EEEE" => layout.is_scientific = true,
                _ => {}
            }
            pieces.push(match name {
                "9" | "0" | "." | "D" => Piece::Place,
                "," | "G" => Piece::Comma,
                "L" => Piece::Currency,
                "MI" => Piece::Minus,
                "PL" => Piece::Plus,
                "SG" => Piece::Sign,
                "TH" => Piece::Ordinal(Case::of(written)),
                "RN" => Piece::Roman(Case::of(written)),
                _ => continue,
            });
        }
        if let Some(before) = whole_before_sign {
            layout.sign = if before < layout.whole { Sign::Leading } else { Sign::Trailing };
        }
        Ok(Self { pieces: pieces.into(), ..layout })
    }
}

impl Layout {
    fn add_digit(&mut self, is_zero: bool) {
        let number = self.whole + self.fraction;
        if is_zero {
            self.zeros = Some((self.zeros.map_or(number, |(first, _)| first), number));
        }
        *if self.has_point { &mut self.fraction } else { &mut self.whole } += 1;
        self.shift = self.shift.map(|shift| shift + 1);
    }

    fn scale(&self) -> Result<Numeric> {
        Numeric::parse(&format!("1e{}", self.shift.unwrap_or(0)))
    }

    fn exact<'o>(&self, value: Numeric, out: &'o mut String) -> Result<&'o str> {
        if self.is_scientific {
            return self.scientific(value.to_f64()?, out);
        }
        let rounded = value.mul(&self.scale()?)?.round(self.fraction.min(1000) as i32)?;
        self.write(&rounded.to_string(), self.fraction, out)
    }

    /// Shows no more of the fraction than the type's precision can vouch for.
    fn float<'o>(&self, value: f64, precision: u32, out: &'o mut String) -> Result<&'o str> {
        if self.is_scientific {
            return self.scientific(value, out);
        }
        let value = value * self.scale()?.to_f64()?;
        let show = |value: f64, fraction: usize| match value.is_finite() {
            true => format!("{value:.fraction$}"),
            false => Numeric::from_f64(value).to_string(),
        };
        let whole = show(value.abs(), 0).len();
        let fraction = self.fraction.min((precision as usize).saturating_sub(whole));
        self.write(&show(value, fraction), fraction, out)
    }

    fn scientific<'o>(&self, value: f64, out: &'o mut String) -> Result<&'o str> {
        let text = format!("{:.*e}", self.fraction.min(1000), value.abs());
        out.push(if value < 0.0 && value.is_finite() { '-' } else { ' ' });
        match text.split_once('e').and_then(|(digits, e)| Some((digits, e.parse::<i32>().ok()?))) {
            Some((digits, exponent)) => append(out, &format!("{digits}e{exponent:+03}"))?,
            None => {
                let (whole, fraction) = ("#".repeat(self.whole), "#".repeat(self.fraction + 4));
                append(out, &format!("{whole}.{fraction}"))?;
            }
        }
        Ok(out)
    }

    /// What each place shows: `None` is a blank before the number. The end may be left off.
    fn places(&self, digits: &str, decimals: usize) -> Vec<Option<char>> {
        let (mut whole, mut fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let first_zero = self.zeros.map(|(first, _)| first).filter(|first| *first < self.whole);
        let overflow = ["#".repeat(self.whole), "#".repeat(decimals)];
        let is_too_large = whole.len() > self.whole;
        if is_too_large {
            (whole, fraction) = (&overflow[0], &overflow[1]);
        }
        if self.is_filled {
            let kept = self.zeros.map_or(0, |(_, last)| (last + 1).saturating_sub(self.whole));
            let len = fraction.trim_end_matches('0').len().max(kept);
            fraction = fraction.get(..len).unwrap_or(fraction);
        }
        if whole == "0" && first_zero.is_none() && !fraction.is_empty() {
            whole = "";
        }
        let padding = (0..self.whole - whole.len())
            .map(|place| first_zero.is_some_and(|first| first <= place).then_some('0'));
        let has_point = self.has_point && (self.is_filled || is_too_large || !fraction.is_empty());
        let shown = whole.chars().chain(has_point.then_some('.')).chain(fraction.chars());
        padding.chain(shown.map(Some)).collect()
    }

    /// `decimals` is how many places of the fraction are filled if the number is too large.
    fn write<'o>(&self, number: &str, decimals: usize, out: &'o mut String) -> Result<&'o str> {
        let (is_negative, digits) = (number.starts_with('-'), number.trim_start_matches('-'));
        let blank = if self.is_filled { "" } else { " " };
        let pick = |negative, otherwise| if is_negative { negative } else { otherwise };
        let (mut before, after) = match self.sign {
            Sign::Minus => (pick("-", blank), ""),
            Sign::Leading => (pick("-", "+"), ""),
            Sign::Trailing => ("", pick("-", "+")),
            Sign::Brackets => (pick("<", blank), pick(">", blank)),
            Sign::Elsewhere => ("", ""),
        };
        // If the number has no point, Postgres's result ends where the template asks for one.
        let ends_at_point = !digits.contains('.') && self.has_point && self.whole >= digits.len();
        let after = if ends_at_point { "" } else { after };
        let all = self.places(digits, decimals);
        let (mut places, mut is_after_digit) = (all.iter(), false);
        for piece in self.pieces.iter() {
            match piece {
                Piece::Place if ends_at_point && all.len() - places.len() == self.whole => break,
                Piece::Place => match places.next() {
                    Some(Some(shown)) => {
                        out.push_str(std::mem::take(&mut before));
                        out.push(*shown);
                        is_after_digit = *shown != '.';
                        out.push_str(if places.len() == 0 { after } else { "" });
                    }
                    Some(None) => out.push_str(blank),
                    // It also ends where a float runs out of digits.
                    None if !self.is_filled && self.fraction > 0 => break,
                    None => is_after_digit = false,
                },
                Piece::Comma => out.push_str(if is_after_digit { "," } else { blank }),
                Piece::Currency => out.push(' '),
                Piece::Minus => out.push_str(pick("-", blank)),
                Piece::Plus => out.push_str(pick(blank, "+")),
                Piece::Sign => out.push_str(pick("-", "+")),
                Piece::Ordinal(_) if is_negative || self.has_point || all.contains(&Some('#')) => {}
                Piece::Ordinal(case) => {
                    let last = digits[digits.len().saturating_sub(2)..].parse().unwrap_or(0);
                    out.push_str(&case.of_word(ordinal_suffix(last)));
                }
                Piece::Roman(case) => {
                    let width = if self.is_filled { 0 } else { ROMAN_WIDTH };
                    out.push_str(&format!("{:>width$}", case.of_word(&roman(number))));
                }
                Piece::Text(text) => append(out, text)?,
            }
        }
        Ok(out)
    }

    /// Each piece takes at most one character. What is neither digit, point nor sign is ignored.
    fn read(&self, mut rest: &str) -> Result<Option<Numeric>> {
        if self.is_scientific || self.pieces.iter().any(|piece| matches!(piece, Piece::Roman(_))) {
            return Err(Error::unsupported("EEEE or RN in to_number"));
        }
        let (mut digits, mut is_negative, mut decimals) = (String::new(), false, None);
        let eat =
            |rest: &mut &str, any: &[char]| rest.strip_prefix(any).map(|r| *rest = r).is_some();
        let skip_text = |rest: &mut &str| {
            *rest = rest.strip_prefix(|c| !"0123456789.,+-".contains(c)).unwrap_or(rest);
        };
        for piece in self.pieces.iter() {
            match piece {
                Piece::Place => {
                    eat(&mut rest, &[' ']);
                    if digits.is_empty() && !eat(&mut rest, &['+']) {
                        is_negative |= eat(&mut rest, &['-', '<']);
                    }
                    match take_char(&mut rest) {
                        Some(digit @ '0'..='9') if decimals != Some(self.fraction) => {
                            digits.push(digit);
                            decimals = decimals.map(|count| count + 1);
                        }
                        Some('.') if self.has_point && decimals.is_none() => decimals = Some(0),
                        Some('-') => is_negative = true,
                        _ => {}
                    }
                    is_negative |= self.sign == Sign::Trailing && eat(&mut rest, &['-']);
                }
                Piece::Comma => _ = eat(&mut rest, &[',']),
                Piece::Minus | Piece::Plus | Piece::Sign if eat(&mut rest, &['+']) => {}
                Piece::Minus | Piece::Sign if eat(&mut rest, &['-']) => is_negative = true,
                Piece::Ordinal(_) => (0..2).for_each(|_| skip_text(&mut rest)),
                Piece::Text(text) => text.chars().for_each(|_| _ = take_char(&mut rest)),
                _ => skip_text(&mut rest),
            }
        }
        if self.pieces.is_empty() {
            return Ok(None);
        }
        if let Some(decimals @ 1..) = decimals {
            digits.insert(digits.len() - decimals, '.');
        }
        let value = Numeric::parse(&format!("{}{digits}", if is_negative { '-' } else { ' ' }))?;
        let precision = frazil_types::Precision {
            digits: (self.whole + self.fraction).clamp(1, 1000) as u16,
            scale: decimals.unwrap_or(0).min(1000) as i16,
        };
        let value = value.fit(precision)?;
        let Some(shift) = self.shift else { return Ok(Some(value)) };
        value.mul(&Numeric::from(10_i64).power(&(-(shift as i64)).into())?).map(Some)
    }
}

/// That of the longest numeral, which is for 3888.
const ROMAN_WIDTH: usize = 15;

fn roman(number: &str) -> String {
    if !matches!(number.parse(), Ok(1..4000_u16)) {
        return "#".repeat(ROMAN_WIDTH);
    }
    let letters = number.bytes().rev().zip([b"IVX", b"XLC", b"CDM", b"M  "]).rev();
    let numeral = letters.flat_map(|(digit, letters)| {
        const SHAPES: [&[usize]; 10] = [
            &[],
            &[0],
            &[0, 0],
            &[0, 0, 0],
            &[0, 1],
            &[1],
            &[1, 0],
            &[1, 0, 0],
            &[1, 0, 0, 0],
            &[0, 2],
        ];
        let shape = SHAPES.get(usize::from(digit.wrapping_sub(b'0'))).copied().unwrap_or_default();
        shape.iter().map(move |letter| char::from(letters[*letter]))
    });
    numeral.collect()
}
