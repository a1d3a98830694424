//! The binary forms of arrays and records on the wire. Every number takes four bytes, and a part is
//! its length (-1 for NULL) and then its own binary form.
//!
//! ```text
//! array    dimensions, 1 if there is a NULL, element oid, (length, lower bound)..., parts
//! record   fields, (oid, part)...
//! ```

use super::{ArrayValue, Dimension, too_many_dimensions};
use crate::binary::{invalid, wrong_length};
use crate::{Column, Datum, Error, Result, SqlState, SqlType};

pub(crate) fn write_array(array: &ArrayValue, element: &SqlType, out: &mut Vec<u8>) {
    let has_null = array.elements.iter().any(Datum::is_null);
    let header = [array.dimensions.len() as u32, has_null.into(), element.oid()];
    let bounds = array.dimensions.iter().flat_map(|d| [d.len as u32, d.lower.cast_unsigned()]);
    out.extend(header.into_iter().chain(bounds).flat_map(u32::to_be_bytes));
    array.elements.iter().for_each(|value| write_part(value, element, out));
}

pub(crate) fn write_record(values: &[Datum], ty: &SqlType, out: &mut Vec<u8>) {
    out.extend((values.len() as u32).to_be_bytes());
    for (index, value) in values.iter().enumerate() {
        out.extend(ty.part(index).oid().to_be_bytes());
        write_part(value, ty.part(index), out);
    }
}

fn write_part(value: &Datum, ty: &SqlType, out: &mut Vec<u8>) {
    let header = out.len()..out.len() + 4;
    out.extend((-1i32).to_be_bytes());
    if !value.is_null() {
        value.write_binary(ty, out);
        let length = (out.len() - header.end) as u32;
        out[header].copy_from_slice(&length.to_be_bytes());
    }
}

pub(crate) fn read_array(bytes: &[u8], element: &SqlType) -> Result<ArrayValue> {
    let mut reader = Reader(bytes);
    let count = reader.number()?;
    match usize::try_from(count) {
        Ok(..=ArrayValue::MAX_DIMENSIONS) => {}
        Ok(_) => return Err(too_many_dimensions()),
        Err(_) => return Err(invalid(format!("invalid number of dimensions: {count}"))),
    }
    if !matches!(reader.number()?, 0 | 1) {
        return Err(invalid("invalid array flags"));
    }
    reader.expect_type(element, "array element type")?;
    let dimension = |_| {
        let len = reader.number()?.cast_unsigned() as usize;
        Ok(Dimension { len, lower: reader.number()? })
    };
    let dimensions: Vec<_> = (0..count).map(dimension).collect::<Result<_>>()?;
    let elements = (0..ArrayValue::size_of(&dimensions)?).map(|_| reader.part(element));
    let elements: Vec<_> = elements.collect::<Result<_>>()?;
    reader.end()?;
    Ok(if elements.is_empty() {
        ArrayValue::default()
    } else {
        ArrayValue { dimensions, elements }
    })
}

pub(crate) fn read_vector(bytes: &[u8], ty: &SqlType) -> Result<ArrayValue> {
    let vector = read_array(bytes, ty.part(0))?;
    let counts_from_zero = matches!(vector.dimensions[..], [] | [Dimension { lower: 0, .. }]);
    if counts_from_zero && !vector.elements.iter().any(Datum::is_null) {
        Ok(vector)
    } else {
        Err(invalid(format!("invalid {ty} data")))
    }
}

pub(crate) fn read_record(bytes: &[u8], fields: &[Column]) -> Result<Vec<Datum>> {
    let mut reader = Reader(bytes);
    let count = reader.number()?;
    if usize::try_from(count) != Ok(fields.len()) {
        let message = format!("wrong number of columns: {count}, expected {}", fields.len());
        return Err(Error::new(SqlState::DatatypeMismatch, message));
    }
    let values = fields.iter().map(|Column { ty, .. }| {
        reader.expect_type(ty, "type")?;
        reader.part(ty)
    });
    let values = values.collect::<Result<_>>()?;
    reader.end().map(|()| values)
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn number(&mut self) -> Result<i32> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or_else(|| wrong_length(0, 4))?;
        self.0 = rest;
        Ok(i32::from_be_bytes(*bytes))
    }

    fn expect_type(&mut self, ty: &SqlType, what: &str) -> Result<()> {
        let (oid, expected) = (self.number()?.cast_unsigned(), ty.oid());
        if oid == expected {
            return Ok(());
        }
        let name = SqlType::from_oid(oid).map_or("-".into(), |ty| ty.to_string());
        let message = format!(
            "binary data has {what} {oid} ({name}) instead of expected {expected} ({})",
            ty.base()
        );
        Err(Error::new(SqlState::DatatypeMismatch, message))
    }

    fn part(&mut self, ty: &SqlType) -> Result<Datum> {
        let length = self.number()?;
        if length == -1 {
            return Ok(Datum::Null);
        }
        let bytes = usize::try_from(length).ok().and_then(|length| self.0.split_off(..length));
        Datum::from_binary(bytes.ok_or_else(|| invalid("insufficient data left in message"))?, ty)
    }

    fn end(self) -> Result<()> {
        if self.0.is_empty() { Ok(()) } else { Err(wrong_length(self.0.len(), 0)) }
    }
}
