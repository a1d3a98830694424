//! Where the error of a single row goes. A query stops at the first one. A view must go on, so it
//! takes NULL for that value and records the error.

use crate::{Error, Result};

#[derive(Debug)]
pub struct Failures {
    /// `None` if failures are raised.
    collected: Option<Vec<(usize, Error)>>,
}

impl Failures {
    pub fn raising() -> Self {
        Self { collected: None }
    }

    pub fn collecting() -> Self {
        Self { collected: Some(Vec::new()) }
    }

    pub fn is_collecting(&self) -> bool {
        self.collected.is_some()
    }

    /// Reports that `row` has no value. If this returns `Ok`, the caller writes NULL for it.
    #[cold]
    pub fn fail(&mut self, row: usize, error: Error) -> Result<()> {
        match &mut self.collected {
            Some(collected) => collected.push((row, error)),
            None => return Err(error),
        }
        Ok(())
    }

    /// Removes the failures collected so far, each with its row.
    pub fn take(&mut self) -> Vec<(usize, Error)> {
        self.collected.as_mut().map(std::mem::take).unwrap_or_default()
    }
}
