//! What the engine stores about itself: counters, and each object's progress.
//!
//! A record is MessagePack with named fields, so the serde forms here are stored formats. A new
//! field needs a default. Object 0, which no catalog object with state has, holds the shared ones.

use frazil_connectors::Offsets;
use frazil_dataflow::layout;
use frazil_planner::catalog::ObjectId;
use frazil_storage::{RunBuilder, StateId, StateView};
use frazil_types::{Epoch, Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::lake_tables::LakeLoad;

const COUNTERS: StateId = StateId { object: 0, slot: 0 };
pub const SYSTEM_SETTINGS: StateId = StateId { object: 0, slot: 4 };
/// See `stored_catalog.rs`.
pub const CATALOG: StateId = StateId { object: 0, slot: 1 };
pub const ICEBERG_POINTERS: StateId = StateId { object: 0, slot: 2 };
/// See `lake_tables/names.rs`.
pub const TOMBSTONES: StateId = StateId { object: 0, slot: 3 };

#[derive(Serialize, Deserialize)]
pub struct Counters {
    pub epoch: Epoch,
    pub next_object_id: ObjectId,
    pub next_row_id: i64,
    #[serde(default)]
    pub clock: i64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SourceProgress {
    /// Where the source began. A new view reads from here.
    pub start: Offsets,
    pub offsets: Offsets,
    pub rows_read: i64,
    pub rows_rejected: i64,
}

impl SourceProgress {
    pub fn at(start: Offsets) -> Self {
        Self { offsets: start.clone(), start, rows_read: 0, rows_rejected: 0 }
    }
}

#[derive(Serialize, Deserialize)]
pub struct SequenceProgress {
    pub generation: u32,
    pub value: i64,
    /// Whether `value` has been given out.
    pub is_used: bool,
}

/// Of a view, or of a sink, which is a view whose changes go to an outbox.
#[derive(Clone, Serialize, Deserialize)]
pub struct ViewProgress {
    pub state: ViewState,
    pub outbox: Option<OutboxProgress>,
    #[serde(default)]
    pub rows_loaded: u64,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ViewState {
    /// With an entry for each scan of its plan.
    Loading(Vec<ScanLoad>),
    Running,
    Failed {
        reason: String,
        /// Whether it was running, and stopped only because a view that it reads had failed.
        #[serde(default)]
        is_intact: bool,
    },
}

impl ViewState {
    pub fn is_loading(&self) -> bool {
        matches!(self, Self::Loading(_))
    }
}

/// What a scan has still to read of the rows that were there before its view.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScanLoad {
    /// The stored keys from `cursor` on.
    Stored {
        cursor: Vec<u8>,
    },
    /// A source's messages from `next` to `until`. Once `is_joined`, the view takes all later ones
    /// from the source's own reader, which must then reach `backlog`, the source's end at `CREATE`.
    Source {
        next: Offsets,
        until: Offsets,
        backlog: Offsets,
        is_joined: bool,
    },
    /// The rows of a table that lives in Iceberg alone.
    Lake(LakeLoad),
    Done,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OutboxProgress {
    pub incarnation: String,
    /// Whether changes are discarded until the load has ended.
    pub skips_existing_rows: bool,
    /// The epoch in which the load ended. The first delivery must reach it.
    pub loaded_in: Option<Epoch>,
    pub pending_bytes: u64,
    /// The last epoch delivered, and when that was.
    pub delivered: Option<(Epoch, i64)>,
    /// The last epoch in which the sink of an engine table was changed in place.
    #[serde(default)]
    pub altered_in: Epoch,
    /// The first epoch that is delivered and not yet cleared, if there is one.
    #[serde(default)]
    pub kept_from: Option<Epoch>,
}

impl OutboxProgress {
    pub fn new(incarnation: String, skips_existing_rows: bool) -> Self {
        Self { incarnation, skips_existing_rows, ..Self::default() }
    }

    /// The first delivery is made even if the load had no rows.
    pub fn wants_delivery(&self) -> bool {
        self.pending_bytes > 0 || self.delivered.is_none_or(|(epoch, _)| epoch < self.altered_in)
    }

    pub fn first_undelivered(&self) -> Epoch {
        self.delivered.map_or(0, |(epoch, _)| epoch) + 1
    }
}

pub fn encode(record: &impl Serialize) -> Result<Vec<u8>> {
    rmp_serde::to_vec_named(record).map_err(Error::internal)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(Error::corrupt)
}

/// `None` if nothing has been committed yet.
pub fn read_counters(state: &StateView) -> Result<Option<Counters>> {
    state.get(&COUNTERS.key(&[]))?.map(|bytes| decode(&bytes)).transpose()
}

pub fn write_counters(run: &mut RunBuilder, counters: &Counters) -> Result<()> {
    run.put(&[&COUNTERS.key(&[])], &encode(counters)?);
    Ok(())
}

pub fn read_progress<T: DeserializeOwned>(state: &StateView, id: ObjectId) -> Result<Option<T>> {
    state.get(&layout::progress(id).key(&[]))?.map(|bytes| decode(&bytes)).transpose()
}

pub fn write_progress(run: &mut RunBuilder, id: ObjectId, progress: &impl Serialize) -> Result<()> {
    run.put(&[&layout::progress(id).key(&[])], &encode(progress)?);
    Ok(())
}
