//! `AND`, `OR`, `CASE`, `COALESCE`, `GREATEST` and `LEAST`: expressions that choose among operands.
//!
//! `x <> 0 AND 10 / x > 1` must not divide by zero. So an operand that can fail sees only the rows
//! that are still undecided. Any other sees them all, which is cheaper than picking some out.

use std::sync::Arc;

use arrow::array::{Array, BooleanArray, UInt32Array, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{interleave, take};
use frazil_types::{Result, SqlType};

use super::compare::compare;
use super::{Evaluator, Rows};
use crate::operand::Operand;
use crate::value::Input;
use crate::{Comparison, Expr};

impl Evaluator<'_> {
    /// `OR` if `decisive`, the value of an operand that settles the result, is true; else `AND`.
    pub(super) fn connective(
        &mut self,
        decisive: bool,
        args: &[Expr],
        rows: &Rows,
    ) -> Result<Operand> {
        let len = rows.len();
        let mut undecided = BooleanBuffer::new_set(len);
        let mut all_valid = BooleanBuffer::new_set(len);
        for arg in args {
            let value = self.evaluate_where(arg, rows, &undecided)?;
            undecided = &undecided & &!&rows_equal_to(decisive, &value, len)?;
            all_valid = &all_valid & &value.valid_rows(len);
        }
        let decided = !&undecided;
        let nulls = NullBuffer::new(&decided | &all_valid);
        let values = if decisive { decided } else { undecided };
        Ok(Operand::column(Arc::new(BooleanArray::new(values, Some(nulls)))))
    }

    pub(super) fn case(
        &mut self,
        branches: &[(Expr, Expr)],
        otherwise: &Expr,
        rows: &Rows,
    ) -> Result<Operand> {
        let mut undecided = BooleanBuffer::new_set(rows.len());
        let mut choices = Vec::new();
        for (when, then) in branches {
            let condition = self.evaluate_where(when, rows, &undecided)?;
            let chosen = &undecided & &rows_equal_to(true, &condition, rows.len())?;
            undecided = &undecided ^ &chosen;
            choices.push((self.evaluate_where(then, rows, &chosen)?, chosen));
        }
        choose(self.evaluate_where(otherwise, rows, &undecided)?, choices)
    }

    pub(super) fn coalesce(&mut self, args: &[Expr], ty: &SqlType, rows: &Rows) -> Result<Operand> {
        let mut undecided = BooleanBuffer::new_set(rows.len());
        let mut choices = Vec::new();
        for arg in args {
            let value = self.evaluate_where(arg, rows, &undecided)?;
            let chosen = &undecided & &value.valid_rows(rows.len());
            undecided = &undecided ^ &chosen;
            choices.push((value, chosen));
        }
        choose(null(ty), choices)
    }

    /// Of equal operands, such as 1.0 and 1.00, the first is the result.
    pub(super) fn extreme(
        &mut self,
        greatest: bool,
        args: &[Expr],
        ty: &SqlType,
        rows: &Rows,
    ) -> Result<Operand> {
        let op = if greatest { Comparison::Gt } else { Comparison::Lt };
        let mut best = null(ty);
        for arg in args {
            let value = self.evaluate(arg, rows)?;
            let array = Arc::new(compare(op, ty, &value, &best)?);
            let beats = Operand { array, constant: value.constant && best.constant };
            let chosen = &rows_equal_to(true, &beats, rows.len())? | &!&best.valid_rows(rows.len());
            best = choose(best, vec![(value, chosen)])?;
        }
        Ok(best)
    }

    /// A value for every row, of which only those `wanted` have meaning or can raise an error.
    fn evaluate_where(
        &mut self,
        expr: &Expr,
        rows: &Rows,
        wanted: &BooleanBuffer,
    ) -> Result<Operand> {
        let count = wanted.count_set_bits();
        if count == 0 {
            return Ok(null(&expr.ty));
        }
        if count == rows.len() || !expr.can_fail() {
            return self.evaluate(expr, rows);
        }

        let subset = wanted.set_indices().map(|index| rows.in_batch(index) as u32);
        let value = self.evaluate(expr, &Rows::Only(UInt32Array::from_iter_values(subset)))?;
        if value.constant {
            return Ok(value);
        }
        let mut places = vec![0; rows.len()];
        for (place, index) in (0..).zip(wanted.set_indices()) {
            places[index] = place;
        }
        let places = UInt32Array::new(places.into(), Some(NullBuffer::new(wanted.clone())));
        Ok(Operand::column(take(&value.array, &places, None)?))
    }
}

fn null(ty: &SqlType) -> Operand {
    Operand::constant(new_null_array(&ty.arrow_type(), 1))
}

fn rows_equal_to(wanted: bool, condition: &Operand, rows: usize) -> Result<BooleanBuffer> {
    let values = bool::column(condition.array.as_ref())?.values();
    let equal = condition.spread(if wanted { values.clone() } else { !values }, rows);
    Ok(&equal & &condition.valid_rows(rows))
}

/// Takes each row from the one choice that has its bit set, or else from `otherwise`.
fn choose(otherwise: Operand, choices: Vec<(Operand, BooleanBuffer)>) -> Result<Operand> {
    let mut sources = vec![otherwise];
    let mut picks = Vec::new();
    for (value, chosen) in choices {
        match chosen.count_set_bits() {
            0 => continue,
            count if count == chosen.len() => return Ok(value),
            _ => {}
        }
        if picks.is_empty() {
            picks.extend((0..chosen.len()).map(|row| (0, sources[0].index(row))));
        }
        chosen.set_indices().for_each(|row| picks[row] = (sources.len(), value.index(row)));
        sources.push(value);
    }
    if picks.is_empty() {
        return Ok(sources.swap_remove(0));
    }
    let arrays: Vec<&dyn Array> = sources.iter().map(|source| source.array.as_ref()).collect();
    Ok(Operand::column(interleave(&arrays, &picks)?))
}
