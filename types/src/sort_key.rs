//! The order of single values, and bytes that sort in that order. Equal values of a type have equal
//! keys, and no key starts another. Keys are in data directories, so the layout may not change.
//!
//! | Value | Key |
//! |---|---|
//! | integer, date, time, timestamp | big-endian, with the sign bit flipped |
//! | boolean, oid, `reg*`, uuid | big-endian |
//! | float | its canonical bits, with the sign bit flipped, and the rest too if negative |
//! | numeric, interval | its own sort key |
//! | text, bytea | the bytes with each `00` as `00 ff`, then `00 00`; `char(n)` without its padding |
//! | struct | each field as `01` and its key, or `02` for NULL; then `00` |
//! | array | its elements as a struct's; the number of dimensions; their lengths; their lower bounds |
//! | map | its entries as structs of two fields, sorted; then `00` |
//! | `jsonb` | a rank, and then: 1 null; 2 a string; 3 a number; 4 a boolean; 5 an array's length and items; 6 an object's size and members |
//!
//! Lengths take four bytes. A whole `jsonb` value that is an empty array has rank 0, as in Postgres.

use std::cmp::Ordering;

use crate::canonical::{canonical_f32, canonical_f64};
use crate::string::without_padding;
use crate::{Datum, Json, SqlType};

const END: u8 = 0;
const PRESENT: u8 = 1;
const NULL: u8 = 2;

impl Datum {
    /// The SQL order of two values of type `ty`, with NULL last.
    pub fn compare(&self, other: &Self, ty: &SqlType) -> Ordering {
        match (self, other) {
            (Self::Null, _) | (_, Self::Null) => self.is_null().cmp(&other.is_null()),
            (Self::Int2(a), Self::Int2(b)) => a.cmp(b),
            (Self::Int4(a), Self::Int4(b)) | (Self::Date(a), Self::Date(b)) => a.cmp(b),
            (Self::Int8(a), Self::Int8(b))
            | (Self::Timestamp(a), Self::Timestamp(b))
            | (Self::TimestampTz(a), Self::TimestampTz(b)) => a.cmp(b),
            (Self::Oid(a), Self::Oid(b)) => a.cmp(b),
            (Self::Float8(a), Self::Float8(b)) => canonical_f64(*a).total_cmp(&canonical_f64(*b)),
            (Self::Numeric(a), Self::Numeric(b)) => a.compare(b),
            (Self::Text(a), Self::Text(b)) => significant(a, ty).cmp(significant(b, ty)),
            _ => self.sort_key(ty).cmp(&other.sort_key(ty)),
        }
    }

    fn sort_key(&self, ty: &SqlType) -> Vec<u8> {
        let mut key = Vec::new();
        self.write_sort_key(ty, &mut key);
        key
    }

    /// Appends the sort key of a value of type `ty` that is not NULL.
    pub fn write_sort_key(&self, ty: &SqlType, out: &mut Vec<u8>) {
        match self {
            Self::Null => {}
            Self::Bool(value) => out.push((*value).into()),
            Self::Int2(value) => out.extend((value ^ i16::MIN).to_be_bytes()),
            Self::Int4(value) | Self::Date(value) => out.extend((value ^ i32::MIN).to_be_bytes()),
            Self::Int8(value)
            | Self::Time(value)
            | Self::Timestamp(value)
            | Self::TimestampTz(value) => out.extend((value ^ i64::MIN).to_be_bytes()),
            Self::Float4(value) => write_float(canonical_f32(*value).to_be_bytes(), out),
            Self::Float8(value) => write_float(canonical_f64(*value).to_be_bytes(), out),
            Self::Numeric(value) => value.write_sort_key(out),
            Self::Text(value) => write_string(significant(value, ty).as_bytes(), out),
            Self::Bytea(value) => write_string(value, out),
            Self::Interval(value) => value.write_sort_key(out),
            Self::Uuid(bytes) => out.extend(bytes),
            Self::Oid(oid) | Self::Reg(oid, _) => out.extend(oid.to_be_bytes()),
            Self::Jsonb(value) => write_json_key(value, out),
            Self::Array(array) => {
                write_parts(&array.elements, ty, out);
                out.push(array.dimensions.len() as u8);
                array.dimensions.iter().for_each(|dimension| write_length(dimension.len, out));
                out.extend(
                    array.dimensions.iter().flat_map(|d| (d.lower ^ i32::MIN).to_be_bytes()),
                );
            }
            Self::Struct(fields) => write_parts(fields, ty, out),
            Self::Map(entries) => {
                let mut keys = vec![Vec::new(); entries.len()];
                for ((key, value), out) in entries.iter().zip(&mut keys) {
                    write_parts([key, value], ty, out);
                }
                keys.sort_unstable();
                out.extend(keys.iter().flatten().chain(&[END]));
            }
        }
    }
}

fn significant<'a>(text: &'a str, ty: &SqlType) -> &'a str {
    if matches!(ty, SqlType::Char(_)) { without_padding(text) } else { text }
}

fn write_parts<'a>(parts: impl IntoIterator<Item = &'a Datum>, ty: &SqlType, out: &mut Vec<u8>) {
    for (index, part) in parts.into_iter().enumerate() {
        out.push(if part.is_null() { NULL } else { PRESENT });
        part.write_sort_key(ty.part(index), out);
    }
    out.push(END);
}

fn write_float<const N: usize>(mut big_endian: [u8; N], out: &mut Vec<u8>) {
    if big_endian[0] >= 0x80 {
        big_endian = big_endian.map(|byte| !byte);
    } else {
        big_endian[0] ^= 0x80;
    }
    out.extend(big_endian);
}

fn write_string(bytes: &[u8], out: &mut Vec<u8>) {
    for piece in bytes.split_inclusive(|&byte| byte == 0) {
        out.extend_from_slice(piece);
        out.extend(piece.ends_with(&[0]).then_some(0xff));
    }
    out.extend([0, 0]);
}

fn write_length(length: usize, out: &mut Vec<u8>) {
    out.extend((length as u32).to_be_bytes());
}

pub(crate) fn write_json_key(value: &Json, out: &mut Vec<u8>) {
    match value {
        Json::Array(items) if items.is_empty() => out.push(0),
        _ => write_json_part(value, out),
    }
}

fn write_json_part(value: &Json, out: &mut Vec<u8>) {
    match value {
        Json::Null => out.push(1),
        Json::String(value) => {
            out.push(2);
            write_string(value.as_bytes(), out);
        }
        Json::Number(value) => {
            out.push(3);
            value.write_sort_key(out);
        }
        Json::Bool(value) => out.extend([4, (*value).into()]),
        Json::Array(items) => {
            out.push(5);
            write_length(items.len(), out);
            items.iter().for_each(|item| write_json_part(item, out));
        }
        Json::Object(members) => {
            out.push(6);
            write_length(members.len(), out);
            for (key, value) in members {
                write_string(key.as_bytes(), out);
                write_json_part(value, out);
            }
        }
    }
}
