//! Many short byte strings in one allocation: the encoded keys or rows of a batch.

#[derive(Clone, Debug)]
pub struct ByteRows {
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

    /// Appends the concatenation of `parts` as one string.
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

    pub fn finish(self) -> ByteRows {
        ByteRows { bytes: self.bytes, offsets: self.cursors }
    }
}
