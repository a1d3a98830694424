//! Many short byte strings in one allocation: the encoded keys or rows of a batch.

use serde::{Deserialize, Serialize};

use crate::key_order;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ByteRows {
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    /// Where each string starts, then where the last one ends.
    offsets: Vec<usize>,
}

impl ByteRows {
    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        &self.bytes[self.offsets[index]..self.offsets[index + 1]]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.offsets.windows(2).map(|ends| &self.bytes[ends[0]..ends[1]])
    }

    pub fn memory_size(&self) -> usize {
        self.bytes.capacity() + self.offsets.capacity() * size_of::<usize>()
    }

    /// Their places, in the order of the strings.
    pub fn order(&self) -> Vec<u32> {
        key_order(self.len(), |place| self.get(place))
    }

    /// Appends the concatenation of `parts` as one string.
    #[inline]
    pub fn push(&mut self, parts: &[&[u8]]) {
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        self.offsets.push(self.bytes.len());
    }
}

impl Default for ByteRows {
    fn default() -> Self {
        Self { bytes: Vec::new(), offsets: vec![0] }
    }
}

/// What comes before a value that is not NULL, in keys and in rows.
pub(crate) const PRESENT: u8 = 1;

/// Fills rows of known lengths a column at a time, so that each loop deals with one type.
pub(crate) struct ColumnwiseWriter {
    bytes: Vec<u8>,
    /// 0, then the next free byte of each row. Once all are full, these are the offsets.
    cursors: Vec<usize>,
}

impl ColumnwiseWriter {
    pub fn new(lengths: &[usize]) -> Self {
        let mut cursors = Vec::with_capacity(lengths.len() + 1);
        let mut total = 0;
        cursors.push(0);
        for length in lengths {
            cursors.push(total);
            total += length;
        }
        Self { bytes: vec![0; total], cursors }
    }

    #[inline]
    pub fn write(&mut self, row: usize, bytes: &[u8]) {
        let cursor = &mut self.cursors[row + 1];
        self.bytes[*cursor..*cursor + bytes.len()].copy_from_slice(bytes);
        *cursor += bytes.len();
    }

    /// Writes the marker of a value that is there, and then that value, to every row.
    #[inline]
    pub fn write_fixed<const N: usize>(&mut self, values: impl Iterator<Item = [u8; N]>) {
        for (cursor, value) in self.cursors[1..].iter_mut().zip(values) {
            let cell = &mut self.bytes[*cursor..][..1 + N];
            cell[0] = PRESENT;
            cell[1..].copy_from_slice(&value);
            *cursor += 1 + N;
        }
    }

    /// The same for strings, each between some bytes of its own.
    #[inline]
    pub fn write_framed<'a, const BEFORE: usize, const AFTER: usize>(
        &mut self,
        values: impl Iterator<Item = ([u8; BEFORE], &'a [u8], [u8; AFTER])>,
    ) {
        for (cursor, (before, value, after)) in self.cursors[1..].iter_mut().zip(values) {
            let cell = &mut self.bytes[*cursor..][..1 + BEFORE + value.len() + AFTER];
            cell[0] = PRESENT;
            cell[1..][..BEFORE].copy_from_slice(&before);
            cell[1 + BEFORE..][..value.len()].copy_from_slice(value);
            cell[1 + BEFORE + value.len()..].copy_from_slice(&after);
            *cursor += cell.len();
        }
    }

    pub fn finish(self) -> ByteRows {
        ByteRows { bytes: self.bytes, offsets: self.cursors }
    }
}
