//! Turns a line of a table into the signature of a set-returning function.
//!
//! ```text
//! "unnest"(array: AnyArray) -> AnyElement = Ok(array.elements);
//! "jsonb_each"(json: Jsonb) -> {key: Text, value: Jsonb} = each(json);
//! ```
//!
//! Parameters and brackets are as for scalar functions. A body gives a `Result` of something to
//! iterate over, which owns its data and whose items are [`Row`]s.

use frazil_types::{ColumnBuilder, Datum, Result};

pub(crate) enum Step {
    Row,
    /// There is no row yet.
    Wait,
    End,
}

/// Appends the next row of a set to its columns.
pub(crate) type Cursor = Box<dyn FnMut(&mut [ColumnBuilder]) -> Result<Step> + Send>;

pub(crate) trait Row {
    fn push(self, columns: &mut [ColumnBuilder]) -> Result<Step>;
}

impl<const N: usize> Row for [Datum; N] {
    fn push(self, columns: &mut [ColumnBuilder]) -> Result<Step> {
        columns.iter_mut().zip(&self).try_for_each(|(column, value)| column.push(value))?;
        Ok(Step::Row)
    }
}

impl Row for Datum {
    fn push(self, columns: &mut [ColumnBuilder]) -> Result<Step> {
        [self].push(columns)
    }
}

impl<R: Row> Row for Result<R> {
    fn push(self, columns: &mut [ColumnBuilder]) -> Result<Step> {
        self?.push(columns)
    }
}

/// `None` is a pause.
impl<R: Row> Row for Option<R> {
    fn push(self, columns: &mut [ColumnBuilder]) -> Result<Step> {
        self.map_or(Ok(Step::Wait), |row| row.push(columns))
    }
}

pub(crate) fn cursor<I>(rows: Result<I>) -> Result<Option<Cursor>>
where
    I: IntoIterator<Item: Row, IntoIter: Send + 'static>,
{
    let mut rows = rows?.into_iter();
    Ok(Some(Box::new(move |columns| rows.next().map_or(Ok(Step::End), |row| row.push(columns)))))
}

macro_rules! set_functions {
    (@returns $only:ty) => { <$only as $crate::value::Output>::TYPE };
    (@returns $($several:ty),+) => { <$crate::value::Record as $crate::value::Output>::TYPE };
    ($(
        $($name:literal)|+ ($($arg:ident: $input:ty),*) ->
        $({$($column:ident: $column_type:ty),+})? $($output:ident $(<$inner:ty>)?)?
        $([$volatility:ident $(, $env:ident)?])? = $body:expr;
    )*) => {
        &[$($crate::signature::Signature {
            names: &[$($name),+],
            params: &[$(<$input as $crate::parameter::Parameter>::TYPE),*],
            returns: $crate::set::set_functions!(
                @returns $($($column_type),+)? $($output $(<$inner>)?)?
            ),
            body: $crate::set::Set {
                variadic: false $(|| <$input as $crate::parameter::Parameter>::VARIADIC)*,
                volatility: $crate::scalar::kernel::functions!(@volatility $($volatility)?),
                columns: &[$($(
                    (stringify!($column), <$column_type as $crate::value::Output>::TYPE)
                ),+)?],
                start: |args, row| {
                    let (_args, strict) = (&mut { args }, &mut Vec::new());
                    $(let $arg = _args.open::<$input>(strict)?;)*
                    if strict.iter().any(|arg: &&$crate::operand::Operand| arg.is_null(row)) {
                        return Ok(None);
                    }
                    $(let $arg = <$input as $crate::parameter::Parameter>::get(&$arg, row)?;)*
                    $($(let $env = args.environment;)?)?
                    $crate::set::kernel::cursor($body)
                },
            },
        }),*]
    };
}

pub(crate) use set_functions;
