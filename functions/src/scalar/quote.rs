//! Writing values and names as SQL, and `format`, which puts them in a template.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::LazyLock;

use frazil_types::{Datum, Error, Result, SqlState, SqlType};

use super::kernel::functions;
use super::{Tables, append, check_length, invalid_parameter};
use crate::Environment;
use crate::introspection::keywords;
use crate::value::{AnyElement, Printed, Text, Typed, Variadic};

pub(super) static TABLES: Tables = &[functions! {
    "quote_ident"(name: Text) -> Text = &quote_identifier(name);
    "quote_literal"(text: Text) -> Text = &literal(Some(text));
    "quote_nullable"(text: Option<Text>) -> Text = &literal(text);
    "quote_literal"(value: Typed<AnyElement>) -> Result<Text> [Zoned, env] =
        Ok(&literal(as_text(value, env)?.as_deref()));
    "quote_nullable"(value: Typed<Option<AnyElement>>) -> Result<Text> [Zoned, env] =
        Ok(&literal(as_text((value.0.unwrap_or(Datum::Null), value.1), env)?.as_deref()));
    "format"(template: Text; out) -> Result<Text> = format(template, &[], out);
    "format"(template: Text, values: Variadic<Option<Printed>>; out) -> Result<Text> [Zoned] =
        format(template, &values, out);
}];

/// The name as it must be typed: in quotes, unless it reads the same without.
pub fn quote_identifier(name: &str) -> String {
    static WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| keywords::restricted().collect());
    let is_plain = name.starts_with(|first: char| first.is_ascii_lowercase() || first == '_')
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
        && !WORDS.contains(name);
    if is_plain { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

fn literal(text: Option<&str>) -> String {
    let Some(text) = text else { return "NULL".into() };
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!("{prefix}'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

fn as_text((value, ty): (Datum, &SqlType), env: &Environment) -> Result<Option<String>> {
    Ok(value.cast(ty, &SqlType::Text, true, &env.time_zone)?.to_text(&env.time_zone))
}

fn format<'o>(template: &str, values: &[Option<Cow<str>>], out: &'o mut String) -> Result<&'o str> {
    let mut reader = Specifiers { rest: template, values, next: 0 };
    while let Some((plain, rest)) = reader.rest.split_once('%') {
        append(out, plain)?;
        reader.rest = rest;
        reader.write(out)?;
    }
    append(out, reader.rest)?;
    Ok(out)
}

/// Reads `%[position$][-][width | *[position$]]type`.
struct Specifiers<'a> {
    rest: &'a str,
    values: &'a [Option<Cow<'a, str>>],
    /// The value for a specifier with no position.
    next: usize,
}

impl<'a> Specifiers<'a> {
    fn write(&mut self, out: &mut String) -> Result<()> {
        if self.eat('%') {
            return append(out, "%");
        }
        let (position, mut is_left) = (self.position()?, false);
        while self.eat('-') {
            is_left = true;
        }
        let width =
            if self.eat('*') { self.width_argument()? } else { self.number()?.unwrap_or(0) };
        let text = match self.rest.chars().next() {
            Some('s') => self.value(position)?.unwrap_or_default().to_owned(),
            Some('L') => literal(self.value(position)?),
            Some('I') => quote_identifier(self.value(position)?.ok_or_else(|| {
                let message = "null values cannot be formatted as an SQL identifier";
                Error::new(SqlState::NullValueNotAllowed, message)
            })?),
            other => {
                let message = other.map_or("unterminated format() type specifier".into(), |c| {
                    format!("unrecognized format() type specifier \"{c}\"")
                });
                return Err(invalid_parameter(message).with_hint("For a single \"%\" use \"%%\"."));
            }
        };
        self.rest = &self.rest[1..];
        let missing = (width.unsigned_abs() as usize).saturating_sub(text.chars().count());
        check_length(missing)?;
        let padding = " ".repeat(missing);
        let parts = if is_left || width < 0 { [text, padding] } else { [padding, text] };
        parts.iter().try_for_each(|part| append(out, part))
    }

    fn eat(&mut self, prefix: char) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn number(&mut self) -> Result<Option<i32>> {
        let rest = self.rest.trim_start_matches(|c: char| c.is_ascii_digit());
        let digits = &self.rest[..self.rest.len() - rest.len()];
        self.rest = rest;
        let too_large = |_| Error::new(SqlState::NumericValueOutOfRange, "number is out of range");
        (!digits.is_empty()).then(|| digits.parse().map_err(too_large)).transpose()
    }

    /// Counted from 0.
    fn position(&mut self) -> Result<Option<usize>> {
        let start = self.rest;
        match self.number()?.filter(|_| self.eat('$')) {
            Some(0) => Err(invalid_parameter(
                "format specifies argument 0, but arguments are numbered from 1",
            )),
            Some(number) => Ok(Some(number as usize - 1)),
            None => {
                self.rest = start;
                Ok(None)
            }
        }
    }

    fn width_argument(&mut self) -> Result<i32> {
        let position = self.position()?;
        let text = self.value(position)?.unwrap_or("0");
        match Datum::parse(text, &SqlType::Int4, &frazil_types::TimeZone::utc())? {
            Datum::Int4(width) => Ok(width),
            _ => Ok(0),
        }
    }

    fn value(&mut self, position: Option<usize>) -> Result<Option<&'a str>> {
        let index = position.unwrap_or(self.next);
        self.next = index + 1;
        let value = self.values.get(index).map(Option::as_deref);
        value.ok_or_else(|| invalid_parameter("too few arguments for format()"))
    }
}
