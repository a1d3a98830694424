//! The storage catalog, which is nothing but files, laid out as Java's Hadoop catalog has them:
//!
//! ```text
//! {warehouse}/{namespace}/{table}/metadata/v7.metadata.json
//! {warehouse}/{namespace}/{table}/metadata/version-hint.text      7
//! ```
//!
//! The highest version is the current one. A commit creates the next file if no other has, which
//! is its only atomic step. The hint follows, and tells readers where to start looking.

use std::sync::Arc;

use async_trait::async_trait;
use iceberg::{NamespaceIdent, TableIdent};
use iceberg_catalog_rest::CreateTableRequest;

use super::metadata::{self, Next, Version, until_first};
use super::{
    Catalog, CatalogResult, Commit, Failure, LoadedTable, invalid, no_such_table, table_exists,
};
use crate::store::{Store, is_inside};

/// The first is the one that Frazil writes. The others are compressed.
const ENDINGS: [&str; 3] = [".metadata.json", ".gz.metadata.json", ".metadata.json.gz"];
const HINT: &str = "version-hint.text";

pub struct StorageCatalog {
    root: String,
    store: Store,
}

/// One table's metadata files.
struct Directory<'a> {
    name: &'a TableIdent,
    location: String,
    store: &'a Store,
}

struct Current {
    number: u64,
    hinted: Option<u64>,
    version: Version,
}

impl StorageCatalog {
    pub fn new(root: &str, store: Store) -> Self {
        Self { root: root.strip_suffix('/').unwrap_or(root).to_owned(), store }
    }

    fn directory<'a>(&'a self, name: &'a TableIdent) -> CatalogResult<Directory<'a>> {
        let mut parts = name.namespace.iter().chain([&name.name]);
        let location = format!("{}/{}/{}", self.root, name.namespace.join("/"), name.name);
        if parts.any(|part| part.contains('/')) || !is_inside(&location, &format!("{}/", self.root))
        {
            return Err(invalid(format_args!(
                "invalid Iceberg name \"{name}\": a storage catalog's cannot hold / \\ % ? or #"
            )));
        }
        Ok(Directory { name, location, store: &self.store })
    }
}

impl Directory<'_> {
    fn file(&self, name: &str) -> String {
        format!("{}/metadata/{name}", self.location)
    }

    async fn find(&self, number: u64) -> CatalogResult<Option<String>> {
        for ending in ENDINGS {
            let file = self.file(&format!("v{number}{ending}"));
            if self.store.exists(&file).await? {
                return Ok(Some(file));
            }
        }
        Ok(None)
    }

    async fn highest_listed(&self) -> CatalogResult<Option<(u64, String)>> {
        let numbered = |name: &String| {
            let rest = name.strip_prefix('v')?;
            let number = ENDINGS.iter().find_map(|end| rest.strip_suffix(end)?.parse().ok())?;
            Some((number, self.file(name)))
        };
        Ok(self.store.list(&self.file("")).await?.iter().filter_map(numbered).max())
    }

    async fn current(&self) -> CatalogResult<Current> {
        let hint = self.store.read_if_exists(&self.file(HINT)).await?;
        let hinted = hint.and_then(|text| str::from_utf8(&text).ok()?.trim().parse().ok());
        let mut start = None;
        if let Some(number) = hinted {
            start = self.find(number).await?.map(|file| (number, file));
        }
        if start.is_none() {
            start = self.highest_listed().await?;
        }
        let (mut number, mut pointer) = start.ok_or_else(|| no_such_table(self.name))?;
        while let Some(next) = number.checked_add(1)
            && let Some(file) = self.find(next).await?
        {
            (number, pointer) = (next, file);
        }
        Ok(Current { number, hinted, version: Version::read(self.store, pointer).await? })
    }

    /// Gives false if another commit has taken the number.
    async fn publish(&self, number: u64, next: Next) -> CatalogResult<bool> {
        let file = self.file(&format!("v{number}{}", ENDINGS[0]));
        let created = self.store.create(&file, next.version.bytes()).await;
        let unknown = |error: frazil_types::Error| Failure::OutcomeUnknown.because(&error.message);
        if !created.map_err(unknown)? {
            return Ok(false);
        }
        // The commit stands. But some readers go by the hint alone, so the writer must come back.
        self.hint(number).await.map_err(unknown)?;
        self.store.discard(&next.expired).await;
        Ok(true)
    }

    async fn hint(&self, number: u64) -> frazil_types::Result<()> {
        self.store.replace(&self.file(HINT), number.to_string().into()).await
    }
}

#[async_trait]
impl Catalog for StorageCatalog {
    /// A namespace is a directory, which comes to be with its first table.
    async fn create_namespace(&self, _: &NamespaceIdent) -> CatalogResult<()> {
        Ok(())
    }

    async fn create_table(
        &self,
        namespace: &NamespaceIdent,
        request: CreateTableRequest,
    ) -> CatalogResult<()> {
        let name = TableIdent::new(namespace.clone(), request.name.clone());
        let directory = self.directory(&name)?;
        let first = metadata::first(request, directory.location.clone())?;
        // An old table's first file may have been removed.
        let is_new =
            directory.highest_listed().await?.is_none() && directory.publish(1, first).await?;
        if is_new { Ok(()) } else { Err(table_exists(&name)) }
    }

    async fn load_table(&self, name: &TableIdent) -> CatalogResult<LoadedTable> {
        Ok(Arc::unwrap_or_clone(self.directory(name)?.current().await?.version.metadata).into())
    }

    async fn load_to_write(&self, name: &TableIdent) -> CatalogResult<LoadedTable> {
        let directory = self.directory(name)?;
        let Current { number, hinted, version } = directory.current().await?;
        if hinted != Some(number) {
            directory.hint(number).await?;
        }
        Ok(Arc::unwrap_or_clone(version.metadata).into())
    }

    async fn commit(&self, name: &TableIdent, commit: Commit) -> CatalogResult<()> {
        let directory = self.directory(name)?;
        until_first(|| async {
            let Current { number, version, .. } = directory.current().await?;
            let next = version.apply(&commit)?;
            Ok(directory.publish(number.saturating_add(1), next).await?.then_some(()))
        })
        .await
    }

    /// Other directories inside the table's are a namespace of the same name.
    async fn drop_table(&self, name: &TableIdent) -> CatalogResult<()> {
        let directory = self.directory(name)?;
        directory.current().await?;
        for part in ["metadata", "data"] {
            let removed =
                self.store.remove_directory(&format!("{}/{part}", directory.location)).await;
            removed.map_err(|error| Failure::OutcomeUnknown.because(&error.message))?;
        }
        Ok(())
    }
}
