//! Runs a query over a large Iceberg table on every core.
//!
//! Its rows are then in *lanes*, each of which reads a share of the row groups. Filters, projections
//! and the streamed side of a join keep the lanes apart, and an aggregate merges what it has made of
//! each. A lane is never more than a batch ahead, and ends when it is dropped.

use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock};

use frazil_dataflow::panic_error;
use frazil_planner::query::{QueryNode, QueryOperator};
use frazil_types::{Batch, Error, Result};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use tokio::task::{JoinError, JoinSet};

use super::execution::{Execution, yielding};
use super::read::Read;
use super::{Rows, join};

const FEWEST_ROWS: u64 = 100_000;
static LANES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZeroUsize::get));

#[derive(Clone, Copy, Debug)]
pub(super) struct Lane {
    pub number: usize,
    pub of: usize,
}

impl Lane {
    pub const ONLY: Self = Self { number: 0, of: 1 };
}

/// Some rows in shares, one at least. Nothing is read until it is awaited.
pub(super) type Lanes = BoxFuture<'static, Result<Vec<Rows>>>;

pub(super) fn one_lane(rows: Rows) -> Lanes {
    futures::future::ok(vec![rows]).boxed()
}

impl Execution {
    /// As [`Self::open`], in any order.
    pub fn open_lanes(self: &Arc<Self>, node: &Arc<QueryNode>) -> Lanes {
        let (execution, node) = (self.clone(), node.clone());
        let open = async move {
            if let Some(fragment) = execution.fragment(&node) {
                return Ok(vec![fragment.rows()]);
            }
            match &node.operator {
                QueryOperator::Read { read, columns } if execution.is_large(*read) => {
                    let lanes = (0..*LANES).map(|number| Lane { number, of: *LANES });
                    Ok(lanes.map(|lane| execution.read(*read, columns, lane)).collect())
                }
                QueryOperator::Filter { input, .. } | QueryOperator::Project { input, .. } => {
                    let lanes = execution.open_lanes(input).await?.into_iter();
                    Ok(lanes.map(|rows| execution.clone().row_wise(node.clone(), rows)).collect())
                }
                QueryOperator::Join(plan) => join::join(&execution, plan).await,
                _ => Ok(vec![execution.open(&node)]),
            }
        };
        open.boxed()
    }

    fn is_large(&self, read: usize) -> bool {
        matches!(&self.reads[read], Read::Lake(rows) if rows.count >= FEWEST_ROWS)
    }
}

/// The rows of all the lanes, as they come.
pub(super) fn merged(lanes: Lanes) -> Rows {
    let rows = |mut lanes: Vec<Rows>| match lanes.len() {
        1 => lanes.remove(0),
        _ => {
            let next = async |mut merge: Merge| Ok(merge.next().await?.map(|batch| (batch, merge)));
            yielding(stream::try_unfold(Merge::new(lanes), next).boxed())
        }
    };
    lanes.map_ok(rows).try_flatten_stream().boxed()
}

/// Reads lanes side by side, each batch in a task of its own, so that it can also give them back.
pub(super) struct Merge {
    waiting: Vec<Rows>,
    running: JoinSet<(Option<Result<Batch>>, Rows)>,
}

impl Merge {
    pub fn new(lanes: Vec<Rows>) -> Self {
        Self { waiting: lanes, running: JoinSet::new() }
    }

    pub async fn next(&mut self) -> Result<Option<Batch>> {
        if let [only] = &mut self.waiting[..] {
            return only.try_next().await;
        }
        self.running.extend(self.waiting.drain(..).map(StreamExt::into_future));
        while let Some(step) = self.running.join_next().await {
            if let (Some(batch), rest) = step.map_err(task_error)? {
                let batch = batch?;
                self.running.spawn(rest.into_future());
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }

    /// What is left of the lanes that have not ended.
    pub async fn into_lanes(mut self) -> Result<Vec<Rows>> {
        while let Some(step) = self.running.join_next().await {
            if let (Some(batch), rest) = step.map_err(task_error)? {
                self.waiting.push(stream::iter([batch]).chain(rest).boxed());
            }
        }
        Ok(self.waiting)
    }
}

pub(super) fn task_error(error: JoinError) -> Error {
    error.try_into_panic().map_or_else(Error::internal, |panic| panic_error(&*panic))
}
