//! The value of an expression over some rows: a column, or one constant that stands for every row.

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use frazil_types::Result;

use crate::value::Input;

#[derive(Clone)]
pub(crate) struct Operand {
    /// Of one row, if `constant`.
    pub array: ArrayRef,
    pub constant: bool,
}

impl Operand {
    pub fn column(array: ArrayRef) -> Self {
        Self { array, constant: false }
    }

    pub fn constant(array: ArrayRef) -> Self {
        Self { array, constant: true }
    }

    /// Where in the array a row's value is.
    pub fn index(&self, row: usize) -> usize {
        if self.constant { 0 } else { row }
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.array.is_null(self.index(row))
    }

    /// Which of `rows` rows are not NULL.
    pub fn valid_rows(&self, rows: usize) -> BooleanBuffer {
        match self.array.nulls() {
            Some(nulls) => self.spread(nulls.inner().clone(), rows),
            None => BooleanBuffer::new_set(rows),
        }
    }

    /// Turns a bit for each entry of the array into a bit for each row.
    pub fn spread(&self, bits: BooleanBuffer, rows: usize) -> BooleanBuffer {
        match self.constant {
            false => bits,
            true if bits.value(0) => BooleanBuffer::new_set(rows),
            true => BooleanBuffer::new_unset(rows),
        }
    }

    pub fn into_column(self, rows: usize) -> Result<ArrayRef> {
        if !self.constant || rows == 1 {
            return Ok(self.array);
        }
        Ok(take(&self.array, &UInt32Array::from_value(0, rows), None)?)
    }
}

impl arrow::array::Datum for Operand {
    fn get(&self) -> (&dyn Array, bool) {
        (self.array.as_ref(), self.constant)
    }
}

/// Reads an operand's rows as Rust values. A constant is decoded, or compiled, only once.
pub(crate) struct Reader<'a, T: Input> {
    column: T::Column<'a>,
    constant: Option<Result<T::Value<'a>>>,
}

impl<'a, T: Input> Reader<'a, T> {
    pub fn new(operand: &'a Operand) -> Result<Self> {
        let column = T::column(operand.array.as_ref())?;
        let constant = (operand.constant && !operand.is_null(0)).then(|| T::read(column, 0));
        Ok(Self { column, constant })
    }

    /// The value of a row that is not NULL.
    #[inline]
    pub fn get(&self, row: usize) -> Result<T::Value<'a>> {
        match &self.constant {
            Some(value) => value.clone(),
            None => T::read(self.column, row),
        }
    }
}
