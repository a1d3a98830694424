//! How the rows of a table or view lie in a state table, and how they are read and changed.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use frazil_types::{BATCH_ROWS, Batch, ChangeBatch, Error, Result, SqlType};

use crate::{
    ByteRows, KeyRange, RowDecoder, RunBuilder, StateId, StateView, Visit, decode_chunk,
    encode_keys, encode_rows,
};

/// A page ends at this size, if that comes before `BATCH_ROWS`.
const PAGE_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Layout {
    /// The key of these columns, to the row.
    Keyed(Vec<usize>),
    /// As `Keyed`, on one `bigint` column that counts up. Its bits 16 to 23 are the vnode, so that
    /// inserts are sequential, and a small table reads back in the order written.
    Numbered(usize),
    /// The row itself, to how many copies there are: a little-endian `i64` above zero.
    Multiset,
    /// A [`crate::Log`].
    Log,
}

#[derive(Clone, Debug)]
pub struct StoredRelation {
    pub state: StateId,
    pub types: Arc<[SqlType]>,
    pub layout: Layout,
}

/// Some of a relation's rows, each weighted by its number of copies.
pub struct Page {
    pub rows: ChangeBatch,
    /// The key at which the next page starts, if there is one.
    pub next: Option<Vec<u8>>,
}

impl StoredRelation {
    /// The columns that identify a row, if some do.
    pub fn key_columns(&self) -> Option<&[usize]> {
        match &self.layout {
            Layout::Keyed(columns) => Some(columns),
            Layout::Numbered(column) => Some(std::slice::from_ref(column)),
            Layout::Multiset | Layout::Log => None,
        }
    }

    /// Where each of these rows is, or would be, stored.
    pub fn locate_rows(&self, rows: &Batch) -> Result<ByteRows> {
        match self.key_columns() {
            Some(columns) => self.locate_keys(&rows.project(columns)),
            None if self.layout == Layout::Multiset => Ok(self.hashed(&encode_rows(rows)?)),
            None => Err(Error::internal("a row of a log has no key")),
        }
    }

    /// Where the rows with these values of the key columns are, or would be, stored.
    pub fn locate_keys(&self, values: &Batch) -> Result<ByteRows> {
        let columns = self.key_columns().ok_or_else(|| Error::internal("no key to look up"))?;
        let types: Vec<_> = columns.iter().map(|&column| self.types[column].clone()).collect();
        let keys = encode_keys(values, &types)?;
        if !matches!(self.layout, Layout::Numbered(_)) {
            return Ok(self.hashed(&keys));
        }
        let numbers = values.column(0).as_primitive::<Int64Type>().values();
        let mut located = ByteRows::default();
        for (key, number) in keys.iter().zip(numbers) {
            located.push(&[&self.state.prefix((number >> 16) as u8), key]);
        }
        Ok(located)
    }

    fn hashed(&self, keys: &ByteRows) -> ByteRows {
        let mut located = ByteRows::default();
        keys.iter().for_each(|key| located.push(&[&self.state.prefix_for(key), key]));
        located
    }

    /// Writes changes in which no row appears twice. A log has its own writer.
    pub fn apply(
        &self,
        changes: &ChangeBatch,
        before: &StateView,
        run: &mut RunBuilder,
    ) -> Result<()> {
        let keys = self.locate_rows(changes.rows())?;
        let weighted_keys = || keys.iter().zip(changes.weights());
        if self.layout == Layout::Multiset {
            for (key, &weight) in weighted_keys() {
                let stored = before.get(key)?.map_or(Ok(0), |count| decode_count(&count))?;
                let count = add_copies(stored, weight)?;
                run.write(&[key], (count > 0).then_some(&count.to_le_bytes()[..]));
            }
            return Ok(());
        }
        if changes.weights().iter().any(|weight| !matches!(weight, 1 | -1)) {
            return Err(Error::internal("several rows share a unique key"));
        }
        // An update has both a delete and an insert for its key, and the insert must win.
        weighted_keys().filter(|(_, weight)| **weight < 0).for_each(|(key, _)| run.delete(&[key]));
        for ((key, &weight), row) in weighted_keys().zip(encode_rows(changes.rows())?.iter()) {
            if weight > 0 {
                run.put(&[key], row);
            }
        }
        Ok(())
    }

    /// Reads about a batch of rows from the start of `range`, a part of this state table.
    pub fn read_page(&self, state: &StateView, range: &KeyRange) -> Result<Page> {
        let mut decoder = RowDecoder::new(&self.types)?;
        let (mut weights, mut chunks) = (Vec::new(), Vec::new());
        let (mut rows, mut bytes, mut next) = (0, 0, None);
        state.scan(range, |key, value| {
            if rows >= BATCH_ROWS || bytes >= PAGE_BYTES {
                next = Some(key.to_vec());
                return Ok(Visit::Stop);
            }
            bytes += key.len() + value.len();
            let (row, copies) = match self.layout {
                Layout::Keyed(_) | Layout::Numbered(_) => (value, 1),
                Layout::Multiset => (&key[StateId::PREFIX_BYTES..], decode_count(value)?),
                Layout::Log => {
                    let chunk = decode_chunk(value)?;
                    rows += chunk.len();
                    chunks.push(chunk.to_weighted());
                    return Ok(Visit::Next);
                }
            };
            rows += 1;
            weights.push(copies);
            decoder.push(row).map(|()| Visit::Next)
        })?;
        let rows = if chunks.is_empty() {
            ChangeBatch::new(decoder.finish()?, weights)
        } else {
            ChangeBatch::from_weighted(Batch::concat(&chunks)?)?
        };
        Ok(Page { rows, next })
    }
}

/// Reads the little-endian `i64` at the start of a value.
pub fn decode_count(value: &[u8]) -> Result<i64> {
    let count = value.first_chunk().ok_or_else(|| Error::corrupt("a count is cut short"))?;
    Ok(i64::from_le_bytes(*count))
}

/// The number of copies of something after an epoch's whole change to it.
pub fn add_copies(stored: i64, change: i64) -> Result<i64> {
    let sum = stored.checked_add(change).filter(|sum| *sum >= 0);
    sum.ok_or_else(|| Error::internal(format!("{stored} copies of a row changed by {change}")))
}
