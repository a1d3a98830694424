//! The text form of every type: Postgres's input and output functions, under its default settings
//! (`DateStyle` ISO, MDY; `IntervalStyle` postgres; `bytea_output` hex).

use arrow::array::{Array, BinaryArray, StringArray};

use crate::datum::downcast;
use crate::nested::{array, check_text_size, map, record};
use crate::sql_type::{UNTYPED, held_as_text};
use crate::{
    Datum, Error, Interval, Json, Numeric, Pseudo, Result, SqlState, SqlType, TimeZone, check_text,
    datetime, fit_varchar, float, identifier, integer, string,
};

impl Datum {
    /// Reads a value of type `ty`, enforcing its modifier as an assignment does.
    pub fn parse(text: &str, ty: &SqlType, zone: &TimeZone) -> Result<Self> {
        if text.contains('\0') {
            check_text(text.as_bytes())?;
        }
        Ok(match ty {
            SqlType::Bool => Self::Bool(parse_bool(text)?),
            SqlType::Int2 => Self::Int2(integer::parse(text, ty)?),
            SqlType::Int4 => Self::Int4(integer::parse(text, ty)?),
            SqlType::Int8 => Self::Int8(integer::parse(text, ty)?),
            SqlType::Float4 => Self::Float4(float::parse(text)?),
            SqlType::Float8 => Self::Float8(float::parse(text)?),
            SqlType::Numeric(None) => Self::Numeric(Numeric::parse(text)?),
            SqlType::Numeric(Some(precision)) => {
                Self::Numeric(Numeric::parse(text)?.fit(*precision)?)
            }
            SqlType::Text | SqlType::Varchar(None) | SqlType::Char(None) | SqlType::JsonPath => {
                Self::Text(text.to_owned())
            }
            SqlType::Varchar(Some(length)) => Self::Text(fit_varchar(text, *length, false)?.into()),
            SqlType::Char(Some(length)) => {
                let mut padded = Vec::new();
                string::fit_char(text, *length, false, &mut padded)?;
                Self::Text(String::from_utf8(padded).map_err(Error::internal)?)
            }
            SqlType::Name => Self::Text(string::fit_name(text).into()),
            SqlType::InternalChar => {
                Self::Text(string::internal_char(string::internal_char_byte(text)))
            }
            SqlType::Bytea => {
                let mut bytes = Vec::new();
                string::parse_bytea(text, &mut bytes)?;
                Self::Bytea(bytes)
            }
            SqlType::Date => Self::Date(datetime::parse_date(text)?),
            SqlType::Timestamp => Self::Timestamp(datetime::parse_timestamp(text)?),
            SqlType::TimestampTz => Self::TimestampTz(datetime::parse_timestamptz(text, zone)?),
            SqlType::Interval => Self::Interval(Interval::parse(text)?),
            SqlType::Time => Self::Time(datetime::parse_time(text)?),
            SqlType::Rounded(ty, digits) => Self::parse(text, ty, zone)?.round_seconds(*digits)?,
            SqlType::Uuid => Self::Uuid(identifier::parse_uuid(text)?),
            SqlType::Json => Json::validate(text).map(|()| Self::Text(text.to_owned()))?,
            SqlType::Jsonb => Self::Jsonb(Json::parse(text)?),
            SqlType::Oid => Self::Oid(identifier::parse_oid(text)?),
            SqlType::Reg(_) => identifier::parse_reg(text, ty)?,
            SqlType::Void => Self::Text(String::new()),
            SqlType::Array(element) => array::parse(text, element, zone)?.into(),
            SqlType::Int2Vector | SqlType::OidVector => {
                array::parse_vector(text, ty.part(0), zone)?.into()
            }
            SqlType::Struct(fields) => Self::Struct(record::parse(text, fields, zone)?),
            SqlType::Map(types) => map::parse(text, types, zone)?,
            SqlType::Pseudo(_) => return Err(no_input(ty)),
        })
    }

    /// The value as a client sees it, or `None` for NULL. A vector shows as the array that it is.
    pub fn to_text(&self, zone: &TimeZone) -> Option<String> {
        (!self.is_null()).then(|| written(|out| self.write_text(UNTYPED, zone, out)))
    }

