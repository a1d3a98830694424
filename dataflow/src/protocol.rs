//! What the server and the workers say to each other about an epoch.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::BooleanArray;
use frazil_planner::catalog::{Object, ObjectId};
use frazil_storage::{ByteRows, StateView, StoredRelation, WriteSet};
use frazil_types::{ChangeBatch, Epoch, Error, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::ErrorLog;
use crate::time::{LateRows, SharedWatermarks};

/// One `Scan` of a view, by its place in `StreamPlan::scans`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ScanId {
    pub view: ObjectId,
    pub index: usize,
}

/// Limits, in bytes.
#[derive(Clone, Copy)]
pub struct Memory {
    /// For the caches of all operators together.
    pub caches: usize,
    /// For an operator's input in one epoch, and for a view's writes. More than this goes to disk.
    pub dose: usize,
    /// For what one operator holds on one worker. Changes to one key cannot be parted, so they may
    /// come to more than a dose. Past this, its view fails.
    pub pending: usize,
}

/// The start of an epoch.
pub struct Opening {
    pub epoch: Epoch,
    /// The epoch's clock, in microseconds. It never goes back.
    pub now: i64,
    /// The state after the epoch before, whether or not that is committed yet.
    pub state: StateView,
    /// Views and sinks to end.
    pub stop: Vec<ObjectId>,
    /// Views and sinks that were created in this epoch, and have no state.
    pub create: Vec<Arc<Object>>,
    /// Views and sinks to go on with from their stored state.
    pub resume: Vec<Arc<Object>>,
    pub gates: HashMap<ScanId, Gate>,
    pub doomed: Doomed,
    pub watermarks: SharedWatermarks,
}

/// Views whose `DROP` is waiting for the epoch to end. They give up any long work.
pub type Doomed = Arc<Mutex<HashSet<ObjectId>>>;

/// Stands before a scan that is still loading. It lets through changes to the rows that have been
/// loaded, and drops the others: a later page of the load will read their effect.
#[derive(Clone, Serialize, Deserialize)]
pub enum Gate {
    /// The load will read every row that changes in this epoch.
    Closed,
    /// The rows stored below the key `cursor` are loaded, as of the start of the epoch.
    Below { relation: StoredRelation, cursor: Vec<u8> },
}

impl Gate {
    pub(crate) fn filter(&self, changes: &ChangeBatch) -> Result<Option<ChangeBatch>> {
        let Self::Below { relation, cursor } = self else { return Ok(None) };
        let keys = relation.locate_rows(changes.rows())?;
        changes.filter(&Self::are_below(&keys, cursor)).map(Some)
    }

    pub(crate) fn are_below(keys: &ByteRows, cursor: &[u8]) -> BooleanArray {
        Vec::from_iter(keys.iter().map(|key| key < cursor)).into()
    }
}

/// What an epoch did to one view or sink. Between nodes, its writes travel apart from the rest.
#[derive(Default, Serialize, Deserialize)]
pub struct ViewOutcome {
    /// Writes to its operators' state.
    #[serde(skip)]
    pub state: WriteSet,
    /// Writes to a view's rows, or a sink's outbox.
    #[serde(skip)]
    pub output: WriteSet,
    pub errors: ErrorLog,
    pub late: LateRows,
    /// How many entries of state its operators have read, in memory or on disk, or written.
    pub touched: u64,
    /// One for each of `StreamPlan::nodes`, and a last for the storing of its rows.
    pub efforts: Vec<Effort>,
    /// When to advance it again, should no input come before.
    pub wake_at: Option<i64>,
    /// If set, the rest is incomplete and must not be committed, nor anything downstream of it.
    pub failure: Option<Error>,
}

/// What one operator has done.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Effort {
    /// The changes that it has given.
    pub rows: u64,
    /// That of all the workers together.
    pub time: Duration,
    /// The memory of its caches, at the end.
    pub cached: usize,
}

impl Effort {
    pub fn add_all(sums: &mut Vec<Self>, efforts: &[Self]) {
        sums.resize(sums.len().max(efforts.len()), Self::default());
        sums.iter_mut().zip(efforts).for_each(|(sum, effort)| sum.add(*effort));
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.rows += other.rows;
        self.time += other.time;
        self.cached += other.cached;
    }
}

impl ViewOutcome {
    pub(crate) fn bytes_in_memory(&self) -> usize {
        self.state.bytes_in_memory() + self.output.bytes_in_memory()
    }

    pub(crate) fn absorb(&mut self, other: Self) {
        self.state.absorb(other.state);
        self.output.absorb(other.output);
        self.touched += other.touched;
        Effort::add_all(&mut self.efforts, &other.efforts);
        self.wake_at = self.wake_at.into_iter().chain(other.wake_at).min();
        self.errors.absorb(other.errors);
        self.late.absorb(other.late);
        self.failure = self.failure.take().or(other.failure);
    }
}

pub(crate) type Outcomes = BTreeMap<ObjectId, ViewOutcome>;

pub(crate) enum Command {
    Open(Arc<Opening>),
    /// Changes to a table or source, for every scan of it.
    Feed(ObjectId, ChangeBatch),
    /// Deletes of rows that have expired, for the scans that mirror the table.
    Expire(ObjectId, ChangeBatch),
    /// Rows that were there before the view, for one scan.
    Load(ScanId, ChangeBatch),
    /// Finishes these views, a stage at a time. None reads a view of its own stage or a later one.
    Seal(Arc<[Vec<ObjectId>]>),
}
