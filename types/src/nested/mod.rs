//! Values made of other values: arrays, structs and maps, and their text and binary forms.
//!
//! Each text form wraps that of its parts, quoting those that could be misread. So a reader only
//! splits the text, and hands the pieces to [`Datum::parse`].

pub(crate) mod array;
pub(crate) mod binary;
mod item;
pub(crate) mod map;
pub(crate) mod record;

use serde::{Deserialize, Serialize};

use crate::{Datum, Error, Result, SqlState};

/// The elements lie in row-major order, and number the product of the dimensions' lengths. An empty
/// array has no dimensions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ArrayValue {
    pub dimensions: Vec<Dimension>,
    pub elements: Vec<Datum>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dimension {
    /// The subscript of the first element.
    pub lower: i32,
    pub len: usize,
}

impl Dimension {
    /// The subscript of the last element.
    pub fn upper(self) -> i64 {
        i64::from(self.lower) + self.len as i64 - 1
    }
}

impl ArrayValue {
    pub const MAX_DIMENSIONS: usize = 6;
    pub const MAX_ELEMENTS: usize = (1 << 27) - 1;

    /// An array of one dimension that counts from 1.
    pub fn list(elements: Vec<Datum>) -> Self {
        Self::counting_from(1, elements)
    }

    /// An `int2vector` or an `oidvector`.
    pub fn vector(elements: Vec<Datum>) -> Self {
        Self::counting_from(0, elements)
    }

    fn counting_from(lower: i32, elements: Vec<Datum>) -> Self {
        let dimension = (!elements.is_empty()).then_some(Dimension { lower, len: elements.len() });
        Self { dimensions: dimension.into_iter().collect(), elements }
    }

    /// How many elements an array of these dimensions has, if it is within Postgres's limits.
    pub fn size_of(dimensions: &[Dimension]) -> Result<usize> {
        let exceeded = |message| Error::new(SqlState::ProgramLimitExceeded, message);
        if dimensions.len() > Self::MAX_DIMENSIONS {
            return Err(too_many_dimensions());
        }
        let size = dimensions.iter().fold(1, |size: usize, d| size.saturating_mul(d.len));
        if size > Self::MAX_ELEMENTS {
            let most = Self::MAX_ELEMENTS;
            return Err(exceeded(format!("array size exceeds the maximum allowed ({most})")));
        }
        match dimensions.iter().find(|dimension| dimension.upper() >= i32::MAX.into()) {
            Some(d) => Err(exceeded(format!("array lower bound is too large: {}", d.lower))),
            None => Ok(if dimensions.is_empty() { 0 } else { size }),
        }
    }
}

fn too_many_dimensions() -> Error {
    let most = ArrayValue::MAX_DIMENSIONS;
    let message = format!("number of array dimensions exceeds the maximum allowed ({most})");
    Error::new(SqlState::ProgramLimitExceeded, message)
}

impl From<ArrayValue> for Datum {
    fn from(array: ArrayValue) -> Self {
        Self::Array(Box::new(array))
    }
}

/// Refuses a value whose text would pass Postgres's limit of 1 GiB by its quoting alone. That takes
/// only thirty levels, since each doubles the quotes within it.
pub(crate) fn check_text_size(value: &Datum) -> Result<()> {
    fn quotes(value: &Datum, copies: usize) -> usize {
        let add = |sum: usize, part| sum.saturating_add(quotes(part, copies.saturating_mul(2)));
        match value {
            Datum::Array(array) => array.elements.iter().fold(copies, add),
            Datum::Struct(fields) => fields.iter().fold(copies, add),
            Datum::Map(entries) => entries.iter().flat_map(|(k, v)| [k, v]).fold(copies, add),
            Datum::Text(text) => copies.saturating_mul(1 + text.matches(['"', '\\']).count()),
            _ => copies,
        }
    }
    if quotes(value, 1) < 1 << 30 {
        return Ok(());
    }
    Err(Error::new(SqlState::ProgramLimitExceeded, "the text of a value would exceed 1 GiB"))
}

#[cold]
fn malformed(kind: &str, text: &str, detail: impl Into<String>) -> Error {
    let message = format!("malformed {kind} literal: \"{text}\"");
    Error::new(SqlState::InvalidTextRepresentation, message).with_detail(detail)
}
