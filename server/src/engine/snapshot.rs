//! One moment of the database: every table, view and offset at the same epoch.

use std::collections::BTreeSet;
use std::sync::Arc;

use frazil_planner::catalog::{Catalog, Object, ObjectId, ObjectKind};
use frazil_storage::{StateView, Store};
use frazil_types::{Epoch, Error, Result, SqlState};
use parking_lot::Mutex;

use super::records::{self, SourceProgress, ViewProgress, ViewState};
use crate::cluster::Pin;

#[derive(Clone)]
pub struct Snapshot {
    pub epoch: Epoch,
    /// The value that `now()` had in that epoch.
    pub clock: i64,
    /// The number of the last transaction in it. These count from 1 each time the server starts.
    pub last_commit: u64,
    pub catalog: Arc<Catalog>,
    pub state: StateView,
    /// In a cluster, the other nodes' part of that.
    pub pin: Option<Arc<Pin>>,
    /// The views that have been found current, which spares their readers a second look.
    pub current: Arc<Mutex<BTreeSet<ObjectId>>>,
}

/// All that the store has committed, and what other nodes have of the same epoch.
pub fn whole(store: &Store, pin: Option<&Arc<Pin>>) -> StateView {
    pin.into_iter().fold(store.snapshot(), |own, pin| own.spread(pin.clone()))
}

impl Snapshot {
    pub fn source_progress(&self, source: &Object) -> Result<SourceProgress> {
        records::read_progress(&self.state, source.id)?.ok_or_else(|| not_committed(source))
    }

    /// For a view or a sink.
    pub fn view_progress(&self, view: &Object) -> Result<ViewProgress> {
        records::read_progress(&self.state, view.id)?.ok_or_else(|| not_committed(view))
    }

    /// `None` until the view's creation is committed.
    pub fn view_state(&self, view: &Object) -> Result<Option<ViewState>> {
        Ok(records::read_progress::<ViewProgress>(&self.state, view.id)?.map(|view| view.state))
    }

    /// Whether a view or sink has yet to load. It is an error if it has failed.
    pub fn is_loading(&self, view: &Object) -> Result<bool> {
        match self.view_state(view)? {
            Some(ViewState::Failed { reason, .. }) => Err(failed(view, &reason)),
            state => Ok(state.is_none_or(|state| state.is_loading())),
        }
    }

    /// Succeeds if the rows of a view equal its query.
    pub fn check_current(&self, view: &Object) -> Result<()> {
        if self.current.lock().contains(&view.id) {
            return Ok(());
        }
        match self.view_progress(view)?.state {
            ViewState::Running => {
                self.current.lock().insert(view.id);
                Ok(())
            }
            ViewState::Loading(_) => Err(not_ready(view, "is still loading")
                .with_hint("frazil.views shows when it is ready.")),
            ViewState::Failed { reason, .. } => Err(failed(view, &reason)),
        }
    }
}

fn failed(view: &Object, reason: &str) -> Error {
    let hint = match view.kind {
        ObjectKind::MaterializedView(_) => "REFRESH MATERIALIZED VIEW builds it again.",
        _ => "Drop it, and create it again.",
    };
    not_ready(view, "has failed").with_detail(reason).with_hint(hint)
}

fn not_committed(object: &Object) -> Error {
    not_ready(object, "cannot be read in the transaction that creates it")
        .with_hint("COMMIT first.")
}

fn not_ready(object: &Object, why: &str) -> Error {
    let message = format!("{} \"{}\" {why}", object.kind.noun(), object.name);
    Error::new(SqlState::ObjectNotInPrerequisiteState, message)
}
