//! `count(*)`, and `count(x)`, which needs only to know where `x` is NULL.
//!
//! Saved: the count.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array};
use frazil_types::{Failures, Result, SqlType};

use super::holistic::ANY;
use super::saved::{merge_count, write_integer};
use super::{Accumulators, Aggregate, Method, Tables};
use crate::signature::Signature;

pub(super) static TABLES: Tables = &[&[count(&[]), count(&[ANY])]];

const fn count(params: &'static [SqlType]) -> Signature<Aggregate> {
    let body = Aggregate(Method::Running { extreme: None, new: || Box::new(Counts(Vec::new())) });
    Signature { names: &["count"], params, returns: SqlType::Int8, body }
}

struct Counts(Vec<i64>);

impl Accumulators for Counts {
    fn resize(&mut self, groups: usize) {
        self.0.resize(groups, 0);
        if groups < self.0.capacity() / 4 {
            self.0.shrink_to_fit();
        }
    }

    fn update(&mut self, args: &[ArrayRef], groups: &[u32], weights: &[i64]) -> Result<()> {
        let nulls = args.first().and_then(|arg| arg.nulls());
        for (row, (&group, &weight)) in groups.iter().zip(weights).enumerate() {
            if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
                let count = &mut self.0[group as usize];
                *count = count.wrapping_add(weight);
            }
        }
        Ok(())
    }

    fn finish(&self, groups: &[u32], _: &mut Failures) -> Result<ArrayRef> {
        let counts = groups.iter().map(|&group| self.0[group as usize]);
        Ok(Arc::new(Int64Array::from_iter_values(counts)))
    }

    fn save(&self, group: u32, out: &mut Vec<u8>) {
        write_integer(self.0[group as usize], out);
    }

    fn merge(&mut self, group: u32, saved: &mut &[u8]) -> Result<()> {
        merge_count(&mut self.0[group as usize], saved)
    }

    fn memory_size(&self) -> usize {
        self.0.capacity() * size_of::<i64>()
    }
}
