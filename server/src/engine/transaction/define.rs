//! A transaction's changes to the catalog. Others see them, and they start to run, at its commit.

use std::sync::Arc;

use frazil_planner::catalog::{Catalog, Object, ObjectId, ObjectKind};
use frazil_types::{Notice, Result};

use super::Transaction;
use crate::engine::records;
use crate::engine::request::CatalogChange;

impl Transaction {
    pub async fn create(&mut self, object: Arc<Object>) -> Result<Vec<Notice>> {
        let mut catalog = Catalog::clone(&self.catalog);
        catalog.insert(object.clone())?;
        let encoded = records::encode_object(&object)?;
        for input in object.inputs().into_iter().filter_map(|id| catalog.get(id)) {
            if input.stream_plan().is_some() {
                self.snapshot.is_loading(input)?;
            }
        }

        let reaches_outside =
            |object: &Object| matches!(object.kind, ObjectKind::Source(_) | ObjectKind::Sink(_));
        if reaches_outside(&object)
            || object
                .inputs()
                .into_iter()
                .filter_map(|id| catalog.get(id))
                .any(|input| reaches_outside(input))
        {
            // Other writers must not wait on that. Such a statement has read no rows.
            self.turn = None;
        }
        object.uses.iter().for_each(|&used| self.reads.add_definition(used));
        let (start, notices) = self.engine.shared.connectors.prepare(&object, &catalog).await?;
        self.catalog = Arc::new(catalog);
        self.catalog_changes.push(CatalogChange::Create { object, encoded, start });
        Ok(notices)
    }

    /// Puts a new version of an object in the place of the one with its id.
    pub fn replace(&mut self, object: Arc<Object>) -> Result<()> {
        let encoded = records::encode_object(&object)?;
        let mut catalog = Catalog::clone(&self.catalog);
        catalog.replace(object.clone())?;
        self.reads.add_dependants(object.id);
        object.uses.iter().for_each(|&used| self.reads.add_definition(used));
        self.catalog = Arc::new(catalog);
        self.catalog_changes.push(CatalogChange::Replace { object, encoded });
        Ok(())
    }

    pub fn drop_object(&mut self, id: ObjectId) -> Result<()> {
        // Plans are kept for as long as the catalog is the same `Arc`, and they hold a reference.
        Arc::make_mut(&mut self.catalog).remove(id)?;
        self.catalog_changes.push(CatalogChange::Drop(id));
        Ok(())
    }
}
