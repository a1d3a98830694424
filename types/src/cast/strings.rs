//! Casts to and from text, which go through a type's text form.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, StringArray};

use super::rows::to_bytes;
use crate::datum::downcast;
use crate::string::parse_bytea;
use crate::{ColumnBuilder, Datum, Failures, Result, SqlType, TimeZone, fit_varchar, write_text};

pub(super) fn to_text(
    array: &ArrayRef,
    from: &SqlType,
    zone: &TimeZone,
    failures: &mut Failures,
) -> Result<ArrayRef> {
    match from {
        SqlType::Text | SqlType::Varchar(_) => Ok(array.clone()),
        // The one cast that differs from the text form, which is `t` or `f`.
        SqlType::Bool => {
            let words = downcast::<BooleanArray>(array)?.iter();
            let words = words.map(|value| value.map(|value| if value { "true" } else { "false" }));
            Ok(Arc::new(words.collect::<StringArray>()))
        }
        _ => text_column(array, failures, |row, out| write_text(array, row, from, zone, out)),
    }
}

pub(super) fn to_varchar(
    array: &ArrayRef,
    length: u32,
    explicit: bool,
    failures: &mut Failures,
) -> Result<ArrayRef> {
    let texts = downcast::<StringArray>(array)?;
    if texts.offsets().lengths().all(|bytes| bytes <= length as usize) {
        return Ok(array.clone());
    }
    text_column(array, failures, |row, out| {
        out.extend_from_slice(fit_varchar(texts.value(row), length, explicit)?.as_bytes());
        Ok(())
    })
}

pub(super) fn parse(
    array: &ArrayRef,
    to: &SqlType,
    zone: &TimeZone,
    failures: &mut Failures,
) -> Result<ArrayRef> {
    let texts = downcast::<StringArray>(array)?;
    if *to == SqlType::Bytea {
        let bytes = to_bytes(array, failures, |row, out| parse_bytea(texts.value(row), out))?;
        return Ok(Arc::new(bytes));
    }
    let mut column = ColumnBuilder::new(to, texts.len());
    for (row, text) in texts.iter().enumerate() {
        let value = text.map_or(Ok(Datum::Null), |text| Datum::parse(text, to, zone));
        if let Err(error) = value.and_then(|value| column.push(&value)) {
            failures.fail(row, error)?;
            column.push(&Datum::Null)?;
        }
    }
    Ok(column.finish())
}

fn text_column(
    source: &ArrayRef,
    failures: &mut Failures,
    write: impl FnMut(usize, &mut Vec<u8>) -> Result<()>,
) -> Result<ArrayRef> {
    Ok(Arc::new(StringArray::try_from_binary(to_bytes(source, failures, write)?)?))
}
