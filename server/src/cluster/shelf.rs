//! This node's state as of each epoch that some reader in the cluster may still ask for.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use frazil_storage::{Run, StateView, WriteSet};
use frazil_types::{Epoch, Error, Result};
use parking_lot::{Condvar, Mutex};
use tempfile::TempDir;

pub struct Shelf {
    kept: Mutex<Kept>,
    has_grown: Condvar,
}

struct Kept {
    applied: (Epoch, StateView),
    /// The writes of the epochs since.
    in_flight: VecDeque<(Epoch, Vec<Arc<Run>>)>,
    states: BTreeMap<Epoch, StateView>,
    checkpoints: BTreeMap<Epoch, Result<Arc<TempDir>>>,
}

impl Shelf {
    pub fn new(epoch: Epoch, state: StateView) -> Self {
        let (in_flight, checkpoints) = Default::default();
        let states = BTreeMap::from([(epoch, state.clone())]);
        let kept = Kept { applied: (epoch, state), in_flight, states, checkpoints };
        Self { kept: kept.into(), has_grown: Condvar::new() }
    }

    /// Makes an epoch readable before its commit, unless it has spilled. It forgets all but the `pinned`.
    pub fn stage(&self, epoch: Epoch, writes: &WriteSet, pinned: &[Epoch]) {
        let kept = &mut *self.kept.lock();
        kept.states.retain(|epoch, _| pinned.contains(epoch));
        kept.checkpoints.retain(|epoch, _| pinned.contains(epoch));
        if !writes.has_spilled() {
            kept.in_flight.push_back((epoch, writes.runs.clone()));
            let runs = kept.in_flight.iter().flat_map(|(_, runs)| runs);
            kept.states.insert(epoch, kept.applied.1.with_runs(runs));
            self.has_grown.notify_all();
        }
    }

    pub fn applied(&self, epoch: Epoch, state: StateView, checkpoint: Option<Result<TempDir>>) {
        let mut kept = self.kept.lock();
        kept.in_flight.retain(|(later, _)| *later > epoch);
        kept.states.insert(epoch, state.clone());
        kept.checkpoints.extend(checkpoint.map(|checkpoint| (epoch, checkpoint.map(Arc::new))));
        kept.applied = (epoch, state);
        self.has_grown.notify_all();
    }

    /// Another node may be ahead of this one, so it waits for an epoch that is yet to come.
    pub fn state(&self, epoch: Epoch) -> Result<StateView> {
        let mut kept = self.kept.lock();
        let is_to_come = |it: &mut Kept| it.applied.0 < epoch && !it.states.contains_key(&epoch);
        self.has_grown.wait_while(&mut kept, is_to_come);
        kept.states.get(&epoch).cloned().ok_or_else(|| not_kept(epoch))
    }

    pub fn checkpoint(&self, epoch: Epoch) -> Result<Arc<TempDir>> {
        let mut kept = self.kept.lock();
        self.has_grown.wait_while(&mut kept, |kept| kept.applied.0 < epoch);
        kept.checkpoints.get(&epoch).cloned().ok_or_else(|| not_kept(epoch))?
    }
}

fn not_kept(epoch: Epoch) -> Error {
    Error::internal(format!("epoch {epoch} is not pinned"))
}
