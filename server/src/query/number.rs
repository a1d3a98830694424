//! Numbers rows, and checks that a scalar subquery has not repeated a number.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanBufferBuilder, Int64Array};
use arrow::compute::partition as equal_runs;
use arrow::datatypes::Int64Type;
use frazil_types::{Batch, Error, SqlState};

use super::Rows;
use super::execution::{map_batches, wrong_type};

/// Adds each row's number in its run of rows with equal `partition` columns.
pub(super) fn number(rows: Rows, partition: Vec<usize>) -> Rows {
    let mut last_key: Option<Batch> = None;
    let mut count = 0;
    map_batches(rows, move |batch| {
        let (len, keys) = (batch.len(), batch.project(&partition));
        let mut numbers = Vec::with_capacity(len);
        if partition.is_empty() || batch.is_empty() {
            numbers.extend((count + 1..).take(len));
        } else {
            let continues = last_key
                .replace(keys.slice(len - 1, 1))
                .is_some_and(|last| last.columns() == keys.slice(0, 1).columns());
            for run in equal_runs(keys.columns())?.ranges() {
                let before = if continues && run.start == 0 { count } else { 0 };
                numbers.extend((before + 1..).take(run.len()));
            }
        }
        count = numbers.last().copied().unwrap_or(count);
        let mut columns = batch.into_columns();
        columns.push(Arc::new(Int64Array::from(numbers)));
        Ok(Batch::new(columns, len))
    })
}

/// The same rows, if no two have the same row number in `column`.
pub(super) fn at_most_once(rows: Rows, column: usize) -> Rows {
    let mut seen = BooleanBufferBuilder::new(0);
    map_batches(rows, move |batch| {
        let numbers = batch.column(column).as_primitive_opt::<Int64Type>();
        for &number in numbers.ok_or_else(|| wrong_type("a row number"))?.values() {
            let number = usize::try_from(number).map_err(Error::internal)?;
            if number >= seen.len() {
                seen.resize(number + 1);
            } else if seen.get_bit(number) {
                let message = "more than one row returned by a subquery used as an expression";
                return Err(Error::new(SqlState::CardinalityViolation, message));
            }
            seen.set_bit(number, true);
        }
        Ok(batch)
    })
}
