//! `sum` and `avg` of numbers.
//!
//! A sum of floats is exact until it is rounded, once, for the result: 1e20 + 1 - 1e20 is 1.
//! Postgres rounds at each step, so its last digits depend on the order of the rows.

use frazil_types::{Numeric, Result};

use super::Tables;
use super::exact::{Exact, times_power_of_two};
use super::groups::{Accumulate, State, aggregates};
use super::saved::{merge_count, read_integer, write_integer};
use super::tally::{self, Class, Tally};
use crate::scalar::{Integer, float_overflow};

pub(super) static TABLES: Tables = &[aggregates! {
    "sum"(i16 => sum: IntegerSum) -> Option<Result<i64>> = sum.total().map(i64::narrow);
    "sum"(i32 => sum: IntegerSum) -> Option<Result<i64>> = sum.total().map(i64::narrow);
    "sum"(i64 => sum: IntegerSum) -> Option<Numeric> = sum.numeric();
    "sum"(Numeric => sum: Sum<10>) -> Option<Result<Numeric>> = sum.count().map(|_| sum.numeric());
    "sum"(f32 => sum: Sum<2>) -> Option<Result<f32>> = sum.count().map(|_| sum.float4());
    "sum"(f64 => sum: Sum<2>) -> Option<Result<f64>> = sum.count().map(|_| sum.float8());

    "avg"(i16 => sum: IntegerSum) -> Option<Result<Numeric>> = sum.average();
    "avg"(i32 => sum: IntegerSum) -> Option<Result<Numeric>> = sum.average();
    "avg"(i64 => sum: IntegerSum) -> Option<Result<Numeric>> = sum.average();
    "avg"(Numeric => sum: Sum<10>) -> Option<Result<Numeric>> =
        sum.count().map(|count| sum.numeric()?.div(&count.into()));
    "avg"(f32 => sum: Sum<2>) -> Option<f64> = sum.count().map(|count| sum.divided_by(count));
    "avg"(f64 => sum: Sum<2>) -> Option<f64> = sum.count().map(|count| sum.divided_by(count));
}];

/// Fewer than 2^63 values of 64 bits cannot overflow 128, so any wrapping on the way cancels out.
///
/// Saved: the count, then the total.
#[derive(Default)]
struct IntegerSum {
    count: i64,
    total: i128,
}

impl IntegerSum {
    fn total(&self) -> Option<i128> {
        (self.count != 0).then_some(self.total)
    }

    fn numeric(&self) -> Option<Numeric> {
        self.total().map(|total| Numeric::from_decimal(total, 0))
    }

    fn average(&self) -> Option<Result<Numeric>> {
        self.numeric().map(|total| total.div(&self.count.into()))
    }
}

impl<V: Into<i64>> Accumulate<V> for IntegerSum {
    #[inline]
    fn add(&mut self, value: V, weight: i64) {
        self.count = self.count.wrapping_add(weight);
        self.total = self.total.wrapping_add(i128::from(value.into()) * i128::from(weight));
    }
}

impl State for IntegerSum {
    fn save(&self, out: &mut Vec<u8>) {
        write_integer(self.count, out);
        write_integer(self.total, out);
    }

    fn merge(&mut self, saved: &mut &[u8]) -> Result<()> {
        merge_count(&mut self.count, saved)?;
        self.total = self.total.wrapping_add(read_integer(saved)?);
        Ok(())
    }
}

/// A number as its class, and what it adds to the sum of the finite values.
pub(super) trait Summand<const RADIX: u32> {
    fn split(self) -> (Class, Exact<RADIX>);
}

impl Summand<10> for Numeric {
    #[inline]
    fn split(self) -> (Class, Exact<10>) {
        if let Some((units, scale)) = self.as_small() {
            return (scale, Exact::new(units, scale.into()));
        }
        match self.to_big() {
            Some((units, scale)) => (scale, Exact::from_big(units, scale.into())),
            None => (non_finite_class(self.is_nan(), self.is_negative()), Exact::default()),
        }
    }
}

