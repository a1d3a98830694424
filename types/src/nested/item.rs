//! One element of an array's text, or one key or value of a map's: `NULL`, or text in which a
//! backslash escapes the next character, in double quotes or with the space around it dropped.

use super::malformed;
use crate::text::{is_space, trim_start};
use crate::{Datum, Error, Result, SqlType, TimeZone};

/// A place in the text of an array or a map.
pub(super) struct Reader<'a> {
    /// What errors call the value.
    kind: &'static str,
    text: &'a str,
    pub rest: &'a str,
}

impl<'a> Reader<'a> {
    pub fn new(kind: &'static str, text: &'a str) -> Self {
        Self { kind, text, rest: text }
    }

    /// The next character after any space, which is passed.
    pub fn peek(&mut self) -> Option<char> {
        self.rest = trim_start(self.rest);
        self.rest.chars().next()
    }

    /// Passes `mark`, if it comes next after any space.
    pub fn eat(&mut self, mark: char) -> bool {
        self.peek();
        self.rest.strip_prefix(mark).map(|rest| self.rest = rest).is_some()
    }

    /// Reads up to a closing brace or one of `ends`.
    pub fn item(&mut self, ends: &[char], ty: &SqlType, zone: &TimeZone) -> Result<Datum> {
        let is_end = |character| character == '}' || ends.contains(&character);
        let text = match self.peek() {
            Some('"') => {
                let text = self.quoted()?;
                if self.peek().is_some_and(|next| next != '{' && !is_end(next)) {
                    return Err(self.misquoted());
                }
                Some(text)
            }
            Some(first) if !is_end(first) => self.bare(is_end)?,
            _ => return Err(self.unexpected()),
        };
        text.map_or(Ok(Datum::Null), |text| Datum::parse(&text, ty, zone))
    }

    fn quoted(&mut self) -> Result<String> {
        let mut text = String::new();
        self.take()?;
        loop {
            match self.take()? {
                '"' => return Ok(text),
                '\\' => text.push(self.take()?),
                other => text.push(other),
            }
        }
    }

    fn bare(&mut self, is_end: impl Fn(char) -> bool) -> Result<Option<String>> {
        let (mut text, mut length, mut has_escape) = (String::new(), 0, false);
        while !self.rest.starts_with(&is_end) {
            if self.rest.starts_with('{') {
                return Err(self.unexpected());
            }
            match self.take()? {
                '"' => return Err(self.misquoted()),
                '\\' => {
                    has_escape = true;
                    text.push(self.take()?);
                }
                space if u8::try_from(space).is_ok_and(is_space) => {
                    text.push(space);
                    continue;
                }
                other => text.push(other),
            }
            length = text.len();
        }
        text.truncate(length);
        Ok((has_escape || !text.eq_ignore_ascii_case("null")).then_some(text))
    }

    fn take(&mut self) -> Result<char> {
        let mut characters = self.rest.chars();
        let next = characters.next().ok_or_else(|| self.unexpected())?;
        self.rest = characters.as_str();
        Ok(next)
    }

    /// Checks that nothing follows the closing brace.
    pub fn end(&mut self) -> Result<()> {
        self.peek().map_or(Ok(()), |_| Err(self.error("Junk after closing right brace.")))
    }

    /// The error for whatever comes next.
    pub fn unexpected(&self) -> Error {
        match self.rest.chars().next() {
            None => self.error("Unexpected end of input."),
            Some(mark @ ('{' | '}' | ',')) => {
                self.error(format!("Unexpected \"{mark}\" character."))
            }
            Some(_) => self.error(format!("Unexpected {} element.", self.kind)),
        }
    }

    fn misquoted(&self) -> Error {
        self.error(format!("Incorrectly quoted {} element.", self.kind))
    }

    pub fn error(&self, detail: impl Into<String>) -> Error {
        malformed(self.kind, self.text, detail)
    }
}

/// Appends an item, in quotes if it holds a space, a brace, a quote, a backslash or one of `ends`.
pub(super) fn write(value: &Datum, ends: &[u8], ty: &SqlType, zone: &TimeZone, out: &mut Vec<u8>) {
    if value.is_null() {
        return out.extend_from_slice(b"NULL");
    }
    let start = out.len();
    value.write_text(ty, zone, out);
    let text = &out[start..];
    let is_special = |byte: &u8| is_space(*byte) || b"{}\"\\".contains(byte) || ends.contains(byte);
    if text.is_empty() || text.eq_ignore_ascii_case(b"null") || text.iter().any(is_special) {
        quote_from(start, |_| b'\\', out);
    }
}

/// Puts the end of `out` in double quotes, with an escape before each quote and backslash in it.
pub(super) fn quote_from(start: usize, escape: impl Fn(u8) -> u8, out: &mut Vec<u8>) {
    let text = out.split_off(start);
    out.push(b'"');
    for byte in text {
        if matches!(byte, b'"' | b'\\') {
            out.push(escape(byte));
        }
        out.push(byte);
    }
    out.push(b'"');
}
