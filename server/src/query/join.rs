//! Joins by hashing, or by nested loops where there is no key.
//!
//! DataFusion holds its first input in memory and streams its second. A plan means its right side to
//! be held, so unless the left has proved smaller the sides go in swapped, and the columns are swapped
//! back as they come out.

mod sieve;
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
use futures::{FutureExt, StreamExt, TryStreamExt, future};

use super::Rows;
use super::bridge::{self, Plan, Source, from_datafusion, to_datafusion};
use super::execution::Execution;
use super::lanes::{Lanes, merged};
use super::pace::Pace;

const LEFT: usize = 0;
const RIGHT: usize = 1;

pub(super) fn join(execution: &Arc<Execution>, join: &QueryJoin) -> Lanes {
    let sides = [&join.left, &join.right];
    if !join.keys.is_empty() {
        let sides = sides.map(|side| execution.open_lanes(side));
        return spill::join(execution.clone(), Arc::new(join.clone()), sides, 0);
    }
    let [left, right] = sides.map(|side| {
        let (execution, side) = (execution.clone(), side.clone());
        Source::new(move || merged(execution.open_lanes(&side)))
    });
    future::ready(in_memory(execution, join, (RIGHT, right), vec![left])).boxed()
}

/// Holds the side `LEFT` or `RIGHT`, and gives a lane for each of the other's.
fn in_memory(
    execution: &Arc<Execution>,
    join: &QueryJoin,
    (held, first): (usize, Source),
    second: Vec<Source>,
) -> Result<Vec<Rows>> {
    let (mut types, lanes) = ([&join.left.types, &join.right.types], second.len());
    types.swap(LEFT, held);
    let condition = join.condition.as_ref().map(|expr| (expr, Arc::new(Pace::default())));
    let pace = condition.as_ref().map(|(_, pace)| Arc::clone(pace));
    let inputs = [
        bridge::paced_input(vec![first], types[0], None)?,
        bridge::paced_input(second, types[1], pace)?,
    ];
    let widths = inputs.each_ref().map(|input| input.schema().fields().len());
    let mut places = [0..types[0].len(), widths[0]..widths[0] + types[1].len()];
    places.swap(LEFT, held);
    let (both, left) = (places.into_iter().flatten().collect(), 0..join.left.types.len());
    let (join_type, columns): (_, Vec<_>) = match join.kind {
        MatchKind::Inner => (JoinType::Inner, both),
        MatchKind::Left => (JoinType::Left, both),
        MatchKind::Right => (JoinType::Right, both),
        MatchKind::Full => (JoinType::Full, both),
        MatchKind::Semi => (JoinType::LeftSemi, left.collect()),
        MatchKind::Anti => (JoinType::LeftAnti, left.collect()),
        MatchKind::Exists => (JoinType::LeftMark, left.chain([widths[held]]).collect()),
    };
    let join_type = if held == LEFT { join_type } else { join_type.swap() };
    let filter =
        condition.map(|(expr, pace)| filter(execution, expr, (join.left.types.len(), held), pace));
    let plan = plan(join, inputs, held, filter.transpose()?, join_type).map_err(from_datafusion)?;
    let lane = |number| {
        let (rows, columns) = (bridge::output_lane(execution, &*plan, number)?, columns.clone());
        Ok(rows.map_ok(move |batch| batch.project(&columns)).boxed())
    };
    (0..lanes).map(lane).collect()
}

fn plan(
    join: &QueryJoin,
    [held, streamed]: [Plan; 2],
    held_side: usize,
    filter: Option<JoinFilter>,
    join_type: JoinType,
) -> DataFusionResult<Box<dyn ExecutionPlan>> {
    if join.keys.is_empty() {
        return Ok(Box::new(NestedLoopJoinExec::try_new(
            held, streamed, filter, &join_type, None,
        )?));
    }
    let keys = join.keys.iter().map(|&(left, right)| {
        let columns = [left, right];
        (bridge::column(columns[held_side]), bridge::column(columns[1 - held_side]))
    });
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
    (left_width, held): (usize, usize),
    pace: Arc<Pace>,
) -> Result<JoinFilter> {
    let (mut columns, mut types) = (Vec::new(), Vec::new());
    let expr = condition.map_columns(&mut |&position: &usize, ty| {
        let (side, index) =
            position.checked_sub(left_width).map_or((LEFT, position), |index| (RIGHT, index));
        let side = if side == held { JoinSide::Left } else { JoinSide::Right };
        let column = ColumnIndex { index, side };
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
