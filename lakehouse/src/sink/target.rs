//! The table that a sink writes to: finding it, creating it, and committing to it.

use std::sync::Arc;

use bytes::Bytes;
use frazil_types::Result;
use iceberg::io::{CLIENT_REGION, S3_ACCESS_KEY_ID, S3_REGION};
use iceberg::spec::{MAIN_BRANCH, Schema, Snapshot, SnapshotReference, SnapshotRetention};
use iceberg::{TableIdent, TableRequirement, TableUpdate};
use iceberg_catalog_rest::CreateTableRequest;
use uuid::Uuid;

use super::secrets::{KEY_SETTINGS, Secrets};
use crate::catalog::{Catalog, CatalogResult, Commit, Failure, LoadedTable, with_parents};
use crate::store::{Properties, Store};
use crate::table::Table;

const NEW_TABLE_PROPERTIES: [(&str, &str); 5] = [
    ("format-version", "2"),
    ("frazil.created", "true"),
    ("write.parquet.compression-codec", "zstd"),
    // Each metadata file lists every snapshot, so keeping all of them takes quadratic space.
    ("write.metadata.delete-after-commit.enabled", "true"),
    ("write.metadata.previous-versions-max", "20"),
];

pub struct Target {
    pub catalog: Arc<dyn Catalog>,
    pub name: TableIdent,
    /// From the sink's options, which win over what the catalog says.
    pub storage: Properties,
    pub secrets: Secrets,
}

impl Target {
    pub async fn load(&mut self) -> Result<Table> {
        let loaded = self.catalog.load_table(&self.name).await?;
        self.open(loaded)
    }

    /// Loads the table, creating it and its namespace first if there is a `schema` and no table.
    pub async fn load_or_create(&mut self, schema: Option<Schema>) -> Result<Table> {
        match (self.catalog.load_table(&self.name).await, schema) {
            (Err(error), Some(schema)) if error.failure == Failure::NoSuchTable => {
                self.create(schema).await?;
                self.load().await
            }
            (loaded, _) => self.open(loaded?),
        }
    }

    fn open(&mut self, LoadedTable { metadata, mut storage }: LoadedTable) -> Result<Table> {
        if self.storage.contains_key(S3_ACCESS_KEY_ID) {
            storage.retain(|name, _| !KEY_SETTINGS.contains(&name.as_str()));
        }
        if self.storage.contains_key(S3_REGION) {
            storage.remove(CLIENT_REGION);
        }
        storage.extend(self.storage.clone());
        self.secrets.set_storage_keys(&storage);
        Ok(Table { store: Store::open(metadata.location(), storage)?, metadata })
    }

    async fn create(&self, schema: Schema) -> CatalogResult<()> {
        let mut refusal = None;
        for namespace in with_parents(&self.name.namespace) {
            match self.catalog.create_namespace(&namespace).await {
                // The namespace may exist, for a user who may create only tables.
                Err(error) if error.failure == Failure::Denied => refusal = Some(error),
                Err(error) if error.failure != Failure::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        let request = CreateTableRequest {
            name: self.name.name.clone(),
            location: None,
            schema,
            partition_spec: None,
            write_order: None,
            stage_create: Some(false),
            properties: NEW_TABLE_PROPERTIES
                .map(|(name, value)| (name.into(), value.into()))
                .into(),
        };
        match self.catalog.create_table(&self.name.namespace, request).await {
            Err(error) if error.failure == Failure::AlreadyExists => Ok(()),
            Err(error) if error.failure == Failure::NoSuchNamespace => {
                Err(refusal.unwrap_or(error))
            }
            outcome => outcome,
        }
    }

    /// Makes `snapshot` current and sets `properties`, if the table is still as it was loaded.
    pub async fn commit(
        &self,
        table: &Table,
        snapshot: Snapshot,
        properties: Properties,
    ) -> CatalogResult<()> {
        let requirements = vec![
            TableRequirement::UuidMatch { uuid: table.metadata.uuid() },
            TableRequirement::RefSnapshotIdMatch {
                r#ref: MAIN_BRANCH.into(),
                snapshot_id: table.metadata.current_snapshot_id(),
            },
        ];
        let reference = SnapshotReference::new(snapshot.snapshot_id(), main_retention(table));
        let updates = vec![
            TableUpdate::AddSnapshot { snapshot },
            TableUpdate::SetSnapshotRef { ref_name: MAIN_BRANCH.into(), reference },
            TableUpdate::SetProperties { updates: properties },
        ];
        self.catalog.commit(&self.name, Commit { requirements, updates }).await
    }
}

/// What the user has set for the main branch, which moving it would otherwise erase. The `iceberg`
/// crate shows it only in the metadata's JSON.
fn main_retention(table: &Table) -> SnapshotRetention {
    let json = serde_json::to_value(&table.metadata).ok();
    let main = json.and_then(|mut json| Some(json.get_mut("refs")?.get_mut(MAIN_BRANCH)?.take()));
    let main = main.and_then(|main| serde_json::from_value::<SnapshotReference>(main).ok());
    main.map_or(SnapshotRetention::branch(None, None, None), |main| main.retention)
}

/// Checks that files can be written where the table keeps its data.
pub async fn probe_storage(table: &Table) -> Result<()> {
    // Some table buckets refuse any other kind of name.
    let path = format!("{}/{}.parquet", table.data_directory(), Uuid::now_v7());
    table.store.write(&path, Bytes::from_static(b"PAR1")).await?;
    table.store.discard(&[path]).await;
    Ok(())
}
