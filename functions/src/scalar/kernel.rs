//! Turns a line of a table into a signature and a loop over columns.
//!
//! ```text
//! "length" | "char_length"(text: Text) -> i32 = count(text);
//! "/"(a: f64, b: f64) -> Result<f64> = divide(a, b);
//! "upper"(text: Text; out) -> Text = upper(text, out);
//! "now"() -> TimestampTz [Stable, env] = env.now;
//! ```
//!
//! The types are those of `value.rs`. A function is NULL where any argument is, and its body sees
//! one row. `; out` names an empty `String`, reused between rows, to build a result in. Brackets
//! give a volatility other than `Immutable`, and a name for the [`Environment`]. A body that can
//! fail must declare a `Result`, or it will be run on rows that a condition has ruled out.

use arrow::array::{Array, ArrayRef};
use arrow::buffer::NullBuffer;
use frazil_types::{Failures, Result};

use crate::Environment;
use crate::operand::Operand;
use crate::value::{Builder, Output, build_column};

/// The arguments of a function, for some rows.
pub(crate) struct Call<'a> {
    pub args: &'a [Operand],
    pub rows: usize,
    pub environment: &'a Environment,
}

impl Call<'_> {
    /// Builds the result with `push`, which is not called for a row with a NULL argument.
    #[inline]
    pub fn map_rows<T: Output>(
        &self,
        failures: &mut Failures,
        mut push: impl FnMut(usize, &mut T::Builder) -> Result<()>,
    ) -> Result<ArrayRef> {
        let nullable = self.args.iter().filter(|arg| arg.array.null_count() > 0);
        let valid = nullable.map(|arg| arg.valid_rows(self.rows)).reduce(|a, b| &a & &b);
        let nulls = valid.map(NullBuffer::new);
        build_column::<T>(self.rows, failures, |row, builder| {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                builder.push_null();
                return Ok(());
            }
            push(row, builder)
        })
    }
}

macro_rules! functions {
    (@volatility) => { $crate::Volatility::Immutable };
    (@volatility $name:ident) => { $crate::Volatility::$name };
    ($(
        $($name:literal)|+ ($($arg:ident: $input:ty),* $(; $out:ident)?) -> $output:ty
        $([$volatility:ident $(, $env:ident)?])? = $body:expr;
    )*) => {
        &[$($crate::signature::Signature {
            names: &[$($name),+],
            params: &[$(<$input as $crate::value::Input>::TYPE),*],
            returns: <$output as $crate::value::Output>::TYPE,
            body: $crate::scalar::Scalar {
                variadic: false,
                volatility: $crate::scalar::kernel::functions!(@volatility $($volatility)?),
                can_fail: <$output as $crate::value::Output>::FALLIBLE
                    $(|| <$input as $crate::value::Input>::FALLIBLE)*,
                kernel: |call, failures| {
                    let [$($arg),*] = call.args else {
                        return Err(frazil_types::Error::internal("wrong number of arguments"));
                    };
                    $(let $arg = $crate::operand::Reader::<$input>::new($arg)?;)*
                    $(let mut $out = String::new();)?
                    $($(let $env = call.environment;)?)?
                    call.map_rows::<$output>(failures, |_row, builder| {
                        $(let $arg = $arg.get(_row)?;)*
                        $($out.clear(); let $out = &mut $out;)?
                        <$output as $crate::value::Output>::push(builder, $body)
                    })
                },
            },
        }),*]
    };
}

pub(crate) use functions;
