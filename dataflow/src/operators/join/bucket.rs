//! Some rows of one side of a join that share a key, packed in one allocation.
//!
//! Each entry is `weight (i64) ++ length (u32) ++ bytes`, little-endian. Changes are appended, and
//! summed only when the bucket is next read or has doubled, so that changing one row of a large
//! bucket does not cost its size.
//!
//! The bytes are a row, or else *labelled*: `first ++ second ++ row`, then the lengths of the two
//! labels as little-endian `u32`s. Labels let entries be sorted and searched without decoding them.

use frazil_storage::head_of;
use frazil_types::{Error, Result};

use crate::operators::too_many_rows;

const HEADER_BYTES: usize = 12;

#[derive(Clone, Default)]
pub struct Bucket {
    bytes: Vec<u8>,
    len: usize,
    /// The sum of the weights.
    copies: i64,
    /// How many entries it had just after it was last summed.
    summed_len: usize,
    /// Whether some entries may cancel others.
    has_retractions: bool,
    is_labelled: bool,
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub bytes: &'a [u8],
    pub weight: i64,
    /// The offset of the next entry.
    pub end: usize,
}

impl Bucket {
    pub fn new(is_labelled: bool) -> Self {
        Self { is_labelled, ..Self::default() }
    }

    pub fn push(&mut self, bytes: &[u8], weight: i64) {
        self.push_parts(&[bytes], weight);
    }

    pub fn push_labelled(&mut self, first: &[u8], second: &[u8], row: &[u8], weight: i64) {
        let [a, b] = label_lengths(first, second);
        self.push_parts(&[first, second, row, &a, &b], weight);
    }

    #[inline]
    fn push_parts(&mut self, parts: &[&[u8]], weight: i64) {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        self.bytes.reserve(HEADER_BYTES + length);
        self.bytes.extend_from_slice(&weight.to_le_bytes());
        self.bytes.extend_from_slice(&(length as u32).to_le_bytes());
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        (self.len, self.copies) = (self.len + 1, self.copies.saturating_add(weight));
        self.has_retractions |= weight < 0;
    }

    /// Adds entries as from [`Self::chunks`].
    pub fn push_chunk(&mut self, chunk: &[u8]) -> Result<()> {
        let mut offset = 0;
        while offset < chunk.len() {
            let entry = parse(chunk, offset);
            let entry = entry.ok_or_else(|| Error::corrupt("a join's rows are cut short"))?;
            self.push(entry.bytes, entry.weight);
            offset = entry.end;
        }
        Ok(())
    }

