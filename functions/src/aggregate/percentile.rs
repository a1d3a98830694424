//! The value at a fraction of the way through a sorted group, or at each of an array of fractions.
//! `percentile_disc` gives one of the values, and `percentile_cont` interpolates between two.

use frazil_types::{ArrayValue, Datum, Error, Result, SqlState, SqlType, TimeZone};

use super::Tables;
use super::holistic::{ANY_ARRAY, ANY_ELEMENT, Group, ordered_set};
use crate::scalar::{add_intervals, multiply_interval};

const FLOAT: SqlType = SqlType::Float8;
const FLOATS: SqlType = SqlType::FLOAT8_ARRAY;

pub(super) static TABLES: Tables = &[&[
    ordered_set(&["percentile_disc"], &[FLOAT, ANY_ELEMENT], ANY_ELEMENT, discrete),
    ordered_set(&["percentile_disc"], &[FLOATS, ANY_ELEMENT], ANY_ARRAY, discrete),
    ordered_set(&["percentile_cont"], &[FLOAT, FLOAT], FLOAT, continuous),
    ordered_set(&["percentile_cont"], &[FLOATS, FLOAT], FLOATS, continuous),
    ordered_set(&["percentile_cont"], &[FLOAT, SqlType::Interval], SqlType::Interval, continuous),
    ordered_set(
        &["percentile_cont"],
        &[FLOATS, SqlType::Interval],
        SqlType::INTERVAL_ARRAY,
        continuous,
    ),
]];

fn discrete(group: &Group<'_>) -> Result<Datum> {
    if group.types.iter().all(|ty| ty.element().is_some()) {
        return Err(Error::unsupported("percentile_disc of arrays at several fractions"));
    }
    at_fractions(group, |rows, fraction| {
        let count = (fraction * rows.len() as f64).ceil() as usize;
        group.value(1, rows[count.saturating_sub(1)])
    })
}

fn continuous(group: &Group<'_>) -> Result<Datum> {
    at_fractions(group, |rows, fraction| {
        let (place, value) = (fraction * (rows.len() - 1) as f64, |at| group.value(1, rows[at]));
        let part = place.fract();
        match (value(place.floor() as usize)?, value(place.ceil() as usize)?) {
            (below, _) if part == 0.0 => Ok(below),
            (Datum::Float8(a), Datum::Float8(b)) => Ok(Datum::Float8(a + part * (b - a))),
            (Datum::Interval(a), Datum::Interval(b)) => {
                let step = multiply_interval(add_intervals(b, a, -1)?, part)?;
                add_intervals(a, step, 1).map(Datum::Interval)
            }
            _ => Err(Error::internal("a percentile of an unexpected type")),
        }
    })
}

/// `pick` is given the rows that are not NULL, of which there is one at least.
fn at_fractions(group: &Group<'_>, pick: impl Fn(&[usize], f64) -> Result<Datum>) -> Result<Datum> {
    let rows: Vec<_> = group.present(1).collect();
    let at = |fraction: &Datum| match *fraction {
        Datum::Float8(value) if !(0.0..=1.0).contains(&value) => {
            let value = fraction.to_text(&TimeZone::utc()).unwrap_or_default();
            let message = format!("percentile value {value} is not between 0 and 1");
            Err(Error::new(SqlState::NumericValueOutOfRange, message))
        }
        Datum::Float8(value) if !rows.is_empty() => pick(&rows, value),
        _ => Ok(Datum::Null),
    };
    match group.value(0, 0)? {
        Datum::Array(fractions) if !rows.is_empty() => {
            let elements = fractions.elements.iter().map(at).collect::<Result<_>>()?;
            Ok(ArrayValue { dimensions: fractions.dimensions, elements }.into())
        }
        fraction => at(&fraction),
    }
}
