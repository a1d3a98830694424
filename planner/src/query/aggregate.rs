//! Lowers grouping. Rows are grouped on canonical forms, and a group shows its first row's values.
//!
//! Groups are found by hashing, unless a call is holistic. Then the rows are sorted by group, and
//! within a group keep the order in which they came.

use frazil_functions::Comparison;
use frazil_types::{Error, Result, SqlState, SqlType};

use super::lower::{Lowered, Lowering};
use super::{QueryAggregate, QueryOperator, QuerySortKey};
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
        let is_holistic = calls.iter().any(|call| call.function.is_holistic());
        let is_shuffled = !group.is_empty() || calls.iter().any(|call| call.distinct);
        let arrival = (is_holistic && is_shuffled).then(|| self.ids.fresh_id());
        if let Some(arrival) = arrival {
            input = self.row_number(input, &[], &[], arrival)?;
        }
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
        if let Some(arrival) = arrival {
            let order = keys.iter().chain([&arrival]).map(|id| {
                Ok(QuerySortKey {
                    column: position_of(*id, &input.columns)?,
                    descending: false,
                    nulls_first: false,
                })
            });
            let order = order.collect::<Result<_>>()?;
            input = input.order(order, None, None)?;
        }
        let carried: Vec<_> = group.iter().copied().filter(|id| !keys.contains(id)).collect();

        let fields = keys.iter().chain(&carried).map(|&id| input.field(id));
        let mut fields = fields.collect::<Result<Vec<_>>>()?;
        let (mut output, mut lowered) = (group.to_vec(), Vec::new());
        for call in calls {
            let filter = call.filter.map(|id| position_of(id, &input.columns)).transpose()?;
            let args = input.positions(&call.args)?;
            let order = self.sort_keys(&mut input, &call.order)?;
            lowered.push(QueryAggregate { function: call.function, args, filter, order });
            output.push(call.output.id);
            fields.push(call.output);
        }
        let (group, carried) = (input.positions(&keys)?, input.positions(&carried)?);
        let (input, calls) = (input.node, lowered);
        let operator = match is_holistic {
            true => QueryOperator::Fold { input, group, carried, calls },
            false => QueryOperator::Aggregate { input, group, carried, calls },
        };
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
