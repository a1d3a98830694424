//! A document written afresh: indented, or without its nulls.

use frazil_types::{Json, Result};

use super::build::quote;
use super::document::{tokens, unquote};
use crate::scalar::kernel::functions;
use crate::scalar::{Scalar, append};
use crate::signature::Table;
use crate::value::{JsonText, Jsonb, Text};

pub(super) const TABLE: Table<Scalar> = functions! {
    "jsonb_pretty"(json: Jsonb; out) -> Result<Text> = pretty(&json, out);
    "json_strip_nulls"(json: JsonText; out) -> Result<JsonText> = strip_nulls(json, false, out);
    "json_strip_nulls"(json: JsonText, in_arrays: bool; out) -> Result<JsonText> =
        strip_nulls(json, in_arrays, out);
    "jsonb_strip_nulls"(json: Jsonb; out) -> Result<Jsonb> =
        Json::parse(strip_nulls(&json.to_string(), false, out)?);
    "jsonb_strip_nulls"(json: Jsonb, in_arrays: bool; out) -> Result<Jsonb> =
        Json::parse(strip_nulls(&json.to_string(), in_arrays, out)?);
};

fn pretty<'o>(json: &Json, out: &'o mut String) -> Result<&'o str> {
    let (mut depth, mut starts_line) = (0_usize, false);
    for (_, token) in tokens(&json.to_string()) {
        let (opens, closes) = (matches!(token, "[" | "{"), matches!(token, "]" | "}"));
        depth = depth.saturating_sub(closes.into());
        if starts_line || closes {
            out.push('\n');
            out.extend(std::iter::repeat_n("    ", depth));
        }
        append(out, if token == ":" { ": " } else { token })?;
        depth += usize::from(opens);
        starts_line = opens || token == ",";
    }
    Ok(out)
}

/// Drops the members that are null, and such elements too if `in_arrays`. No spacing is kept.
fn strip_nulls<'o>(json: &str, in_arrays: bool, out: &'o mut String) -> Result<&'o str> {
    let mut tokens = tokens(json).map(|(_, token)| token).filter(|token| *token != ",").peekable();
    while let Some(token) = tokens.next() {
        let is_key = tokens.next_if_eq(&":").is_some();
        let is_null = match is_key {
            true => tokens.next_if_eq(&"null").is_some(),
            false => in_arrays && token == "null" && !out.is_empty(),
        };
        if is_null {
            continue;
        }
        if !matches!(token, "]" | "}") && !out.is_empty() && !out.ends_with(['[', '{', ':']) {
            out.push(',');
        }
        if token.starts_with('"') {
            quote(&unquote(token)?, out)?;
        } else {
            out.push_str(token);
        }
        out.extend(is_key.then_some(':'));
    }
    Ok(out)
}
