//! Aggregates, on the same accumulators that views use. DataFusion finds each row's group.

use std::sync::Arc;

use arrow::array::AsArray;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::AggregateUDF;
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use frazil_planner::query::{QueryAggregate, QueryNode};
use frazil_types::{Batch, Failures, Result};
use futures::{StreamExt, TryStreamExt, stream};

use super::Rows;
use super::accumulators::{Aggregation, Method, weights};
use super::bridge::{self, Plan, Source, from_datafusion};
use super::execution::Execution;

/// One row, of the aggregates of all `rows`.
pub(super) fn total(mut rows: Rows, calls: Vec<QueryAggregate>) -> Rows {
    let totals = async move {
        let mut states: Vec<_> = calls.iter().map(|call| call.function.accumulators()).collect();
        states.iter_mut().for_each(|state| state.resize(1));
        while let Some(batch) = rows.try_next().await? {
            let (groups, ones) = (vec![0; batch.len()], vec![1; batch.len()]);
            for (call, state) in calls.iter().zip(&mut states) {
                let filtered = call.filter.map(|i| weights(batch.column(i).as_boolean()));
                let args = batch.project(&call.args);
                state.update(args.columns(), &groups, filtered.as_ref().unwrap_or(&ones))?;
            }
        }
        let columns = states.iter().map(|state| state.finish(&[0], &mut Failures::raising()));
        Ok(Batch::new(columns.collect::<Result<_>>()?, 1))
    };
    stream::once(totals).boxed()
}

pub(super) fn by_group(
    execution: &Arc<Execution>,
    input: &Arc<QueryNode>,
    group: &[usize],
    carried: &[usize],
    calls: &[QueryAggregate],
) -> Result<Rows> {
    let rows = bridge::paced_input(Source::unordered(execution, input), &input.types, None)?;
    let plan = plan(rows, group, carried, calls);
    bridge::output(execution, &plan.map_err(from_datafusion)?)
}

fn plan(
    input: Plan,
    group: &[usize],
    carried: &[usize],
    calls: &[QueryAggregate],
) -> DataFusionResult<AggregateExec> {
    let schema = input.schema();
    let carried = carried.iter().map(|&column| {
        (Method::First(schema.field(column).data_type().clone()), vec![bridge::column(column)])
    });
    let calls = calls.iter().map(|call| {
        let filter = call.filter.map_or_else(|| lit(true), bridge::column);
        let args = call.args.iter().map(|&arg| bridge::column(arg));
        (Method::Function(call.function), [filter].into_iter().chain(args).collect())
    });
    let aggregates = carried.chain(calls).enumerate().map(|(i, (method, args))| {
        let function = Arc::new(AggregateUDF::new_from_impl(Aggregation::new(method)));
        let builder = AggregateExprBuilder::new(function, args).schema(schema.clone());
        builder.alias(format!("aggregate {i}")).build().map(Arc::new)
    });
    let aggregates = aggregates.collect::<DataFusionResult<Vec<_>>>()?;
    let keys = group.iter().enumerate().map(|(i, &column)| (bridge::column(column), i.to_string()));
    let (keys, filters) =
        (PhysicalGroupBy::new_single(keys.collect()), vec![None; aggregates.len()]);
    AggregateExec::try_new(AggregateMode::Single, keys, aggregates, filters, input, schema)
}
