//! Set functions, a batch at a time, so that a set costs no memory however large it is.
//!
//! Each call gives batches of rows that say which input row they are for, in the input's order.
//! Those are merged: an output row takes the next row of every call that is at the lowest input row.

use std::sync::Arc;

use arrow::array::{Int64Array, UInt32Array};
use frazil_planner::query::{QueryNode, QuerySetCall};
use frazil_types::{BATCH_ROWS, Batch, Error, Result};
use futures::{StreamExt, TryStreamExt, stream};

use super::Rows;
use super::execution::{Execution, yielding};

type Batches = Box<dyn Iterator<Item = Result<(UInt32Array, Batch)>> + Send>;

pub(super) fn expand(
    execution: Arc<Execution>,
    input: &Arc<QueryNode>,
    calls: Vec<QuerySetCall>,
    ordinality: bool,
) -> Rows {
    let expanded = execution.open(input).map(move |input| {
        let input = input?;
        let calls = calls.iter().map(|call| Cursor::new(&execution, call, &input));
        let calls = calls.collect::<Result<_>>()?;
        let mut expansion = Expansion { input, calls, numbered: ordinality.then_some((0, 0)) };
        Ok::<_, Error>(stream::iter(std::iter::from_fn(move || expansion.next_batch().transpose())))
    });
    yielding(expanded.try_flatten().boxed())
}

/// The sets of the rows of one input batch.
struct Expansion {
    input: Batch,
    calls: Vec<Cursor>,
    /// With ordinality, the last input row and how many rows it has given.
    numbered: Option<(u32, i64)>,
}

struct Cursor {
    /// `None` after the last.
    batches: Option<Batches>,
    /// The input row of each of `values`.
    sources: UInt32Array,
    values: Batch,
    used: usize,
}

impl Cursor {
    fn new(execution: &Execution, call: &QuerySetCall, input: &Batch) -> Result<Self> {
        let args = call.args.iter().map(|arg| execution.evaluate(arg, input));
        let args = Batch::new(args.collect::<Result<_>>()?, input.len());
        let types: Vec<_> = call.args.iter().map(|arg| arg.ty.clone()).collect();
        let batches: Batches = match call.function {
            Some(function) => function.expand(&args, &types, &execution.environment),
            None => {
                let rows = u32::try_from(args.len()).map_err(Error::internal)?;
                Box::new(std::iter::once(Ok((UInt32Array::from_iter_values(0..rows), args))))
            }
        };
        let (sources, values) = (UInt32Array::from_iter_values([]), Batch::empty(&call.types));
        Ok(Self { batches: Some(batches), sources, values, used: 0 })
    }

    fn source(&self) -> Option<u32> {
        self.sources.values().get(self.used).copied()
    }

    fn needs_batch(&self) -> bool {
        self.used == self.sources.len() && self.batches.is_some()
    }

    fn next_batch(&mut self) -> Result<()> {
        match self.batches.as_mut().and_then(Iterator::next).transpose()? {
            Some(batch) => ((self.sources, self.values), self.used) = (batch, 0),
            None => self.batches = None,
        }
        Ok(())
    }
}

impl Expansion {
    /// May be empty, if a function has nothing yet.
    fn next_batch(&mut self) -> Result<Option<Batch>> {
        self.calls.iter_mut().filter(|call| call.needs_batch()).try_for_each(Cursor::next_batch)?;
        let (sources, values) = match &mut self.calls[..] {
            calls if calls.iter().all(|c| c.batches.is_none() && c.source().is_none()) => {
                return Ok(None);
            }
            [only] => {
                only.used = only.sources.len();
                (only.sources.clone(), vec![only.values.clone()])
            }
            calls => merge(calls)?,
        };
        let mut columns = self.input.take(&sources)?.into_columns();
        columns.extend(values.into_iter().flat_map(Batch::into_columns));
        if let Some(last) = &mut self.numbered {
            let numbers = sources.values().iter().map(|&source| {
                *last = (source, if source == last.0 { last.1 + 1 } else { 1 });
                last.1
            });
            columns.push(Arc::new(Int64Array::from_iter_values(numbers)));
        }
        Ok(Some(Batch::new(columns, sources.len())))
    }
}

/// The input row of each output row, and each call's columns, until some call needs a new batch.
fn merge(calls: &mut [Cursor]) -> Result<(UInt32Array, Vec<Batch>)> {
    let (mut sources, mut picks) = (Vec::new(), vec![Vec::new(); calls.len()]);
    while sources.len() < BATCH_ROWS
        && !calls.iter().any(Cursor::needs_batch)
        && let Some(source) = calls.iter().filter_map(Cursor::source).min()
    {
        sources.push(source);
        for (call, picks) in calls.iter_mut().zip(&mut picks) {
            let has_row = call.source() == Some(source);
            picks.push(has_row.then_some(call.used as u32));
            call.used += usize::from(has_row);
        }
    }
    let values = calls.iter().zip(picks).map(|(call, picks)| call.values.take(&picks.into()));
    Ok((sources.into(), values.collect::<Result<_>>()?))
}
