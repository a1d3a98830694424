//! The parts of an array or a map, as rows.

use frazil_types::{ArrayValue, Datum};

use super::{SetTables, set_functions};
use crate::scalar::array::bounds;
use crate::value::{AnyArray, AnyElement, AnyMap, MapKey, MapValue};

pub(super) static TABLES: SetTables = &[set_functions! {
    "unnest"(array: AnyArray) -> AnyElement = Ok(array.elements);
    "generate_subscripts"(array: AnyArray, dimension: i32) -> i32 =
        Ok(subscripts(&array, dimension, false));
    "generate_subscripts"(array: AnyArray, dimension: i32, reverse: bool) -> i32 =
        Ok(subscripts(&array, dimension, reverse));
    "map_each"(map: AnyMap) -> {key: MapKey, value: MapValue} =
        Ok(map.into_iter().map(<[Datum; 2]>::from));
}];

fn subscripts(array: &ArrayValue, dimension: i32, reverse: bool) -> Vec<Datum> {
    let all = bounds(array, dimension).into_iter().flatten().map(Datum::Int4);
    if reverse { all.rev().collect() } else { all.collect() }
}