    /// Appends the text form of a value of type `ty`, which for NULL is nothing.
    pub fn write_text(&self, ty: &SqlType, zone: &TimeZone, out: &mut Vec<u8>) {
        match self {
            Self::Null => {}
            Self::Bool(value) => out.push(if *value { b't' } else { b'f' }),
            Self::Int2(value) => integer::write(*value, out),
            Self::Int4(value) => integer::write(*value, out),
            Self::Int8(value) => integer::write(*value, out),
            Self::Float4(value) => float::write(*value, out),
            Self::Float8(value) => float::write(*value, out),
            Self::Numeric(value) => value.write_text(out),
            Self::Text(value) => out.extend_from_slice(value.as_bytes()),
            Self::Bytea(value) => string::write_bytea(value, out),
            Self::Date(days) => datetime::write_date(*days, out),
            Self::Timestamp(micros) => datetime::write_timestamp(*micros, None, out),
            Self::TimestampTz(micros) => datetime::write_timestamp(*micros, Some(zone), out),
            Self::Interval(value) => value.write_text(out),
            Self::Time(micros) => datetime::write_time(micros.unsigned_abs(), out),
            Self::Uuid(bytes) => identifier::write_uuid(bytes, out),
            Self::Oid(oid) => integer::write(*oid, out),
            Self::Reg(_, name) => out.extend_from_slice(name.as_bytes()),
            Self::Jsonb(value) => value.write_text(out),
            Self::Array(value) => array::write(value, ty, zone, out),
            Self::Struct(fields) => record::write(fields, ty, zone, out),
            Self::Map(entries) => map::write(entries, ty, zone, out),
        }
    }
}

/// Appends the text form of a cell that is not NULL.
pub fn write_text(
    array: &dyn Array,
    row: usize,
    ty: &SqlType,
    zone: &TimeZone,
    out: &mut Vec<u8>,
) -> Result<()> {
    match ty {
        held_as_text!() => {
            out.extend_from_slice(downcast::<StringArray>(array)?.value(row).as_bytes());
        }
        SqlType::Bytea => string::write_bytea(downcast::<BinaryArray>(array)?.value(row), out),
        _ => {
            let value = Datum::from_array(array, row, ty)?;
            check_text_size(&value)?;
            value.write_text(ty, zone, out);
        }
    }
    Ok(())
}

/// The error for reading a value of a pseudo-type.
pub(crate) fn no_input(ty: &SqlType) -> Error {
    let message = match ty {
        SqlType::Pseudo(Pseudo::Record) => {
            "input of anonymous composite types is not implemented".into()
        }
        _ => format!("cannot accept a value of type {}", ty.internal_name()),
    };
    Error::new(SqlState::FeatureNotSupported, message)
}

/// Any prefix of a boolean word will do, if it leaves no doubt.
fn parse_bool(text: &str) -> Result<bool> {
    let given = trim(text);
    let abbreviates = |word: &str| {
        let shortest = if word.starts_with('o') { 2 } else { 1 };
        given.len() >= shortest
            && word.get(..given.len()).is_some_and(|prefix| prefix.eq_ignore_ascii_case(given))
    };
    if ["true", "yes", "on", "1"].into_iter().any(abbreviates) {
        Ok(true)
    } else if ["false", "no", "off", "0"].into_iter().any(abbreviates) {
        Ok(false)
    } else {
        Err(Error::invalid_input(&SqlType::Bool, text))
    }
}

/// White space as C defines it, which unlike Rust's ASCII set includes the vertical tab.
pub(crate) fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches(|character| u8::try_from(character).is_ok_and(is_space))
}

pub(crate) fn trim_start(text: &str) -> &str {
    text.trim_start_matches(|character| u8::try_from(character).is_ok_and(is_space))
}

/// The text that `write` appends to a buffer.
pub(crate) fn written(write: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut out = Vec::new();
    write(&mut out);
    String::from_utf8_lossy(&out).into_owned()
}
