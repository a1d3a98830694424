//! Numerics that share one scale and fit in 64 bits, as most amounts do.
//!
//! Their sums, differences and products are exact in 128 bits and have the scale that Postgres gives
//! them, so a chain of such steps stays in `Decimal128` columns. Any other value takes the general way.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BinaryArray, Decimal128Array, Int8Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Decimal128Type, Int32Type, Int64Type};
use frazil_types::{Numeric, POWERS_OF_TEN};

use crate::operand::Operand;

const MOST_DIGITS: u8 = 38;
/// Times this power of ten, 64 bits still have fewer digits than that.
const MOST_SHIFT: u8 = 18;

pub(super) struct Units<'a> {
    values: Vec<i64>,
    scale: u8,
    operand: &'a Operand,
}

/// With their scale, if all have the same.
fn units_of_cells(cells: &BinaryArray) -> Option<(Vec<i64>, u8)> {
    let (mut values, mut shared) = (vec![0; cells.len()], None);
    for (row, value) in values.iter_mut().enumerate().filter(|(row, _)| cells.is_valid(*row)) {
        let (units, scale) = Numeric::decode_in(cells, row).ok()?.as_small()?;
        *value = units.try_into().ok().filter(|_| *shared.get_or_insert(scale) == scale)?;
    }
    Some((values, shared?.try_into().ok()?))
}

impl<'a> Units<'a> {
    pub const OPERATORS: [&'static str; 3] = ["+", "-", "*"];

    pub fn of(operand: &'a Operand) -> Option<Self> {
        let array = &operand.array;
        let (values, scale) = match *array.data_type() {
            _ if operand.constant && array.is_null(0) => return None,
            DataType::Int32 => (
                array.as_primitive::<Int32Type>().values().iter().map(|&it| it.into()).collect(),
                0,
            ),
            DataType::Int64 => (array.as_primitive::<Int64Type>().values().to_vec(), 0),
            DataType::Decimal128(_, scale) => {
                let wide = array.as_primitive::<Decimal128Type>().values();
                let fit = wide.iter().fold(true, |fit, &it| fit & (i128::from(it as i64) == it));
                (fit.then(|| wide.iter().map(|&it| it as i64).collect())?, scale.try_into().ok()?)
            }
            DataType::Binary => units_of_cells(array.as_binary())?,
            _ => return None,
        };
        Some(Self { values, scale, operand })
    }

    /// `None` if it is not one of [`Self::OPERATORS`], or the scales are too large or too far apart.
    pub fn apply(&self, operator: &str, other: &Self) -> Option<Operand> {
        let (values, scale) = match operator {
            "*" => (self.zip(other, |a, b| a * b), self.scale.checked_add(other.scale)?),
            "+" | "-" => {
                let ([own, mut others], scale) = self.factors(other)?;
                others *= if operator == "-" { -1 } else { 1 };
                (self.zip(other, |a, b| a * own + b * others), scale)
            }
            _ => return None,
        };
        let values = Decimal128Array::new(values.into(), self.nulls(other));
        let values = values.with_precision_and_scale(MOST_DIGITS, scale.try_into().ok()?).ok()?;
        let constant = self.operand.constant && other.operand.constant;
        Some(Operand { array: Arc::new(values), constant })
    }

    /// For each row, which sign the difference has.
    pub fn signs(&self, other: &Self) -> Option<Operand> {
        let ([own, others], _) = self.factors(other)?;
        let signs = self.zip(other, |a, b| (a * own).cmp(&(b * others)) as i8);
        let signs = Int8Array::new(signs.into(), self.nulls(other));
        Some(Operand::column(Arc::new(signs)))
    }

    /// What brings each to the greater scale, and that scale.
    fn factors(&self, other: &Self) -> Option<([i128; 2], u8)> {
        let scale = self.scale.max(other.scale);
        let factor = |own: u8| POWERS_OF_TEN[usize::from(scale - own)];
        (self.scale.abs_diff(other.scale) <= MOST_SHIFT)
            .then(|| ([factor(self.scale), factor(other.scale)], scale))
    }

    #[inline]
    fn zip<T>(&self, other: &Self, combine: impl Fn(i128, i128) -> T) -> Vec<T> {
        match (&self.values[..], &other.values[..]) {
            (&[a], all) if self.operand.constant => {
                all.iter().map(|&b| combine(a.into(), b.into())).collect()
            }
            (all, &[b]) if other.operand.constant => {
                all.iter().map(|&a| combine(a.into(), b.into())).collect()
            }
            (own, others) => {
                own.iter().zip(others).map(|(&a, &b)| combine(a.into(), b.into())).collect()
            }
        }
    }

    /// No constant is NULL.
    fn nulls(&self, other: &Self) -> Option<NullBuffer> {
        let [own, others] =
            [self, other].map(|it| it.operand.array.nulls().filter(|_| !it.operand.constant));
        NullBuffer::union(own, others)
    }
}
