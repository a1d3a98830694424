//! Aggregates that see each group whole, on an input that has each group's rows together.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::{LexicographicalComparator, SortColumn, SortOptions};
use frazil_planner::query::{QueryAggregate, QueryNode};
use frazil_types::{Batch, ColumnBuilder, Error, Result, SqlType};
use futures::{StreamExt, TryStreamExt, stream};

use super::Rows;
use super::execution::{Execution, map_batches};
use super::memory::Held;
use super::runs::{runs, whole_runs};

/// `types` are those of the output.
pub(super) fn fold(
    execution: Arc<Execution>,
    input: Arc<QueryNode>,
    (group, carried): (Vec<usize>, &[usize]),
    calls: Vec<QueryAggregate>,
    types: &[SqlType],
) -> Rows {
    let held = Held::new(&execution, "one group of an aggregate");
    let mut groups = whole_runs(execution.open(&input), group.clone(), held, size_of::<u32>());
    if group.is_empty() {
        let none = Batch::empty(&input.types);
        let all = async move { Ok(groups.try_next().await?.unwrap_or(none)) };
        groups = stream::once(all).boxed();
    }
    let shown = [&group, carried].concat();
    let results = types[shown.len()..].to_vec();
    map_batches(groups, move |batch| {
        u32::try_from(batch.len()).map_err(Error::internal)?;
        let groups = runs(&batch, &group)?;
        let firsts = UInt32Array::from_iter_values(groups.iter().map(|run| run.start as u32));
        let mut columns = batch.project(&shown).take(&firsts)?.into_columns();
        for (call, ty) in calls.iter().zip(&results) {
            columns.push(fold_groups(&execution, call, (&batch, &input.types), &groups, ty)?);
        }
        Ok(Batch::new(columns, groups.len()))
    })
}

fn fold_groups(
    execution: &Execution,
    call: &QueryAggregate,
    (batch, types): (&Batch, &[SqlType]),
    groups: &[Range<usize>],
    returns: &SqlType,
) -> Result<ArrayRef> {
    let keys = call.order.iter().map(|key| SortColumn {
        values: batch.column(key.column).clone(),
        options: Some(SortOptions { descending: key.descending, nulls_first: key.nulls_first }),
    });
    let order = LexicographicalComparator::try_new(&keys.collect::<Vec<_>>())?;
    let filter = call.filter.map(|column| batch.column(column).as_boolean());
    let counts = |row: &usize| filter.is_none_or(|keep| keep.is_valid(*row) && keep.value(*row));

    let (mut rows, mut taken) = (Vec::with_capacity(batch.len()), Vec::with_capacity(groups.len()));
    for group in groups {
        let start = rows.len();
        rows.extend(group.clone().filter(counts).map(|row| row as u32));
        rows[start..].sort_by(|a, b| order.compare(*a as usize, *b as usize));
        taken.push(start..rows.len());
    }
    let args = batch.project(&call.args).take(&rows.into())?;
    let types: Vec<_> = call.args.iter().map(|&arg| types[arg].clone()).collect();
    let mut results = ColumnBuilder::new(returns, groups.len());
    for group in taken {
        let args = args.slice(group.start, group.len());
        results.push(&call.function.fold(&args, &types, returns, &execution.environment)?)?;
    }
    Ok(results.finish())
}
