//! The window functions that depend only on where rows stand: ranks, and another row's value.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, Float64Array, Int32Array, Int64Array, new_null_array,
};
use arrow::compute::interleave;
use frazil_planner::relation::{WindowCall, WindowFunction};
use frazil_types::{Error, Result, SqlState};

use super::Evaluator;
use super::frame::{Frames, Parts};
use super::layout::Layout;
use crate::query::order::{LIMIT, OFFSET};

/// Where a result comes from: a row of the first argument, a row of the default, or nowhere.
type Source = (usize, usize);
const VALUE: usize = 0;
const DEFAULT: usize = 1;
const NULL: Source = (2, 0);

pub(super) fn evaluator(layout: &Arc<Layout>, call: &WindowCall<usize>) -> Result<Evaluator> {
    let (frames, layout, call) = (Frames::new(layout, &call.frame)?, layout.clone(), call.clone());
    Ok(Box::new(move |rows| evaluate(&layout, &frames, &call, rows)))
}

fn evaluate(
    layout: &Layout,
    frames: &Frames,
    call: &WindowCall<usize>,
    rows: Range<usize>,
) -> Result<ArrayRef> {
    use WindowFunction as W;
    let (Layout { partitions, peers, .. }, args) = (layout, &call.args[..]);
    let first = |row| partitions.around(row).start;
    let counts = |count: &dyn Fn(usize) -> usize| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(rows.clone().map(|row| count(row) as i64 + 1)))
    };
    let ratios = |ratio: &dyn Fn(usize) -> (usize, usize)| -> ArrayRef {
        let ratios = rows.clone().map(ratio).map(|(part, all)| part as f64 / all.max(1) as f64);
        Arc::new(Float64Array::from_iter_values(ratios))
    };
    let values = |source: &dyn Fn(usize) -> Result<Source>| -> Result<ArrayRef> {
        let value = layout.rows.column(args[0]);
        let default = args.get(2).map_or(value, |&default| layout.rows.column(default));
        let arrays: [&dyn Array; 3] = [value, default, &new_null_array(value.data_type(), 1)];
        Ok(interleave(&arrays, &rows.clone().map(source).collect::<Result<Vec<_>>>()?)?)
    };
    let in_frame = |row: Option<usize>| row.map_or(NULL, |row| (VALUE, row));
    Ok(match call.function {
        W::RowNumber => counts(&|row| row - first(row)),
        W::Rank => counts(&|row| peers.around(row).start - first(row)),
        W::DenseRank => counts(&|row| peers.number(row) - peers.number(first(row))),
        W::PercentRank => {
            ratios(&|row| (peers.around(row).start - first(row), partitions.around(row).len() - 1))
        }
        W::CumeDist => {
            ratios(&|row| (peers.around(row).end - first(row), partitions.around(row).len()))
        }
        W::Ntile => {
            let tiles = rows.map(|row| tile(layout, args[0], row));
            Arc::new(tiles.collect::<Result<Int32Array>>()?)
        }
        W::Lag => values(&|row| shifted(layout, args, row, -1))?,
        W::Lead => values(&|row| shifted(layout, args, row, 1))?,
        W::FirstValue => values(&|row| Ok(in_frame(nth(frames.of(row)?, 0))))?,
        W::LastValue => {
            values(&|row| Ok(in_frame(frames.of(row)?.into_iter().flatten().next_back())))?
        }
        W::NthValue => values(&|row| match layout.integer(args[1], row)? {
            None => Ok(NULL),
            Some(..=0) => Err(not_positive(SqlState::InvalidArgumentForNthValue, "nth_value")),
            Some(n) => Ok(in_frame(nth(frames.of(row)?, n as usize - 1))),
        })?,
        W::WithinBounds { with_ties } => {
            let kept = rows.map(|row| is_within_bounds(layout, args, row, with_ties).map(Some));
            Arc::new(kept.collect::<Result<BooleanArray>>()?)
        }
        W::Aggregate(_) => return Err(Error::internal("an aggregate has no position")),
    })
}

fn not_positive(state: SqlState, function: &str) -> Error {
    Error::new(state, format!("argument of {function} must be greater than zero"))
}

fn nth(frame: Parts, n: usize) -> Option<usize> {
    frame.into_iter().flatten().nth(n)
}

fn shifted(layout: &Layout, args: &[usize], row: usize, direction: i64) -> Result<Source> {
    let distance = args.get(1).map_or(Ok(Some(1)), |&distance| layout.integer(distance, row))?;
    let Some(distance) = distance else { return Ok(NULL) };
    Ok(match usize::try_from(row as i64 + distance * direction) {
        Ok(other) if layout.partitions.around(row).contains(&other) => (VALUE, other),
        _ if args.len() > 2 => (DEFAULT, row),
        _ => NULL,
    })
}

/// The tiles that have one row more than the others come first.
fn tile(layout: &Layout, tiles: usize, row: usize) -> Result<Option<i32>> {
    let partition = layout.partitions.around(row);
    let tiles = match layout.integer(tiles, partition.start)? {
        None => return Ok(None),
        Some(..=0) => return Err(not_positive(SqlState::InvalidArgumentForNtile, "ntile")),
        Some(tiles) => tiles as usize,
    };
    let (place, size, larger) =
        (row - partition.start, partition.len() / tiles, partition.len() % tiles);
    let tile = match place.checked_sub(larger * (size + 1)) {
        None => place / (size + 1),
        Some(beyond) => larger + beyond / size,
    };
    Ok(Some(tile as i32 + 1))
}

fn is_within_bounds(layout: &Layout, args: &[usize], row: usize, with_ties: bool) -> Result<bool> {
    let offset = OFFSET.count(layout.value(args[0], row)?)?.unwrap_or(0);
    let limit = LIMIT.count(layout.value(args[1], row)?)?.unwrap_or(usize::MAX);
    let first = layout.partitions.around(row).start.saturating_add(offset);
    let decisive = if with_ties { layout.peers.around(row).start } else { row };
    Ok(row >= first && decisive.saturating_sub(first) < limit)
}
