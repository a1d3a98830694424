//! Runs a query plan on a transaction's snapshot.
//!
//! Each operator is a stream of batches that does its work as it is polled, so dropping the result
//! cancels the query. Joins, grouping and sorts are DataFusion's operators, under one memory limit
//! for the server. They are built directly: none of its planning runs, so it can neither coerce
//! nor rewrite, and a query with none of the three never enters it.

mod accumulators;
mod aggregate;
mod bridge;
mod execution;
mod expand;
mod fold;
mod fragment;
mod join;
mod lake;
mod lanes;
mod memory;
mod number;
mod order;
mod pace;
mod read;
mod recursive;
mod runs;
mod window;

use std::io::ErrorKind;
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::execution::config::SessionConfig;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use frazil_dataflow::panic_error;
use frazil_functions::Environment;
use frazil_planner::query::{QueryNode, QueryOperator, QueryPlan};
use frazil_planner::statement::GIVEN_ROWS;
use frazil_types::{BATCH_ROWS, Batch, Result};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future, stream};

use crate::engine::Transaction;
use execution::Execution;
pub use lake::LakeTables;
use read::Read;

pub type Rows = BoxStream<'static, Result<Batch>>;

/// What a sort sets aside to merge its spilled runs, unless the whole limit is small.
const SORT_MERGE_BYTES: usize = 10 << 20;

#[derive(Clone)]
pub struct QueryRunner {
    context: Arc<TaskContext>,
    is_lenient: bool,
    lake: LakeTables,
}

impl QueryRunner {
    /// All queries share `memory_limit` bytes. Sorts, joins and grouping then spill to `spill_dir`, which
    /// is emptied of whatever a crash left there.
    pub fn new(memory_limit: usize, spill_dir: &Path) -> Result<Self> {
        if let Err(error) = std::fs::remove_dir_all(spill_dir)
            && error.kind() != ErrorKind::NotFound
        {
            return Err(bridge::from_datafusion(error.into()));
        }
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(FairSpillPool::new(memory_limit)))
            .with_temp_file_path(spill_dir)
            .build_arc()
            .map_err(bridge::from_datafusion)?;
        let config = SessionConfig::new()
            .with_batch_size(BATCH_ROWS)
            .with_sort_spill_reservation_bytes(SORT_MERGE_BYTES.min(memory_limit / 32));
        let context = TaskContext::default().with_session_config(config).with_runtime(runtime);
        Ok(Self { context: Arc::new(context), is_lenient: false, lake: LakeTables::default() })
    }

    /// One that shares the memory limit, and no Iceberg table.
    pub fn for_session(&self) -> Self {
        Self { lake: LakeTables::default(), ..self.clone() }
    }

    pub fn lake(&self) -> &LakeTables {
        &self.lake
    }

    /// A runner that reads as a view does: an expression error gives NULL, and an Iceberg source
    /// has the rows that it has streamed.
    pub fn lenient(&self) -> Self {
        Self { is_lenient: true, ..self.clone() }
    }

    /// The rows as of this call, in batches that are not empty.
    pub async fn run(
        &self,
        plan: &QueryPlan,
        transaction: &mut Transaction,
        environment: Environment,
    ) -> Result<Rows> {
        self.run_over(plan, transaction, environment, Batch::default()).await
    }

    /// As [`Self::run`], where the stand-in [`GIVEN_ROWS`] has the rows `given`.
    pub async fn run_over(
        &self,
        plan: &QueryPlan,
        transaction: &mut Transaction,
        environment: Environment,
        given: Batch,
    ) -> Result<Rows> {
        let mut reads = Vec::with_capacity(plan.reads().len());
        for rows in plan.reads() {
            reads.push(match &rows.lake {
                _ if rows.object.id == GIVEN_ROWS => Read::Found(given.clone()),
                Some(read) if !(self.is_lenient && rows.object.is_iceberg_source()) => {
                    let read = self.lake.read(&rows.object, read, transaction, &environment);
                    Read::Lake(Box::pin(read).await?)
                }
                _ => Read::new(rows, transaction, &environment)?,
            });
        }
        if let [Read::Found(found)] = &reads[..]
            && let Some(rows) = only_picked(plan.root(), found)
        {
            return Ok(stream::iter((!rows.is_empty()).then_some(Ok(rows))).boxed());
        }
        let reads = reads.into();
        let (context, working_tables) = (self.context.clone(), Vec::new());
        let is_lenient = self.is_lenient;
        let execution =
            Arc::new(Execution { is_lenient, environment, reads, context, working_tables });
        Ok(guarded(execution.open(plan.root())))
    }
}

/// With a panic as an error, and no batch that is empty.
fn guarded(rows: Rows) -> Rows {
    let rows = AssertUnwindSafe(rows).catch_unwind();
    let rows = rows.map(|outcome| outcome.unwrap_or_else(|panic| Err(panic_error(&*panic))));
    rows.try_filter(|batch| future::ready(!batch.is_empty())).boxed()
}

/// The rows of a plan that only picks columns of those that were `found`, as most reads by key do.
fn only_picked(node: &QueryNode, found: &Batch) -> Option<Batch> {
    match &node.operator {
        QueryOperator::Read { columns, .. } => Some(found.project(columns)),
        QueryOperator::Project { input, columns } => {
            let input = only_picked(input, found)?;
            let picked = columns.iter().map(|it| Some(input.column(*it.as_column()?).clone()));
            Some(Batch::new(picked.collect::<Option<_>>()?, input.len()))
        }
        _ => None,
    }
}
