//! Cuts the text and CSV formats into lines, and a line into fields, by Postgres's rules.
//!
//! The first line decides how all of them end. A line break that is escaped, or inside CSV's
//! quotes, ends nothing. Quotes may open and close anywhere in a field.

use std::ops::Range;

use frazil_planner::copy::{LineFormat, Quoting};
use frazil_types::{Error, Result};

use super::bad_format;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Lf,
    Cr,
    CrLf,
}

/// Goes on where it stopped when more of a line arrives.
pub struct LineCutter {
    quoting: Option<Quoting>,
    ending: Option<Ending>,
    scanned: usize,
    is_quoted: bool,
    /// From 1. It counts breaks inside quotes, and the caller those between lines.
    pub number: u64,
}

impl LineCutter {
    pub fn new(quoting: Option<Quoting>) -> Self {
        Self { quoting, ending: None, scanned: 0, is_quoted: false, number: 1 }
    }

    /// The first line of `input`, and its length with its ending, if all of it is there.
    pub fn cut<'a>(&mut self, input: &'a [u8], at_end: bool) -> Result<Option<(&'a [u8], usize)>> {
        let escape = self.quoting.map_or(b'\\', |quoting| quoting.escape);
        while let Some(&byte) = input.get(self.scanned) {
            let next = input.get(self.scanned + 1).copied();
            if next.is_none() && !at_end && (byte == b'\r' || byte == escape) {
                return Ok(None);
            }
            self.scanned += 1;
            match self.quoting {
                None if byte == escape => self.scanned += 1,
                Some(quoting) if self.is_quoted && is_escaped(quoting, byte, next) => {
                    self.scanned += 1;
                }
                Some(quoting) if byte == quoting.quote => self.is_quoted = !self.is_quoted,
                _ if self.is_quoted => {
                    let counted = if self.ending == Some(Ending::Lf) { b'\n' } else { b'\r' };
                    self.number += u64::from(byte == counted);
                }
                _ if byte == b'\n' || byte == b'\r' => {
                    let length = std::mem::take(&mut self.scanned) - 1;
                    return Ok(Some((&input[..length], length + self.end_line(byte, next)?)));
                }
                _ => {}
            }
        }
        if !at_end || input.is_empty() {
            return Ok(None);
        }
        self.scanned = 0;
        Ok(Some((input, input.len())))
    }

    /// Gives the length of the ending that starts with `byte`.
    fn end_line(&mut self, byte: u8, next: Option<u8>) -> Result<usize> {
        let found = match (byte, next) {
            (b'\n', _) => Ending::Lf,
            (_, Some(b'\n')) if self.ending != Some(Ending::Cr) => Ending::CrLf,
            _ => Ending::Cr,
        };
        if *self.ending.get_or_insert(found) != found {
            return Err(self.stray_break(byte));
        }
        Ok(if found == Ending::CrLf { 2 } else { 1 })
    }

    fn stray_break(&self, byte: u8) -> Error {
        let (name, escaped) =
            if byte == b'\n' { ("newline", 'n') } else { ("carriage return", 'r') };
        let (kind, form) = match self.quoting {
            Some(_) => ("unquoted", "quoted CSV field".to_owned()),
            None => ("literal", format!("\"\\{escaped}\"")),
        };
        bad_format(format!("{kind} {name} found in data"))
            .with_detail("Every line must end as the first does: with LF, with CR LF, or with CR.")
            .with_hint(format!("Use {form} to represent {name}."))
    }
}

fn is_escaped(Quoting { quote, escape }: Quoting, byte: u8, next: Option<u8>) -> bool {
    byte == escape && (next == Some(quote) || next == Some(escape))
}

/// The fields of one line, in buffers that are used again.
#[derive(Default)]
pub struct Fields {
    /// Where each is in the line, and in `values`.
    places: Vec<(Range<usize>, Range<usize>)>,
    values: Vec<u8>,
}

impl Fields {
    pub fn len(&self) -> usize {
        self.places.len()
    }

    /// As it is in the line, with its quotes and escapes.
    pub fn written<'a>(&self, line: &'a str, at: usize) -> &'a [u8] {
        &line.as_bytes()[self.places[at].0.clone()]
    }

    pub fn value(&self, at: usize) -> &[u8] {
        &self.values[self.places[at].1.clone()]
    }

    pub fn values(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|at| self.value(at))
    }

    pub fn split(&mut self, line: &str, format: &LineFormat) -> Result<()> {
        self.places.clear();
        self.values.clear();
        let mut start = 0;
        while let Some(rest) = line.as_bytes().get(start..) {
            let value_start = self.values.len();
            let length = match format.quoting {
                Some(quoting) => unquote(rest, format.delimiter, quoting, &mut self.values)?,
                None => unescape(rest, format.delimiter, &mut self.values)?,
            };
            self.places.push((start..start + length, value_start..self.values.len()));
            start += length + 1;
        }
        Ok(())
    }
}

/// Appends the value of the CSV field that `input` starts with, and gives the field's length.
fn unquote(input: &[u8], delimiter: u8, quoting: Quoting, value: &mut Vec<u8>) -> Result<usize> {
    let (mut at, mut is_quoted) = (0, false);
    while let Some(&byte) = input.get(at).filter(|&&byte| is_quoted || byte != delimiter) {
        at += 1;
        if is_quoted && is_escaped(quoting, byte, input.get(at).copied()) {
            value.push(input[at]);
            at += 1;
        } else if byte == quoting.quote {
            is_quoted = !is_quoted;
        } else {
            value.push(byte);
        }
    }
    if is_quoted { Err(bad_format("unterminated CSV quoted field")) } else { Ok(at) }
}

/// As [`unquote`], for the text format.
fn unescape(input: &[u8], delimiter: u8, value: &mut Vec<u8>) -> Result<usize> {
    let mut at = 0;
    while let Some(&byte) = input.get(at).filter(|&&byte| byte != delimiter) {
        at += 1;
        if byte != b'\\' {
            value.push(byte);
            continue;
        }
        let (meant, length) = match &input[at..] {
            [] => break,
            [b'.', ..] => return Err(bad_format("end-of-copy marker is not alone on its line")),
            digits @ [b'0'..=b'7', ..] => number(digits, 8, 3),
            [b'x', digits @ ..] if digits.first().is_some_and(u8::is_ascii_hexdigit) => {
                let (meant, length) = number(digits, 16, 2);
                (meant, length + 1)
            }
            [letter, ..] => {
                let control = ESCAPES.iter().find(|(_, name)| name == letter);
                (control.map_or(*letter, |(control, _)| *control), 1)
            }
        };
        value.push(meant);
        at += length;
    }
    Ok(at)
}

/// The control characters that the text format writes as a backslash and a letter.
pub const ESCAPES: [(u8, u8); 6] =
    [(0x08, b'b'), (0x0c, b'f'), (b'\n', b'n'), (b'\r', b'r'), (b'\t', b't'), (0x0b, b'v')];

/// The low byte of the number in up to `most` leading digits, and how many there are.
fn number(input: &[u8], radix: u32, most: usize) -> (u8, usize) {
    let digits = input.iter().take(most).map_while(|&byte| char::from(byte).to_digit(radix));
    let (value, length) = digits.fold((0, 0), |(value, n), digit| (value * radix + digit, n + 1));
    (value as u8, length)
}
