//! The end of a transaction that succeeds.

use std::sync::Arc;

use frazil_planner::catalog::Object;
use frazil_types::{Error, Result, SqlState};

use super::Transaction;
use crate::engine::Shared;
use crate::engine::request::{CatalogChange, Work, shutting_down};

/// The views and sinks that a commit has created. They load whether or not anyone waits.
pub struct NewViews {
    shared: Arc<Shared>,
    views: Vec<Arc<Object>>,
}

impl NewViews {
    pub fn is_empty(&self) -> bool {
        self.views.is_empty()
    }

    pub async fn loaded(self) -> Result<()> {
        for view in &self.views {
            wait_until_loaded(&self.shared, view).await?;
        }
        Ok(())
    }
}

impl Transaction {
    /// Returns once the writes are durable and in every view.
    pub async fn commit(mut self) -> Result<NewViews> {
        let shared = self.engine.shared.clone();
        let has_writes = self.has_writes();
        let mut writer = match self.turn.take() {
            // An answer such as "UPDATE 0" may rest on a write that is still in flight.
            Some(turn) if !has_writes && turn.has_uncommitted(&shared.snapshot()) => {
                drop(turn);
                return self.engine.flush().await.map(|()| NewViews { shared, views: Vec::new() });
            }
            _ if !has_writes => return Ok(NewViews { shared, views: Vec::new() }),
            Some(turn) => turn,
            None => {
                let mut writer = self.engine.writer.clone().lock_owned().await;
                let newest = writer.newest(&shared.snapshot());
                self.reads.check(&self.snapshot, &newest, &writer)?;
                writer
            }
        };

        let created = self.catalog_changes.iter().filter_map(|change| match change {
            CatalogChange::Create { object, .. } => self.catalog.get(object.id).cloned(),
            CatalogChange::Replace { .. } | CatalogChange::Drop(_) => None,
        });
        let views = created.filter(|object| object.stream_plan().is_some()).collect();
        let commit =
            writer.sequence(self.catalog_changes, self.runs.runs().to_vec(), self.changes)?;
        shared.doomed.lock().extend(commit.catalog_changes.iter().filter_map(
            |change| match change {
                CatalogChange::Drop(id) => Some(*id),
                CatalogChange::Create { .. } | CatalogChange::Replace { .. } => None,
            },
        ));
        let committed = shared.mailbox.send(Work::Commit(commit));
        drop((writer, self.snapshot, self.state, self.runs));
        committed.await?;

        Ok(NewViews { shared, views })
    }
}

async fn wait_until_loaded(shared: &Shared, view: &Arc<Object>) -> Result<()> {
    let mut snapshots = shared.snapshots.clone();
    loop {
        let snapshot = snapshots.borrow_and_update().clone();
        if snapshot.catalog.get(view.id).is_none() {
            let message = format!("\"{}\" was dropped while it was loading", view.name);
            return Err(Error::new(SqlState::QueryCanceled, message));
        }
        if !snapshot.is_loading(view)? {
            return Ok(());
        }
        drop(snapshot);
        snapshots
            .changed()
            .await
            .map_err(|_| shared.mailbox.failure().unwrap_or_else(shutting_down))?;
    }
}
