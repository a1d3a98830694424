//! Joining strings. `||` is NULL if either side is, but `concat` and `concat_ws` pass over NULLs.

use frazil_types::Result;

use super::kernel::functions;
use super::{Tables, append};
use crate::value::{Printed, Text, Variadic};

pub(super) static TABLES: Tables = &[functions! {
    "||"(a: Text, b: Text; out) -> Result<Text> = join([a, b], "", out);
    "concat"(parts: Variadic<Option<Printed>>; out) -> Result<Text> [Zoned] =
        join(parts.iter().flatten(), "", out);
    "concat_ws"(separator: Text, parts: Variadic<Option<Printed>>; out) -> Result<Text> [Zoned] =
        join(parts.iter().flatten(), separator, out);
}];

pub(super) fn join<'o>(
    parts: impl IntoIterator<Item: AsRef<str>>,
    separator: &str,
    out: &'o mut String,
) -> Result<&'o str> {
    for (index, part) in parts.into_iter().enumerate() {
        append(out, if index == 0 { "" } else { separator })?;
        append(out, part.as_ref())?;
    }
    Ok(out)
}
