//! Functions of text. Positions count characters, from 1. As in collation C, only the letters of
//! ASCII have a case.

use std::ops::Range;

use frazil_types::{Error, Result, SqlState};

use super::integer::Integer;
use super::kernel::functions;
use super::{Tables, append, check_length, invalid_parameter};
use crate::value::{Char, Text};

pub(super) static TABLES: Tables = &[functions! {
    "length" | "char_length" | "character_length"(text: Text) -> i32 = length(text) as i32;
    "octet_length"(text: Text) -> i32 = text.len() as i32;
    "length" | "char_length" | "character_length"(text: Char) -> i32 =
        text.trim_end_matches(' ').chars().count() as i32;
    "octet_length"(text: Char) -> i32 = text.len() as i32;
    "bit_length"(text: Text) -> Result<i32> = i32::narrow(text.len() as i128 * 8);
    "position" | "strpos"(text: Text, part: Text) -> i32 =
        text.find(part).map_or(0, |at| text[..at].chars().count() as i32 + 1);
    "^@" | "starts_with"(text: Text, prefix: Text) -> bool = text.starts_with(prefix);
    "ascii"(text: Text) -> i32 = text.chars().next().map_or(0, |first| first as i32);
    "chr"(code: i32; out) -> Result<Text> = character(code).map(|code| collect([code], out));

    "substring" | "substr"(text: Text, from: i32) -> Text = skip(text, before(from));
    "substring" | "substr"(text: Text, from: i32, count: i32) -> Result<Text> =
        span(from, count).map(|span| skip(take(text, span.end), span.start));
    "left"(text: Text, count: i32) -> Text = left(text, count);
    "right"(text: Text, count: i32) -> Text = right(text, count);
    "split_part"(text: Text, delimiter: Text, field: i32) -> Result<Text> =
        split_part(text, delimiter, field);
    "btrim"(text: Text) -> Text = text.trim_matches(' ');
    "ltrim"(text: Text) -> Text = text.trim_start_matches(' ');
    "rtrim"(text: Text) -> Text = text.trim_end_matches(' ');
    "btrim"(text: Text, set: Text) -> Text = text.trim_matches(|c| set.contains(c));
    "ltrim"(text: Text, set: Text) -> Text = text.trim_start_matches(|c| set.contains(c));
    "rtrim"(text: Text, set: Text) -> Text = text.trim_end_matches(|c| set.contains(c));

    "lower" | "casefold"(text: Text; out) -> Text = recase(text, str::make_ascii_lowercase, out);
    "upper"(text: Text; out) -> Text = recase(text, str::make_ascii_uppercase, out);
    "initcap"(text: Text; out) -> Text = initcap(text, out);
    "reverse"(text: Text; out) -> Text = collect(text.chars().rev(), out);
    "translate"(text: Text, from: Text, to: Text; out) -> Text = translate(text, from, to, out);
    "replace"(text: Text, from: Text, to: Text; out) -> Result<Text> = replace(text, from, to, out);
    "repeat"(text: Text, times: i32) -> Result<Text> = Ok(repeat(text, times)?.as_str());
    "lpad"(text: Text, width: i32; out) -> Result<Text> = pad(text, width, " ", Side::Left, out);
    "rpad"(text: Text, width: i32; out) -> Result<Text> = pad(text, width, " ", Side::Right, out);
    "lpad"(text: Text, width: i32, fill: Text; out) -> Result<Text> =
        pad(text, width, fill, Side::Left, out);
    "rpad"(text: Text, width: i32, fill: Text; out) -> Result<Text> =
        pad(text, width, fill, Side::Right, out);
    "overlay"(text: Text, new: Text, from: i32; out) -> Result<Text> =
        overlay(text, new, from, new.chars().count() as i32, out);
    "overlay"(text: Text, new: Text, from: i32, count: i32; out) -> Result<Text> =
        overlay(text, new, from, count, out);
}];

/// How many characters come before a position.
pub(super) fn before(position: impl Into<i64>) -> usize {
    (position.into() - 1).max(0) as usize
}

/// The indices of `count` characters from a position, which may be before the first.
pub(super) fn span(from: i32, count: i32) -> Result<Range<usize>> {
    if count < 0 {
        return Err(negative_length());
    }
    Ok(before(from)..before(i64::from(from) + i64::from(count)))
}

fn negative_length() -> Error {
    Error::new(SqlState::SubstringError, "negative substring length not allowed")
}

fn length(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.chars().count() }
}

fn take(text: &str, characters: usize) -> &str {
    if let Some(start) = text.get(..characters).filter(|start| start.is_ascii()) {
        return start;
    }
    text.char_indices().nth(characters).map_or(text, |(end, _)| &text[..end])
}

fn skip(text: &str, characters: usize) -> &str {
    &text[take(text, characters).len()..]
}

