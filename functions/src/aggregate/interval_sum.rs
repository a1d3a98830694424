//! `sum` and `avg` of intervals, field by field.
//!
//! Saved: the tally, then the sums of months, of days and of microseconds.

use frazil_types::{Interval, Result};

use super::Tables;
use super::groups::{Accumulate, State, aggregates};
use super::saved::{read_integer, write_integer};
use super::tally::{self, Tally};
use crate::scalar::{divide_interval, finite_interval, interval_out_of_range};

pub(super) static TABLES: Tables = &[aggregates! {
    "sum"(Interval => sum: IntervalSum) -> Option<Result<Interval>> = sum.total();
    "avg"(Interval => sum: IntervalSum) -> Option<Result<Interval>> =
        sum.total().map(|total| divide_interval(total?, sum.tally.total() as f64));
}];

#[derive(Default)]
struct IntervalSum {
    tally: Tally,
    fields: [i128; 3],
}

impl IntervalSum {
    fn total(&self) -> Option<Result<Interval>> {
        let [months, days, micros] = self.fields;
        (self.tally.total() != 0).then(|| match self.tally.non_finite_sum() {
            None => finite_interval(months, days, micros),
            Some(tally::INFINITY) => Ok(Interval::INFINITY),
            Some(tally::NEG_INFINITY) => Ok(Interval::NEG_INFINITY),
            Some(_) => Err(interval_out_of_range()),
        })
    }
}

impl Accumulate<Interval> for IntervalSum {
    fn add(&mut self, value: Interval, weight: i64) {
        if !value.is_finite() {
            let class = if value.months < 0 { tally::NEG_INFINITY } else { tally::INFINITY };
            return self.tally.add(class, weight);
        }
        self.tally.add(0, weight);
        let fields = [value.months.into(), value.days.into(), i128::from(value.micros)];
        for (sum, field) in self.fields.iter_mut().zip(fields) {
            *sum = sum.wrapping_add(field * i128::from(weight));
        }
    }
}

impl State for IntervalSum {
    fn save(&self, out: &mut Vec<u8>) {
        self.tally.save(out);
        self.fields.iter().for_each(|&sum| write_integer(sum, out));
    }

    fn merge(&mut self, saved: &mut &[u8]) -> Result<()> {
        self.tally.merge(saved)?;
        for sum in &mut self.fields {
            *sum = sum.wrapping_add(read_integer(saved)?);
        }
        Ok(())
    }
}
