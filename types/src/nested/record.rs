//! The text form of a struct, which is that of a Postgres record: `(1,,"a ""b""")`.
//!
//! NULL is written as nothing. Unlike in an array, spaces around a field belong to it.

use std::iter::Peekable;
use std::str::Chars;

use super::item::quote_from;
use super::malformed;
use crate::text::{is_space, trim_start};
use crate::{Column, Datum, Result, SqlType, TimeZone};

pub(crate) fn parse(text: &str, fields: &[Column], zone: &TimeZone) -> Result<Vec<Datum>> {
    let error = |detail| malformed("record", text, detail);
    let mut rest = trim_start(text).chars().peekable();
    rest.next_if_eq(&'(').ok_or_else(|| error("Missing left parenthesis."))?;
    let mut values = Vec::with_capacity(fields.len());
    for field in fields {
        if !values.is_empty() {
            rest.next_if_eq(&',').ok_or_else(|| error("Too few columns."))?;
        }
        values.push(if matches!(rest.peek(), Some(',' | ')')) {
            Datum::Null
        } else {
            let text = read_field(&mut rest).ok_or_else(|| error("Unexpected end of input."))?;
            Datum::parse(&text, &field.ty, zone)?
        });
    }
    rest.next_if_eq(&')').ok_or_else(|| error("Too many columns."))?;
    if rest.all(|character| u8::try_from(character).is_ok_and(is_space)) {
        Ok(values)
    } else {
        Err(error("Junk after right parenthesis."))
    }
}

/// `None` if the text ends first.
fn read_field(rest: &mut Peekable<Chars<'_>>) -> Option<String> {
    let (mut text, mut in_quotes) = (String::new(), false);
    while in_quotes || !matches!(rest.peek()?, ',' | ')') {
        match rest.next()? {
            '\\' => text.push(rest.next()?),
            '"' if in_quotes && rest.next_if_eq(&'"').is_some() => text.push('"'),
            '"' => in_quotes = !in_quotes,
            other => text.push(other),
        }
    }
    Some(text)
}

pub(crate) fn write(values: &[Datum], ty: &SqlType, zone: &TimeZone, out: &mut Vec<u8>) {
    let is_special = |byte: &u8| is_space(*byte) || b"(),\"\\".contains(byte);
    out.push(b'(');
    for (index, value) in values.iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        let start = out.len();
        value.write_text(ty.part(index), zone, out);
        if !value.is_null() && (out.len() == start || out[start..].iter().any(is_special)) {
            quote_from(start, |byte| byte, out);
        }
    }
    out.push(b')');
}
