//! Filters and projections, run by whatever gives them their input.
//!
//! As timely operators they would each cost every epoch a round of progress between the workers.

use std::time::Instant;

use frazil_types::ChangeBatch;

use crate::Effort;
use crate::context::ViewContext;
use crate::operators::Built;

/// In the order that rows pass them, each with its place in the plan.
#[derive(Default)]
pub(crate) struct Chain(pub Vec<(usize, Built)>);

impl Chain {
    /// `None` if no row is left, or the view has failed.
    pub fn apply(&self, mut changes: ChangeBatch, view: &ViewContext) -> Option<ChangeBatch> {
        for (node, step) in &self.0 {
            if changes.is_empty() {
                return None;
            }
            let (mut output, started) = (Vec::new(), Instant::now());
            view.attempt(|context| {
                step.operator.borrow_mut().push(0, changes, context, &mut output)
            });
            changes = output.pop()?;
            let (rows, time) = (changes.len() as u64, started.elapsed());
            view.note_effort(*node, Effort { rows, time, cached: 0 });
        }
        (!changes.is_empty()).then_some(changes)
    }
}
