//! Whole partitions of sorted rows, and where each row stands in them. Rows are *peers* if they are
//! in one partition and equal in its order.

use std::ops::Range;

use frazil_planner::query::{QuerySortKey, QueryWindow};
use frazil_types::{Batch, Datum, Error, Result, SqlType};

use crate::query::execution::wrong_type;
use crate::query::runs::runs;

pub(super) struct Layout {
    pub rows: Batch,
    pub types: Vec<SqlType>,
    pub order: Vec<QuerySortKey>,
    pub partitions: Runs,
    pub peers: Runs,
}

/// A division of the rows into runs, numbered from 0.
pub(super) struct Runs {
    /// The first row of each run, then the number of rows.
    starts: Vec<u32>,
    /// By row.
    numbers: Vec<u32>,
}

impl Runs {
    fn new(rows: &Batch, keys: &[usize]) -> Result<Self> {
        let len = u32::try_from(rows.len()).map_err(Error::internal)?;
        let (mut starts, mut numbers) = (Vec::new(), Vec::with_capacity(rows.len()));
        for (number, run) in (0..).zip(runs(rows, keys)?) {
            starts.push(run.start as u32);
            numbers.resize(run.end, number);
        }
        starts.push(len);
        Ok(Self { starts, numbers })
    }

    pub fn number(&self, row: usize) -> usize {
        self.numbers[row] as usize
    }

    /// The first row of a run, or the end of the rows if there is no such run.
    pub fn start(&self, number: usize) -> usize {
        self.starts[number.min(self.starts.len() - 1)] as usize
    }

    pub fn around(&self, row: usize) -> Range<usize> {
        let number = self.number(row);
        self.start(number)..self.start(number + 1)
    }
}

impl Layout {
    pub fn new(rows: Batch, window: &QueryWindow) -> Result<Self> {
        let order = window.order.iter().map(|key| key.column);
        let keys: Vec<_> = window.partition.iter().copied().chain(order).collect();
        let (partitions, peers) = (Runs::new(&rows, &window.partition)?, Runs::new(&rows, &keys)?);
        let (types, order) = (window.input.types.clone(), window.order.clone());
        Ok(Self { rows, types, order, partitions, peers })
    }

    pub fn value(&self, column: usize, row: usize) -> Result<Datum> {
        Datum::from_array(self.rows.column(column), row, &self.types[column])
    }

    pub fn integer(&self, column: usize, row: usize) -> Result<Option<i64>> {
        match self.value(column, row)? {
            Datum::Null => Ok(None),
            Datum::Int4(value) => Ok(Some(value.into())),
            Datum::Int8(value) => Ok(Some(value)),
            _ => Err(wrong_type("a count of rows")),
        }
    }
}
