//! Rows as bytes, exactly: 1.0 and 1.00 differ, and equal bytes mean the same row.
//!
//! Each column is `00` for NULL, or `01` and then the value as Arrow holds it. One of varying size
//! has its length first, as a little-endian `u32`. A row's end is known from its types, so rows can
//! be joined end to end.

use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, BinaryArray, BooleanArray, Int64Array, NullBufferBuilder, StringArray,
    make_array,
};
use arrow::buffer::{Buffer, MutableBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use frazil_types::{Batch, Datum, Error, Result, SqlType};

use crate::byte_rows::{ByteRows, ColumnwiseWriter};
use crate::cells::{self, Cells};

const LENGTH_BYTES: usize = size_of::<u32>();

pub fn encode_rows(rows: &Batch) -> Result<ByteRows> {
    let columns: Vec<Cells> =
        rows.columns().iter().map(|c| Cells::new(c)).collect::<Result<_>>()?;
    let mut lengths = vec![columns.len(); rows.len()];
    columns.iter().for_each(|cells| cells.add_sizes(&mut lengths, LENGTH_BYTES));

    let length_of = |value: &[u8]| (value.len() as u32).to_le_bytes();
    let mut encoded = ColumnwiseWriter::new(&lengths);
    for cells in &columns {
        if let Some(values) = cells.dense::<8>() {
            encoded.write_fixed(values);
        } else if let Some(values) = cells.dense::<4>() {
            encoded.write_fixed(values);
        } else if let Some(values) = cells.dense::<16>() {
            encoded.write_fixed(values);
        } else if let Some(strings) = cells.strings() {
            encoded.write_framed(strings.map(|string| (length_of(string), string, [])));
        } else {
            for row in 0..rows.len() {
                let value = cells.get(row);
                encoded.write(row, &[u8::from(value.is_some())]);
                let Some(value) = value else { continue };
                if !cells.is_fixed_width() {
                    encoded.write(row, &length_of(value));
                }
                encoded.write(row, value);
            }
        }
    }
    Ok(encoded.finish())
}

/// Gathers encoded rows into a batch.
pub struct RowDecoder {
    columns: Vec<ColumnDecoder>,
    fitting: Option<Fitting>,
    rows: usize,
    bytes: usize,
}

/// How to read rows that were written with fewer columns, or with more.
struct Fitting {
    /// For each column, its encoded value in a row that ends before it.
    fillers: Vec<Vec<u8>>,
    /// Whether every row ends with a `bigint` id, however many columns come before that.
    ends_with_id: bool,
}

impl RowDecoder {
    pub fn new(types: &[SqlType]) -> Result<Self> {
        let columns = types.iter().map(|ty| ColumnDecoder::new(ty.arrow_type()));
        Ok(Self { columns: columns.collect::<Result<_>>()?, fitting: None, rows: 0, bytes: 0 })
    }

    /// For rows that may have gained columns at their end: one that a row lacks is NULL unless
    /// `backfills` has its value, and one that `types` lacks is passed over.
    pub fn fitting(
        types: &[SqlType],
        backfills: &[(usize, Datum)],
        ends_with_id: bool,
    ) -> Result<Self> {
        let mut fillers = vec![Vec::new(); types.len() - usize::from(ends_with_id)];
        for (column, value) in backfills {
            let value = Batch::new(vec![value.to_array(&types[*column], 1)?], 1);
            fillers[*column] = encode_rows(&value)?.get(0).to_vec();
        }
        Ok(Self { fitting: Some(Fitting { fillers, ends_with_id }), ..Self::new(types)? })
    }

    pub fn push(&mut self, row: &[u8]) -> Result<()> {
        self.rows += 1;
        self.bytes += row.len();
        match self.push_columns(row) {
            Some([]) => Ok(()),
            Some(_) => Err(Error::corrupt("a row is too long")),
            None => Err(Error::corrupt("a row is cut short")),
        }
    }

    /// Gives what is left over.
    fn push_columns<'a>(&mut self, mut row: &'a [u8]) -> Option<&'a [u8]> {
        let Some(Fitting { fillers, ends_with_id }) = &self.fitting else {
            return self.columns.iter_mut().try_fold(row, |row, column| column.push(row));
        };
        if *ends_with_id {
            let id = row.split_off(row.len().checked_sub(1 + size_of::<i64>())?..)?;
            self.columns.last_mut()?.push(id)?;
        }
        for (column, filler) in self.columns.iter_mut().zip(fillers) {
            if row.is_empty() {
                column.push(if filler.is_empty() { &[0] } else { filler })?;
            } else {
                row = column.push(row)?;
            }
        }
        Some(&[])
    }

    /// The size of the rows pushed so far.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn finish(self) -> Result<Batch> {
        let columns = self.columns.into_iter().map(ColumnDecoder::finish);
        Ok(Batch::new(columns.collect::<Result<_>>()?, self.rows))
    }
}

struct ColumnDecoder {
    ty: DataType,
    nulls: NullBufferBuilder,
    values: Values,
}

