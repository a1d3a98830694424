//! Carries batches and errors into DataFusion's operators and back out.

use std::fmt;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use frazil_planner::query::QueryNode;
use frazil_types::{Batch, Error, Result, SqlState, SqlType, positional_schema};
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use parking_lot::Mutex;
use tokio::task::unconstrained;

use super::Rows;
use super::execution::{Execution, yielding};
use super::pace::Pace;

pub(super) type Plan = Arc<dyn ExecutionPlan>;

/// Rows that can be read more than once.
pub(super) struct Source(Box<dyn Fn() -> Rows + Send + Sync>);

impl Source {
    pub fn new(open: impl Fn() -> Rows + Send + Sync + 'static) -> Self {
        Self(Box::new(open))
    }

    pub fn of(execution: &Arc<Execution>, node: &Arc<QueryNode>) -> Self {
        let (execution, node) = (execution.clone(), node.clone());
        Self::new(move || execution.open(&node))
    }

    /// Of rows that are under way, for an operator that opens its input once.
    pub fn once(rows: Rows) -> Self {
        let rows = Mutex::new(Some(rows));
        let again = || stream::iter([Err(Error::internal("an input was read twice"))]).boxed();
        Self::new(move || rows.lock().take().unwrap_or_else(again))
    }

    pub fn open(&self) -> Rows {
        self.0()
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Source")
    }
}

/// A node as the input of an operator, which may run it more than once.
pub(super) fn input(execution: &Arc<Execution>, node: &Arc<QueryNode>) -> Result<Plan> {
    paced_input(vec![Source::of(execution, node)], &node.types, None)
}

/// An input with a partition for each lane.
pub(super) fn paced_input(
    lanes: Vec<Source>,
    types: &[SqlType],
    pace: Option<Arc<Pace>>,
) -> Result<Plan> {
    // Not every operator can count rows that have no columns.
    let padding = types.is_empty().then_some(DataType::Boolean);
    let schema = positional_schema(types.iter().map(SqlType::arrow_type).chain(padding));
    input_with_schema(lanes, schema, pace)
}

pub(super) fn input_with_schema(
    lanes: Vec<Source>,
    schema: SchemaRef,
    pace: Option<Arc<Pace>>,
) -> Result<Plan> {
    let partition =
        |source| Arc::new(Input { source, schema: schema.clone(), pace: pace.clone() }) as _;
    let partitions = lanes.into_iter().map(partition).collect();
    let plan = StreamingTableExec::try_new(schema, partitions, None, [], false, None);
    Ok(Arc::new(plan.map_err(from_datafusion)?))
}

pub(super) fn output(execution: &Execution, plan: &dyn ExecutionPlan) -> Result<Rows> {
    output_lane(execution, plan, 0)
}

pub(super) fn output_lane(
    execution: &Execution,
    plan: &dyn ExecutionPlan,
    lane: usize,
) -> Result<Rows> {
    let mut batches = plan.execute(lane, execution.context.clone()).map_err(from_datafusion)?;
    // Each nested input holds a unit of tokio's budget, so past 128 the innermost would never run.
    let batches = stream::poll_fn(move |cx| unconstrained(batches.next()).poll_unpin(cx));
    Ok(yielding(batches.map_ok(Batch::from).map_err(from_datafusion).boxed()))
}

/// A column of an [`input`].
pub(super) fn column(position: usize) -> Arc<dyn PhysicalExpr> {
    Arc::new(Column::new(&position.to_string(), position))
}

#[derive(Debug)]
struct Input {
    source: Source,
    schema: SchemaRef,
    pace: Option<Arc<Pace>>,
}

impl PartitionStream for Input {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let schema = self.schema.clone();
        let mut rows = self.source.open();
        if let Some(pace) = &self.pace {
            rows = pace.clone().slices(rows);
        }
        let batches = rows.try_filter(|batch| future::ready(!batch.is_empty())).map(move |batch| {
            let batch = batch.map_err(to_datafusion)?;
            let (len, mut columns) = (batch.len(), batch.into_columns());
            if columns.is_empty() {
                columns.push(Arc::new(BooleanArray::new_null(len)));
            }
            Ok(RecordBatch::try_new(schema.clone(), columns)?)
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}

pub(super) fn to_datafusion(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// An error that went in by [`to_datafusion`] comes out as it was.
pub(super) fn from_datafusion(error: DataFusionError) -> Error {
    let first: &(dyn std::error::Error + 'static) = &error;
    let mut causes = std::iter::successors(Some(first), |cause| cause.source());
    if let Some(ours) = causes.find_map(|cause| cause.downcast_ref::<Error>()) {
        return ours.clone();
    }
    match error.find_root() {
        DataFusionError::ResourcesExhausted(detail) => {
            Error::new(SqlState::OutOfMemory, "out of memory").with_detail(detail).with_hint(
                "A join holds in memory the rows of its right side that have equal keys. Write the \
                 smaller input there, or raise --memory-limit.",
            )
        }
        DataFusionError::IoError(cause) => Error::new(
            SqlState::IoError,
            format!("could not use a query's temporary file: {cause}"),
        ),
        _ => Error::internal(error),
    }
}
