//! Rows in columns, and changes to a relation: rows with a signed weight each.
//!
//! An insert is a row of weight 1, a delete is that row with weight -1, and an update is both.
//! A relation is the sum of all its changes.

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions,
    UInt32Array, new_empty_array,
};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{FilterBuilder, concat, take_arrays};
use arrow::datatypes::Int64Type;

use crate::{Error, Result, SqlType, positional_schema};

/// The number of the server's atomic commits. Every change belongs to one epoch.
pub type Epoch = u64;

/// How many rows a batch should hold: enough to spread its overhead, few enough to stay in cache.
pub const BATCH_ROWS: usize = 8192;

/// Columns of equal length, known by position. There may be none, so the length is kept too.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    columns: Vec<ArrayRef>,
    len: usize,
}

impl Batch {
    pub fn new(columns: Vec<ArrayRef>, len: usize) -> Self {
        debug_assert!(columns.iter().all(|column| column.len() == len));
        Self { columns, len }
    }

    pub fn empty(types: &[SqlType]) -> Self {
        Self::new(types.iter().map(|ty| new_empty_array(&ty.arrow_type())).collect(), 0)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn columns(&self) -> &[ArrayRef] {
        &self.columns
    }

    pub fn column(&self, index: usize) -> &ArrayRef {
        &self.columns[index]
    }

    pub fn into_columns(self) -> Vec<ArrayRef> {
        self.columns
    }

    pub fn memory_size(&self) -> usize {
        self.columns.iter().map(|column| column.get_buffer_memory_size()).sum()
    }

    pub fn project(&self, columns: &[usize]) -> Self {
        Self::new(columns.iter().map(|&i| self.columns[i].clone()).collect(), self.len)
    }

    pub fn slice(&self, offset: usize, len: usize) -> Self {
        Self::new(self.columns.iter().map(|column| column.slice(offset, len)).collect(), len)
    }

    /// The rows for which `keep` is true; NULL counts as false.
    pub fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        let filter = FilterBuilder::new(keep).optimize().build();
        let columns = self.columns.iter().map(|column| filter.filter(column));
        Ok(Self::new(columns.collect::<Result<_, _>>()?, filter.count()))
    }

    pub fn take(&self, rows: &UInt32Array) -> Result<Self> {
        Ok(Self::new(take_arrays(&self.columns, rows, None)?, rows.len()))
    }

    /// Joins one or more batches of the same types end to end.
    pub fn concat(batches: &[Self]) -> Result<Self> {
        let first = batches.first().ok_or_else(|| Error::internal("no batches to join"))?;
        let columns = (0..first.columns.len()).map(|i| {
            concat(&batches.iter().map(|batch| batch.columns[i].as_ref()).collect::<Vec<_>>())
        });
        Ok(Self::new(columns.collect::<Result<_, _>>()?, batches.iter().map(Self::len).sum()))
    }

    /// The same columns under a [`positional_schema`].
    pub fn to_record_batch(&self) -> Result<RecordBatch> {
        let schema = positional_schema(self.columns.iter().map(|c| c.data_type().clone()));
        let options = RecordBatchOptions::new().with_row_count(Some(self.len));
        Ok(RecordBatch::try_new_with_options(schema, self.columns.clone(), &options)?)
    }
}

impl From<RecordBatch> for Batch {
    fn from(batch: RecordBatch) -> Self {
        let (_, columns, len) = batch.into_parts();
        Self::new(columns, len)
    }
}

/// Rows, each with the number of copies that it adds to a relation, or removes if negative.
#[derive(Clone, Debug)]
pub struct ChangeBatch {
    rows: Batch,
    weights: ScalarBuffer<i64>,
}

impl ChangeBatch {
    pub fn new(rows: Batch, weights: impl Into<ScalarBuffer<i64>>) -> Self {
        let weights = weights.into();
        debug_assert_eq!(rows.len(), weights.len());
        Self { rows, weights }
    }

    pub fn inserts(rows: Batch) -> Self {
        let weights = vec![1; rows.len()];
        Self::new(rows, weights)
    }

    pub fn deletes(rows: Batch) -> Self {
        let weights = vec![-1; rows.len()];
        Self::new(rows, weights)
    }

    pub fn rows(&self) -> &Batch {
        &self.rows
    }

    pub fn weights(&self) -> &[i64] {
        &self.weights
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The same weights on other columns, computed row for row from these.
    pub fn with_rows(&self, rows: Batch) -> Self {
        Self::new(rows, self.weights.clone())
    }

    pub fn slice(&self, offset: usize, len: usize) -> Self {
        Self::new(self.rows.slice(offset, len), self.weights.slice(offset, len))
    }

    /// The same changes in slices of at most [`BATCH_ROWS`], none of them empty.
    pub fn chunks(&self) -> impl Iterator<Item = Self> {
        let starts = (0..self.len()).step_by(BATCH_ROWS);
        starts.map(|start| self.slice(start, BATCH_ROWS.min(self.len() - start)))
    }

    pub fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        Self::from_weighted(self.to_weighted().filter(keep)?)
    }

    pub fn take(&self, rows: &UInt32Array) -> Result<Self> {
        Self::from_weighted(self.to_weighted().take(rows)?)
    }

    /// The rows, with the weights as a last column.
    pub fn to_weighted(&self) -> Batch {
        let mut columns = self.rows.columns.clone();
        columns.push(std::sync::Arc::new(Int64Array::new(self.weights.clone(), None)));
        Batch::new(columns, self.len())
    }

    /// The inverse of [`Self::to_weighted`].
    pub fn from_weighted(mut rows: Batch) -> Result<Self> {
        let last = rows.columns.pop();
        let weights = last.as_ref().and_then(|column| column.as_primitive_opt::<Int64Type>());
        let weights = weights.ok_or_else(|| Error::corrupt("changes without weights"))?;
        Ok(Self::new(rows, weights.values().clone()))
    }
}

impl Default for ChangeBatch {
    fn default() -> Self {
        Self::inserts(Batch::default())
    }
}