    /// Its entries, in pieces of about `size` bytes.
    pub fn chunks(&self, size: usize) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || {
            let mut end = if rest.len() <= size { rest.len() } else { 0 };
            while let Some(entry) = parse(rest, end).filter(|_| end < size) {
                end = entry.end;
            }
            rest.split_off(..end).filter(|chunk| !chunk.is_empty())
        })
    }

    pub fn append(&mut self, changes: &Self) -> Result<()> {
        self.bytes.extend_from_slice(&changes.bytes);
        self.len += changes.len;
        self.copies = self.copies.saturating_add(changes.copies);
        self.has_retractions |= changes.has_retractions;
        if self.is_labelled || self.has_retractions && self.len > 2 * self.summed_len {
            self.sum()?;
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn copies(&self) -> i64 {
        self.copies
    }

    /// How many copies its negative entries take away.
    pub fn retracted(&self) -> i64 {
        let entries = self.entries().take_while(|_| self.has_retractions);
        entries.fold(0, |sum, entry| sum.saturating_sub(entry.weight.min(0)))
    }

    /// The offset after its last entry.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn memory_size(&self) -> usize {
        // A vector that grows by doubling is a third empty on average.
        self.bytes.len() * 3 / 2 + size_of::<Self>()
    }

    pub fn has_retractions(&self) -> bool {
        self.has_retractions
    }

    #[inline]
    pub fn entry(&self, offset: usize) -> Option<Entry<'_>> {
        parse(&self.bytes, offset)
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        std::iter::successors(self.entry(0), |entry| self.entry(entry.end))
    }

    /// The row in the bytes of one of its entries.
    #[inline]
    pub fn row<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        if self.is_labelled { labels(bytes)[2] } else { bytes }
    }

    #[must_use]
    pub fn filter(&self, keep: impl Fn(&Entry) -> bool) -> Self {
        let mut kept = Self::new(self.is_labelled);
        self.entries().filter(keep).for_each(|e| kept.push(e.bytes, e.weight));
        kept
    }

    /// Leaves the entries in order, each at most once and with a weight other than zero.
    pub fn sum(&mut self) -> Result<()> {
        if self.len <= 1 {
            return Ok(());
        }
        let mut entries = Vec::with_capacity(self.len);
        entries.extend(self.entries().map(|it| ((head_of(it.bytes), it.bytes), it.weight)));
        if entries.is_sorted_by(|a, b| a.0 < b.0) && entries.iter().all(|(_, weight)| *weight > 0) {
            (self.summed_len, self.has_retractions) = (self.len, false);
            return Ok(());
        }
        entries.sort_by_key(|&(bytes, _)| bytes);
        let mut summed = Self::new(self.is_labelled);
        summed.bytes.reserve(self.bytes.len());
        for same in entries.chunk_by(|a, b| a.0 == b.0) {
            let weight = same.iter().try_fold(0i64, |sum, (_, weight)| sum.checked_add(*weight));
            match weight.ok_or_else(too_many_rows)? {
                0 => {}
                weight => summed.push(same[0].0.1, weight),
            }
        }
        summed.summed_len = summed.len;
        *self = summed;
        Ok(())
    }
}

#[inline]
fn parse(entries: &[u8], offset: usize) -> Option<Entry<'_>> {
    let (weight, rest) = entries.get(offset..)?.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk()?;
    let bytes = rest.get(..u32::from_le_bytes(*length) as usize)?;
    Some(Entry {
        bytes,
        weight: i64::from_le_bytes(*weight),
        end: offset + HEADER_BYTES + bytes.len(),
    })
}

fn label_lengths(first: &[u8], second: &[u8]) -> [[u8; 4]; 2] {
    [first, second].map(|label| (label.len() as u32).to_le_bytes())
}

pub fn labelled(first: &[u8], second: &[u8], rest: &[u8]) -> Vec<u8> {
    let [a, b] = label_lengths(first, second);
    [first, second, rest, &a, &b].concat()
}

/// The two labels and the row. All are empty if the bytes are damaged, which decoding then reports.
#[inline]
pub fn labels(bytes: &[u8]) -> [&[u8]; 3] {
    let split = || {
        let (rest, second) = bytes.split_last_chunk()?;
        let (rest, first) = rest.split_last_chunk()?;
        let (first, rest) = rest.split_at_checked(u32::from_le_bytes(*first) as usize)?;
        let (second, row) = rest.split_at_checked(u32::from_le_bytes(*second) as usize)?;
        Some([first, second, row])
    };
    split().unwrap_or_default()
}

/// The entries of one key from `from` up to, and not including, `to`.
#[derive(Clone, PartialEq, Eq)]
pub struct Span {
    pub from: Vec<u8>,
    pub to: Vec<u8>,
}

/// Is above every entry, and above whatever follows the place in one: no key or row starts with it.
pub const END: &[u8] = &[u8::MAX];

impl Span {
    pub fn new(from: &[u8], to: &[u8]) -> Self {
        Self { from: from.to_vec(), to: to.to_vec() }
    }

    pub fn all() -> Self {
        Self::new(&[], END)
    }

    pub fn contains(&self, bytes: &[u8]) -> bool {
        *self.from <= *bytes && *bytes < *self.to
    }
}

/// Bytes between the entries at `place` and those at the next.
pub fn after(place: &[u8]) -> Vec<u8> {
    [place, END].concat()
}
