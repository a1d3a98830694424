//! Joins by hashing, or by nested loops where there is no key.
//!
//! DataFusion holds its left input in memory and streams its right, and a plan means the opposite.
//! So the sides go in swapped, and the columns are swapped back as they come out.

mod spill;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::error::Result as DataFusionResult;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::{ColumnarValue, ExecutionPlan};
use frazil_functions::Expr;
use frazil_planner::query::{MatchKind, QueryJoin};
use frazil_types::{Batch, Result, positional_schema};
use futures::{StreamExt, TryStreamExt};

use super::Rows;
use super::bridge::{self, Plan, Source, from_datafusion, to_datafusion};
use super::execution::Execution;
use super::pace::Pace;

pub(super) fn join(execution: &Arc<Execution>, join: &QueryJoin) -> Result<Rows> {
    let (left, right) = (Source::of(execution, &join.left), Source::of(execution, &join.right));
    match join.keys.is_empty() {
        true => in_memory(execution, join, left, right),
        false => Ok(spill::join(execution.clone(), Arc::new(join.clone()), (left, right), 0)),
    }
}

fn in_memory(
    execution: &Arc<Execution>,
    join: &QueryJoin,
    left: Source,
    right: Source,
) -> Result<Rows> {
    let held = bridge::paced_input(right, &join.right.types, None)?;
    let condition = join.condition.as_ref().map(|expr| (expr, Arc::new(Pace::default())));
    let pace = condition.as_ref().map(|(_, pace)| Arc::clone(pace));
    let streamed = bridge::paced_input(left, &join.left.types, pace)?;
    let (held_width, streamed_width) =
        (held.schema().fields().len(), streamed.schema().fields().len());
    let (left, right) = (0..join.left.types.len(), 0..join.right.types.len());
    let both = left.clone().map(|i| held_width + i).chain(right).collect();
    let (join_type, columns): (_, Vec<_>) = match join.kind {
        MatchKind::Inner => (JoinType::Inner, both),
        MatchKind::Left => (JoinType::Right, both),
        MatchKind::Right => (JoinType::Left, both),
        MatchKind::Full => (JoinType::Full, both),
        MatchKind::Semi => (JoinType::RightSemi, left.collect()),
        MatchKind::Anti => (JoinType::RightAnti, left.collect()),
        MatchKind::Exists => (JoinType::RightMark, left.chain([streamed_width]).collect()),
    };
    let filter = condition.map(|(expr, pace)| filter(execution, expr, join.left.types.len(), pace));
    let plan =
        plan(join, held, streamed, filter.transpose()?, join_type).map_err(from_datafusion)?;
    Ok(bridge::output(execution, &*plan)?.map_ok(move |batch| batch.project(&columns)).boxed())
}

fn plan(
    join: &QueryJoin,
    held: Plan,
    streamed: Plan,
    filter: Option<JoinFilter>,
    join_type: JoinType,
) -> DataFusionResult<Box<dyn ExecutionPlan>> {
    if join.keys.is_empty() {
        return Ok(Box::new(NestedLoopJoinExec::try_new(
            held, streamed, filter, &join_type, None,
        )?));
    }
    let keys = join.keys.iter().map(|&(left, right)| (bridge::column(right), bridge::column(left)));
    let nulls = if join.nulls_match {
        NullEquality::NullEqualsNull
    } else {
        NullEquality::NullEqualsNothing
    };
    let (keys, mode) = (keys.collect(), PartitionMode::CollectLeft);
    let hash_join =
        HashJoinExec::try_new(held, streamed, keys, filter, &join_type, None, mode, nulls, false)?;
    Ok(Box::new(hash_join))
}

/// The condition, on batches of only the columns that it reads.
fn filter(
    execution: &Arc<Execution>,
    condition: &Expr,
    left_width: usize,
    pace: Arc<Pace>,
) -> Result<JoinFilter> {
    let (mut columns, mut types) = (Vec::new(), Vec::new());
    let expr = condition.map_columns(&mut |&position: &usize, ty| {
        let column = match position.checked_sub(left_width) {
            Some(index) => ColumnIndex { index, side: JoinSide::Left },
            None => ColumnIndex { index: position, side: JoinSide::Right },
        };
        let known = columns.iter().position(|known| *known == column);
        let index = known.unwrap_or_else(|| {
            columns.push(column);
            types.push(ty.arrow_type());
            columns.len() - 1
        });
        Ok(Expr::column(index, ty.clone()))
    })?;
    let condition = Condition { expr, execution: execution.clone(), pace };
    Ok(JoinFilter::new(Arc::new(condition), columns, positional_schema(types)))
}

/// One of our boolean expressions, which DataFusion evaluates and cannot look into.
#[derive(Debug)]
struct Condition {
    expr: Expr,
    execution: Arc<Execution>,
    pace: Arc<Pace>,
}

impl PhysicalExpr for Condition {
    fn data_type(&self, _: &Schema) -> DataFusionResult<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _: &Schema) -> DataFusionResult<bool> {
        Ok(true)
    }

    fn evaluate(&self, pairs: &RecordBatch) -> DataFusionResult<ColumnarValue> {
        self.pace.count_pairs(pairs.num_rows());
        let holds = self.execution.evaluate(&self.expr, &Batch::from(pairs.clone()));
        holds.map(ColumnarValue::Array).map_err(to_datafusion)
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn PhysicalExpr>>,
    ) -> DataFusionResult<Arc<dyn PhysicalExpr>> {
        Ok(self)
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("join condition")
    }
}

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        self.expr == other.expr
    }
}

impl Eq for Condition {}

impl Hash for Condition {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.expr.hash(state);
    }
}
