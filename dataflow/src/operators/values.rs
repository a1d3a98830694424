//! Constant rows. They are inserted in the view's first epoch, by one worker, and never change.

use frazil_functions::Expr;
use frazil_types::{Batch, ChangeBatch, Result};

use super::{Finish, Operator};
use crate::context::Context;

pub(crate) struct Values {
    unsent: Vec<Vec<Expr>>,
}

impl Values {
    pub fn new(rows: &[Vec<Expr>]) -> Self {
        Self { unsent: rows.to_vec() }
    }
}

impl Operator for Values {
    fn name(&self) -> &'static str {
        "Values"
    }

    fn push(
        &mut self,
        _: usize,
        _: ChangeBatch,
        _: &mut Context,
        _: &mut Vec<ChangeBatch>,
    ) -> Result<()> {
        Ok(())
    }

    fn finish_epoch(
        &mut self,
        context: &mut Context,
        output: &mut Vec<ChangeBatch>,
    ) -> Result<Finish> {
        if self.unsent.is_empty() {
            return Ok(Finish::Done);
        }
        let one_row = ChangeBatch::inserts(Batch::new(Vec::new(), 1));
        let mut rows = Vec::new();
        for row in std::mem::take(&mut self.unsent) {
            let cells = row.iter().map(|expr| context.evaluate(expr, &one_row));
            rows.push(Batch::new(cells.collect::<Result<_>>()?, 1));
        }
        output.push(ChangeBatch::inserts(Batch::concat(&rows)?));
        Ok(Finish::Done)
    }
}
