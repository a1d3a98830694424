//! Maps, and their text form: `{a:1,"b c":NULL}`. Keys and values are quoted as an array's elements
//! are, and for a colon too.

use super::item::{self, Reader};
use crate::{Datum, Error, Result, SqlState, SqlType, TimeZone};

impl Datum {
    /// A map of these entries, in their order. Its keys, of type `key`, are unique and not NULL.
    pub fn map(entries: Vec<(Self, Self)>, key: &SqlType) -> Result<Self> {
        let mut keys: Vec<_> = entries.iter().map(|(key, _)| key).collect();
        if keys.iter().any(|key| key.is_null()) {
            return Err(Error::new(SqlState::NullValueNotAllowed, "map keys must not be NULL"));
        }
        keys.sort_unstable_by(|a, b| a.compare(b, key));
        if keys.windows(2).any(|pair| pair[0].compare(pair[1], key).is_eq()) {
            return Err(Error::new(SqlState::InvalidParameterValue, "map keys must be unique"));
        }
        Ok(Self::Map(entries))
    }
}

pub(crate) fn parse(text: &str, [key, value]: &[SqlType; 2], zone: &TimeZone) -> Result<Datum> {
    let mut reader = Reader::new("map", text);
    if !reader.eat('{') {
        return Err(reader.error("Map value must start with \"{\"."));
    }
    let mut entries = Vec::new();
    while !reader.eat('}') {
        if !entries.is_empty() && !reader.eat(',') {
            return Err(reader.unexpected());
        }
        let key = reader.item(&[',', ':'], key, zone)?;
        if !reader.eat(':') {
            return Err(reader.error("Missing \":\" after a key."));
        }
        entries.push((key, reader.item(&[','], value, zone)?));
    }
    reader.end()?;
    Datum::map(entries, key)
}

pub(crate) fn write(entries: &[(Datum, Datum)], ty: &SqlType, zone: &TimeZone, out: &mut Vec<u8>) {
    out.push(b'{');
    for (index, (key, value)) in entries.iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        item::write(key, b",:", ty.part(0), zone, out);
        out.push(b':');
        item::write(value, b",:", ty.part(1), zone, out);
    }
    out.push(b'}');
}