macro_rules! integer_summands {
    ($($int:ty),*) => {$(
        impl Summand<10> for $int {
            fn split(self) -> (Class, Exact<10>) {
                (0, Exact::new(self.into(), 0))
            }
        }
    )*};
}

integer_summands!(i16, i32, i64);

impl<F: Into<f64>> Summand<2> for F {
    #[inline]
    fn split(self) -> (Class, Exact<2>) {
        let value = self.into();
        if !value.is_finite() {
            return (non_finite_class(value.is_nan(), value < 0.0), Exact::default());
        }
        let class = if value == 0.0 && value.is_sign_negative() { tally::NEG_ZERO } else { 0 };
        (class, Exact::from_float(value))
    }
}

fn non_finite_class(nan: bool, negative: bool) -> Class {
    match (nan, negative) {
        (true, _) => tally::NAN,
        (false, false) => tally::INFINITY,
        (false, true) => tally::NEG_INFINITY,
    }
}

/// Of numerics in radix 10, or floats in radix 2.
///
/// Saved: the tally, then the sum of the finite values.
#[derive(Default)]
pub(super) struct Sum<const RADIX: u32> {
    pub tally: Tally,
    pub finite: Exact<RADIX>,
}

impl<const RADIX: u32> Sum<RADIX> {
    pub fn count(&self) -> Option<i64> {
        Some(self.tally.total()).filter(|&count| count != 0)
    }
}

impl Sum<10> {
    /// The largest scale of the values, which must all be finite.
    pub fn scale(&self) -> u16 {
        self.tally.classes().max().unwrap_or(0)
    }

    fn numeric(&self) -> Result<Numeric> {
        match self.tally.non_finite_sum() {
            None => self.finite.to_numeric(self.scale()),
            Some(tally::INFINITY) => Ok(Numeric::INFINITY),
            Some(tally::NEG_INFINITY) => Ok(Numeric::NEG_INFINITY),
            Some(_) => Ok(Numeric::NAN),
        }
    }
}

impl Sum<2> {
    /// The sum as a float, after `round` has made one of its leading bits.
    fn float(&self, round: impl Fn(i128) -> f64) -> f64 {
        let (bits, exponent) = self.finite.leading_bits();
        match self.tally.non_finite_sum() {
            None => times_power_of_two(round(bits), exponent),
            Some(tally::INFINITY) => f64::INFINITY,
            Some(tally::NEG_INFINITY) => f64::NEG_INFINITY,
            Some(_) => f64::NAN,
        }
    }

    fn checked<F: num_traits::Float>(&self, sum: F) -> Result<F> {
        if sum.is_infinite() && self.tally.non_finite_sum().is_none() {
            return Err(float_overflow());
        }
        Ok(if self.tally.classes().all(|class| class == tally::NEG_ZERO) { -sum } else { sum })
    }

    fn float4(&self) -> Result<f32> {
        self.checked(self.float(|bits| f64::from(bits as f32)) as f32)
    }

    fn float8(&self) -> Result<f64> {
        self.checked(self.float(|bits| bits as f64))
    }

    pub fn divided_by(&self, count: i64) -> f64 {
        self.float(|bits| bits as f64 / count as f64)
    }
}

impl<V: Summand<RADIX>, const RADIX: u32> Accumulate<V> for Sum<RADIX> {
    #[inline]
    fn add(&mut self, value: V, weight: i64) {
        let (class, value) = value.split();
        self.tally.add(class, weight);
        self.finite.add(&value, weight);
    }
}

impl<const RADIX: u32> State for Sum<RADIX> {
    fn save(&self, out: &mut Vec<u8>) {
        self.tally.save(out);
        self.finite.save(out);
    }

    fn merge(&mut self, saved: &mut &[u8]) -> Result<()> {
        self.tally.merge(saved)?;
        self.finite.merge(saved)
    }

    #[inline]
    fn heap_size(&self) -> usize {
        self.tally.heap_size() + self.finite.heap_size()
    }
}
