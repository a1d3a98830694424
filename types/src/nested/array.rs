//! The text form of an array: `{{1,2},{3,NULL}}`, led by its bounds (`[0:1][1:2]=`) unless every
//! dimension counts from 1. That of a vector is its elements with spaces between.

use super::item::{self, Reader};
use super::{ArrayValue, Dimension, too_many_dimensions};
use crate::text::is_space;
use crate::{Datum, Error, Result, SqlState, SqlType, TimeZone, integer};

pub(crate) fn parse(text: &str, element: &SqlType, zone: &TimeZone) -> Result<ArrayValue> {
    let mut reader = Reader::new("array", text);
    let mut declared = Vec::new();
    while reader.eat('[') {
        declared.push(read_dimension(&mut reader)?);
        ArrayValue::size_of(&declared)?;
    }
    if !declared.is_empty() && !reader.eat('=') {
        return Err(reader.error("Missing \"=\" after array dimensions."));
    }
    if !reader.eat('{') {
        return Err(reader.error(match declared.len() {
            0 => "Array value must start with \"{\" or dimension information.",
            _ => "Array contents must start with \"{\".",
        }));
    }
    let mut contents = Contents {
        reader,
        element,
        zone,
        lengths: std::array::from_fn(|level| declared.get(level).map(|d| d.len)),
        depth: Some(declared.len()).filter(|depth| *depth > 0),
        is_declared: !declared.is_empty(),
        elements: Vec::new(),
    };
    contents.read_level(0)?;
    contents.reader.end()?;
    if contents.elements.is_empty() {
        return Ok(ArrayValue::default());
    }
    let found = contents.lengths.into_iter().flatten().map(|len| Dimension { lower: 1, len });
    let dimensions = if declared.is_empty() { found.collect() } else { declared };
    Ok(ArrayValue { dimensions, elements: contents.elements })
}

/// What follows the bracket of `[upper]` or `[lower:upper]`.
fn read_dimension(reader: &mut Reader<'_>) -> Result<Dimension> {
    let missing = "\"[\" must introduce explicitly-specified array dimensions.";
    let (mut lower, mut upper) = (1, read_bound(reader, missing)?);
    if let Some(rest) = reader.rest.strip_prefix(':') {
        reader.rest = rest;
        (lower, upper) = (upper, read_bound(reader, "Missing array dimension value.")?);
    }
    let rest = reader.rest.strip_prefix(']');
    reader.rest = rest.ok_or_else(|| reader.error("Missing \"]\" after array dimensions."))?;
    if upper < lower {
        let message = "upper bound cannot be less than lower bound";
        return Err(Error::new(SqlState::ArraySubscriptError, message));
    }
    if upper == i32::MAX {
        let message = format!("array upper bound is too large: {upper}");
        return Err(Error::new(SqlState::ProgramLimitExceeded, message));
    }
    Ok(Dimension { lower, len: upper.abs_diff(lower) as usize + 1 })
}

fn read_bound(reader: &mut Reader<'_>, missing: &str) -> Result<i32> {
    let sign = usize::from(reader.rest.starts_with(['+', '-']));
    let digits = reader.rest.bytes().skip(sign).take_while(u8::is_ascii_digit).count();
    if digits == 0 {
        return Err(reader.error(missing));
    }
    let (number, rest) = reader.rest.split_at(sign + digits);
    reader.rest = rest;
    number.parse().map_err(|_| {
        Error::new(SqlState::ProgramLimitExceeded, "array bound is out of integer range")
    })
}

/// The braces of an array, which must all agree on its shape.
struct Contents<'a> {
    reader: Reader<'a>,
    element: &'a SqlType,
    zone: &'a TimeZone,
    /// How many items each level has, once that is known.
    lengths: [Option<usize>; ArrayValue::MAX_DIMENSIONS],
    /// How many braces lie around an element, once that is known.
    depth: Option<usize>,
    is_declared: bool,
    elements: Vec<Datum>,
}

impl Contents<'_> {
    /// Reads what follows an opening brace.
    fn read_level(&mut self, level: usize) -> Result<()> {
        if level == ArrayValue::MAX_DIMENSIONS {
            return Err(too_many_dimensions());
        }
        if self.depth.is_some_and(|depth| level >= depth) {
            return Err(self.ragged());
        }
        let mut len = 0;
        while !self.reader.eat('}') {
            if len > 0 && !self.reader.eat(',') {
                return Err(self.reader.unexpected());
            }
            if self.reader.eat('{') {
                self.read_level(level + 1)?;
            } else {
                self.elements.push(self.reader.item(&[','], self.element, self.zone)?);
                let has_deeper = self.lengths[level + 1..].iter().any(Option::is_some);
                if *self.depth.get_or_insert(level + 1) != level + 1 || has_deeper {
                    return Err(self.ragged());
                }
            }
            len += 1;
        }
        if *self.lengths[level].get_or_insert(len) == len { Ok(()) } else { Err(self.ragged()) }
    }

    fn ragged(&self) -> Error {
        self.reader.error(if self.is_declared {
            "Specified array dimensions do not match array contents."
        } else {
            "Multidimensional arrays must have sub-arrays with matching dimensions."
        })
    }
}

pub(crate) fn parse_vector(text: &str, element: &SqlType, zone: &TimeZone) -> Result<ArrayValue> {
    let words = text.split(|character| u8::try_from(character).is_ok_and(is_space));
    let elements = words.filter(|word| !word.is_empty()).map(|w| Datum::parse(w, element, zone));
    Ok(ArrayValue::vector(elements.collect::<Result<_>>()?))
}

pub(crate) fn write(array: &ArrayValue, ty: &SqlType, zone: &TimeZone, out: &mut Vec<u8>) {
    if matches!(ty, SqlType::Int2Vector | SqlType::OidVector) {
        for (index, element) in array.elements.iter().enumerate() {
            out.extend((index > 0).then_some(b' '));
            element.write_text(ty.part(0), zone, out);
        }
        return;
    }
    if array.dimensions.iter().any(|dimension| dimension.lower != 1) {
        for dimension in &array.dimensions {
            out.push(b'[');
            integer::write(dimension.lower, out);
            out.push(b':');
            integer::write(dimension.upper(), out);
            out.push(b']');
        }
        out.push(b'=');
    }
    write_level(&array.elements, array.dimensions.get(1..).unwrap_or(&[]), ty.part(0), zone, out);
}

/// `inner` are the dimensions of each item at this level.
fn write_level(
    elements: &[Datum],
    inner: &[Dimension],
    element: &SqlType,
    zone: &TimeZone,
    out: &mut Vec<u8>,
) {
    let stride: usize = inner.iter().map(|dimension| dimension.len).product();
    out.push(b'{');
    for (index, elements) in elements.chunks(stride.max(1)).enumerate() {
        out.extend((index > 0).then_some(b','));
        match inner {
            [] => item::write(&elements[0], b",", element, zone, out),
            [_, inner @ ..] => write_level(elements, inner, element, zone, out),
        }
    }
    out.push(b'}');
}
