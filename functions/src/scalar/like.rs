//! `LIKE` and `ILIKE`: `%` is any characters, `_` is one, and `\` makes the next one plain.

use frazil_types::{Error, Result, SqlState};

use super::Tables;
use super::kernel::functions;
use crate::value::{Char, Text};

pub(super) static TABLES: Tables = &[functions! {
    "~~"(text: Text, pattern: Text) -> Result<bool> = like(text, pattern, char::eq);
    "~~*"(text: Text, pattern: Text) -> Result<bool> =
        like(text, pattern, char::eq_ignore_ascii_case);
    "!~~"(text: Text, pattern: Text) -> Result<bool> = Ok(!like(text, pattern, char::eq)?);
    "!~~*"(text: Text, pattern: Text) -> Result<bool> =
        Ok(!like(text, pattern, char::eq_ignore_ascii_case)?);
    "~~"(text: Char, pattern: Text) -> Result<bool> = like(text, pattern, char::eq);
    "~~*"(text: Char, pattern: Text) -> Result<bool> =
        like(text, pattern, char::eq_ignore_ascii_case);
    "like_escape"(pattern: Text, escape: Text; out) -> Result<Text> =
        with_backslashes(pattern, escape, out);
}];

/// After a mismatch only the latest `%` need take more, so this is at worst quadratic.
fn like(text: &str, pattern: &str, same: impl Fn(&char, &char) -> bool) -> Result<bool> {
    let (mut text, mut pattern) = (text.chars(), pattern.chars());
    let mut after_percent = None;
    loop {
        if text.as_str().is_empty() {
            return Ok(pattern.all(|c| c == '%'));
        }
        let matched = match pattern.next() {
            Some('%') if pattern.as_str().is_empty() => return Ok(true),
            Some('%') => {
                after_percent = Some((text.clone(), pattern.clone()));
                continue;
            }
            Some('_') => text.next().is_some(),
            Some(c) => {
                let wanted =
                    if c == '\\' { pattern.next().ok_or_else(dangling_escape)? } else { c };
                text.next().is_some_and(|found| same(&found, &wanted))
            }
            None => false,
        };
        if !matched {
            let Some((rest, rest_of_pattern)) = &mut after_percent else { return Ok(false) };
            rest.next();
            let is_plain = |byte: &&u8| byte.is_ascii() && !b"%_\\".contains(byte);
            if let Some(&wanted) = rest_of_pattern.as_str().as_bytes().first().filter(is_plain) {
                let is_wanted = |byte: u8| same(&byte.into(), &wanted.into());
                let Some(at) = rest.as_str().bytes().position(is_wanted) else { return Ok(false) };
                *rest = rest.as_str()[at..].chars();
            }
            (text, pattern) = (rest.clone(), rest_of_pattern.clone());
        }
    }
}

fn dangling_escape() -> Error {
    Error::new(SqlState::InvalidEscapeSequence, "LIKE pattern must not end with escape character")
}

pub(super) fn escape_character(escape: &str) -> Result<Option<char>> {
    if escape.chars().nth(1).is_some() {
        return Err(Error::new(SqlState::InvalidEscapeSequence, "invalid escape string")
            .with_hint("Escape string must be empty or one character."));
    }
    Ok(escape.chars().next())
}

/// Rewrites a pattern that has another escape character, or none.
fn with_backslashes<'o>(pattern: &str, escape: &str, out: &'o mut String) -> Result<&'o str> {
    let (escape, mut escaped) = (escape_character(escape)?, false);
    for c in pattern.chars() {
        let escapes = !escaped && Some(c) == escape;
        match c {
            _ if escapes => out.push('\\'),
            '\\' if !escaped => out.push_str("\\\\"),
            _ => out.push(c),
        }
        escaped = escapes;
    }
    Ok(out)
}
