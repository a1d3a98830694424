//! A `jsonb` value: JSON with its white space, repeated keys and the order of its keys forgotten.

mod parse;

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::sort_key::write_json_key;
use crate::text::written;
use crate::{Error, Numeric, Result, SqlState};

/// Equality and hashing are by representation, as for a [`Numeric`]. The serde form is the text.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Json {
    Null,
    Bool(bool),
    /// Finite.
    Number(Numeric),
    String(String),
    Array(Vec<Json>),
    /// With unique keys, in the order of [`Json::key_order`].
    Object(Vec<(String, Json)>),
}

impl Json {
    /// How many arrays and objects may lie within one another. It bounds every recursion on a value.
    pub const MAX_DEPTH: usize = 256;

    /// An object of these members. Of two with the same key, the later is kept.
    pub fn object(members: impl IntoIterator<Item = (String, Self)>) -> Self {
        let mut members: Vec<_> = members.into_iter().collect();
        members.reverse();
        members.sort_by(|a, b| Self::key_order(&a.0, &b.0));
        members.dedup_by(|a, b| a.0 == b.0);
        Self::Object(members)
    }

    /// Shorter keys come first.
    pub fn key_order(a: &str, b: &str) -> Ordering {
        (a.len(), a).cmp(&(b.len(), b))
    }

    /// The order of whole `jsonb` values.
    pub fn compare(&self, other: &Self) -> Ordering {
        let key = |value| {
            let mut key = Vec::new();
            write_json_key(value, &mut key);
            key
        };
        key(self).cmp(&key(other))
    }

    /// Refuses a value that was built to be deeper than any that could be read.
    pub fn check_depth(&self) -> Result<()> {
        if self.fits(Self::MAX_DEPTH) { Ok(()) } else { Err(too_deep()) }
    }

    fn fits(&self, depth: usize) -> bool {
        match self {
            Self::Array(items) => depth > 0 && items.iter().all(|item| item.fits(depth - 1)),
            Self::Object(members) => depth > 0 && members.iter().all(|(_, v)| v.fits(depth - 1)),
            _ => true,
        }
    }

    /// Appends the text form: `{"a": [1, 2]}`.
    pub fn write_text(&self, out: &mut Vec<u8>) {
        let separate = |index, out: &mut Vec<u8>| out.extend(b", ".iter().filter(|_| index > 0));
        match self {
            Self::Null => out.extend_from_slice(b"null"),
            Self::Bool(value) => out.extend_from_slice(if *value { b"true" } else { b"false" }),
            Self::Number(value) => value.write_text(out),
            Self::String(value) => Self::write_string(value, out),
            Self::Array(items) => {
                out.push(b'[');
                for (index, item) in items.iter().enumerate() {
                    separate(index, out);
                    item.write_text(out);
                }
                out.push(b']');
            }
            Self::Object(members) => {
                out.push(b'{');
                for (index, (key, value)) in members.iter().enumerate() {
                    separate(index, out);
                    Self::write_string(key, out);
                    out.extend_from_slice(b": ");
                    value.write_text(out);
                }
                out.push(b'}');
            }
        }
    }

    /// Appends `text` as a JSON string, with its quotes.
    pub fn write_string(text: &str, out: &mut Vec<u8>) {
        out.push(b'"');
        for byte in text.bytes() {
            match byte {
                b'"' | b'\\' => out.extend([b'\\', byte]),
                0x08 => out.extend_from_slice(b"\\b"),
                0x0c => out.extend_from_slice(b"\\f"),
                b'\n' => out.extend_from_slice(b"\\n"),
                b'\r' => out.extend_from_slice(b"\\r"),
                b'\t' => out.extend_from_slice(b"\\t"),
                ..b' ' => out.extend(b"\\u00".iter().chain(&crate::string::hex_digits(byte))),
                _ => out.push(byte),
            }
        }
        out.push(b'"');
    }
}

#[cold]
pub(crate) fn too_deep() -> Error {
    Error::new(SqlState::StatementTooComplex, "stack depth limit exceeded")
        .with_detail(format!("JSON may be nested at most {} levels deep.", Json::MAX_DEPTH))
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&written(|out| self.write_text(out)))
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(from)?).map_err(serde::de::Error::custom)
    }
}
