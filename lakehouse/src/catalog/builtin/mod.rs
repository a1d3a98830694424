//! The catalog inside the server, which other engines reach over REST.
//!
//! Its tables lie in the server's warehouse, or in that of a connection with `hosted_catalog`.

mod commit;
mod extractors;
mod in_postgres;
mod names;
mod namespaces;
mod permit;
mod pointers;
mod server;
mod warehouse;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use frazil_types::{Error, Result};
use iceberg::spec::TableMetadata;
use iceberg::{NamespaceIdent, TableIdent};
use iceberg_catalog_rest::CreateTableRequest;
use parking_lot::Mutex;
use tokio::sync::RwLock;

use self::commit::Author;
use self::names::{Change, Names};
pub use self::permit::Permit;
pub use self::pointers::PointerStore;
use self::pointers::Pointers;
pub use self::server::rest_router;
use self::warehouse::{Warehouse, check_inside, check_unshared, location_of};
use super::metadata::{Cache, Version};
use super::{Catalog, CatalogResult, Commit, Failure, LoadedTable};
use crate::store::{Properties, Store, check_location};

pub struct BuiltinCatalog {
    shared: Arc<Shared>,
    /// Where this handle puts new tables.
    warehouse: Warehouse,
}

struct Shared {
    pointers: Pointers,
    cache: Cache,
    own: Warehouse,
    /// Those of connections, by their roots. Keys are never stored here, so a connection brings
    /// its own again after a restart.
    hosted: Mutex<BTreeMap<String, Warehouse>>,
    /// A purge excludes new tables, which could otherwise be put among the files that it removes.
    purges: RwLock<()>,
}

impl BuiltinCatalog {
    /// Blocks. The warehouse's keys come from the environment. With a `postgres` URL, the catalog
    /// is kept there instead of in `pointers`.
    pub fn open(
        pointers: Arc<dyn PointerStore>,
        warehouse: &str,
        postgres: Option<&str>,
    ) -> Result<Arc<Self>> {
        check_location(warehouse).map_err(|error| {
            Error::new(error.state, format!("the warehouse: {}", error.message))
        })?;
        let warehouse = Warehouse::new(warehouse, Store::new(Properties::new()));
        let shared = Shared {
            pointers: Pointers::open(pointers, postgres)?,
            cache: Cache::default(),
            own: warehouse.clone(),
            hosted: Mutex::default(),
            purges: RwLock::default(),
        };
        Ok(Arc::new(Self { shared: Arc::new(shared), warehouse }))
    }

    /// The same catalog, with new tables in another warehouse.
    pub(crate) fn with_warehouse(&self, root: &str, store: Store) -> Self {
        let warehouse = Warehouse::new(root, store);
        self.shared
            .hosted
            .lock()
            .entry(warehouse.root.clone())
            .or_insert_with(|| warehouse.clone());
        Self { shared: self.shared.clone(), warehouse }
    }

    /// Has other handles use keys that are known to work, in place of any that came before.
    fn vouch_for(&self, warehouse: Warehouse) {
        if let Some(hosted) = self.shared.hosted.lock().get_mut(&warehouse.root) {
            *hosted = warehouse;
        }
    }

    /// The warehouse that holds a location, or else this handle's own.
    fn warehouse_of(&self, location: &str) -> Warehouse {
        let hosted = self.shared.hosted.lock();
        let mut all = [&self.warehouse, &self.shared.own].into_iter().chain(hosted.values().rev());
        all.find(|warehouse| warehouse.holds(location)).unwrap_or(&self.warehouse).clone()
    }

    async fn pointer(&self, name: &TableIdent) -> CatalogResult<String> {
        self.shared.pointers.read().await?.table(name).map(str::to_owned)
    }

    async fn current_version(&self, name: &TableIdent) -> CatalogResult<Version> {
        let pointer = self.pointer(name).await?;
        let store = self.warehouse_of(&pointer).store;
        self.shared.cache.read(name, pointer, &store).await
    }

    async fn rename_table(&self, from: TableIdent, to: TableIdent) -> CatalogResult<()> {
        self.shared.cache.forget(&from);
        let decide = move |names: &Names| {
            let pointer = names.table(&from)?.to_owned();
            names.check_vacant(&to)?;
            Ok((vec![Change::Table(from, None), Change::Table(to, Some(pointer))], ()))
        };
        self.shared.pointers.change(decide).await
    }

    async fn remove_table(&self, name: TableIdent, purge: bool) -> CatalogResult<()> {
        let _purging = if purge { Some(self.shared.purges.write().await) } else { None };
        let pointer = self.pointer(&name).await?;
        let (location, warehouse) = (location_of(&pointer).to_owned(), self.warehouse_of(&pointer));
        self.shared.cache.forget(&name);
        let (directory, root) = (location.clone(), warehouse.root);
        let decide = move |names: &Names| {
            names.table(&name)?;
            // Writers that go straight to Postgres may put a table anywhere.
            if purge {
                check_inside(&directory, &root)?;
                check_unshared(&directory, &name, names)?;
            }
            Ok((vec![Change::Table(name, None)], ()))
        };
        self.shared.pointers.change(decide).await?;
        if purge {
            let removed = warehouse.store.remove_directory(&location).await;
            removed.map_err(|error| Failure::OutcomeUnknown.because(&error.message))?;
        }
        Ok(())
    }
}

#[async_trait]
impl Catalog for BuiltinCatalog {
    async fn create_namespace(&self, name: &NamespaceIdent) -> CatalogResult<()> {
        self.add_namespace(name.clone(), Properties::new()).await
    }

    async fn create_table(
        &self,
        namespace: &NamespaceIdent,
        request: CreateTableRequest,
    ) -> CatalogResult<()> {
        let name = TableIdent::new(namespace.clone(), request.name.clone());
        let first = self.draft_table(&name, request).await?;
        self.publish(&[(name, first)], Author::Frazil).await
    }

    async fn load_table(&self, name: &TableIdent) -> CatalogResult<LoadedTable> {
        Ok(TableMetadata::clone(&self.current_version(name).await?.metadata).into())
    }

    async fn commit(&self, name: &TableIdent, commit: Commit) -> CatalogResult<()> {
        self.commit_tables(&[(name.clone(), commit)], Author::Frazil).await.map(drop)
    }

    async fn drop_table(&self, name: &TableIdent) -> CatalogResult<()> {
        self.remove_table(name.clone(), true).await
    }
}
