//! Reads JSON (RFC 8259), with Postgres's account of what is wrong.
//!
//! `json` checks only the syntax. `jsonb` also converts strings and numbers, and so refuses
//! `\u0000`, half a surrogate pair, and a number too large for `numeric`.

use super::{Json, too_deep};
use crate::{Error, Numeric, Result, SqlState};

impl Json {
    pub fn parse(text: &str) -> Result<Self> {
        Parser { text, at: 0, converts: true }.document()
    }

    /// Checks that `text` is a `json` value.
    pub fn validate(text: &str) -> Result<()> {
        Parser { text, at: 0, converts: false }.document().map(drop)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Token<'a> {
    Mark(u8),
    /// What stands between the quotes, whose escapes are well formed.
    String(&'a str),
    /// A number, `true`, `false` or `null`.
    Word(&'a str),
    End,
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    /// If not, nothing is allocated, and the value that comes out means nothing.
    converts: bool,
}

impl<'a> Parser<'a> {
    fn document(mut self) -> Result<Json> {
        let first = self.token()?;
        let value = self.value(first, 0)?;
        match self.token()? {
            Token::End => Ok(value),
            other => Err(unexpected("end of input", other)),
        }
    }

    fn value(&mut self, token: Token<'a>, depth: usize) -> Result<Json> {
        match token {
            Token::Mark(b'[' | b'{') if depth == Json::MAX_DEPTH => Err(too_deep()),
            Token::Mark(b'[') => self.array(depth + 1),
            Token::Mark(b'{') => self.object(depth + 1),
            Token::Mark(_) | Token::End => Err(unexpected("JSON value", token)),
            _ if !self.converts => Ok(Json::Null),
            Token::String(body) => unescape(body).map(Json::String),
            Token::Word("null") => Ok(Json::Null),
            Token::Word(word @ ("true" | "false")) => Ok(Json::Bool(word == "true")),
            Token::Word(number) => Numeric::parse(number).map(Json::Number),
        }
    }

    fn array(&mut self, depth: usize) -> Result<Json> {
        let mut items = Vec::new();
        let mut next = Some(self.token()?).filter(|token| *token != Token::Mark(b']'));
        while let Some(token) = next {
            let item = self.value(token, depth)?;
            items.extend(self.converts.then_some(item));
            next = self.after_comma(b']', "\",\" or \"]\"")?;
        }
        Ok(Json::Array(items))
    }

    fn object(&mut self, depth: usize) -> Result<Json> {
        let mut members = Vec::new();
        let mut next = Some(self.token()?).filter(|token| *token != Token::Mark(b'}'));
        let mut expected = "string or \"}\"";
        while let Some(token) = next {
            let Token::String(key) = token else { return Err(unexpected(expected, token)) };
            let first = match self.token()? {
                Token::Mark(b':') => self.token()?,
                other => return Err(unexpected("\":\"", other)),
            };
            let value = self.value(first, depth)?;
            if self.converts {
                members.push((unescape(key)?, value));
            }
            next = self.after_comma(b'}', "\",\" or \"}\"")?;
            expected = "string";
        }
        Ok(Json::object(members))
    }

    /// The token after the next comma, or `None` if the container closes instead.
    fn after_comma(&mut self, close: u8, expected: &str) -> Result<Option<Token<'a>>> {
        match self.token()? {
            Token::Mark(b',') => self.token().map(Some),
            Token::Mark(mark) if mark == close => Ok(None),
            other => Err(unexpected(expected, other)),
        }
    }

    fn token(&mut self) -> Result<Token<'a>> {
        let rest = self.text[self.at..].trim_start_matches([' ', '\t', '\n', '\r']);
        let (token, length) = match rest.as_bytes().first() {
            None => (Token::End, 0),
            Some(&mark @ (b'{' | b'}' | b'[' | b']' | b',' | b':')) => (Token::Mark(mark), 1),
            Some(b'"') => string_length(rest).map(|n| (Token::String(&rest[1..n - 1]), n))?,
            Some(_) => word_length(rest).map(|n| (Token::Word(&rest[..n]), n))?,
        };
        self.at = self.text.len() - rest.len() + length;
        Ok(token)
    }
}

/// The length of the string that `text` starts with, quotes included.
fn string_length(text: &str) -> Result<usize> {
    let mut at = 1;
    loop {
        at += match &text.as_bytes()[at..] {
            [b'"', ..] => return Ok(at + 1),
            [] | [b'\\'] => return Err(invalid_token(text)),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            [b'\\', b'u', digits @ ..] => match digits.first_chunk::<4>() {
                Some(digits) if digits.iter().all(u8::is_ascii_hexdigit) => 6,
                _ => return Err(invalid("\"\\u\" must be followed by four hexadecimal digits.")),
            },
            [b'\\', ..] => {
                let escape: String = text[at..].chars().take(2).collect();
                return Err(invalid(format!("Escape sequence \"{escape}\" is invalid.")));
            }
            [control @ ..b' ', ..] => {
                let detail = format!("Character with value 0x{control:02x} must be escaped.");
                return Err(invalid(detail));
            }
            _ => 1,
        };
    }
}

/// The length of the number or keyword that `text` starts with.
fn word_length(text: &str) -> Result<usize> {
    let (number, is_whole) = number_length(text.as_bytes());
    let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
    let length = number + text.bytes().skip(number).take_while(in_word).count();
    match &text[..length.max(1)] {
        "true" | "false" | "null" => Ok(length),
        _ if is_whole && length == number => Ok(length),
        word => Err(invalid_token(word)),
    }
}

/// How much of `text` looks like a number, and whether that is one.
fn number_length(text: &[u8]) -> (usize, bool) {
    let is = |at: usize, any_of: &[u8]| text.get(at).is_some_and(|byte| any_of.contains(byte));
    let digits = |at: usize| text[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let mut at = usize::from(is(0, b"-"));
    let mut run = if is(at, b"0") { 1 } else { digits(at) };
    at += run;
    if run > 0 && is(at, b".") {
        run = digits(at + 1);
        at += 1 + run;
    }
    if run > 0 && is(at, b"eE") {
        at += 1 + usize::from(is(at + 1, b"+-"));
        run = digits(at);
        at += run;
    }
    (at, run > 0)
}

fn unescape(body: &str) -> Result<String> {
    let mut text = String::with_capacity(body.len());
    let mut rest = body;
    while let Some((plain, escape)) = rest.split_once('\\') {
        text.push_str(plain);
        let (character, length) = match escape.as_bytes()[0] {
            b'b' => ('\u{8}', 1),
            b'f' => ('\u{c}', 1),
            b'n' => ('\n', 1),
            b'r' => ('\r', 1),
            b't' => ('\t', 1),
            b'u' => unicode_escape(escape)?,
            itself => (itself.into(), 1),
        };
        text.push(character);
        rest = &escape[length..];
    }
    text.push_str(rest);
    Ok(text)
}

/// The character that `uXXXX` or `uXXXX\uXXXX` stands for, and the length of that.
fn unicode_escape(escape: &str) -> Result<(char, usize)> {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix('u')?.get(..4)?, 16).ok();
    let units = [unit(escape), escape[5..].strip_prefix('\\').and_then(unit)];
    match (char::decode_utf16(units.into_iter().flatten()).next(), units) {
        (Some(Ok('\0')), _) => Err(Error::new(
            SqlState::UntranslatableCharacter,
            "unsupported Unicode escape sequence",
        )
        .with_detail("\\u0000 cannot be converted to text.")),
        (Some(Ok(character)), _) => Ok((character, 6 * character.len_utf16() - 1)),
        (_, [Some(0xd800..0xdc00), Some(0xd800..0xdc00)]) => {
            Err(invalid("Unicode high surrogate must not follow a high surrogate."))
        }
        _ => Err(invalid("Unicode low surrogate must follow a high surrogate.")),
    }
}

#[cold]
fn unexpected(expected: &str, found: Token<'_>) -> Error {
    let found = match found {
        Token::Mark(mark) => char::from(mark).to_string(),
        Token::String(body) => format!("\"{body}\""),
        Token::Word(word) => word.to_owned(),
        Token::End => return invalid("The input string ended unexpectedly."),
    };
    invalid(format!("Expected {expected}, but found \"{found}\"."))
}

#[cold]
fn invalid_token(token: &str) -> Error {
    invalid(format!("Token \"{token}\" is invalid."))
}

#[cold]
fn invalid(detail: impl Into<String>) -> Error {
    Error::new(SqlState::InvalidTextRepresentation, "invalid input syntax for type json")
        .with_detail(detail)
}
