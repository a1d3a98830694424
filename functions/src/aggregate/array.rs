//! `array_agg`. Arrays become the slices of an array with one more dimension.

use frazil_types::{ArrayValue, Datum, Dimension, Error, Result, SqlState};

use super::Tables;
use super::holistic::{ANY_ARRAY, ANY_NON_ARRAY, Group, holistic};
use crate::scalar::array::check_size;

pub(super) static TABLES: Tables = &[&[
    holistic(&["array_agg"], &[ANY_NON_ARRAY], ANY_ARRAY, |group| {
        check_size(group.args.len())?;
        Ok(ArrayValue::list(group.values(0).collect::<Result<_>>()?).into())
    }),
    holistic(&["array_agg"], &[ANY_ARRAY], ANY_ARRAY, stack),
]];

fn stack(group: &Group<'_>) -> Result<Datum> {
    let refuse = |state, what| Err(Error::new(state, format!("cannot accumulate {what}")));
    let mut stacked = ArrayValue::default();
    for value in group.values(0) {
        let Datum::Array(array) = value? else {
            return refuse(SqlState::NullValueNotAllowed, "null arrays");
        };
        if stacked.dimensions.is_empty() {
            if array.elements.is_empty() {
                return refuse(SqlState::ArraySubscriptError, "empty arrays");
            }
            stacked.dimensions.push(Dimension { lower: 1, len: group.args.len() });
            stacked.dimensions.extend(&array.dimensions);
            check_size(ArrayValue::size_of(&stacked.dimensions)?)?;
        } else if stacked.dimensions[1..] != array.dimensions {
            return refuse(SqlState::ArraySubscriptError, "arrays of different dimensionality");
        }
        stacked.elements.extend(array.elements);
    }
    Ok(stacked.into())
}
