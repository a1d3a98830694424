//! A column seen as bytes, whatever its type: what the key and row encoders read.

use arrow::array::{Array, AsArray};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use frazil_types::{Error, Result};

/// The bytes in each value of this type, or `None` if that varies. A boolean takes one.
pub fn width(ty: &DataType) -> Result<Option<usize>> {
    match ty {
        DataType::Boolean => Ok(Some(1)),
        DataType::Utf8 | DataType::Binary => Ok(None),
        DataType::FixedSizeBinary(width) => Ok(Some(*width as usize)),
        other => match other.primitive_width() {
            Some(width) => Ok(Some(width)),
            None => Err(Error::internal(format!("no stored form for {other}"))),
        },
    }
}

pub struct Cells {
    nulls: Option<NullBuffer>,
    bytes: Buffer,
    extent: Extent,
}

enum Extent {
    Fixed(usize),
    Variable(OffsetBuffer<i32>),
}

impl Cells {
    pub fn new(array: &dyn Array) -> Result<Self> {
        let (bytes, extent) = match (array.data_type(), width(array.data_type())?) {
            (DataType::Boolean, _) => {
                (array.as_boolean().values().iter().map(u8::from).collect(), Extent::Fixed(1))
            }
            (_, Some(width)) => {
                let data = array.to_data();
                (data.buffers()[0].slice(data.offset() * width), Extent::Fixed(width))
            }
            (DataType::Utf8, None) => {
                let strings = array.as_string::<i32>();
                (strings.values().clone(), Extent::Variable(strings.offsets().clone()))
            }
            (_, None) => {
                let strings = array.as_binary::<i32>();
                (strings.values().clone(), Extent::Variable(strings.offsets().clone()))
            }
        };
        Ok(Self { nulls: array.nulls().cloned(), bytes, extent })
    }

    pub fn is_fixed_width(&self) -> bool {
        matches!(self.extent, Extent::Fixed(_))
    }

    /// The value's bytes as Arrow holds them, or `None` for NULL.
    #[inline]
    pub fn get(&self, row: usize) -> Option<&[u8]> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return None;
        }
        Some(match &self.extent {
            Extent::Fixed(width) => &self.bytes[row * width..][..*width],
            Extent::Variable(offsets) => {
                &self.bytes[offsets[row] as usize..offsets[row + 1] as usize]
            }
        })
    }
}
