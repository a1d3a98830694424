//! Joining strings. `||` is NULL if either side is, but `concat` and `concat_ws` pass over NULLs.

use arrow::array::ArrayRef;
use frazil_types::{Failures, Result, SqlType};

use super::kernel::{Call, functions};
use super::{Scalar, Tables, Volatility, append};
use crate::operand::{Operand, Reader};
use crate::signature::Signature;
use crate::value::{Output, Text, build_column};

pub(super) static TABLES: Tables = &[
    functions! {
        "||"(a: Text, b: Text; out) -> Result<Text> = join([Ok(a), Ok(b)].into_iter(), "", out);
    },
    &[
        variadic(&["concat"], &[SqlType::Text], |call, failures| {
            concat(None, call.args, call.rows, failures)
        }),
        variadic(&["concat_ws"], &[SqlType::Text, SqlType::Text], |call, failures| {
            concat(call.args.first(), call.args.get(1..).unwrap_or_default(), call.rows, failures)
        }),
    ],
];

const fn variadic(
    names: &'static [&'static str],
    params: &'static [SqlType],
    kernel: fn(&Call<'_>, &mut Failures) -> Result<ArrayRef>,
) -> Signature<Scalar> {
    let body = Scalar { variadic: true, volatility: Volatility::Immutable, can_fail: true, kernel };
    Signature { names, params, returns: SqlType::Text, body }
}

fn concat(
    separator: Option<&Operand>,
    parts: &[Operand],
    rows: usize,
    failures: &mut Failures,
) -> Result<ArrayRef> {
    let separators = separator.map(Reader::<Text>::new).transpose()?;
    let readers = parts.iter().map(Reader::<Text>::new).collect::<Result<Vec<_>>>()?;
    let mut out = String::new();
    build_column::<Text>(rows, failures, |row, builder| {
        if separator.is_some_and(|separator| separator.is_null(row)) {
            return Option::<Text>::push(builder, None);
        }
        let separator = separators.as_ref().map_or(Ok(""), |reader| reader.get(row))?;
        let present = parts.iter().zip(&readers).filter(|(part, _)| !part.is_null(row));
        out.clear();
        Text::push(builder, join(present.map(|(_, reader)| reader.get(row)), separator, &mut out)?)
    })
}

fn join<'a, 'o>(
    parts: impl Iterator<Item = Result<&'a str>>,
    separator: &str,
    out: &'o mut String,
) -> Result<&'o str> {
    for (index, part) in parts.enumerate() {
        append(out, if index == 0 { "" } else { separator })?;
        append(out, part?)?;
    }
    Ok(out)
}
