//! Scans a large Iceberg table on every core, for an operator that takes rows in any order.
//!
//! Each lane is a task that reads a share of the row groups, and filters and projects them. It is
//! never more than a few batches ahead, and ends when the rows are dropped.

use std::num::NonZeroUsize;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, LazyLock};

use frazil_dataflow::panic_error;
use frazil_planner::query::{QueryNode, QueryOperator};
use futures::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::Rows;
use super::execution::Execution;
use super::read::Read;

const FEWEST_ROWS: u64 = 100_000;
const BATCHES_AHEAD: usize = 4;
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

impl Execution {
    /// As [`Self::open`], in any order.
    pub fn open_unordered(self: &Arc<Self>, node: &Arc<QueryNode>) -> Rows {
        if *LANES == 1 || !self.is_large_scan(node) {
            return self.open(node);
        }
        let (execution, node) = (self.clone(), node.clone());
        stream::once(async move { execution.start_lanes(&node) }).flatten().boxed()
    }

    fn is_large_scan(&self, node: &QueryNode) -> bool {
        match &node.operator {
            QueryOperator::Filter { input, .. } | QueryOperator::Project { input, .. } => {
                self.is_large_scan(input)
            }
            QueryOperator::Read { read, .. } => {
                matches!(&self.reads[*read], Read::Lake(rows) if rows.count >= FEWEST_ROWS)
            }
            _ => false,
        }
    }

    fn start_lanes(&self, node: &Arc<QueryNode>) -> Rows {
        let ((sender, mut batches), mut tasks) =
            (mpsc::channel(BATCHES_AHEAD * *LANES), JoinSet::new());
        for number in 0..*LANES {
            let lane = Arc::new(Self { lane: Lane { number, of: *LANES }, ..self.clone() });
            let (mut rows, sender) =
                (AssertUnwindSafe(lane.open(node)).catch_unwind(), sender.clone());
            tasks.spawn(async move {
                while let Some(batch) = rows.next().await {
                    let batch = batch.unwrap_or_else(|panic| Err(panic_error(&*panic)));
                    let has_failed = batch.is_err();
                    if sender.send(batch).await.is_err() || has_failed {
                        break;
                    }
                }
            });
        }
        let rows = stream::poll_fn(move |context| {
            let _aborted_when_dropped = &tasks;
            batches.poll_recv(context)
        });
        super::execution::yielding(rows.boxed())
    }
}
