//! Variance and standard deviation, as `(n Σx² - (Σx)²) / (n (n - 1))`, or over `n²` for a whole
//! population. That form loses all its digits in floating point, but both sums are exact here.
//!
//! Saved: the state of the sum, then the sum of squares.

use frazil_types::{Numeric, Result};
use num_bigint::BigInt;

use super::Tables;
use super::exact::Exact;
use super::groups::{Accumulate, State, aggregates};
use super::regression::divided;
use super::sum::{Sum, Summand};

macro_rules! statistics {
    ($input:ty, $state:ty => $output:ty) => {
        aggregates! {
            "variance" | "var_samp"($input => moments: $state) -> Option<Result<$output>> =
                moments.divisor(1).map(|divisor| moments.variance(divisor));
            "var_pop"($input => moments: $state) -> Option<Result<$output>> =
                moments.divisor(0).map(|divisor| moments.variance(divisor));
            "stddev" | "stddev_samp"($input => moments: $state) -> Option<Result<$output>> =
                moments.divisor(1).map(|divisor| moments.deviation(divisor));
            "stddev_pop"($input => moments: $state) -> Option<Result<$output>> =
                moments.divisor(0).map(|divisor| moments.deviation(divisor));
        }
    };
}

pub(super) static TABLES: Tables = &[
    statistics!(i16, Moments<10> => Numeric),
    statistics!(i32, Moments<10> => Numeric),
    statistics!(i64, Moments<10> => Numeric),
    statistics!(Numeric, Moments<10> => Numeric),
    statistics!(f32, Moments<2> => f64),
    statistics!(f64, Moments<2> => f64),
];

#[derive(Default)]
pub(super) struct Moments<const RADIX: u32> {
    pub sum: Sum<RADIX>,
    pub squares: Exact<RADIX>,
}

impl<const RADIX: u32> Moments<RADIX> {
    /// `n (n - lost)`, if there are more than `lost` values.
    pub fn divisor(&self, lost: i64) -> Option<i128> {
        let count = self.sum.count().filter(|&count| count > lost)?;
        Some(i128::from(count) * i128::from(count - lost))
    }

    /// `n Σx² - (Σx)²`, if all the values are finite.
    pub fn spread(&self) -> Option<Exact<RADIX>> {
        let mut spread = Exact::default();
        spread.add(&self.squares, self.sum.tally.total());
        spread.add(&self.sum.finite.squared(), -1);
        self.sum.tally.non_finite_sum().is_none().then_some(spread)
    }
}

impl Moments<10> {
    fn variance(&self, divisor: i128) -> Result<Numeric> {
        let Some(spread) = self.spread() else { return Ok(Numeric::NAN) };
        if !spread.is_positive() {
            return Ok(Numeric::ZERO);
        }
        spread.to_numeric(self.sum.scale() * 2)?.div(&Numeric::from_decimal(divisor, 0))
    }

    /// Rounded to the scale of the variance, as in Postgres.
    fn deviation(&self, divisor: i128) -> Result<Numeric> {
        let variance = self.variance(divisor)?;
        let Some((units, scale)) = variance.to_big() else { return Ok(variance) };
        let twice = (units * BigInt::from(10).pow(scale.into()) * 4_u8).sqrt();
        Numeric::from_big((twice + 1_u8) / 2_u8, scale)
    }
}

impl Moments<2> {
    fn variance(&self, divisor: i128) -> Result<f64> {
        divided(self.spread(), divisor)
    }

    fn deviation(&self, divisor: i128) -> Result<f64> {
        self.variance(divisor).map(f64::sqrt)
    }
}

impl<V: Summand<RADIX>, const RADIX: u32> Accumulate<V> for Moments<RADIX> {
    fn add(&mut self, value: V, weight: i64) {
        let (class, value) = value.split();
        self.sum.tally.add(class, weight);
        self.sum.finite.add(&value, weight);
        self.squares.add(&value.squared(), weight);
    }
}

impl<const RADIX: u32> State for Moments<RADIX> {
    fn save(&self, out: &mut Vec<u8>) {
        self.sum.save(out);
        self.squares.save(out);
    }

    fn merge(&mut self, saved: &mut &[u8]) -> Result<()> {
        self.sum.merge(saved)?;
        self.squares.merge(saved)
    }

    fn heap_size(&self) -> usize {
        self.sum.heap_size() + self.squares.heap_size()
    }
}
