//! The Iceberg tables that one transaction has touched, each as it was at that moment.
//!
//! So a statement is bound and run against one schema, a table that it reads twice is at one
//! snapshot, and a catalog is asked before the statement takes the writer and not after.

use std::collections::HashMap;
use std::sync::Arc;

use frazil_connectors::Options;
use frazil_lakehouse::Loaded;
use frazil_planner::catalog::{Catalog, LakeAddress, LakePart, Object};
use frazil_types::{Column, Result};
use parking_lot::Mutex;

use super::metadata_table;
use crate::engine::Engine;

#[derive(Clone, Default)]
pub struct LakeTables {
    loaded: Arc<Mutex<HashMap<Options, Loaded>>>,
}

impl LakeTables {
    /// At the end of a transaction.
    pub fn forget(&self) {
        self.loaded.lock().clear();
    }

    pub async fn load(
        &self,
        engine: &Engine,
        address: &LakeAddress,
        catalog: &Catalog,
    ) -> Result<Loaded> {
        let load = async {
            let location = engine.lake_location(address, catalog)?;
            if let Some(loaded) = self.loaded.lock().get(&location) {
                return Ok(loaded.clone());
            }
            let loaded = engine.lake_table(&location)?.load().await?;
            self.loaded.lock().insert(location, loaded.clone());
            Ok(loaded)
        };
        load.await.map_err(|error| address.redact(error))
    }

    /// For a reader that knows of a snapshot which is newer than the one that was loaded.
    pub(super) async fn load_again(
        &self,
        engine: &Engine,
        address: &LakeAddress,
        catalog: &Catalog,
    ) -> Result<Loaded> {
        self.loaded.lock().remove(&engine.lake_location(address, catalog)?);
        self.load(engine, address, catalog).await
    }

    /// About how many rows an Iceberg table has, if it has been loaded.
    pub fn rows(&self, engine: &Engine, object: &Arc<Object>, catalog: &Catalog) -> Option<u64> {
        let address = object.is_read_from_lake().then(|| catalog.lake_address(object))??;
        self.loaded.lock().get(&engine.lake_location(&address, catalog).ok()?)?.rows()
    }

    pub async fn columns(
        &self,
        engine: &Engine,
        address: &LakeAddress,
        part: LakePart,
        catalog: &Catalog,
    ) -> Result<Vec<Column>> {
        match metadata_table(part) {
            Some(table) => Ok(table.columns()),
            None => self.load(engine, address, catalog).await?.columns(),
        }
    }
}
