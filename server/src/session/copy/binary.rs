//! The binary format of `COPY`. All numbers are big-endian.
//!
//! Header: the signature, flags (`u32`), and an extension (a `u32` length and its bytes).
//! Row: the number of fields (`i16`), then for each its length (`i32`, -1 for NULL) and its bytes.
//! Trailer: -1 as the number of fields.

use bytes::Buf;
use frazil_types::{Datum, Result};

use super::chunk::{Cell, Chunks};
use super::{Destination, bad_format};

pub const SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";

pub struct BinaryReader {
    into: Destination,
    /// Of the next row, from 1. 0 until the header has been read.
    line: u64,
    has_ended: bool,
    row: Vec<Cell>,
}

impl BinaryReader {
    pub fn new(into: Destination) -> Self {
        Self { into, line: 0, has_ended: false, row: Vec::new() }
    }

    pub fn line(&self) -> u64 {
        self.line
    }

    /// Takes the whole rows at the start of `input`, and gives their length.
    pub fn read(&mut self, input: &[u8], at_end: bool, rows: &mut Chunks) -> Result<usize> {
        let mut rest = input;
        if self.line == 0 {
            match after_header(rest)? {
                Some(body) => (rest, self.line) = (body, 1),
                None if at_end => return Err(bad_format("COPY file signature not recognized")),
                None => return Ok(0),
            }
        }
        while !rest.is_empty() {
            if self.has_ended {
                let error = bad_format("received copy data after EOF marker");
                return Err(error.with_context(self.into.line(self.line)));
            }
            let Some(length) = self.measure_row(rest, at_end)? else { break };
            let row;
            (row, rest) = rest.split_at(length);
            if !self.has_ended {
                self.decode_row(row)?;
                rows.push(&self.row, self.line, length)?;
                self.line += 1;
            }
        }
        Ok(input.len() - rest.len())
    }

    /// The length of the next row or of the trailer, if all of it is there.
    fn measure_row(&mut self, input: &[u8], at_end: bool) -> Result<Option<usize>> {
        let (mut rest, expected) = (input, self.into.columns.len());
        let cut_short = |context: String| match at_end {
            true => Err(bad_format("unexpected EOF in COPY data").with_context(context)),
            false => Ok(None),
        };
        let count = match rest.try_get_i16() {
            Ok(count) => count,
            Err(_) => return cut_short(self.into.line(self.line)),
        };
        if count == -1 {
            self.has_ended = true;
            return Ok(Some(2));
        }
        if usize::try_from(count) != Ok(expected) {
            let error = bad_format(format!("row field count is {count}, expected {expected}"));
            return Err(error.with_context(self.into.line(self.line)));
        }
        for at in 0..expected {
            let length = match rest.try_get_i32() {
                Ok(..-1) => {
                    return Err(bad_format("invalid field size").with_context(self.cell(at)));
                }
                Ok(length) => usize::try_from(length).unwrap_or(0),
                Err(_) => usize::MAX,
            };
            let Some(after) = rest.get(length..) else { return cut_short(self.cell(at)) };
            rest = after;
        }
        Ok(Some(input.len() - rest.len()))
    }

    /// `row` has been measured.
    fn decode_row(&mut self, mut row: &[u8]) -> Result<()> {
        row.advance(2);
        self.row.clear();
        for (at, column) in self.into.columns.iter().enumerate() {
            let value = match usize::try_from(row.get_i32()) {
                Ok(length) => {
                    let bytes;
                    (bytes, row) = row.split_at(length);
                    Datum::from_binary(bytes, &column.ty)
                }
                Err(_) => Ok(Datum::Null),
            };
            self.row.push(Some(value.map_err(|error| error.with_context(self.cell(at)))?));
        }
        Ok(())
    }

    fn cell(&self, at: usize) -> String {
        format!("{}, column {}", self.into.line(self.line), self.into.columns[at].name)
    }
}

/// `None` if not all of the header is there.
fn after_header(input: &[u8]) -> Result<Option<&[u8]>> {
    let Some((signature, mut rest)) = input.split_at_checked(SIGNATURE.len()) else {
        return Ok(None);
    };
    if signature != SIGNATURE {
        return Err(bad_format("COPY file signature not recognized"));
    }
    let (Ok(flags), Ok(extension)) = (rest.try_get_u32(), rest.try_get_u32()) else {
        return Ok(None);
    };
    // A reader may ignore only the lower half of the flags.
    if flags >> 16 != 0 {
        return Err(bad_format("unrecognized critical flags in COPY file header"));
    }
    Ok(rest.get(extension as usize..))
}
