//! One run of a plan: starts each operator, and holds those that take one batch at a time.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use datafusion::execution::TaskContext;
use frazil_functions::{Environment, Expr, ExprKind};
use frazil_planner::query::{QueryNode, QueryOperator};
use frazil_types::{Batch, ColumnBuilder, Error, Failures, Result, SqlType};
use futures::{StreamExt, TryStreamExt, stream};

use super::lanes::{Lane, merged};
use super::read::Read;
use super::recursive::{self, WorkingTable};
use super::{Rows, aggregate, expand, fold, join, number, order, window};

#[derive(Clone, Debug)]
pub(super) struct Execution {
    pub environment: Environment,
    /// By their place in the plan's reads.
    pub reads: Arc<[Read]>,
    pub context: Arc<TaskContext>,
    /// Whether an expression error gives NULL.
    pub is_lenient: bool,
    /// Of the recursions that this is a round of, innermost last.
    pub working_tables: Vec<Arc<WorkingTable>>,
}

impl Execution {
    /// The node's rows, from the first. Some of the batches may be empty.
    pub fn open(self: &Arc<Self>, node: &Arc<QueryNode>) -> Rows {
        let (execution, node) = (self.clone(), node.clone());
        stream::once(async move { execution.start(&node) }).try_flatten().boxed()
    }

    fn start(self: Arc<Self>, node: &Arc<QueryNode>) -> Result<Rows> {
        if let Some(fragment) = self.fragment(node) {
            return Ok(fragment.rows());
        }
        Ok(match &node.operator {
            QueryOperator::Read { read, columns } => self.read(*read, columns, Lane::ONLY),
            QueryOperator::Values { rows } => {
                stream::iter([self.values(rows, &node.types)]).boxed()
            }
            QueryOperator::Filter { input, .. } | QueryOperator::Project { input, .. } => {
                let input = self.open(input);
                self.row_wise(node.clone(), input)
            }
            QueryOperator::Union { inputs } => {
                stream::iter(inputs.clone()).flat_map(move |input| self.open(&input)).boxed()
            }
            QueryOperator::Expand { input, calls, ordinality } => {
                expand::expand(self, input, calls.clone(), *ordinality)
            }
            QueryOperator::Fold { input, group, carried, calls } => fold::fold(
                self,
                input.clone(),
                (group.clone(), carried),
                calls.clone(),
                &node.types,
            ),
            QueryOperator::Window(window) => {
                window::window(self, window.clone(), node.types.clone())
            }
            QueryOperator::Recursive { id, base, step, distinct } => {
                recursive::recursive(self, *id, base, step.clone(), *distinct)
            }
            QueryOperator::WorkingTable(id) => recursive::working_table(&self, *id)?,
            QueryOperator::Join(join) => merged(join::join(&self, join)),
            QueryOperator::Aggregate { input, group, calls, .. } if group.is_empty() => {
                aggregate::total(self, input.clone(), calls.clone())
            }
            QueryOperator::Aggregate { input, group, carried, calls } => {
                aggregate::by_group(self, input, [group.clone(), carried.clone()], calls.clone())
            }
            QueryOperator::Order { input, order, offset, limit, sorted_by } => {
                let is_sorted =
                    sorted_by.is_some_and(|read| matches!(self.reads[read], Read::Index(_)));
                let order = if is_sorted { &[] } else { &order[..] };
                order::order(&self, input, order, offset.as_ref(), limit.as_ref())?
            }
            QueryOperator::Number { input, partition } => {
                number::number(self.open(input), partition.clone())
            }
            QueryOperator::AtMostOnce { input, number } => {
                number::at_most_once(self.open(input), *number)
            }
        })
    }

    pub fn read(&self, read: usize, columns: &[usize], lane: Lane) -> Rows {
        let columns = columns.to_vec();
        self.reads[read].open(lane).map_ok(move |batch| batch.project(&columns)).boxed()
    }

    /// The rows of a filter or a projection, given those of its input.
    pub fn row_wise(self: Arc<Self>, node: Arc<QueryNode>, input: Rows) -> Rows {
        map_batches(input, move |batch| self.apply(&node, batch))
    }

    fn apply(&self, node: &QueryNode, batch: Batch) -> Result<Batch> {
        match &node.operator {
            QueryOperator::Filter { predicate, .. } => {
                let keep = self.evaluate(predicate, &batch)?;
                batch.filter(keep.as_boolean_opt().ok_or_else(|| wrong_type("a filter"))?)
            }
            QueryOperator::Project { columns, .. } => {
                let columns = columns.iter().map(|column| self.evaluate(column, &batch));
                Ok(Batch::new(columns.collect::<Result<_>>()?, batch.len()))
            }
            _ => Err(Error::internal("an operator does not take a batch at a time")),
        }
    }

    pub fn evaluate(&self, expr: &Expr, batch: &Batch) -> Result<ArrayRef> {
        let mut failures =
            if self.is_lenient { Failures::collecting() } else { Failures::raising() };
        expr.evaluate(batch, &self.environment, &mut failures)
    }

    fn values(&self, rows: &[Vec<Expr>], types: &[SqlType]) -> Result<Batch> {
        let mut builders: Vec<_> =
            types.iter().map(|ty| ColumnBuilder::new(ty, rows.len())).collect();
        for row in rows {
            for (builder, cell) in builders.iter_mut().zip(row) {
                match &cell.kind {
                    ExprKind::Literal(value) => builder.push(value)?,
                    _ => builder.push(&cell.evaluate_constant(&self.environment)?)?,
                }
            }
        }
        Ok(Batch::new(builders.iter_mut().map(ColumnBuilder::finish).collect(), rows.len()))
    }
}

pub(super) fn map_batches(
    rows: Rows,
    mut each: impl FnMut(Batch) -> Result<Batch> + Send + 'static,
) -> Rows {
    rows.map(move |batch| each(batch?)).boxed()
}

/// Lets other tasks run before each batch. That is also when a cancelled query stops.
pub(super) fn yielding(rows: Rows) -> Rows {
    let pause = async |batch| {
        tokio::task::yield_now().await;
        batch
    };
    rows.then(pause).boxed()
}

pub(super) fn wrong_type(what: &str) -> Error {
    Error::internal(format_args!("{what} has the wrong type"))
}
