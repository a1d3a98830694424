//! Lowers grouping. Rows are grouped on canonical forms, and a group shows its first row's values.

use frazil_functions::Comparison;
use frazil_types::{Error, Result, SqlState, SqlType};

use super::lower::{Lowered, Lowering};
use super::{QueryAggregate, QueryOperator};
use crate::optimizer::scalars::{bigint, position_of};
use crate::relation::{AggregateCall, ColumnId, Scalar};

/// Each one is a sort, and makes the plan deeper.
const MAX_DISTINCT_CALLS: usize = 128;

impl Lowering {
    pub(super) fn aggregate(
        &mut self,
        mut input: Lowered,
        group: &[ColumnId],
        mut calls: Vec<AggregateCall>,
    ) -> Result<Lowered> {
        let distinct = calls.iter_mut().filter(|c| c.distinct && c.function.extreme().is_none());
        for (earlier, call) in distinct.enumerate() {
            if earlier == MAX_DISTINCT_CALLS {
                let message = format!("a query can have at most {earlier} DISTINCT aggregates");
                return Err(Error::new(SqlState::StatementTooComplex, message));
            }
            input = self.filter_out_repeats(input, group, call)?;
        }
        let values = input.scalars(group)?;
        let keys = self.canonical_columns(&mut input, values)?;
        let carried: Vec<_> = group.iter().copied().filter(|id| !keys.contains(id)).collect();

        let fields = keys.iter().chain(&carried).map(|&id| input.field(id));
        let mut fields = fields.collect::<Result<Vec<_>>>()?;
        let (mut output, mut lowered) = (group.to_vec(), Vec::new());
        for call in calls {
            let filter = call.filter.map(|id| position_of(id, &input.columns)).transpose()?;
            let args = input.positions(&call.args)?;
            lowered.push(QueryAggregate { function: call.function, args, filter });
            output.push(call.output.id);
            fields.push(call.output);
        }
        let (group, carried) = (input.positions(&keys)?, input.positions(&carried)?);
        let operator =
            QueryOperator::Aggregate { input: input.node, group, carried, calls: lowered };
        Lowered::new(operator, fields).project(&output)
    }

    /// Narrows the filter of a `DISTINCT` call to the first row of each value in each group.
    fn filter_out_repeats(
        &mut self,
        input: Lowered,
        group: &[ColumnId],
        call: &mut AggregateCall,
    ) -> Result<Lowered> {
        let partition = [group, &call.args, call.filter.as_slice()].concat();
        let (number, counts) = (self.ids.fresh(SqlType::Int8), self.ids.fresh_id());
        let mut conditions = input.scalars(call.filter.as_slice())?;
        conditions.push(Scalar::compare(Comparison::Eq, number.scalar(), bigint(1)));
        call.filter = Some(counts);
        let numbered = self.row_number(input, &partition, &[], number.id)?;
        numbered.map(vec![(counts, Scalar::and(conditions))])
    }
}
