//! A group as a JSON array or object, spaced as Postgres spaces it.

use frazil_types::{Datum, Error, Json, Result, SqlType};

use super::Tables;
use super::holistic::{ANY, ANY_ELEMENT, Group, holistic};
use crate::json::{Writer, null_key, write_list};
use crate::scalar::invalid_parameter;

pub(super) static TABLES: Tables = &[&[
    holistic(&["json_agg"], &[ANY_ELEMENT], SqlType::Json, |group| array(group).map(Datum::Text)),
    holistic(&["jsonb_agg"], &[ANY_ELEMENT], SqlType::Jsonb, |group| {
        Json::parse(&array(group)?).map(Datum::Jsonb)
    }),
    holistic(&["json_object_agg"], &[ANY, ANY], SqlType::Json, |group| {
        object(group, null_key).map(Datum::Text)
    }),
    holistic(&["jsonb_object_agg"], &[ANY, ANY], SqlType::Jsonb, |group| {
        let null_key = || invalid_parameter("field name must not be null");
        Json::parse(&object(group, null_key)?).map(Datum::Jsonb)
    }),
]];

fn array(group: &Group<'_>) -> Result<String> {
    let (writer, mut out) = (Writer::new(group.environment), String::new());
    write_list(["[", ", ", "]"], 0..group.args.len(), &mut out, |row, out| {
        let value = group.value(0, row)?;
        if row > 0 && matches!(value, Datum::Array(_) | Datum::Struct(_)) {
            out.push_str("\n ");
        }
        writer.value(&value, &group.types[0], out)
    })?;
    Ok(out)
}

fn object(group: &Group<'_>, null_key: fn() -> Error) -> Result<String> {
    let (writer, mut out) = (Writer::new(group.environment), String::new());
    write_list(["{ ", ", ", " }"], 0..group.args.len(), &mut out, |row, out| {
        let (key, value) = (group.value(0, row)?, group.value(1, row)?);
        if key.is_null() {
            return Err(null_key());
        }
        writer.member((&key, &group.types[0]), " : ", (&value, &group.types[1]), out)
    })?;
    Ok(out)
}
