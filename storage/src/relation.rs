//! How the rows of a table or view lie in a state table, and how they are read and changed.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use frazil_types::{BATCH_ROWS, Batch, ChangeBatch, Datum, Error, Result, SqlType};
use serde::{Deserialize, Serialize};

use crate::{
    ByteRows, KeyRange, RowDecoder, RunBuilder, SortOrder, StateId, StateView, Visit, decode_chunk,
    encode_keys, encode_rows, encode_sort_keys,
};

/// A page ends at this size, if that comes before `BATCH_ROWS`.
const PAGE_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    /// An index: all in vnode 0, under the sort key of the first columns. Then the `key` of these
    /// columns, to the row; or with none the row itself, to its copies as in `Multiset` and its
    /// length, a little-endian `u32`.
    Sorted { order: Vec<SortOrder>, key: Option<Vec<usize>> },
}

/// A table gains columns at its end, and its rows are not rewritten. So a keyed row may have fewer
/// columns than `types`, or more if it was written since this was made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredRelation {
    pub state: StateId,
    pub types: Arc<[SqlType]>,
    pub layout: Layout,
    /// The value of a column in the rows that lack it, where that is not NULL.
    pub backfills: Vec<(usize, Datum)>,
}

/// Some of a relation's rows, each weighted by its number of copies.
pub struct Page {
    pub rows: ChangeBatch,
    /// The key at which the next page starts, if there is one.
    pub next: Option<Vec<u8>>,
}

impl StoredRelation {
    pub fn new(state: StateId, types: impl Into<Arc<[SqlType]>>, layout: Layout) -> Self {
        Self { state, types: types.into(), layout, backfills: Vec::new() }
    }

    /// For the stored form of its rows.
    pub fn decoder(&self) -> Result<RowDecoder> {
        match self.layout {
            Layout::Keyed(_) => RowDecoder::fitting(&self.types, &self.backfills, false),
            Layout::Numbered(_) => RowDecoder::fitting(&self.types, &self.backfills, true),
            _ => RowDecoder::new(&self.types),
        }
    }

    /// The columns whose values alone locate a row, if some do.
    pub fn key_columns(&self) -> Option<&[usize]> {
        match &self.layout {
            Layout::Keyed(columns) => Some(columns),
            Layout::Numbered(column) => Some(std::slice::from_ref(column)),
            Layout::Multiset | Layout::Log | Layout::Sorted { .. } => None,
        }
    }

    /// Where each of these rows is, or would be, stored.
    pub fn locate_rows(&self, rows: &Batch) -> Result<ByteRows> {
        match &self.layout {
            Layout::Keyed(columns) => self.locate_keys(&rows.project(columns)),
            Layout::Numbered(_) => self.locate_keys(&rows.project(&[rows.columns().len() - 1])),
            Layout::Multiset => Ok(self.hashed(&encode_rows(rows)?)),
            Layout::Log => Err(Error::internal("a row of a log has no key")),
            Layout::Sorted { order, key } => {
                let places = self.sorted_places(&rows.project(&Vec::from_iter(0..order.len())))?;
                let ties = match key {
                    Some(key) => encode_keys(&rows.project(key), &self.types_of(key))?,
                    None => encode_rows(rows)?,
                };
                let mut located = ByteRows::default();
                places.iter().zip(ties.iter()).for_each(|(place, tie)| located.push(&[place, tie]));
                Ok(located)
            }
        }
    }

    /// Where the rows of an index are that have each of these values of its first columns.
    pub fn ranges_with_prefix(&self, values: &Batch) -> Result<Vec<KeyRange>> {
        Ok(self.sorted_places(values)?.iter().map(KeyRange::with_prefix).collect())
    }

    fn sorted_places(&self, values: &Batch) -> Result<ByteRows> {
        let Layout::Sorted { order, .. } = &self.layout else {
            return Err(Error::internal("not an index"));
        };
        let width = values.columns().len();
        let keys = encode_sort_keys(values, &self.types[..width], &order[..width])?;
        let mut places = ByteRows::default();
        keys.iter().for_each(|key| places.push(&[&self.state.prefix(0), key]));
        Ok(places)
    }

