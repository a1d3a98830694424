//! The operators, one to a file. They take and give whole change batches, and know nothing of
//! timely.
//!
//! Invariant: after every epoch, an operator's output so far sums to its SQL operation applied to
//! the sum of its input so far.

mod aggregate;
mod changelog;
mod deduplicate;
mod expand;
mod filter;
mod join;
mod key_set;
mod materialize;
mod project;
mod recursive;
mod repeat;
mod sorted;
mod tally;
pub(crate) mod time;
mod top_n;
mod values;
mod window;

use std::cell::RefCell;
use std::rc::Rc;

use arrow::array::BooleanArray;
use frazil_planner::catalog::ObjectId;
use frazil_planner::stream::{StateSlot, StreamNode, StreamOperator};
use frazil_storage::StateId;
use frazil_types::{ChangeBatch, Error, Result, SqlState};
pub(crate) use materialize::Materialize;
pub(crate) use tally::Tally;

use crate::context::{Context, Place};
use crate::exchange::KeyColumns;
use crate::layout::operator_state;

/// What an operator is built from, besides its node of the plan.
#[derive(Clone, Copy)]
pub(crate) struct Blueprint {
    pub view: ObjectId,
    /// Whether the view has no stored state.
    pub is_new: bool,
    pub place: Place,
    /// Within a delta join, the number of the scan that loads it.
    pub loading_scan: usize,
}

impl Blueprint {
    pub fn state(&self, slot: StateSlot) -> StateId {
        operator_state(self.view, slot)
    }
}

pub(crate) struct Built {
    pub operator: Rc<RefCell<dyn Operator>>,
    /// For each input, the columns on which changes must meet at one worker, if they must.
    pub keys: Vec<Option<KeyColumns>>,
}

impl Built {
    pub fn new(operator: impl Operator + 'static, keys: Vec<Option<KeyColumns>>) -> Self {
        Self { operator: Rc::new(RefCell::new(operator)), keys }
    }
}

/// `None` for a node that only passes on the changes of its inputs, or those fed to it.
pub(crate) fn build(node: &StreamNode, blueprint: &Blueprint) -> Option<Built> {
    Some(match &node.operator {
        StreamOperator::DeltaJoin(_)
        | StreamOperator::Scan(_)
        | StreamOperator::Union(_)
        | StreamOperator::WorkingTable(_) => {
            return None;
        }
        StreamOperator::Aggregate(plan) => aggregate::build(plan, node, blueprint),
        StreamOperator::ClockFilter(plan) => time::clock_filter::build(plan, blueprint),
        StreamOperator::WindowClose(plan) => time::window_close::build(plan, blueprint),
        StreamOperator::Expand(plan) => expand::build(plan),
        StreamOperator::Filter(plan) => filter::build(plan),
        StreamOperator::Join(plan) => join::build(plan, blueprint),
        StreamOperator::Loaded(plan) => join::loaded::build(plan, blueprint),
        StreamOperator::Project(plan) => project::build(plan),
        StreamOperator::Recursive(plan) => recursive::build(plan, node, blueprint),
        StreamOperator::Deduplicate(plan) => deduplicate::build(plan, node, blueprint),
        StreamOperator::Repeat(plan) => repeat::build(plan),
        StreamOperator::Sessions(plan) => window::sessions::build(plan, node, blueprint),
        StreamOperator::TemporalJoin(plan) => join::temporal::build(plan, blueprint),
        StreamOperator::TopN(plan) => top_n::build(plan, node, blueprint),
        StreamOperator::Window(plan) => window::build(plan, node, blueprint),
        StreamOperator::Values(plan) => values::build(plan, blueprint),
    })
}

pub(crate) trait Operator {
    fn name(&self) -> &'static str;

    /// Takes some of the epoch's changes to the input numbered `port`.
    fn push(
        &mut self,
        port: usize,
        changes: ChangeBatch,
        context: &mut Context,
        output: &mut Vec<ChangeBatch>,
    ) -> Result<()>;

    /// Whether it takes changes as they come, because it keeps less than it is given. If not, they
    /// wait until the seal.
    fn is_eager(&self) -> bool {
        false
    }

    /// For an eager operator that keeps something: which of these changes are to keys that it has
    /// had changes to since it last finished.
    fn has_keys_of(&self, _changes: &ChangeBatch) -> Result<Option<BooleanArray>> {
        Ok(None)
    }

    /// Called after the last change to `context.vnodes`, and again for as long as there is more to come. This
    /// is when an operator writes its state: each key once, however often it changed.
    fn finish_epoch(
        &mut self,
        _context: &mut Context,
        _output: &mut Vec<ChangeBatch>,
    ) -> Result<Finish> {
        Ok(Finish::Done)
    }

    /// The memory that the open epoch has cost so far. Asked after each `push`.
    fn pending_size(&self) -> usize {
        0
    }

    /// The memory held by copies of stored state.
    fn cache_size(&self) -> usize {
        0
    }

    /// Forgets most of its cache. Called only when it has finished all that it was given.
    fn evict(&mut self) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Finish {
    Done,
    /// The output is large: let the operators downstream take this much first.
    MoreToCome,
}

/// What the allocator and a hash table add to a small cached item, roughly.
const ENTRY_OVERHEAD: usize = 48;

/// Joins multiply weights, so a query can ask for more copies of a row than can be counted.
pub(crate) fn too_many_rows() -> Error {
    Error::new(SqlState::NumericValueOutOfRange, "number of duplicate rows is out of range")
}
