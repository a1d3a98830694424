//! The expression errors that a view met in one epoch.
//!
//! Errors are weighted like the rows that cause them. So deleting a bad row reports nothing, and
//! neither does a row that a join emits and retracts within the epoch.

use std::collections::HashMap;

use frazil_types::Error;
use serde::{Deserialize, Serialize};

/// Past this many different inputs, an epoch's errors are counted without them.
const MOST_INPUTS: usize = 1000;

#[derive(Default, Serialize, Deserialize)]
pub struct ErrorLog(HashMap<(Error, Option<String>), i64>);

impl ErrorLog {
    /// `input` describes the values that the expression was given.
    pub fn record(&mut self, error: Error, weight: i64, input: impl FnOnce() -> Option<String>) {
        let input = if self.0.len() < MOST_INPUTS { input() } else { None };
        self.add((error, input), weight);
    }

    pub(crate) fn absorb(&mut self, other: Self) {
        other.0.into_iter().for_each(|(entry, weight)| self.add(entry, weight));
    }

    fn add(&mut self, entry: (Error, Option<String>), weight: i64) {
        let total = self.0.entry(entry).or_default();
        *total = total.saturating_add(weight);
    }

    /// How many new rows they struck.
    pub fn count(&self) -> u64 {
        self.0.values().map(|&weight| weight.max(0) as u64).fold(0, u64::saturating_add)
    }

    /// Each error and input, with the number of new rows that it struck.
    pub fn into_entries(self) -> impl Iterator<Item = (Error, Option<String>, i64)> {
        let new = self.0.into_iter().filter(|(_, weight)| *weight > 0);
        new.map(|((error, input), weight)| (error, input, weight))
    }
}
