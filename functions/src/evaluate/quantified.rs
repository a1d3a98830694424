//! `value op ANY (array)` and `value op ALL (array)`: the `OR`, or the `AND`, of the test against
//! each element. So an empty array decides the answer even if the value is NULL.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt32Array};
use arrow::compute::{and_kleene, not, or_kleene, take};
use frazil_types::{ColumnBuilder, Datum, Error, Failures, Result, SqlType};

use super::compare::compare;
use crate::operand::Operand;
use crate::parameter::Arguments;
use crate::scalar::Call;
use crate::value::Input;
use crate::{Environment, Test};

pub(super) struct Quantifier<'a> {
    pub all: bool,
    pub test: Test,
    pub left_type: &'a SqlType,
    pub array_type: &'a SqlType,
    pub environment: &'a Environment,
}

impl Quantifier<'_> {
    /// Tests the whole column against one element after another.
    pub fn over_constant(
        &self,
        left: &Operand,
        array: &Operand,
        rows: usize,
        failures: &mut Failures,
    ) -> Result<ArrayRef> {
        let Some(elements) = self.elements(array, 0)? else {
            return Ok(Arc::new(BooleanArray::new_null(rows)));
        };
        let combine = if self.all { and_kleene } else { or_kleene };
        let mut answers = BooleanArray::from(vec![self.all; rows]);
        for element in elements {
            let element = Operand::constant(element.to_array(self.element_type()?, 1)?);
            answers = combine(&answers, &self.test([left.clone(), element], rows, failures)?)?;
        }
        Ok(Arc::new(answers))
    }

    /// Tests the elements of all the rows' arrays as one column.
    pub fn over_column(
        &self,
        left: &Operand,
        arrays: &Operand,
        rows: usize,
        failures: &mut Failures,
    ) -> Result<ArrayRef> {
        let mut column = ColumnBuilder::new(self.element_type()?, rows);
        let (mut owners, mut answers) = (Vec::new(), Vec::with_capacity(rows));
        for row in 0..rows {
            let elements = self.elements(arrays, row)?;
            answers.push(elements.is_some().then_some(self.all));
            for element in elements.into_iter().flatten() {
                column.push(&element)?;
                owners.push(row as u32);
            }
        }
        let owners = UInt32Array::from(owners);
        let left = match left.constant {
            true => left.clone(),
            false => Operand::column(take(&left.array, &owners, None)?),
        };
        let mut failed = Failures::collecting();
        let tests =
            self.test([left, Operand::column(column.finish())], owners.len(), &mut failed)?;
        for (element, error) in failed.take() {
            failures.fail(owners.value(element) as usize, error)?;
        }
        for (owner, test) in owners.values().iter().zip(&tests) {
            let answer = &mut answers[*owner as usize];
            if *answer != Some(!self.all) && test != Some(self.all) {
                *answer = test;
            }
        }
        Ok(Arc::new(BooleanArray::from(answers)))
    }

    fn element_type(&self) -> Result<&SqlType> {
        self.array_type.element().ok_or_else(|| Error::internal("ANY or ALL has no array"))
    }

    fn elements(&self, arrays: &Operand, row: usize) -> Result<Option<Vec<Datum>>> {
        Ok(match Datum::from_array(&arrays.array, row, self.array_type)? {
            Datum::Array(array) => Some(array.elements),
            _ => None,
        })
    }

    fn test(
        &self,
        operands: [Operand; 2],
        rows: usize,
        failures: &mut Failures,
    ) -> Result<BooleanArray> {
        match self.test {
            Test::Compare(op) => compare(op, self.left_type, &operands[0], &operands[1]),
            Test::Function(function, negated) => {
                let types = &[self.left_type.clone(), self.element_type()?.clone()];
                let args = Arguments { operands: &operands, types, environment: self.environment };
                let tests =
                    function.apply(&Call { args, returns: &SqlType::Bool, rows }, failures)?;
                let tests = bool::column(&tests)?;
                Ok(if negated { not(tests)? } else { tests.clone() })
            }
        }
    }
}
