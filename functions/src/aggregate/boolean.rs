//! `bool_and` and `bool_or`, from a count of each truth value.
//!
//! Saved: the number of false values, then of true ones.

use frazil_types::Result;

use super::Tables;
use super::groups::{Accumulate, State, aggregates};
use super::saved::{merge_count, write_integer};

pub(super) static TABLES: Tables = &[aggregates! {
    "bool_and" | "every"(bool => votes: Votes) -> Option<bool> = votes.all(true);
    "bool_or"(bool => votes: Votes) -> Option<bool> = votes.all(false).map(|all_false| !all_false);
}];

#[derive(Default)]
struct Votes([i64; 2]);

impl Votes {
    fn all(&self, value: bool) -> Option<bool> {
        (self.0 != [0, 0]).then_some(self.0[usize::from(!value)] == 0)
    }
}

impl Accumulate<bool> for Votes {
    fn add(&mut self, value: bool, weight: i64) {
        let count = &mut self.0[usize::from(value)];
        *count = count.wrapping_add(weight);
    }
}

impl State for Votes {
    fn save(&self, out: &mut Vec<u8>) {
        self.0.iter().for_each(|&count| write_integer(count, out));
    }

    fn merge(&mut self, saved: &mut &[u8]) -> Result<()> {
        self.0.iter_mut().try_for_each(|count| merge_count(count, saved))
    }
}
