//! The rows of one side of a join that share a key, packed in one allocation.
//!
//! Each entry is `weight (i64) ++ length (u32) ++ row`, little-endian. Changes are appended, and
//! summed only when the bucket is next read or has doubled, so that changing one row of a large
//! bucket does not cost its size.

use foldhash::{HashMap, HashMapExt};
use frazil_types::{Error, Result};

use crate::operators::too_many_rows;

const HEADER_BYTES: usize = 12;

#[derive(Clone, Default)]
pub struct Bucket {
    bytes: Vec<u8>,
    /// Whether some entries may cancel others.
    has_retractions: bool,
    /// The size just after it was last summed.
    summed_bytes: usize,
}

impl Bucket {
    pub fn push(&mut self, row: &[u8], weight: i64) {
        self.bytes.extend_from_slice(&weight.to_le_bytes());
        self.bytes.extend_from_slice(&(row.len() as u32).to_le_bytes());
        self.bytes.extend_from_slice(row);
        self.has_retractions |= weight < 0;
    }

    /// Adds entries that hold only inserts, as from [`Self::as_bytes`].
    pub fn extend_from_bytes(&mut self, entries: &[u8]) {
        self.bytes.extend_from_slice(entries);
    }

    pub fn append(&mut self, changes: &Self) -> Result<()> {
        self.bytes.extend_from_slice(&changes.bytes);
        self.has_retractions |= changes.has_retractions;
        if self.has_retractions && self.bytes.len() > 2 * self.summed_bytes {
            self.sum()?;
        }
        Ok(())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn memory_size(&self) -> usize {
        // A vector that grows by doubling is a third empty on average.
        self.bytes.len() * 3 / 2 + size_of::<Self>()
    }

    pub fn has_retractions(&self) -> bool {
        self.has_retractions
    }

    /// The row and weight of the entry at `offset`, and the offset of the next.
    pub fn entry(&self, offset: usize) -> Result<(&[u8], i64, usize)> {
        let parse = || {
            let (weight, rest) = self.bytes.get(offset..)?.split_first_chunk()?;
            let (length, rest) = rest.split_first_chunk()?;
            let row = rest.get(..u32::from_le_bytes(*length) as usize)?;
            Some((row, i64::from_le_bytes(*weight), offset + HEADER_BYTES + row.len()))
        };
        parse().ok_or_else(|| Error::corrupt("a join's rows are cut short"))
    }

    pub fn for_each(&self, mut visit: impl FnMut(&[u8], i64) -> Result<()>) -> Result<()> {
        let mut offset = 0;
        while offset < self.bytes.len() {
            let (row, weight, next) = self.entry(offset)?;
            visit(row, weight)?;
            offset = next;
        }
        Ok(())
    }

    /// Leaves each row at most once, with a weight other than zero.
    pub fn sum(&mut self) -> Result<()> {
        if self.is_empty() || self.entry(0)?.2 == self.bytes.len() {
            return Ok(());
        }
        let (mut weights, mut offset) = (HashMap::<&[u8], i64>::new(), 0);
        while offset < self.bytes.len() {
            let (row, weight, next) = self.entry(offset)?;
            let sum = weights.entry(row).or_default();
            *sum = sum.checked_add(weight).ok_or_else(too_many_rows)?;
            offset = next;
        }
        let mut summed = Self::default();
        weights
            .into_iter()
            .filter(|(_, weight)| *weight != 0)
            .for_each(|(row, weight)| summed.push(row, weight));
        summed.summed_bytes = summed.bytes.len();
        *self = summed;
        Ok(())
    }
}