    fn types_of(&self, columns: &[usize]) -> Vec<SqlType> {
        columns.iter().map(|&column| self.types[column].clone()).collect()
    }

    /// Where the rows with these values of the key columns are, or would be, stored.
    pub fn locate_keys(&self, values: &Batch) -> Result<ByteRows> {
        let columns = self.key_columns().ok_or_else(|| Error::internal("no key to look up"))?;
        let keys = encode_keys(values, &self.types_of(columns))?;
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
        if matches!(self.layout, Layout::Multiset | Layout::Sorted { key: None, .. }) {
            let is_sorted = self.layout != Layout::Multiset;
            let rows = is_sorted.then(|| encode_rows(changes.rows())).transpose()?;
            let (before, mut value) = (before.having(&keys)?, Vec::new());
            for (at, (key, &weight)) in weighted_keys().enumerate() {
                let stored = before.get(key)?.map_or(Ok(0), |count| decode_count(&count))?;
                let count = add_copies(stored, weight)?;
                value.clear();
                value.extend(count.to_le_bytes());
                value
                    .extend(rows.iter().flat_map(|rows| (rows.get(at).len() as u32).to_le_bytes()));
                run.write(&[key], (count > 0).then_some(&value));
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

    /// Writes changes to keyed rows in their order. A delete needs only the values of its key.
    pub fn overwrite(&self, changes: &ChangeBatch, run: &mut RunBuilder) -> Result<()> {
        let (keys, rows) = (self.locate_rows(changes.rows())?, encode_rows(changes.rows())?);
        for ((key, row), &weight) in keys.iter().zip(rows.iter()).zip(changes.weights()) {
            run.write(&[key], (weight > 0).then_some(row));
        }
        Ok(())
    }

    /// Reads about a batch of rows from the start of `range`, a part of this state table.
    pub fn read_page(&self, state: &StateView, range: &KeyRange) -> Result<Page> {
        self.read_rows(state, range, BATCH_ROWS, false)
    }

    /// Reads up to `most` entries from the start of `range`, or `backward` from its end. Then the
    /// page's `next` is the last key that is left.
    pub fn read_rows(
        &self,
        state: &StateView,
        range: &KeyRange,
        most: usize,
        backward: bool,
    ) -> Result<Page> {
        let mut decoder = self.decoder()?;
        let (mut weights, mut chunks) = (Vec::new(), Vec::new());
        let (mut rows, mut bytes, mut next) = (0, 0, None);
        let visit = |key: &[u8], value: &[u8]| {
            if rows >= most || bytes >= PAGE_BYTES {
                next = Some(key.to_vec());
                return Ok(Visit::Stop);
            }
            bytes += key.len() + value.len();
            let (row, copies) = match self.layout {
                Layout::Keyed(_) | Layout::Numbered(_) | Layout::Sorted { key: Some(_), .. } => {
                    (value, 1)
                }
                Layout::Sorted { key: None, .. } => (row_ending(key, value)?, decode_count(value)?),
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
        };
        if backward { state.scan_back(range, visit) } else { state.scan(range, visit) }?;
        let rows = if chunks.is_empty() {
            ChangeBatch::new(decoder.finish()?, weights)
        } else {
            ChangeBatch::from_weighted(Batch::concat(&chunks)?)?
        };
        Ok(Page { rows, next })
    }
}

/// The row that ends the key of an index's entry.
fn row_ending<'a>(key: &'a [u8], value: &[u8]) -> Result<&'a [u8]> {
    let length = value.last_chunk().map(|length| u32::from_le_bytes(*length) as usize);
    let start = length.and_then(|length| key.len().checked_sub(length));
    Ok(&key[start.ok_or_else(|| Error::corrupt("an index entry is cut short"))?..])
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
