//! What the pseudo-types of a signature stand for in one call.
//!
//! They come in families, each of which has one meaning throughout a signature: `anyelement` with
//! `anyarray`, `anycompatible` with `anycompatiblearray`, and a map with its key and value. The
//! binder has cast the arguments to agree, so the first of a family tells what it means.

use frazil_types::{Pseudo, SqlType};

/// The real type of `declared`, in a call whose arguments have these types.
pub(crate) fn resolve(declared: &SqlType, params: &[SqlType], args: &[SqlType]) -> SqlType {
    let SqlType::Pseudo(wanted) = declared else { return declared.clone() };
    let given = |pseudo: Pseudo| {
        let mut pairs = params.iter().zip(args);
        pairs.find(|(param, _)| **param == SqlType::Pseudo(pseudo)).map(|(_, arg)| arg.base())
    };
    let element = || given(Pseudo::AnyElement).or_else(|| given(Pseudo::AnyNonArray));
    let element_of = |array: SqlType| array.element().cloned();
    let map_part = |part: usize| match given(Pseudo::AnyMap)? {
        SqlType::Map(parts) => Some(parts[part].base()),
        _ => None,
    };
    let resolved = given(*wanted).or_else(|| match wanted {
        Pseudo::AnyElement | Pseudo::AnyNonArray => {
            element().or_else(|| element_of(given(Pseudo::AnyArray)?))
        }
        Pseudo::AnyCompatible => element_of(given(Pseudo::AnyCompatibleArray)?),
        Pseudo::AnyArray => element().or_else(|| map_part(0)).map(SqlType::array_of),
        Pseudo::AnyCompatibleArray => {
            given(Pseudo::AnyCompatible).or_else(|| map_part(1)).map(SqlType::array_of)
        }
        Pseudo::MapKey => map_part(0),
        Pseudo::MapValue => map_part(1),
        // The two families are independent, so they can stand for a map's keys and its values.
        Pseudo::AnyMap => {
            let keys = element_of(given(Pseudo::AnyArray)?)?;
            Some(SqlType::map_of(keys, element_of(given(Pseudo::AnyCompatibleArray)?)?))
        }
        Pseudo::Any | Pseudo::Record => None,
    });
    resolved.unwrap_or_else(|| declared.clone())
}
