//! A running total under `DISTINCT`, which is told only when a value comes or goes.

use arrow::array::ArrayRef;
use frazil_functions::Accumulators;
use frazil_storage::{RowDecoder, StateId, encode_keys};
use frazil_types::{Batch, Failures, Result, SqlType};

use super::calls::CallState;
use super::groups::Groups;
use super::value_counts::ValueCounts;
use crate::context::Context;

pub struct Distinct {
    totals: Box<dyn Accumulators>,
    counts: ValueCounts,
    types: Vec<SqlType>,
}

impl Distinct {
    pub fn new(totals: Box<dyn Accumulators>, state: StateId, types: Vec<SqlType>) -> Self {
        Self { totals, counts: ValueCounts::new(state), types }
    }
}

impl CallState for Distinct {
    fn counts(&mut self) -> Option<&mut ValueCounts> {
        Some(&mut self.counts)
    }

    fn resize(&mut self, groups: usize) {
        self.totals.resize(groups);
    }

    fn update(&mut self, args: &Batch, groups: &[u32], weights: &[i64]) -> Result<()> {
        self.counts.add_all(args, Some(0), &encode_keys(args, &self.types)?, groups, weights)
    }

    fn settle(&mut self, groups: &Groups, context: &mut Context) -> Result<()> {
        let mut values = RowDecoder::new(&self.types)?;
        let (mut changed, mut weights) = (Vec::new(), Vec::new());
        self.counts.settle_each(groups, context, |group, [_, row], counts| {
            if !counts.contains(&0) {
                return Ok(());
            }
            changed.push(group);
            weights.push(if counts[0] == 0 { 1 } else { -1 });
            values.push(row)
        })?;
        self.totals.update(values.finish()?.columns(), &changed, &weights)
    }

    fn values(&self, groups: &[u32], failures: &mut Failures) -> Result<ArrayRef> {
        self.totals.finish(groups, failures)
    }

    fn save(&self, group: u32, saved: &mut Vec<u8>) {
        self.totals.save(group, saved);
    }

    fn restore(&mut self, group: u32, saved: &mut &[u8]) -> Result<()> {
        self.totals.merge(group, saved)
    }

    fn memory_size(&self) -> usize {
        self.totals.memory_size() + self.counts.memory_size()
    }
}
