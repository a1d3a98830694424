//! A transaction's changes to the catalog. Others see them, and they start to run, at its commit.

use std::sync::Arc;

use frazil_connectors::Offsets;
use frazil_planner::catalog::{Catalog, Object, ObjectId, ObjectKind};
use frazil_storage::RunBuilder;
use frazil_types::{Error, Notice, Result, SqlState};

use super::Transaction;
use crate::engine::request::{CatalogChange, Start};
use crate::engine::snapshot::Snapshot;
use crate::engine::{blocking, mirrors, records, stored_catalog};

impl Transaction {
    /// The moment that it reads, without its own changes.
    pub(in crate::engine) fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub async fn create(&mut self, object: Arc<Object>) -> Result<Vec<Notice>> {
        let mut catalog = Catalog::clone(&self.catalog);
        catalog.insert(object.clone())?;
        let encoded = stored_catalog::encode(&object, &self.engine.shared.key)?;
        for input in object.inputs().into_iter().filter_map(|id| catalog.get(id)) {
            if input.stream_plan().is_some() {
                self.snapshot.is_loading(input)?;
            }
        }

        let reaches_outside =
            |object: &Object| matches!(object.kind, ObjectKind::Source(_) | ObjectKind::Sink(_));
        if (reaches_outside(&object) && object.owner.is_none())
            || object.connector().is_some()
            || object.mirror().is_some()
            || object
                .inputs()
                .into_iter()
                .filter_map(|id| catalog.get(id))
                .any(|input| reaches_outside(input))
        {
            // Other writers must not wait on that. Such a statement has read no rows.
            self.turn = None;
        }
        for table in crate::engine::filling::filled_dimensions(&object, &catalog) {
            self.turn = None;
            crate::engine::filling::wait_for_backlog(&self.engine.shared, &table).await?;
        }
        for table in mirrors::loading_inputs(&object, &self.engine.shared.snapshot())? {
            self.turn = None;
            mirrors::wait_until_current(&self.engine.shared, &table).await?;
        }
        object.uses.iter().for_each(|&used| self.reads.add_definition(used));
        let (start, notices) = match object.owner {
            Some(_) => self.start_own_sink(&object)?,
            None if object.is_capture() || object.mirror().is_some() => {
                let (run, notices) =
                    mirrors::prepare(&self.engine.shared, &object, &catalog).await?;
                self.keep(run);
                (Start::Nothing, notices)
            }
            None => self.engine.shared.connectors.prepare(&object, &catalog).await?,
        };
        self.catalog = Arc::new(catalog);
        self.catalog_changes.push(CatalogChange::Create { object, encoded, start });
        Ok(notices)
    }

    /// Puts a new version of an object in the place of the one with its id.
    pub fn replace(&mut self, object: Arc<Object>) -> Result<()> {
        self.replace_at(object, None)
    }

    /// The same, and its connector goes on where a new one with its options would begin.
    pub async fn reset_offsets(&mut self, object: Arc<Object>) -> Result<()> {
        let mut progress = self.snapshot.source_progress(&object)?;
        for view in self.catalog.dependants(object.id).filter(|it| it.stream_plan().is_some()) {
            if self.snapshot.view_state(view)?.is_none_or(|state| state.is_loading()) {
                let message = format!("cannot reset {object} while {view} is loading from it");
                return Err(Error::new(SqlState::ObjectInUse, message));
            }
        }
        self.turn = None;
        let (source, _) = self.engine.shared.connectors.source(&object)?;
        progress.offsets = blocking(move || source.start_offsets()).await?;
        if object.as_table().is_some() {
            // Its thread reads this with the new definition, in its next turn.
            let mut record = RunBuilder::default();
            records::write_progress(&mut record, object.id, &progress)?;
            self.keep(record.finish());
        }
        self.replace_at(object, Some(progress.offsets))
    }

    fn replace_at(&mut self, object: Arc<Object>, offsets: Option<Offsets>) -> Result<()> {
        let is_wider = |old: &Arc<Object>| old.columns.len() < object.columns.len();
        if matches!(object.kind, ObjectKind::Sink(_))
            && object.owner.is_none()
            && self.catalog.get(object.id).is_some_and(is_wider)
            && self.snapshot.view_state(&object)?.is_none_or(|state| state.is_loading())
        {
            let message = format!("{object} cannot gain a column until it has loaded");
            return Err(Error::new(SqlState::ObjectNotInPrerequisiteState, message));
        }
        let encoded = stored_catalog::encode(&object, &self.engine.shared.key)?;
        let mut catalog = Catalog::clone(&self.catalog);
        catalog.replace(object.clone())?;
        self.reads.add_dependants(object.id);
        object.uses.iter().for_each(|&used| self.reads.add_definition(used));
        self.catalog = Arc::new(catalog);
        self.catalog_changes.push(CatalogChange::Replace { object, encoded, offsets });
        Ok(())
    }

    pub fn drop_object(&mut self, id: ObjectId) -> Result<()> {
        // Plans are kept for as long as the catalog is the same `Arc`, and they hold a reference.
        Arc::make_mut(&mut self.catalog).remove(id)?;
        self.catalog_changes.push(CatalogChange::Drop(id));
        Ok(())
    }
}
