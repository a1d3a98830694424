//! Drops the streamed rows whose integer keys no held row has, at one bit for each.
//!
//! When a filtered dimension meets a table of facts, most rows are such, and a bit is found many times
//! sooner than a place in a hash table.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, Int64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, max, min};
use arrow::datatypes::{DataType, Int64Type};
use frazil_planner::query::{MatchKind, QueryJoin};
use frazil_types::{Batch, Result};

use super::LEFT;
use crate::query::Rows;
use crate::query::execution::map_batches;

const MOST_BYTES: usize = 8 << 20;
/// For so many rows, the bits take no longer to clear than the hash table to fill.
const MOST_BITS_A_ROW: u64 = 4096;
/// After a batch that it has hardly thinned, it lets this many pass untested.
const BATCHES_AT_REST: usize = 16;

pub(super) struct Sieve(Vec<Mesh>);

/// For one column of the key, a bit for each value from the lowest on.
struct Mesh {
    streamed_column: usize,
    lowest: i64,
    is_held: BooleanBuffer,
}

impl Sieve {
    /// `None` if no key suits in `bytes`, or if the join shows streamed rows that have no match.
    pub fn new(
        join: &QueryJoin,
        held: usize,
        rows: &Batch,
        bytes: usize,
    ) -> Result<Option<Arc<Self>>> {
        let most_bits = 8 * MOST_BYTES.min(bytes / join.keys.len().max(1)) as u64;
        let shows_unmatched = match join.kind {
            MatchKind::Inner | MatchKind::Semi => false,
            MatchKind::Full => true,
            MatchKind::Right => held == LEFT,
            MatchKind::Left | MatchKind::Anti | MatchKind::Exists => held != LEFT,
        };
        let mut meshes = Vec::new();
        for &(left, right) in join.keys.iter().filter(|_| !shows_unmatched) {
            let (own, streamed_column) = if held == LEFT { (left, right) } else { (right, left) };
            let keys = rows.column(own);
            if matches!(keys.data_type(), DataType::Int32 | DataType::Int64)
                && !(join.nulls_match && keys.null_count() > 0)
            {
                meshes.extend(Mesh::new(&widened(keys)?, streamed_column, most_bits));
            }
        }
        Ok((!meshes.is_empty()).then(|| Arc::new(Self(meshes))))
    }

    pub fn sift(self: Arc<Self>, rows: Rows) -> Rows {
        let mut resting = 0;
        map_batches(rows, move |batch| {
            if resting > 0 || batch.is_empty() {
                resting -= usize::from(resting > 0);
                return Ok(batch);
            }
            let mut passes = BooleanBuffer::new_set(batch.len());
            for mesh in &self.0 {
                passes &= &mesh.passes(&widened(batch.column(mesh.streamed_column))?);
            }
            if passes.count_set_bits() > batch.len() / 4 * 3 {
                resting = BATCHES_AT_REST;
                return Ok(batch);
            }
            batch.filter(&BooleanArray::new(passes, None))
        })
    }
}

impl Mesh {
    fn new(keys: &Int64Array, streamed_column: usize, most_bits: u64) -> Option<Self> {
        let (lowest, highest) = min(keys).zip(max(keys))?;
        let last = highest.abs_diff(lowest);
        if last >= most_bits.min(MOST_BITS_A_ROW * keys.len() as u64) {
            return None;
        }
        let mut is_held = BooleanBufferBuilder::new(0);
        is_held.append_n(last as usize + 1, false);
        keys.iter().flatten().for_each(|key| is_held.set_bit(key.abs_diff(lowest) as usize, true));
        Some(Self { streamed_column, lowest, is_held: is_held.finish() })
    }

    /// A NULL may pass, and the join then drops it.
    fn passes(&self, keys: &Int64Array) -> BooleanBuffer {
        let (keys, words) = (keys.values(), self.is_held.values());
        BooleanBuffer::collect_bool(keys.len(), |row| {
            let bit = keys[row].wrapping_sub(self.lowest) as usize;
            words.get(bit / 8).is_some_and(|word| word >> (bit % 8) & 1 == 1)
        })
    }
}

fn widened(keys: &ArrayRef) -> Result<Int64Array> {
    Ok(cast(keys, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}
