//! What reading a `json` and a `jsonb` have in common.
//!
//! A `jsonb` is a parsed [`Json`]. A `json` is its text, checked on input, and any part of it is a
//! slice of that text, with its spacing and its duplicate keys.

use std::borrow::Cow;
use std::cmp::Ordering;

use frazil_types::{Datum, Json, Result};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean => "boolean",
            Self::Number => "number",
            Self::String => "string",
            Self::Array => "array",
            Self::Object => "object",
        }
    }

    pub fn is_scalar(self) -> bool {
        !matches!(self, Self::Array | Self::Object)
    }
}

pub(super) trait Document: Sized {
    fn kind(&self) -> Kind;

    /// Empty, unless it is an array.
    fn elements(self) -> Vec<Self>;

    /// Empty, unless it is an object.
    fn members(self) -> Result<Vec<(String, Self)>>;

    /// The last member of that name.
    fn field(self, key: &str) -> Result<Option<Self>>;

    /// A string without its quotes, nothing for null, and anything else as it is printed.
    fn into_text(self) -> Result<Option<String>>;

    fn into_datum(self) -> Datum;
}

/// A negative index counts from the end.
pub(super) fn element<D: Document>(array: D, index: i32) -> Option<D> {
    let mut elements = array.elements();
    position(index, elements.len()).map(|at| elements.swap_remove(at))
}

/// Where an index that may count from the end points, if inside the array.
pub(super) fn position(index: i32, len: usize) -> Option<usize> {
    let distance = index.unsigned_abs() as usize;
    if index < 0 { len.checked_sub(distance) } else { (distance < len).then_some(distance) }
}

impl Document for Json {
    fn kind(&self) -> Kind {
        match self {
            Self::Null => Kind::Null,
            Self::Bool(_) => Kind::Boolean,
            Self::Number(_) => Kind::Number,
            Self::String(_) => Kind::String,
            Self::Array(_) => Kind::Array,
            Self::Object(_) => Kind::Object,
        }
    }

    fn elements(self) -> Vec<Self> {
        if let Self::Array(elements) = self { elements } else { Vec::new() }
    }

    fn members(self) -> Result<Vec<(String, Self)>> {
        Ok(if let Self::Object(members) = self { members } else { Vec::new() })
    }

    fn field(self, key: &str) -> Result<Option<Self>> {
        Ok(self.members()?.into_iter().find(|(name, _)| name == key).map(|(_, value)| value))
    }

    fn into_text(self) -> Result<Option<String>> {
        Ok(match self {
            Self::Null => None,
            Self::String(text) => Some(text),
            other => Some(other.to_string()),
        })
    }

    fn into_datum(self) -> Datum {
        Datum::Jsonb(self)
    }
}

/// Only scalars of one kind have an order.
pub(super) fn compare_scalars(a: &Json, b: &Json) -> Option<Ordering> {
    match (a, b) {
        (Json::Null, Json::Null) => Some(Ordering::Equal),
        (Json::Bool(a), Json::Bool(b)) => Some(a.cmp(b)),
        (Json::Number(a), Json::Number(b)) => Some(a.compare(b)),
        (Json::String(a), Json::String(b)) => Some(a.cmp(b)),
        _ => None,
    }
}

/// The value of a key among the members of a `jsonb` object.
pub(super) fn member<'a>(members: &'a [(String, Json)], key: &str) -> Option<&'a Json> {
    let found = members.binary_search_by(|(name, _)| Json::key_order(name, key));
    found.ok().map(|at| &members[at].1)
}

impl Document for &str {
    fn kind(&self) -> Kind {
        match self.trim_ascii_start().as_bytes().first() {
            Some(b'{') => Kind::Object,
            Some(b'[') => Kind::Array,
            Some(b'"') => Kind::String,
            Some(b't' | b'f') => Kind::Boolean,
            Some(b'n') => Kind::Null,
            _ => Kind::Number,
        }
    }

    fn elements(self) -> Vec<Self> {
        children(self, Kind::Array).collect()
    }

    fn members(self) -> Result<Vec<(String, Self)>> {
        pairs(self).map(|(key, value)| Ok((unquote(key)?.into_owned(), value))).collect()
    }

    fn field(self, key: &str) -> Result<Option<Self>> {
        pairs(self).try_fold(None, |found, (name, value)| {
            Ok(if unquote(name)? == key { Some(value) } else { found })
        })
    }

    fn into_text(self) -> Result<Option<String>> {
        Ok(match self.kind() {
            Kind::Null => None,
            Kind::String => Some(unquote(self.trim_ascii())?.into_owned()),
            _ => Some(self.trim_ascii().into()),
        })
    }

    fn into_datum(self) -> Datum {
        Datum::Text(self.into())
    }
}

/// The strings, words, numbers and marks of valid JSON, each with its offset.
pub(super) fn tokens(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let rest = text.get(end..)?.trim_ascii_start();
        let start = text.len() - rest.len();
        let ends_word = |byte: u8| b"{}[],:".contains(&byte) || byte.is_ascii_whitespace();
        let len = if *rest.as_bytes().first()? == b'"' {
            let mut escaped = true;
            1 + rest.bytes().position(|byte| {
                let closes = !escaped && byte == b'"';
                escaped = !escaped && byte == b'\\';
                closes
            })?
        } else {
            rest.bytes().position(ends_word).unwrap_or(rest.len()).max(1)
        };
        end = start + len;
        Some((start, text.get(start..end)?))
    })
}

/// The elements of an array, or the keys and values of an object in turn.
fn children(text: &str, kind: Kind) -> impl Iterator<Item = &str> {
    let mut tokens = tokens(if text.kind() == kind { text } else { "" }).skip(1);
    std::iter::from_fn(move || {
        let (mut first, mut depth) = (None, 0_usize);
        loop {
            let (offset, token) = tokens.next()?;
            match token {
                "," | ":" => continue,
                "[" | "{" => depth += 1,
                "]" | "}" => depth = depth.checked_sub(1)?,
                _ => {}
            }
            let start = *first.get_or_insert(offset);
            if depth == 0 {
                return text.get(start..offset + token.len());
            }
        }
    })
}

fn pairs(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut children = children(text, Kind::Object);
    std::iter::from_fn(move || children.next().zip(children.next()))
}

/// What a string token stands for.
pub(super) fn unquote(token: &str) -> Result<Cow<'_, str>> {
    match token.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(plain) if !plain.contains('\\') => Ok(plain.into()),
        _ => Ok(Json::parse(token)?.into_text()?.unwrap_or_default().into()),
    }
}
