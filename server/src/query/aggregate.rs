//! Aggregates, on the same accumulators that views use. DataFusion finds each row's group.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, LargeBinaryArray};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::AggregateUDF;
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use frazil_functions::Accumulators;
use frazil_planner::query::{QueryAggregate, QueryNode};
use frazil_types::{Batch, Failures, Result, SqlType};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, future, stream};

use super::Rows;
use super::accumulators::{Aggregation, Method, weights};
use super::bridge::{self, Plan, Source, from_datafusion};
use super::execution::Execution;
use super::fragment::Ending;
use super::lanes::merged;
use super::memory::share;

/// Lanes divide a grouping's memory, and with less than this each, it might have no room to spill.
const LEAST_BYTES_A_LANE: usize = 4 << 20;

type States = Vec<Box<dyn Accumulators>>;

/// One row, of the aggregates of all the rows.
pub(super) fn total(
    execution: Arc<Execution>,
    input: Arc<QueryNode>,
    calls: Vec<QueryAggregate>,
) -> Rows {
    let totals = async move {
        let states = match execution.fragment(&input) {
            Some(fragment) => {
                merge_saved(fragment.parts(Ending::Total(calls.clone())).await?, &calls).await?
            }
            None => match <[Rows; 1]>::try_from(execution.open_lanes(&input).await?) {
                Ok([rows]) => accumulate(rows, calls).await?,
                Err(lanes) => {
                    let parts = lanes.into_iter().map(|rows| saved_total(rows, calls.clone()));
                    merge_saved(vec![merged(future::ok(parts.collect()).boxed())], &calls).await?
                }
            },
        };
        let columns = states.iter().map(|state| state.finish(&[0], &mut Failures::raising()));
        Ok(Batch::new(columns.collect::<Result<_>>()?, 1))
    };
    stream::once(totals).boxed()
}

fn empty_states(calls: &[QueryAggregate]) -> States {
    let mut states: States = calls.iter().map(|call| call.function.accumulators()).collect();
    states.iter_mut().for_each(|state| state.resize(1));
    states
}

/// One row, with the state of each aggregate over some of the rows.
pub(super) fn saved_total(rows: Rows, calls: Vec<QueryAggregate>) -> Rows {
    let save = |states: States| {
        let column = |state: Box<dyn Accumulators>| {
            let mut saved = Vec::new();
            state.save(0, &mut saved);
            Arc::new(LargeBinaryArray::from_iter_values([saved])) as ArrayRef
        };
        Batch::new(states.into_iter().map(column).collect(), 1)
    };
    stream::once(accumulate(rows, calls).map_ok(save)).boxed()
}

async fn merge_saved(parts: Vec<Rows>, calls: &[QueryAggregate]) -> Result<States> {
    let (mut states, mut parts) = (empty_states(calls), stream::iter(parts).flatten());
    while let Some(part) = parts.try_next().await? {
        for (state, saved) in states.iter_mut().zip(part.columns()) {
            state.merge(0, &mut saved.as_binary::<i64>().value(0))?;
        }
    }
    Ok(states)
}

async fn accumulate(mut rows: Rows, calls: Vec<QueryAggregate>) -> Result<States> {
    let mut states = empty_states(&calls);
    while let Some(batch) = rows.try_next().await? {
        let (groups, ones) = (vec![0; batch.len()], vec![1; batch.len()]);
        for (call, state) in calls.iter().zip(&mut states) {
            let filtered = call.filter.map(|i| weights(batch.column(i).as_boolean()));
            let args = batch.project(&call.args);
            state.update(args.columns(), &groups, filtered.as_ref().unwrap_or(&ones))?;
        }
    }
    Ok(states)
}

pub(super) fn by_group(
    execution: Arc<Execution>,
    input: &Arc<QueryNode>,
    [group, carried]: [Vec<usize>; 2],
    calls: Vec<QueryAggregate>,
) -> Rows {
    let input = input.clone();
    let groups = async move {
        let merge = |lanes| merged(future::ok(lanes).boxed());
        let finish = |first: AggregateExec, parts| {
            let parts =
                bridge::input_with_schema(vec![Source::once(merge(parts))], first.schema(), None)?;
            bridge::output(&execution, &final_step(&first, parts).map_err(from_datafusion)?)
        };
        if let Some(fragment) = execution.fragment(&input) {
            let keys = [group, carried];
            let first = first_step((stream::empty().boxed(), &input.types), &keys, &calls)?;
            return finish(first, fragment.parts(Ending::Groups(keys, calls)).await?);
        }
        let mut lanes = execution.open_lanes(&input).await?;
        if lanes.len() > 1 && share(&execution) / lanes.len() < LEAST_BYTES_A_LANE {
            lanes = vec![merge(lanes)];
        }
        let (count, lanes) = (lanes.len(), lanes.into_iter().map(Source::once).collect());
        let mode = if count == 1 { AggregateMode::Single } else { AggregateMode::Partial };
        let rows = bridge::paced_input(lanes, &input.types, None)?;
        let first = plan(mode, rows, &group, &carried, &calls).map_err(from_datafusion)?;
        if count == 1 {
            return bridge::output(&execution, &first);
        }
        let parts = (0..count).map(|lane| bridge::output_lane(&execution, &first, lane));
        let parts = parts.collect::<Result<_>>()?;
        finish(first, parts)
    };
    groups.try_flatten_stream().boxed()
}

/// The groups of some of the rows, each with the states of its aggregates.
pub(super) fn saved_groups(
    execution: &Execution,
    rows: (Rows, &[SqlType]),
    keys: &[Vec<usize>; 2],
    calls: &[QueryAggregate],
) -> Result<Rows> {
    bridge::output(execution, &first_step(rows, keys, calls)?)
}

fn first_step(
    (rows, types): (Rows, &[SqlType]),
    [group, carried]: &[Vec<usize>; 2],
    calls: &[QueryAggregate],
) -> Result<AggregateExec> {
    let rows = bridge::paced_input(vec![Source::once(rows)], types, None)?;
    plan(AggregateMode::Partial, rows, group, carried, calls).map_err(from_datafusion)
}

fn plan(
    mode: AggregateMode,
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
    AggregateExec::try_new(mode, keys, aggregates, filters, input, schema)
}

/// Merges what `first` has made of each lane, or each node.
fn final_step(first: &AggregateExec, parts: Plan) -> DataFusionResult<AggregateExec> {
    let (keys, schema) = (first.group_expr().as_final(), first.input_schema());
    let (aggregates, filters) = (first.aggr_expr().to_vec(), first.filter_expr().to_vec());
    AggregateExec::try_new(AggregateMode::Final, keys, aggregates, filters, parts, schema)
}
