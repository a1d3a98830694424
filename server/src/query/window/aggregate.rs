//! Aggregates over frames, none of which but the holistic ones reads a row more than a few times.
//!
//! Most slide: the rows that enter the frame are added to one state, and those that leave it are
//! taken back. `min` and `max` cannot take a value back, so they ask a tree of the best rows.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, AsArray, DynComparator, UInt32Array, make_comparator};
use arrow::compute::{SortOptions, take};
use frazil_functions::{Accumulators, AggregateFunction, Environment};
use frazil_planner::relation::WindowCall;
use frazil_types::{BATCH_ROWS, Batch, ColumnBuilder, Datum, Failures, Result, SqlType, canonical};

use super::Evaluator;
use super::frame::{Frames, Parts};
use super::layout::Layout;
use crate::query::accumulators::weights;

pub(super) fn evaluator(
    layout: &Arc<Layout>,
    call: &WindowCall<usize>,
    function: AggregateFunction,
    returns: SqlType,
    environment: &Environment,
) -> Result<Evaluator> {
    let (frames, args) = (Frames::new(layout, &call.frame)?, layout.rows.project(&call.args));
    let types: Vec<_> = call.args.iter().map(|&arg| layout.types[arg].clone()).collect();
    let filter = call.filter.map(|filter| layout.rows.column(filter).as_boolean().clone());
    if let name @ ("min" | "max") = function.name() {
        let values = args.column(0).clone();
        let keys = canonical(&values, &types[0])?;
        let counts = |row| filter.as_ref().is_none_or(|keep| keep.is_valid(row) && keep.value(row));
        let rows =
            (0..args.len()).map(|row| (keys.is_valid(row) && counts(row)).then_some(row as u32));
        let order = make_comparator(&keys, &keys, SortOptions::new(name == "min", false))?;
        let tree = BestRows::new(rows, order);
        return Ok(Box::new(move |rows| {
            let best = rows.map(|row| Ok(tree.best_in(frames.of(row)?)));
            Ok(take(&values, &best.collect::<Result<UInt32Array>>()?, None)?)
        }));
    }
    if function.is_holistic() {
        let (environment, ty) = (environment.clone(), returns.clone());
        return Ok(frame_by_frame(frames, returns, move |frame| {
            let parts = frame.iter().map(|part| {
                let rows = args.slice(part.start, part.len());
                let keep = filter.as_ref().map(|keep| keep.slice(part.start, part.len()));
                keep.map_or_else(|| Ok(rows.clone()), |keep| rows.filter(&keep))
            });
            let rows = Batch::concat(&parts.collect::<Result<Vec<_>>>()?)?;
            function.fold(&rows, &types, &ty, &environment)
        }));
    }
    let mut sliding = Sliding {
        state: function.accumulators(),
        counts: filter.as_ref().map(weights),
        args,
        frame: Parts::default(),
        groups: vec![0; BATCH_ROWS],
        weights: Vec::new(),
    };
    sliding.state.resize(1);
    Ok(frame_by_frame(frames, returns.clone(), move |frame| {
        sliding.move_to(frame)?;
        Datum::from_array(&sliding.state.finish(&[0], &mut Failures::raising())?, 0, &returns)
    }))
}

/// Computes a result only where the frame differs from that of the row before.
fn frame_by_frame(
    frames: Frames,
    ty: SqlType,
    mut compute: impl FnMut(&Parts) -> Result<Datum> + Send + 'static,
) -> Evaluator {
    let (mut last, mut result) = (None, Datum::Null);
    Box::new(move |rows| {
        let mut results = ColumnBuilder::new(&ty, rows.len());
        for row in rows {
            let frame = frames.of(row)?;
            if last.as_ref() != Some(&frame) {
                result = compute(&frame)?;
                last = Some(frame);
            }
            results.push(&result)?;
        }
        Ok(results.finish())
    })
}

struct Sliding {
    /// Of one group: the rows of `frame`.
    state: Box<dyn Accumulators>,
    args: Batch,
    /// With a filter, 1 for each row that passes it and 0 for the rest.
    counts: Option<Vec<i64>>,
    frame: Parts,
    groups: Vec<u32>,
    weights: Vec<i64>,
}

impl Sliding {
    fn move_to(&mut self, frame: &Parts) -> Result<()> {
        let mut old = std::mem::replace(&mut self.frame, frame.clone());
        if old[2].end <= frame[0].start {
            self.state.resize(0);
            self.state.resize(1);
            old = Parts::default();
        }
        for (old, new) in old.iter().zip(frame) {
            for (from, without, sign) in [(new, old, 1), (old, new, -1)] {
                self.update(from.start..from.end.min(without.start), sign)?;
                self.update(from.start.max(without.end)..from.end, sign)?;
            }
        }
        Ok(())
    }

    fn update(&mut self, rows: Range<usize>, sign: i64) -> Result<()> {
        for start in rows.clone().step_by(BATCH_ROWS) {
            let len = BATCH_ROWS.min(rows.end - start);
            let count = |row: usize| self.counts.as_ref().map_or(1, |counts| counts[row]);
            self.weights.clear();
            self.weights.extend((start..start + len).map(|row| sign * count(row)));
            let args = self.args.slice(start, len);
            self.state.update(args.columns(), &self.groups[..len], &self.weights)?;
        }
        Ok(())
    }
}

/// A segment tree. The second half of `nodes` is the rows, and node `i` is the better of nodes `2i`
/// and `2i + 1`. Of equal values, such as 1.0 and 1.00, the later is better.
struct BestRows {
    nodes: Vec<Option<u32>>,
    order: DynComparator,
}

impl BestRows {
    fn new(rows: impl ExactSizeIterator<Item = Option<u32>>, order: DynComparator) -> Self {
        let len = rows.len();
        let mut tree = Self { nodes: std::iter::repeat_n(None, len).chain(rows).collect(), order };
        for node in (1..len).rev() {
            tree.nodes[node] = tree.better(tree.nodes[2 * node], tree.nodes[2 * node + 1]);
        }
        tree
    }

    fn better(&self, a: Option<u32>, b: Option<u32>) -> Option<u32> {
        a.into_iter().chain(b).max_by(|a, b| (self.order)(*a as usize, *b as usize).then(a.cmp(b)))
    }

    fn best_in(&self, frame: Parts) -> Option<u32> {
        let (leaves, mut best) = (self.nodes.len() / 2, None);
        for part in frame {
            let (mut start, mut end) = (leaves + part.start, leaves + part.end);
            while start < end {
                if start % 2 == 1 {
                    best = self.better(best, self.nodes[start]);
                }
                if end % 2 == 1 {
                    best = self.better(best, self.nodes[end - 1]);
                }
                (start, end) = (start.div_ceil(2), end / 2);
            }
        }
        best
    }
}
