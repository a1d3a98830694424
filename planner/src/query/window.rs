//! Lowers a window to a sort and one pass. Numbering alone holds no partition in memory.

use frazil_types::{Result, SqlType};

use super::lower::{Lowered, Lowering};
use super::{QueryOperator, QuerySortKey, QueryWindow};
use crate::optimizer::scalars::position_of;
use crate::relation::{ColumnId, Field, SortKey, WindowCall, WindowFunction};

impl Lowering {
    pub(super) fn window(
        &mut self,
        input: Lowered,
        partition: &[ColumnId],
        order: &[SortKey],
        calls: Vec<(Field, WindowCall<ColumnId>)>,
    ) -> Result<Lowered> {
        if let [(number, WindowCall { function: WindowFunction::RowNumber, .. })] = &calls[..] {
            return self.row_number(input, partition, order, number.id);
        }
        let mut output = input.columns.clone();
        let (sorted, partition, order) = self.sort_partitions(input, partition, order)?;
        let (mut fields, mut lowered) = (sorted.fields(), Vec::new());
        for (field, call) in calls {
            lowered.push(call.map(|id| position_of(id, &sorted.columns))?);
            output.push(field.id);
            fields.push(field);
        }
        let window = QueryWindow { input: sorted.node, partition, order, calls: lowered };
        Lowered::new(QueryOperator::Window(window), fields).project(&output)
    }

    pub(super) fn row_number(
        &mut self,
        input: Lowered,
        partition: &[ColumnId],
        order: &[SortKey],
        number: ColumnId,
    ) -> Result<Lowered> {
        let output = [&input.columns[..], &[number]].concat();
        let (sorted, partition, _) = self.sort_partitions(input, partition, order)?;
        let mut fields = sorted.fields();
        fields.push(Field { id: number, ty: SqlType::Int8 });
        Lowered::new(QueryOperator::Number { input: sorted.node, partition }, fields)
            .project(&output)
    }

    /// The sorted rows, and the canonical columns of `partition` and of `order` in them.
    fn sort_partitions(
        &mut self,
        mut input: Lowered,
        partition: &[ColumnId],
        order: &[SortKey],
    ) -> Result<(Lowered, Vec<usize>, Vec<QuerySortKey>)> {
        let keys: Vec<_> = partition
            .iter()
            .copied()
            .map(SortKey::ascending)
            .chain(order.iter().cloned())
            .collect();
        let keys = self.sort_keys(&mut input, &keys)?;
        let (partition, order) = keys.split_at(partition.len());
        let (partition, order) = (partition.iter().map(|key| key.column).collect(), order.to_vec());
        Ok((input.order(keys, None, None)?, partition, order))
    }
}
