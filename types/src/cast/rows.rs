//! Runs a conversion that may fail over the rows of a column. NULL stays NULL, and a row that fails
//! goes to [`Failures`]. The source's null mask is shared unless a row fails.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanBufferBuilder, PrimitiveArray, StringArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::ArrowPrimitiveType;

use crate::builder::to_offset;
use crate::{Error, Failures, Result};

pub(crate) fn to_primitives<T: ArrowPrimitiveType>(
    source: &dyn Array,
    failures: &mut Failures,
    mut convert: impl FnMut(usize) -> Result<T::Native>,
) -> Result<PrimitiveArray<T>> {
    let mut validity = Validity::of(source);
    let mut values = vec![T::Native::default(); source.len()];
    for (row, slot) in values.iter_mut().enumerate() {
        if validity.has_value(row) {
            match convert(row) {
                Ok(value) => *slot = value,
                Err(error) => validity.fail(row, error, failures)?,
            }
        }
    }
    Ok(PrimitiveArray::try_new(values.into(), validity.finish())?)
}

/// `convert` appends the bytes of a row.
pub(crate) fn to_bytes(
    source: &dyn Array,
    failures: &mut Failures,
    mut convert: impl FnMut(usize, &mut Vec<u8>) -> Result<()>,
) -> Result<BinaryArray> {
    let mut validity = Validity::of(source);
    let len = source.len();
    let mut bytes = Vec::with_capacity(8 * len);
    let mut offsets = Vec::with_capacity(len + 1);
    offsets.push(0);
    for row in 0..len {
        let start = bytes.len();
        if validity.has_value(row)
            && let Err(error) = convert(row, &mut bytes)
        {
            bytes.truncate(start);
            validity.fail(row, error, failures)?;
        }
        offsets.push(to_offset(bytes.len())?);
    }
    Ok(BinaryArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), validity.finish())?)
}

/// `convert` appends the UTF-8 of a row.
pub(crate) fn to_strings(
    source: &dyn Array,
    failures: &mut Failures,
    convert: impl FnMut(usize, &mut Vec<u8>) -> Result<()>,
) -> Result<ArrayRef> {
    Ok(Arc::new(StringArray::try_from_binary(to_bytes(source, failures, convert)?)?))
}

struct Validity<'a> {
    len: usize,
    source: Option<&'a NullBuffer>,
    succeeded: Option<BooleanBufferBuilder>,
}

impl<'a> Validity<'a> {
    fn of(source: &'a dyn Array) -> Self {
        Self { len: source.len(), source: source.nulls(), succeeded: None }
    }

    #[inline]
    fn has_value(&self, row: usize) -> bool {
        self.source.is_none_or(|nulls| nulls.is_valid(row))
    }

    #[cold]
    fn fail(&mut self, row: usize, error: Error, failures: &mut Failures) -> Result<()> {
        failures.fail(row, error)?;
        let succeeded = self.succeeded.get_or_insert_with(|| {
            let mut all = BooleanBufferBuilder::new(self.len);
            all.append_n(self.len, true);
            all
        });
        succeeded.set_bit(row, false);
        Ok(())
    }

    fn finish(self) -> Option<NullBuffer> {
        let succeeded = self.succeeded.map(|mut bits| NullBuffer::new(bits.finish()));
        NullBuffer::union(self.source, succeeded.as_ref())
    }
}
