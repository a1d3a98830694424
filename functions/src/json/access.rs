//! Reading a part of a document, or a fact about it. A part that is not there is NULL.

use frazil_types::{Json, Result};

use super::document::{Document, Kind, element};
use super::{invalid, keep, texts};
use crate::scalar::Scalar;
use crate::scalar::kernel::functions;
use crate::signature::Table;
use crate::value::{ArrayOf, JsonText, Jsonb, Text, Variadic};

macro_rules! accessors {
    ($json:ty, $typeof:literal, $length:literal, $extract:literal, $extract_text:literal) => {
        functions! {
            "->"(json: $json, key: Text) -> Result<Option<$json>> = json.field(key);
            "->>"(json: $json, key: Text; out) -> Result<Option<Text>> =
                text(json.field(key)?, out);
            "#>"(json: $json, path: ArrayOf<Text>) -> Result<Option<$json>> =
                follow(json, texts(&path));
            "#>>"(json: $json, path: ArrayOf<Text>; out) -> Result<Option<Text>> =
                text(follow(json, texts(&path))?, out);
            $extract(json: $json, path: Variadic<Text>) -> Result<Option<$json>> =
                follow(json, path.into_iter().map(Some));
            $extract_text(json: $json, path: Variadic<Text>; out) -> Result<Option<Text>> =
                text(follow(json, path.into_iter().map(Some))?, out);
            $typeof(json: $json) -> Text = json.kind().name();
            $length(json: $json) -> Result<i32> = length(json);
        }
    };
}

pub(super) const JSON: Table<Scalar> = accessors!(
    JsonText,
    "json_typeof",
    "json_array_length",
    "json_extract_path",
    "json_extract_path_text"
);

pub(super) const JSONB: Table<Scalar> = accessors!(
    Jsonb,
    "jsonb_typeof",
    "jsonb_array_length",
    "jsonb_extract_path",
    "jsonb_extract_path_text"
);

pub(super) const BY_INDEX: Table<Scalar> = functions! {
    "->"(json: JsonText, index: i32) -> Option<JsonText> = element(json, index);
    "->"(json: Jsonb, index: i32) -> Option<Jsonb> = element(wrap_scalar(json), index);
    "->>"(json: JsonText, index: i32; out) -> Result<Option<Text>> =
        text(element(json, index), out);
    "->>"(json: Jsonb, index: i32; out) -> Result<Option<Text>> =
        text(element(wrap_scalar(json), index), out);
};

/// Postgres stores a lone scalar as an array of one, and lets an index see that.
fn wrap_scalar(json: Json) -> Json {
    if json.kind().is_scalar() { Json::Array(vec![json]) } else { json }
}

fn text(part: Option<impl Document>, out: &mut String) -> Result<Option<&str>> {
    Ok(part.map(Document::into_text).transpose()?.flatten().map(|text| keep(text, out)))
}

/// The array index that a step of a path spells.
pub(super) fn index(step: &str) -> Option<i32> {
    step.trim_ascii_start().parse().ok()
}

fn follow<'a, D: Document>(
    mut json: D,
    path: impl Iterator<Item = Option<&'a str>>,
) -> Result<Option<D>> {
    for step in path {
        let part = match (step, json.kind()) {
            (None, _) => None,
            (Some(step), Kind::Array) => index(step).and_then(|index| element(json, index)),
            (Some(step), _) => json.field(step)?,
        };
        let Some(part) = part else { return Ok(None) };
        json = part;
    }
    Ok(Some(json))
}

fn length(json: impl Document) -> Result<i32> {
    match json.kind() {
        Kind::Array => Ok(json.elements().len() as i32),
        Kind::Object => Err(invalid("cannot get array length of a non-array")),
        _ => Err(invalid("cannot get array length of a scalar")),
    }
}
