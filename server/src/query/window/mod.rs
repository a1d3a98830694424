//! Window functions, over sorted rows that are held a few whole partitions at a time.
//!
//! [`layout`] finds each row's partition and peers, and [`frame`] its frame. Each call becomes an
//! [`Evaluator`], which is asked for slices of the rows in turn, so that a query can be cancelled
//! within one partition.

mod aggregate;
mod frame;
mod layout;
mod position;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use frazil_planner::query::QueryWindow;
use frazil_planner::relation::WindowFunction;
use frazil_types::{BATCH_ROWS, Batch, Error, Result, SqlType};
use futures::{StreamExt, TryStreamExt, stream};

use self::layout::Layout;
use super::Rows;
use super::execution::{Execution, yielding};
use super::memory::Held;
use super::runs::whole_runs;

/// Gives a call's results for some rows. It is fastest if they follow the last ones.
type Evaluator = Box<dyn FnMut(Range<usize>) -> Result<ArrayRef> + Send>;

/// For the layout, and for the tree of a `min` or `max`.
const BYTES_PER_ROW: usize = 32;
/// A holistic aggregate reads the whole frame of each row.
const HOLISTIC_SLICE_ROWS: usize = 64;

/// `types` are those of the output.
pub(super) fn window(execution: Arc<Execution>, window: QueryWindow, types: Vec<SqlType>) -> Rows {
    let held = Held::new(&execution, "one partition of a window");
    let rows = execution.open(&window.input);
    let is_holistic =
        |function| matches!(function, WindowFunction::Aggregate(f) if f.is_holistic());
    let is_slow = window.calls.iter().any(|call| is_holistic(call.function));
    let slice_rows = if is_slow { HOLISTIC_SLICE_ROWS } else { BATCH_ROWS };

    let slices = whole_runs(rows, window.partition.clone(), held, BYTES_PER_ROW).map(move |rows| {
        let layout = Arc::new(Layout::new(rows?, &window)?);
        let calls = window.calls.iter().zip(&types[window.input.types.len()..]);
        let evaluators = calls.map(|(call, ty)| match call.function {
            WindowFunction::Aggregate(function) => {
                aggregate::evaluator(&layout, call, function, ty.clone(), &execution.environment)
            }
            _ => position::evaluator(&layout, call),
        });
        let mut evaluators = evaluators.collect::<Result<Vec<_>>>()?;
        let slices = (0..layout.rows.len()).step_by(slice_rows).map(move |start| {
            let len = slice_rows.min(layout.rows.len() - start);
            let mut columns = layout.rows.slice(start, len).into_columns();
            for evaluate in &mut evaluators {
                columns.push(evaluate(start..start + len)?);
            }
            Ok(Batch::new(columns, len))
        });
        Ok::<_, Error>(stream::iter(slices))
    });
    yielding(slices.try_flatten().boxed())
}
