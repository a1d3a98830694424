//! What the leader and a member say to each other about an epoch.
//!
//! ```text
//! orders:   Open, Feed…, Seal ──►  ◄── Sealed      Stage ──►
//! commits:                                         ◄── Prepared      Decided ──►
//! ```
//!
//! The two links are apart so that the next epoch computes while this one commits.

use std::collections::HashMap;
use std::sync::Arc;

use frazil_dataflow::time::Watermarks;
use frazil_dataflow::{Gate, ScanId, ViewOutcome};
use frazil_planner::catalog::{Object, ObjectId};
use frazil_types::Epoch;
use serde::{Deserialize, Serialize};

use crate::engine::LateRow;

#[derive(Serialize, Deserialize)]
pub enum Order {
    Open(Open),
    /// The number of a parked batch.
    Feed(u64),
    Seal {
        stages: Arc<[Vec<ObjectId>]>,
        watermarks: Watermarks,
    },
    /// The member's part of the epoch's writes follows.
    Stage {
        epoch: Epoch,
        pinned: Vec<Epoch>,
    },
}

/// As [`frazil_dataflow::Opening`].
#[derive(Serialize, Deserialize)]
pub struct Open {
    pub epoch: Epoch,
    pub now: i64,
    pub stop: Vec<ObjectId>,
    pub create: Vec<Arc<Object>>,
    pub resume: Vec<Arc<Object>>,
    pub gates: HashMap<ScanId, Gate>,
    pub watermarks: Watermarks,
    /// Parked batches that will never be fed.
    pub discarded: Vec<u64>,
}

/// The state and the output of each outcome follow, with tickets for the member's own keys.
#[derive(Serialize, Deserialize)]
pub struct Sealed {
    pub outcomes: Vec<(ObjectId, ViewOutcome)>,
    pub late: Vec<(ObjectId, Vec<LateRow>)>,
}

#[derive(Serialize, Deserialize)]
pub struct Prepared;

#[derive(Serialize, Deserialize)]
pub enum Decided {
    Plain,
    /// If the member cannot make one, it says so when it is asked to store that.
    WithCheckpoint,
    /// No later epoch can be committed without it.
    NeedsCheckpoint,
}
