//! `generate_series`, a batch at a time, so that a series costs no memory however long it is.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use frazil_functions::{Expr, Function};
use frazil_planner::query::QuerySeries;
use frazil_types::{BATCH_ROWS, Batch, ColumnBuilder, Datum, Error, Numeric, Result, SqlState};
use futures::{StreamExt, TryStreamExt, stream};

use super::Rows;
use super::execution::{Execution, wrong_type, yielding};

pub(super) fn generate(execution: Arc<Execution>, series: QuerySeries) -> Rows {
    let expanded = execution.open(&series.input).map(move |input| {
        let mut expansion = Expansion::new(execution.clone(), series.clone(), input?)?;
        Ok::<_, Error>(stream::iter(std::iter::from_fn(move || expansion.next_batch().transpose())))
    });
    yielding(expanded.try_flatten().boxed())
}

/// The series of each row of one input batch, in turn.
struct Expansion {
    execution: Arc<Execution>,
    series: QuerySeries,
    input: Batch,
    /// The start, stop and step of each row.
    arguments: [ArrayRef; 3],
    /// How many rows have been started.
    started: usize,
    /// Of the last of those, until its series ends.
    cursor: Option<Cursor>,
}

struct Cursor {
    value: Datum,
    stop: Datum,
    step: Datum,
    /// How the step compares with zero, and so how a value past the end compares with `stop`.
    direction: Ordering,
}

impl Expansion {
    fn new(execution: Arc<Execution>, series: QuerySeries, input: Batch) -> Result<Self> {
        let evaluate = |argument| execution.evaluate(argument, &input);
        let arguments =
            [evaluate(&series.start)?, evaluate(&series.stop)?, evaluate(&series.step)?];
        Ok(Self { execution, series, input, arguments, started: 0, cursor: None })
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        let (mut rows, mut values) = (Vec::new(), ColumnBuilder::new(&self.series.start.ty, 0));
        while rows.len() < BATCH_ROWS {
            self.cursor = match self.cursor.take() {
                Some(cursor) if compare(&cursor.value, &cursor.stop)? == cursor.direction => None,
                Some(cursor) => {
                    rows.push(u32::try_from(self.started - 1).map_err(Error::internal)?);
                    values.push(&cursor.value)?;
                    self.add(&cursor.value, &cursor.step)?.map(|value| Cursor { value, ..cursor })
                }
                None if self.started < self.input.len() => self.start_next_row()?,
                None if rows.is_empty() => return Ok(None),
                None => break,
            };
        }
        let len = rows.len();
        let mut columns = self.input.take(&UInt32Array::from(rows))?.into_columns();
        columns.push(values.finish());
        Ok(Some(Batch::new(columns, len)))
    }

    fn start_next_row(&mut self) -> Result<Option<Cursor>> {
        let row = self.started;
        self.started += 1;
        let cell = |i: usize, of: &Expr| Datum::from_array(&self.arguments[i], row, &of.ty);
        let QuerySeries { start, stop, step, .. } = &self.series;
        let (value, stop, step) = (cell(0, start)?, cell(1, stop)?, cell(2, step)?);
        if value.is_null() || stop.is_null() || step.is_null() {
            return Ok(None);
        }
        check_finite(&value, "start value")?;
        check_finite(&stop, "stop value")?;
        check_finite(&step, "step size")?;
        match sign(&step)? {
            Ordering::Equal => Err(invalid("step size cannot equal zero".into())),
            direction => Ok(Some(Cursor { value, stop, step, direction })),
        }
    }

    /// `None` at the end of the integers.
    fn add(&self, value: &Datum, step: &Datum) -> Result<Option<Datum>> {
        Ok(match (value, step) {
            (Datum::Int4(value), Datum::Int4(step)) => value.checked_add(*step).map(Datum::Int4),
            (Datum::Int8(value), Datum::Int8(step)) => value.checked_add(*step).map(Datum::Int8),
            (Datum::Numeric(value), Datum::Numeric(step)) => Some(Datum::Numeric(value.add(step)?)),
            _ => {
                let types = [self.series.start.ty.clone(), self.series.step.ty.clone()];
                let plus = Function::find("+", &types).ok_or_else(|| wrong_type("a series"))?;
                let args = [value, step].into_iter().zip(types);
                let sum =
                    Expr::call(plus, args.map(|(d, ty)| Expr::literal(d.clone(), ty)).collect());
                Some(sum.evaluate_constant(&self.execution.environment)?)
            }
        })
    }
}

fn compare(value: &Datum, stop: &Datum) -> Result<Ordering> {
    match (value, stop) {
        (Datum::Int4(value), Datum::Int4(stop)) => Ok(value.cmp(stop)),
        (Datum::Int8(value), Datum::Int8(stop))
        | (Datum::Timestamp(value), Datum::Timestamp(stop))
        | (Datum::TimestampTz(value), Datum::TimestampTz(stop)) => Ok(value.cmp(stop)),
        (Datum::Numeric(value), Datum::Numeric(stop)) => Ok(value.compare(stop)),
        _ => Err(wrong_type("a series")),
    }
}

fn sign(step: &Datum) -> Result<Ordering> {
    match step {
        Datum::Int4(step) => Ok(step.cmp(&0)),
        Datum::Int8(step) => Ok(step.cmp(&0)),
        Datum::Numeric(step) => Ok(step.compare(&Numeric::from(0_i64))),
        Datum::Interval(step) => Ok(step.span().cmp(&0)),
        _ => Err(wrong_type("a series")),
    }
}

fn check_finite(argument: &Datum, name: &str) -> Result<()> {
    let fault = match argument {
        Datum::Numeric(number) if number.is_nan() => "NaN",
        Datum::Numeric(number) if !number.is_finite() => "infinity",
        Datum::Interval(interval) if !interval.is_finite() => "infinite",
        _ => return Ok(()),
    };
    Err(invalid(format!("{name} cannot be {fault}")))
}

fn invalid(message: String) -> Error {
    Error::new(SqlState::InvalidParameterValue, message)
}
