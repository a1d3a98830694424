//! Regular expressions. They run on the `regex` crate, in time linear in the text.
//!
//! Of several alternatives that match at one place, that crate takes the first and Postgres the
//! longest. Whether there is a match is the same in both.

use std::cell::RefCell;
use std::rc::Rc;

use frazil_types::Result;
use regex::{Captures, Regex};

use super::kernel::functions;
use super::regexp_syntax::{Flags, compile};
use super::{Tables, append, invalid_parameter};
use crate::value::Text;

pub(super) static TABLES: Tables = &[functions! {
    "~" | "regexp_like"(text: Text, pattern: Text) -> Result<bool> =
        is_match(text, pattern, Flags::NONE);
    "~*"(text: Text, pattern: Text) -> Result<bool> = is_match(text, pattern, Flags::ANY_CASE);
    "!~"(text: Text, pattern: Text) -> Result<bool> = Ok(!is_match(text, pattern, Flags::NONE)?);
    "!~*"(text: Text, pattern: Text) -> Result<bool> =
        Ok(!is_match(text, pattern, Flags::ANY_CASE)?);
    "regexp_like"(text: Text, pattern: Text, flags: Flags) -> Result<bool> =
        is_match(text, pattern, flags);
    "regexp_count"(text: Text, pattern: Text) -> Result<i32> =
        Ok(matches(&*cached(pattern, Flags::NONE)?, text).count() as i32);
    "regexp_substr"(text: Text, pattern: Text) -> Result<Option<Text>> =
        Ok(cached(pattern, Flags::NONE)?.find(text).map(|found| found.as_str()));
    "substring"(text: Text, pattern: Text) -> Result<Option<Text>> = first_group(text, pattern);
    "regexp_replace"(text: Text, pattern: Text, new: Text; out) -> Result<Text> =
        replace(text, pattern, new, Flags::NONE, out);
    "regexp_replace"(text: Text, pattern: Text, new: Text, flags: Flags; out) -> Result<Text> =
        replace(text, pattern, new, flags, out);
}];

const CACHED_PATTERNS: usize = 32;

thread_local! {
    /// The patterns that this thread has used, the latest first.
    static CACHE: RefCell<Vec<(String, Flags, Rc<Regex>)>> = const { RefCell::new(Vec::new()) };
}

fn cached(pattern: &str, flags: Flags) -> Result<Rc<Regex>> {
    CACHE.with_borrow_mut(|cache| {
        match cache.iter().position(|entry| entry.0 == pattern && entry.1 == flags) {
            Some(index) => cache[..=index].rotate_right(1),
            None => {
                cache.insert(0, (pattern.into(), flags, Rc::new(compile(pattern, flags)?)));
                cache.truncate(CACHED_PATTERNS);
            }
        }
        Ok(cache[0].2.clone())
    })
}

fn is_match(text: &str, pattern: &str, flags: Flags) -> Result<bool> {
    if flags.global {
        return Err(invalid_parameter("regexp_like() does not support the \"global\" option"));
    }
    Ok(cached(pattern, flags)?.is_match(text))
}

/// What the first group matched, or the whole pattern if it has none.
fn first_group<'a>(text: &'a str, pattern: &str) -> Result<Option<&'a str>> {
    let regex = cached(pattern, Flags::NONE)?;
    let group = usize::from(regex.captures_len() > 1);
    Ok(regex.captures(text).and_then(|found| found.get(group)).map(|found| found.as_str()))
}

/// Unlike the crate's own iterator, this finds an empty match just after another.
fn matches<'t>(regex: &Regex, text: &'t str) -> impl Iterator<Item = Captures<'t>> {
    let mut start = Some(0);
    std::iter::from_fn(move || {
        let found = regex.captures_at(text, start?)?;
        let whole = found.get_match();
        start = match whole.is_empty() {
            true => text[whole.end()..].chars().next().map(|next| whole.end() + next.len_utf8()),
            false => Some(whole.end()),
        };
        Some(found)
    })
}

fn replace<'o>(
    text: &str,
    pattern: &str,
    new: &str,
    flags: Flags,
    out: &'o mut String,
) -> Result<&'o str> {
    let regex = cached(pattern, flags)?;
    let mut copied = 0;
    for found in matches(&regex, text).take(if flags.global { usize::MAX } else { 1 }) {
        append(out, &text[copied..found.get_match().start()])?;
        expand(new, &found, out)?;
        copied = found.get_match().end();
    }
    append(out, &text[copied..])?;
    Ok(out)
}

/// Writes a replacement, in which `\1` to `\9` are groups, `\&` is the match and `\\` is `\`.
fn expand(mut new: &str, found: &Captures<'_>, out: &mut String) -> Result<()> {
    let group = |index: u8| found.get(index.into()).map_or("", |group| group.as_str());
    while let Some((plain, rest)) = new.split_once('\\') {
        let (insert, used) = match rest.as_bytes().first() {
            Some(digit @ b'1'..=b'9') => (group(digit - b'0'), 1),
            Some(b'&') => (group(0), 1),
            Some(b'\\') => ("\\", 1),
            _ => ("\\", 0),
        };
        append(out, plain)?;
        append(out, insert)?;
        new = &rest[used..];
    }
    append(out, new)
}