enum Values {
    /// Of 8 bytes each. With that known, the commonest case needs no call.
    Words(Vec<i64>),
    Fixed {
        width: usize,
        bytes: MutableBuffer,
    },
    Variable {
        offsets: Vec<i32>,
        bytes: Vec<u8>,
    },
}

impl ColumnDecoder {
    fn new(ty: DataType) -> Result<Self> {
        let values = match cells::width(&ty)? {
            Some(8) => Values::Words(Vec::new()),
            Some(width) => Values::Fixed { width, bytes: MutableBuffer::new(0) },
            None => Values::Variable { offsets: vec![0], bytes: Vec::new() },
        };
        Ok(Self { ty, nulls: NullBufferBuilder::new(0), values })
    }

    /// Takes one value from the front of `row`, and returns the rest.
    #[inline]
    fn push<'a>(&mut self, row: &'a [u8]) -> Option<&'a [u8]> {
        let (&marker, mut rest) = row.split_first()?;
        let is_present = marker != 0;
        self.nulls.append(is_present);
        match &mut self.values {
            Values::Words(words) if is_present => {
                words.push(i64::from_ne_bytes(*rest.split_off(..8)?.first_chunk()?))
            }
            Values::Words(words) => words.push(0),
            Values::Fixed { width, bytes } if is_present => {
                bytes.extend_from_slice(rest.split_off(..*width)?)
            }
            Values::Fixed { width, bytes } => bytes.extend_zeros(*width),
            Values::Variable { offsets, bytes } => {
                if is_present {
                    let length =
                        u32::from_le_bytes(*rest.split_off(..LENGTH_BYTES)?.first_chunk()?);
                    bytes.extend_from_slice(rest.split_off(..length as usize)?);
                }
                offsets.push(bytes.len() as i32);
            }
        }
        Some(rest)
    }

    fn finish(mut self) -> Result<ArrayRef> {
        let (len, nulls) = (self.nulls.len(), self.nulls.finish());
        let buffer = match (self.values, &self.ty) {
            (Values::Variable { bytes, .. }, _) if i32::try_from(bytes.len()).is_err() => {
                return Err(ArrowError::OffsetOverflowError(bytes.len()).into());
            }
            (Values::Variable { offsets, bytes }, ty) => {
                let bytes =
                    BinaryArray::new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls);
                return Ok(match ty {
                    DataType::Utf8 => {
                        Arc::new(StringArray::try_from_binary(bytes).map_err(Error::corrupt)?)
                    }
                    _ => Arc::new(bytes),
                });
            }
            (Values::Words(words), DataType::Int64) => {
                return Ok(Arc::new(Int64Array::new(words.into(), nulls)));
            }
            (Values::Fixed { bytes, .. }, DataType::Boolean) => {
                let values = bytes.iter().map(|&byte| byte != 0).collect();
                return Ok(Arc::new(BooleanArray::new(values, nulls)));
            }
            (Values::Words(words), _) => Buffer::from_vec(words),
            (Values::Fixed { bytes, .. }, _) => bytes.into(),
        };
        let data = ArrayData::builder(self.ty).len(len).nulls(nulls).add_buffer(buffer);
        Ok(make_array(data.build().map_err(Error::corrupt)?))
    }
}

#[cfg(test)]
mod tests {
    use frazil_types::{Datum, Interval, Numeric};

    use super::*;

    const TYPES: [SqlType; 5] =
        [SqlType::Bool, SqlType::Int2, SqlType::Text, SqlType::NUMERIC, SqlType::Interval];

    fn sample() -> Batch {
        let row = |n: i16| {
            vec![
                Datum::Bool(n % 2 == 0),
                Datum::Int2(n),
                Datum::Text("é".repeat(n as usize)),
                Datum::Numeric(Numeric::from_decimal(n.into(), 2)),
                Datum::Interval(Interval { months: 1, days: -2, micros: n.into() }),
            ]
        };
        Batch::from_rows(&TYPES, [row(3), row(1), vec![Datum::Null; 5], row(0)]).unwrap()
    }

    #[test]
    fn a_slice_of_a_batch_comes_back_the_same() {
        let rows = sample().slice(1, 3);
        let mut decoder = RowDecoder::new(&TYPES).unwrap();
        encode_rows(&rows).unwrap().iter().for_each(|row| decoder.push(row).unwrap());
        assert_eq!(decoder.finish().unwrap().columns(), rows.columns());
    }

    #[test]
    fn the_stored_format_holds() {
        let rows = encode_rows(&sample().project(&[0, 1, 2])).unwrap();
        assert_eq!(rows.get(1), [1, 0, 1, 1, 0, 1, 2, 0, 0, 0, 0xc3, 0xa9]);
        assert_eq!(rows.get(2), [0, 0, 0]);
    }

    #[test]
    fn a_damaged_row_is_an_error() {
        let rows = encode_rows(&sample()).unwrap();
        for length in 0..rows.get(0).len() {
            assert!(RowDecoder::new(&TYPES).unwrap().push(&rows.get(0)[..length]).is_err());
        }
    }
}
