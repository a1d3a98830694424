//! While a delta join loads, hides the rows of its first table that the load has yet to reach.

use frazil_planner::stream;
use frazil_types::{ChangeBatch, Result};

use crate::context::Context;
use crate::operators::{Blueprint, Built, Operator};
use crate::{Gate, ScanId};

pub(in crate::operators) fn build(plan: &stream::Loaded, blueprint: &Blueprint) -> Built {
    let scan = ScanId { view: blueprint.view, index: blueprint.loading_scan };
    Built::new(Loaded { scan, key: plan.key.clone() }, vec![None])
}

struct Loaded {
    scan: ScanId,
    key: Vec<usize>,
}

impl Operator for Loaded {
    fn name(&self) -> &'static str {
        "Loaded"
    }

    fn is_eager(&self) -> bool {
        true
    }

    fn push(
        &mut self,
        _: usize,
        changes: ChangeBatch,
        context: &mut Context,
        output: &mut Vec<ChangeBatch>,
    ) -> Result<()> {
        match context.gates.get(&self.scan) {
            None => output.push(changes),
            Some(Gate::Closed) => {}
            Some(Gate::Below { relation, cursor }) => {
                let keys = relation.locate_keys(&changes.rows().project(&self.key))?;
                output.push(changes.filter(&Gate::are_below(&keys, cursor))?);
            }
        }
        Ok(())
    }
}
