//! A row for each element of an array, or each member of an object.

use frazil_types::{Datum, Result};

use super::document::{Document, Kind};
use super::invalid;
use crate::set::{Set, set_functions};
use crate::signature::Table;
use crate::value::{JsonText, Jsonb, Text};

pub(super) const TABLE: Table<Set> = set_functions! {
    "json_array_elements"(json: JsonText) -> {value: JsonText} =
        elements(json_array(json, "json_array_elements")?, whole);
    "json_array_elements_text"(json: JsonText) -> {value: Text} =
        elements(json_array(json, "json_array_elements_text")?, text);
    "jsonb_array_elements"(json: Jsonb) -> {value: Jsonb} = elements(jsonb_array(json)?, whole);
    "jsonb_array_elements_text"(json: Jsonb) -> {value: Text} = elements(jsonb_array(json)?, text);

    "json_each"(json: JsonText) -> {key: Text, value: JsonText} = each(json_object(json)?, whole);
    "json_each_text"(json: JsonText) -> {key: Text, value: Text} = each(json_object(json)?, text);
    "jsonb_each"(json: Jsonb) -> {key: Text, value: Jsonb} =
        each(jsonb_object(json, "jsonb_each")?, whole);
    "jsonb_each_text"(json: Jsonb) -> {key: Text, value: Text} =
        each(jsonb_object(json, "jsonb_each_text")?, text);

    "json_object_keys"(json: JsonText) -> Text = keys(json, "json_object_keys");
    "jsonb_object_keys"(json: Jsonb) -> Text = keys(json, "jsonb_object_keys");
};

fn whole(part: impl Document) -> Result<Datum> {
    Ok(part.into_datum())
}

fn text(part: impl Document) -> Result<Datum> {
    Ok(part.into_text()?.map_or(Datum::Null, Datum::Text))
}

fn elements<D: Document>(array: D, convert: fn(D) -> Result<Datum>) -> Result<Vec<Datum>> {
    array.elements().into_iter().map(convert).collect()
}

fn each<D: Document>(object: D, convert: fn(D) -> Result<Datum>) -> Result<Vec<[Datum; 2]>> {
    let members = object.members()?.into_iter();
    members.map(|(key, value)| Ok([Datum::Text(key), convert(value)?])).collect()
}

fn keys(json: impl Document, function: &str) -> Result<Vec<Datum>> {
    let refusal = |what| format!("cannot call {function} on {what}");
    let members = require(json, Kind::Object, "an array", refusal)?.members()?;
    Ok(members.into_iter().map(|(key, _)| Datum::Text(key)).collect())
}

/// Refuses any other kind, which is called "a scalar" or else `other`.
fn require<'a, D: Document>(
    json: D,
    wanted: Kind,
    other: &'a str,
    refusal: impl Fn(&'a str) -> String,
) -> Result<D> {
    match json.kind() {
        kind if kind == wanted => Ok(json),
        kind => Err(invalid(refusal(if kind.is_scalar() { "a scalar" } else { other }))),
    }
}

fn json_array<D: Document>(json: D, function: &str) -> Result<D> {
    require(json, Kind::Array, "a non-array", |what| format!("cannot call {function} on {what}"))
}

fn jsonb_array<D: Document>(json: D) -> Result<D> {
    require(json, Kind::Array, "an object", |what| format!("cannot extract elements from {what}"))
}

fn json_object<D: Document>(json: D) -> Result<D> {
    require(json, Kind::Object, "an array as an object", |what| {
        format!("cannot deconstruct {what}")
    })
}

fn jsonb_object<D: Document>(json: D, function: &str) -> Result<D> {
    require(json, Kind::Object, "", |_| format!("cannot call {function} on a non-object"))
}
