//! Values as JSON, in forms that the decoder reads back.

use base64::prelude::{BASE64_STANDARD, Engine};
use frazil_types::{Column, Datum, Dimension, Json, Result, SqlType, TimeZone};

use crate::OptionReader;

#[derive(Clone, Copy, Default)]
pub struct JsonStyle {
    moments: Moments,
    /// Whether a JSON value goes inside a string.
    quotes_json: bool,
    /// Bytes are in Postgres's hex form otherwise.
    pub has_base64: bool,
}

/// How a `timestamptz` is written.
#[derive(Clone, Copy, Default)]
enum Moments {
    #[default]
    Utc,
    UtcWithoutSuffix,
    /// As a number of this many microseconds.
    Count(i64),
}

impl JsonStyle {
    /// From the options of a sink's `ENCODE JSON`.
    pub fn new(options: &mut OptionReader) -> Result<Self> {
        let moments = [
            ("utc_string", Moments::Utc),
            ("utc_without_suffix", Moments::UtcWithoutSuffix),
            ("micro", Moments::Count(1)),
            ("milli", Moments::Count(1_000)),
        ];
        let moments = options.take_choice("timestamptz.handling.mode", &moments)?;
        let modes = [("string", true), ("dynamic", false)];
        let quotes_json = options.take_choice("jsonb.handling.mode", &modes)?.unwrap_or(true);
        Ok(Self { moments: moments.unwrap_or_default(), quotes_json, has_base64: false })
    }

    pub fn write_object<'a>(
        self,
        members: impl IntoIterator<Item = (&'a Column, &'a Datum)>,
        out: &mut Vec<u8>,
    ) {
        write_list(*b"{}", members, out, |(column, value), out| {
            write_key(&column.name, out);
            self.write(value, &column.ty, out);
        });
    }

    pub fn text(self, value: &Datum, ty: &SqlType) -> String {
        let mut json = Vec::new();
        self.write(value, ty, &mut json);
        String::from_utf8_lossy(&json).into_owned()
    }

    pub fn write(self, value: &Datum, ty: &SqlType, out: &mut Vec<u8>) {
        let bare = |out: &mut Vec<u8>| value.write_text(ty, &TimeZone::utc(), out);
        let text = || text(value, ty);
        match (value, ty) {
            (Datum::Null, _) => out.extend_from_slice(b"null"),
            (Datum::Bool(true), _) => out.extend_from_slice(b"true"),
            (Datum::Bool(false), _) => out.extend_from_slice(b"false"),
            (Datum::Int2(_) | Datum::Int4(_) | Datum::Int8(_) | Datum::Oid(_), _) => bare(out),
            (Datum::Float4(number), _) if number.is_finite() => bare(out),
            (Datum::Float8(number), _) if number.is_finite() => bare(out),
            (Datum::Numeric(number), _) if number.is_finite() => bare(out),
            (_, SqlType::Json | SqlType::Jsonb) if !self.quotes_json => bare(out),
            (Datum::Text(text), _) => Json::write_string(text, out),
            (Datum::Bytea(bytes), _) if self.has_base64 => {
                Json::write_string(&BASE64_STANDARD.encode(bytes), out)
            }
            (Datum::Timestamp(_), _) => Json::write_string(&text().replacen(' ', "T", 1), out),
            (Datum::TimestampTz(micros), _) => match self.moments {
                Moments::Count(unit) if ![i64::MIN, i64::MAX].contains(micros) => {
                    self.write(&Datum::Int8(micros.div_euclid(unit)), &SqlType::Int8, out)
                }
                Moments::UtcWithoutSuffix => Json::write_string(&text().replace("+00", ""), out),
                _ => Json::write_string(&text().replacen(' ', "T", 1).replace("+00", "Z"), out),
            },
            (Datum::Array(array), _) => self.write_array(
                &array.dimensions,
                &array.elements,
                ty.element().unwrap_or(ty),
                out,
            ),
            (Datum::Struct(values), SqlType::Struct(fields)) => {
                self.write_object(fields.iter().zip(values), out)
            }
            (Datum::Map(entries), SqlType::Map(types)) => {
                write_list(*b"{}", entries, out, |(key, value), out| {
                    write_key(&key.to_text(&TimeZone::utc()).unwrap_or_default(), out);
                    self.write(value, &types[1], out);
                })
            }
            _ => Json::write_string(&text(), out),
        }
    }

    fn write_array(self, dimensions: &[Dimension], all: &[Datum], ty: &SqlType, out: &mut Vec<u8>) {
        match dimensions {
            [outer, inner @ ..] if !inner.is_empty() => {
                let parts = all.chunks((all.len() / outer.len.max(1)).max(1));
                write_list(*b"[]", parts, out, |part, out| self.write_array(inner, part, ty, out))
            }
            _ => write_list(*b"[]", all, out, |value, out| self.write(value, ty, out)),
        }
    }
}

pub fn text(value: &Datum, ty: &SqlType) -> String {
    let mut text = Vec::new();
    value.write_text(ty, &TimeZone::utc(), &mut text);
    String::from_utf8_lossy(&text).into_owned()
}

/// In the default style.
pub fn write_value(value: &Datum, ty: &SqlType, out: &mut Vec<u8>) {
    JsonStyle::default().write(value, ty, out);
}

pub fn write_key(key: &str, out: &mut Vec<u8>) {
    Json::write_string(key, out);
    out.push(b':');
}

/// Comes before each item of an array or an object that is being written.
pub fn separate(out: &mut Vec<u8>) {
    if !matches!(out.last(), Some(b'[' | b'{')) {
        out.push(b',');
    }
}

pub fn write_list<T>(
    [open, close]: [u8; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>),
) {
    out.push(open);
    for item in items {
        separate(out);
        write(item, out);
    }
    out.push(close);
}
