//! Casts to and from the string types, which go through a type's text form.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, StringArray};

use super::rows::{to_bytes, to_strings};
use super::values::to_values;
use crate::datum::downcast;
use crate::string::{NAME_BYTES, fit_char, fit_name, parse_bytea, strip_padding};
use crate::{Datum, Failures, Result, SqlType, TimeZone, fit_varchar, write_text};

/// The text that becomes a value of the string type `to`.
pub(super) fn to_text(
    array: &ArrayRef,
    from: &SqlType,
    to: &SqlType,
    zone: &TimeZone,
    failures: &mut Failures,
) -> Result<ArrayRef> {
    match from {
        SqlType::Char(_) if !matches!(to, SqlType::Char(_)) => strip_padding(array),
        crate::sql_type::held_as_text!() => Ok(array.clone()),
        // The one cast that differs from the text form, which is `t` or `f`.
        SqlType::Bool if *to != SqlType::Name => {
            let words = downcast::<BooleanArray>(array)?.iter();
            let words = words.map(|value| value.map(|value| if value { "true" } else { "false" }));
            Ok(Arc::new(words.collect::<StringArray>()))
        }
        _ => to_strings(array, failures, |row, out| write_text(array, row, from, zone, out)),
    }
}

/// Cuts or pads text to the length of the string type `to`.
pub(super) fn fit(
    array: ArrayRef,
    to: &SqlType,
    explicit: bool,
    failures: &mut Failures,
) -> Result<ArrayRef> {
    let texts = downcast::<StringArray>(&array)?;
    let exceeds = |most: usize| texts.offsets().lengths().any(|bytes| bytes > most);
    match *to {
        SqlType::Varchar(Some(length)) if exceeds(length as usize) => {
            to_strings(&array, failures, |row, out| {
                fit_varchar(texts.value(row), length, explicit).map(|text| out.extend(text.bytes()))
            })
        }
        SqlType::Char(Some(length)) => to_strings(&array, failures, |row, out| {
            fit_char(texts.value(row), length, explicit, out)
        }),
        SqlType::Name if exceeds(NAME_BYTES) => to_strings(&array, failures, |row, out| {
            out.extend_from_slice(fit_name(texts.value(row)).as_bytes());
            Ok(())
        }),
        _ => Ok(array),
    }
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
    to_values(array, to, failures, |row| Datum::parse(texts.value(row), to, zone))
}
