//! Covariance, correlation and the least-squares line through pairs `(y, x)`. Each is a ratio of
//! exact sums, such as `(n Σxy - Σx Σy) / (n Σx² - (Σx)²)` for the slope, rounded only at the end.
//!
//! Saved: the moments of x, those of y, then the sum of products.

use frazil_types::Result;

use super::Tables;
use super::exact::{Exact, times_power_of_two};
use super::groups::{Accumulate, State, aggregates};
use super::sum::Summand;
use super::variance::Moments;
use crate::scalar::float_overflow;

pub(super) static TABLES: Tables = &[aggregates! {
    "regr_count"(f64, f64 => pairs: Pairs) -> i64 = pairs.count().unwrap_or(0);
    "regr_avgx"(f64, f64 => pairs: Pairs) -> Option<f64> =
        pairs.count().map(|count| pairs.x.sum.divided_by(count));
    "regr_avgy"(f64, f64 => pairs: Pairs) -> Option<f64> =
        pairs.count().map(|count| pairs.y.sum.divided_by(count));
    "regr_sxx"(f64, f64 => pairs: Pairs) -> Option<Result<f64>> =
        pairs.count().map(|count| divided(pairs.x.spread(), count.into()));
    "regr_syy"(f64, f64 => pairs: Pairs) -> Option<Result<f64>> =
        pairs.count().map(|count| divided(pairs.y.spread(), count.into()));
    "regr_sxy"(f64, f64 => pairs: Pairs) -> Option<Result<f64>> =
        pairs.count().map(|count| divided(pairs.spread(), count.into()));
    "covar_pop"(f64, f64 => pairs: Pairs) -> Option<Result<f64>> =
        pairs.x.divisor(0).map(|divisor| divided(pairs.spread(), divisor));
    "covar_samp"(f64, f64 => pairs: Pairs) -> Option<Result<f64>> =
        pairs.x.divisor(1).map(|divisor| divided(pairs.spread(), divisor));
    "regr_slope"(f64, f64 => pairs: Pairs) -> Option<Result<f64>> =
        varies(&pairs.x).then(|| ratio(pairs.spread(), pairs.x.spread()));
    "regr_intercept"(f64, f64 => pairs: Pairs) -> Option<Result<f64>> =
        varies(&pairs.x).then(|| pairs.intercept());
    "regr_r2"(f64, f64 => pairs: Pairs) -> Option<Result<f64>> =
        varies(&pairs.x).then(|| if varies(&pairs.y) { pairs.determination() } else { Ok(1.0) });
    "corr"(f64, f64 => pairs: Pairs) -> Option<Result<f64>> =
        (varies(&pairs.x) && varies(&pairs.y)).then(|| pairs.correlation());
}];

/// None stands for NaN, which any value that is not finite leads to.
type Term = Option<Exact<2>>;

#[derive(Default)]
struct Pairs {
    x: Moments<2>,
    y: Moments<2>,
    products: Exact<2>,
}

impl Pairs {
    fn count(&self) -> Option<i64> {
        self.x.sum.count()
    }

    /// `n Σxy - Σx Σy`.
    fn spread(&self) -> Term {
        let mut spread = Exact::default();
        spread.add(&self.products, self.x.sum.tally.total());
        spread.add(&self.x.sum.finite.times(&self.y.sum.finite), -1);
        let finite = |moments: &Moments<2>| moments.sum.tally.non_finite_sum().is_none();
        (finite(&self.x) && finite(&self.y)).then_some(spread)
    }

    /// `(Σy Σx² - Σx Σxy) / (n Σx² - (Σx)²)`.
    fn intercept(&self) -> Result<f64> {
        let mut dividend = self.y.sum.finite.times(&self.x.squares);
        dividend.add(&self.x.sum.finite.times(&self.products), -1);
        ratio(self.spread().and(Some(dividend)), self.x.spread())
    }

    /// The square of the correlation.
    fn determination(&self) -> Result<f64> {
        let spreads = self.x.spread().zip(self.y.spread());
        ratio(self.spread().map(|spread| spread.squared()), spreads.map(|(x, y)| x.times(&y)))
    }

    fn correlation(&self) -> Result<f64> {
        let size = self.determination()?.sqrt();
        let negative = self.spread().is_some_and(|spread| spread.leading_bits().0 < 0);
        Ok(if negative { -size } else { size })
    }
}

fn varies(moments: &Moments<2>) -> bool {
    moments.spread().is_none_or(|spread| spread.is_positive())
}

pub(super) fn divided(dividend: Term, divisor: i128) -> Result<f64> {
    ratio(dividend, Some(Exact::new(divisor, 0)))
}

fn ratio(dividend: Term, divisor: Term) -> Result<f64> {
    let Some((dividend, divisor)) = dividend.zip(divisor) else { return Ok(f64::NAN) };
    let ((above, up), (below, down)) = (dividend.leading_bits(), divisor.leading_bits());
    let ratio = times_power_of_two(above as f64 / below as f64, up - down);
    if ratio.is_infinite() { Err(float_overflow()) } else { Ok(ratio) }
}

impl Accumulate<(f64, f64)> for Pairs {
    fn add(&mut self, (y, x): (f64, f64), weight: i64) {
        self.x.add(x, weight);
        self.y.add(y, weight);
        self.products.add(&x.split().1.times(&y.split().1), weight);
    }
}

impl State for Pairs {
    fn save(&self, out: &mut Vec<u8>) {
        self.x.save(out);
        self.y.save(out);
        self.products.save(out);
    }

    fn merge(&mut self, saved: &mut &[u8]) -> Result<()> {
        self.x.merge(saved)?;
        self.y.merge(saved)?;
        self.products.merge(saved)
    }

    fn heap_size(&self) -> usize {
        self.x.heap_size() + self.y.heap_size() + self.products.heap_size()
    }
}