/// A negative count is of the characters to leave out.
fn left(text: &str, count: i32) -> &str {
    let size = count.unsigned_abs() as usize;
    take(text, if count < 0 { text.chars().count().saturating_sub(size) } else { size })
}

fn right(text: &str, count: i32) -> &str {
    let size = count.unsigned_abs() as usize;
    skip(text, if count < 0 { size } else { text.chars().count().saturating_sub(size) })
}

/// As `str::split`, which takes longer to set out than short text takes to search.
fn split<'a>(text: &'a str, delimiter: &str) -> impl Iterator<Item = &'a str> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest?;
        let end = match *delimiter.as_bytes() {
            [byte] => find_byte(byte, text.as_bytes()),
            _ => memchr::memmem::find(text.as_bytes(), delimiter.as_bytes()),
        };
        rest = end.map(|end| &text[end + delimiter.len()..]);
        Some(&text[..end.unwrap_or(text.len())])
    })
}

/// Most fields are short, and end before a call of `memchr` has chosen its instructions.
#[inline]
fn find_byte(byte: u8, text: &[u8]) -> Option<usize> {
    let (near, far) = text.split_at(text.len().min(16));
    let found = near.iter().position(|&it| it == byte);
    found.or_else(|| memchr::memchr(byte, far).map(|at| near.len() + at))
}

/// A negative field counts from the end, though the text is still split from the start.
fn split_part<'a>(text: &'a str, delimiter: &str, field: i32) -> Result<&'a str> {
    let number = field.unsigned_abs() as usize;
    let index = match field {
        0 => return Err(invalid_parameter("field position must not be zero")),
        _ if delimiter.is_empty() => return Ok(if number == 1 { text } else { "" }),
        1.. => Some(number - 1),
        _ => split(text, delimiter).count().checked_sub(number),
    };
    Ok(index.and_then(|index| split(text, delimiter).nth(index)).unwrap_or(""))
}

fn character(code: i32) -> Result<char> {
    let refused = |message| Error::new(SqlState::ProgramLimitExceeded, message);
    match code {
        ..0 => Err(invalid_parameter("character number must be positive")),
        0 => Err(refused("null character not permitted".into())),
        _ => char::from_u32(code as u32).ok_or_else(|| {
            let fault = if code > char::MAX as i32 { "too large" } else { "not valid" };
            refused(format!("requested character {fault} for encoding: {code}"))
        }),
    }
}

fn collect(characters: impl IntoIterator<Item = char>, out: &mut String) -> &str {
    out.extend(characters);
    out
}

fn recase<'o>(text: &str, change: fn(&mut str), out: &'o mut String) -> &'o str {
    out.push_str(text);
    change(out);
    out
}

fn initcap<'o>(text: &str, out: &'o mut String) -> &'o str {
    let mut in_word = false;
    let recase = |c: char| match std::mem::replace(&mut in_word, c.is_ascii_alphanumeric()) {
        true => c.to_ascii_lowercase(),
        false => c.to_ascii_uppercase(),
    };
    collect(text.chars().map(recase), out)
}

fn translate<'o>(text: &str, from: &str, to: &str, out: &'o mut String) -> &'o str {
    let translate =
        |c| from.chars().position(|old| old == c).map_or(Some(c), |i| to.chars().nth(i));
    collect(text.chars().filter_map(translate), out)
}

fn replace<'a>(text: &'a str, from: &str, to: &str, out: &'a mut String) -> Result<&'a str> {
    if from.is_empty() {
        return Ok(text);
    }
    for (index, part) in split(text, from).enumerate() {
        append(out, if index == 0 { "" } else { to })?;
        append(out, part)?;
    }
    Ok(out)
}

fn repeat(text: &str, times: i32) -> Result<String> {
    let times = times.max(0) as usize;
    check_length(text.len().saturating_mul(times))?;
    Ok(text.repeat(times))
}

enum Side {
    Left,
    Right,
}

fn pad<'o>(text: &str, width: i32, fill: &str, side: Side, out: &'o mut String) -> Result<&'o str> {
    let width = width.max(0) as usize;
    let text = take(text, width);
    let missing = if fill.is_empty() { 0 } else { width - text.chars().count() };
    check_length(text.len() + missing * char::MAX.len_utf8())?;
    let padding = fill.chars().cycle().take(missing);
    Ok(match side {
        Side::Left => collect(padding.chain(text.chars()), out),
        Side::Right => collect(text.chars().chain(padding), out),
    })
}

fn overlay<'o>(
    text: &str,
    new: &str,
    from: i32,
    count: i32,
    out: &'o mut String,
) -> Result<&'o str> {
    if from <= 0 {
        return Err(negative_length());
    }
    let end = from.checked_add(count).ok_or_else(i32::out_of_range)?;
    for part in [take(text, before(from)), new, skip(text, before(end))] {
        append(out, part)?;
    }
    Ok(out)
}
