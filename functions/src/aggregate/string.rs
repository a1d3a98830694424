//! `string_agg`. Each value but the first is preceded by the delimiter of its own row.

use frazil_types::{Datum, Error, Result, SqlType};

use super::Tables;
use super::holistic::{Group, holistic};
use crate::scalar::check_length;
use crate::value::{Bytea, Input, Text};

pub(super) static TABLES: Tables = &[&[
    holistic(&["string_agg"], &[SqlType::Text, SqlType::Text], SqlType::Text, |group| {
        let Some(bytes) = join::<Text>(group)? else { return Ok(Datum::Null) };
        String::from_utf8(bytes).map(Datum::Text).map_err(Error::internal)
    }),
    holistic(&["string_agg"], &[SqlType::Bytea, SqlType::Bytea], SqlType::Bytea, |group| {
        Ok(join::<Bytea>(group)?.map_or(Datum::Null, Datum::Bytea))
    }),
]];

fn join<T: for<'a> Input<Value<'a>: AsRef<[u8]>>>(group: &Group<'_>) -> Result<Option<Vec<u8>>> {
    let values = T::column(group.args.column(0).as_ref())?;
    let delimiters = T::column(group.args.column(1).as_ref())?;
    let mut joined: Option<Vec<u8>> = None;
    for row in group.present(0) {
        if let Some(joined) = &mut joined
            && group.args.column(1).is_valid(row)
        {
            joined.extend_from_slice(T::read(delimiters, row)?.as_ref());
        }
        let joined = joined.get_or_insert_default();
        joined.extend_from_slice(T::read(values, row)?.as_ref());
        check_length(joined.len())?;
    }
    Ok(joined)
}
