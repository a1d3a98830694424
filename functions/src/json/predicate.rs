//! Tests of a document: containment, the presence of keys, and `IS JSON`.

use std::collections::HashSet;

use frazil_types::{Json, Result, SqlState};

use super::document::{Document, Kind, compare_scalars, member, tokens, unquote};
use super::{invalid, texts};
use crate::scalar::Scalar;
use crate::scalar::kernel::functions;
use crate::signature::Table;
use crate::value::{ArrayOf, JsonText, Jsonb, Text};

pub(super) const TABLE: Table<Scalar> = functions! {
    "@>" | "jsonb_contains"(whole: Jsonb, part: Jsonb) -> bool = contains(&whole, &part);
    "<@" | "jsonb_contained"(part: Jsonb, whole: Jsonb) -> bool = contains(&whole, &part);
    "?" | "jsonb_exists"(json: Jsonb, key: Text) -> bool = has(&json, key);
    "?|" | "jsonb_exists_any"(json: Jsonb, keys: ArrayOf<Text>) -> bool =
        texts(&keys).flatten().any(|key| has(&json, key));
    "?&" | "jsonb_exists_all"(json: Jsonb, keys: ArrayOf<Text>) -> bool =
        texts(&keys).flatten().all(|key| has(&json, key));

    "is_json"(text: Text, kind: Text, unique: bool) -> Result<bool> =
        Ok(is_valid(text)? && is_json(text, kind, unique)?);
    "is_json"(json: JsonText, kind: Text, unique: bool) -> Result<bool> =
        is_json(json, kind, unique);
    "is_json"(json: Jsonb, kind: Text, _unique: bool) -> Result<bool> = is_kind(json.kind(), kind);
};

/// Only at the top may an array contain a bare scalar.
fn contains(whole: &Json, part: &Json) -> bool {
    match whole {
        Json::Array(elements) if part.kind().is_scalar() => {
            elements.iter().any(|element| covers(element, part))
        }
        _ => covers(whole, part),
    }
}

fn covers(whole: &Json, part: &Json) -> bool {
    match (whole, part) {
        (Json::Object(whole), Json::Object(part)) => part
            .iter()
            .all(|(key, part)| member(whole, key).is_some_and(|whole| covers(whole, part))),
        (Json::Array(whole), Json::Array(part)) => {
            part.iter().all(|part| whole.iter().any(|whole| covers(whole, part)))
        }
        _ => compare_scalars(whole, part).is_some_and(|order| order.is_eq()),
    }
}

fn has(json: &Json, key: &str) -> bool {
    match json {
        Json::Object(members) => member(members, key).is_some(),
        Json::Array(elements) => elements.iter().any(|element| is_string(element, key)),
        scalar => is_string(scalar, key),
    }
}

pub(super) fn is_string(json: &Json, text: &str) -> bool {
    matches!(json, Json::String(string) if string == text)
}

fn is_valid(text: &str) -> Result<bool> {
    match Json::validate(text) {
        Err(error) if error.state == SqlState::InvalidTextRepresentation => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

fn is_json(json: &str, kind: &str, unique: bool) -> Result<bool> {
    Ok(is_kind(json.kind(), kind)? && (!unique || has_unique_keys(json)?))
}

fn is_kind(kind: Kind, wanted: &str) -> Result<bool> {
    match wanted {
        "value" => Ok(true),
        "scalar" => Ok(kind.is_scalar()),
        "array" | "object" => Ok(kind.name() == wanted),
        _ => Err(invalid(format!("unrecognized kind of JSON \"{wanted}\""))),
    }
}

fn has_unique_keys(json: &str) -> Result<bool> {
    let (mut open, mut previous) = (Vec::new(), "");
    for (_, token) in tokens(json) {
        match (token, open.last_mut()) {
            ("{", _) => open.push(HashSet::new()),
            ("}", _) => drop(open.pop()),
            (":", Some(keys)) => {
                if !keys.insert(unquote(previous)?) {
                    return Ok(false);
                }
            }
            _ => previous = token,
        }
    }
    Ok(true)
}
