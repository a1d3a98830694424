//! The end of a transaction that succeeds.

use std::sync::Arc;

use frazil_planner::catalog::Object;
use frazil_types::{Error, Result};
use futures::FutureExt;
use futures::future::join_all;

use super::Transaction;
use crate::engine::filling::wait_for_sinks;
use crate::engine::jobs::wait_until_ready;
use crate::engine::lake_tables::bury;
use crate::engine::request::{CatalogChange, Work};
use crate::engine::{Shared, mirrors};

/// The views, sinks and CDC tables that a commit has created, which load whether or not anyone
/// waits. Also the CDC tables that must load again, and the sinks of engine tables that it altered.
pub struct NewViews {
    shared: Arc<Shared>,
    views: Vec<Arc<Object>>,
    /// What could not be done outside.
    warnings: Vec<Error>,
}

impl NewViews {
    fn none(shared: Arc<Shared>) -> Self {
        Self { shared, views: Vec::new(), warnings: Vec::new() }
    }

    pub fn take_warnings(&mut self) -> Vec<Error> {
        std::mem::take(&mut self.warnings)
    }

    pub fn is_empty(&self) -> bool {
        self.views.is_empty()
    }

    pub async fn loaded(self) -> Result<()> {
        for view in &self.views {
            wait_until_ready(&self.shared, view).await?;
        }
        Ok(())
    }
}

impl Transaction {
    /// Returns once the writes are durable and in every view.
    pub async fn commit(mut self) -> Result<NewViews> {
        let shared = self.engine.shared.clone();
        if self.has_writes() {
            return Box::pin(self.commit_writes(shared)).await;
        }
        // An answer such as "UPDATE 0" may rest on a write that is still in flight.
        if self.turn.take().is_some_and(|turn| turn.has_uncommitted(&shared.snapshot())) {
            self.engine.flush().await?;
        }
        Ok(NewViews::none(shared))
    }

    async fn commit_writes(mut self, shared: Arc<Shared>) -> Result<NewViews> {
        let mut writer = match self.turn.take() {
            Some(turn) => turn,
            None => {
                let mut writer = self.engine.writer.clone().lock_owned().await;
                let newest = writer.newest(&shared.snapshot());
                self.reads.check(&self.snapshot, &newest, &writer)?;
                writer
            }
        };

        let settled = self.settle_time(&mut writer)?;
        let tombstones = self.leave_tombstones()?;
        let spilled = self.take_spilled().await?;
        let has_spilled = spilled.has_spilled();
        let created = self.catalog_changes.iter().filter_map(|change| match change {
            CatalogChange::Create { object, .. } => self.catalog.get(object.id).cloned(),
            CatalogChange::Replace { object, .. } => {
                let old = self.snapshot.catalog.get(object.id);
                let reloads = old.is_some_and(|old| mirrors::reloads(old, object));
                self.catalog.get(object.id).filter(|it| it.owner.is_some() || reloads).cloned()
            }
            CatalogChange::Drop(_) => None,
        });
        let views: Vec<_> = created.filter(|object| object.has_load()).collect();
        let dropped = self.catalog_changes.iter().filter_map(|change| match change {
            CatalogChange::Drop(id) => self.snapshot.catalog.get(*id),
            CatalogChange::Create { .. } | CatalogChange::Replace { .. } => None,
        });
        let mut slots = mirrors::slot_owners(dropped, &self.snapshot.state)?;
        let changes_catalog = !self.catalog_changes.is_empty();
        let mut changed: Vec<_> = self.changes.iter().map(|(table, _)| *table).collect();
        changed.dedup();
        let mut commit =
            writer.sequence(self.catalog_changes, self.runs.runs().to_vec(), self.changes)?;
        commit.spilled = spilled;
        shared.doomed.lock().extend(commit.catalog_changes.iter().filter_map(
            |change| match change {
                CatalogChange::Drop(id) => Some(*id),
                CatalogChange::Create { .. } | CatalogChange::Replace { .. } => None,
            },
        ));
        let committed = shared.mailbox.send(Work::Commit(commit, settled));
        views.iter().for_each(|view| self.engine.tend_rebuild(view));
        let burials = Vec::from_iter(tombstones.into_iter().map(|it| bury(&self.engine, it)));
        drop((self.snapshot, self.state, self.runs));
        if has_spilled {
            // A task of its own keeps the writer, even if the client goes.
            let committed = shared.runtime.spawn(committed.inspect(move |_| drop(writer)));
            committed.await.map_err(Error::internal)??;
        } else {
            drop(writer);
            committed.await?;
        }
        // A definition may have made or removed things outside, which a rebuild would not undo.
        let unsecured = if changes_catalog { shared.secure_all().await.err() } else { None };
        let unsecured = unsecured.map(|error| match slots.is_empty() {
            true => error,
            false => error.with_detail("The replication slot stays upstream until one is stored."),
        });
        if unsecured.is_some() {
            slots.drain(..).for_each(|capture| mirrors::release_once_secured(&shared, capture));
        }
        join_all(burials).await;
        wait_for_sinks(&shared, &changed).await?;

        let released = join_all(slots.iter().map(|it| mirrors::release(&shared, it))).await;
        let warnings = released.into_iter().filter_map(Result::err).chain(unsecured).collect();
        Ok(NewViews { shared, views, warnings })
    }
}
