//! Cuts a range of a file into lines. A line is copied only if it straddles two reads.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Take};
use std::ops::Range;

/// A longer line is rejected, and never held in memory as a whole.
pub const MAX_LINE_BYTES: usize = 16 << 20;

const READ_BYTES: usize = 256 << 10;

pub struct Lines {
    input: BufReader<Take<File>>,
    /// The length of the last line, if it was lent straight from `input`.
    lent: usize,
    joined: Vec<u8>,
}

pub struct Line<'a> {
    /// Without its line ending. Cut short if it is longer than [`MAX_LINE_BYTES`].
    pub content: &'a [u8],
    /// The bytes that it takes in the file.
    pub size: usize,
}

impl<'a> Line<'a> {
    fn new(bytes: &'a [u8], size: usize) -> Self {
        let bytes = bytes.strip_suffix(b"\n").unwrap_or(bytes);
        Self { content: bytes.strip_suffix(b"\r").unwrap_or(bytes), size }
    }
}

impl Lines {
    pub fn new(mut file: File, range: &Range<i64>) -> io::Result<Self> {
        let [start, end] = [range.start, range.end].map(|offset| offset.max(0).unsigned_abs());
        file.seek(SeekFrom::Start(start))?;
        let input = BufReader::with_capacity(READ_BYTES, file.take(end.saturating_sub(start)));
        Ok(Self { input, lent: 0, joined: Vec::new() })
    }

    /// The end of the range ends a line too.
    #[inline]
    pub fn next(&mut self) -> io::Result<Option<Line<'_>>> {
        self.input.consume(std::mem::take(&mut self.lent));
        match memchr::memchr(b'\n', self.input.fill_buf()?) {
            Some(newline) => {
                self.lent = newline + 1;
                Ok(Some(Line::new(&self.input.buffer()[..self.lent], self.lent)))
            }
            None => self.join(),
        }
    }

    fn join(&mut self) -> io::Result<Option<Line<'_>>> {
        self.joined.clear();
        // Enough to tell that a line is too long, whatever its ending.
        let limit = MAX_LINE_BYTES as u64 + 2;
        let mut size = self.input.by_ref().take(limit).read_until(b'\n', &mut self.joined)?;
        if size as u64 == limit && !self.joined.ends_with(b"\n") {
            size += self.input.skip_until(b'\n')?;
        }
        Ok((size > 0).then(|| Line::new(&self.joined, size)))
    }
}
