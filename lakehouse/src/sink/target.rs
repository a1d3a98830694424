//! The table that a sink writes to: finding it, creating it, and committing to it.

use bytes::Bytes;
use frazil_types::Result;
use iceberg::spec::{
    MAIN_BRANCH, NestedFieldRef, Snapshot, SnapshotReference, SnapshotRetention,
    TableMetadataBuilder,
};
use iceberg::{TableIdent, TableRequirement, TableUpdate};
use iceberg_catalog_rest::CreateTableRequest;
use uuid::Uuid;

use super::fence::Fence;
use crate::catalog::{CatalogResult, Commit, Failure, with_parents};
use crate::connection::Connection;
use crate::store::Properties;
use crate::table::{Table, misuse};

pub struct Target {
    pub connection: Connection,
    pub name: TableIdent,
    /// `None` on a single server.
    pub fence: Option<Fence>,
}

impl Target {
    pub async fn load(&mut self) -> Result<Table> {
        self.admit(self.connection.load_to_write(&self.name).await?)
    }

    /// Every commit builds on a table that has passed here, so a replaced leader begins none.
    fn admit(&self, table: Table) -> Result<Table> {
        self.fence.iter().try_for_each(|fence| fence.check_not_replaced(&self.name, &table))?;
        Ok(table)
    }

    /// Loads the table. If there is none, it and its namespace are first created by `request`.
    pub async fn load_or_create(
        &mut self,
        request: impl FnOnce() -> Option<Result<CreateTableRequest>>,
    ) -> Result<Table> {
        match self.connection.load_to_write(&self.name).await {
            Err(error)
                if error.failure == Failure::NoSuchTable
                    && let Some(request) = request() =>
            {
                self.create(request?).await?;
                self.load().await
            }
            loaded => self.admit(loaded?),
        }
    }

    async fn create(&self, request: CreateTableRequest) -> CatalogResult<()> {
        let mut refusal = None;
        for namespace in with_parents(&self.name.namespace) {
            match self.connection.catalog.create_namespace(&namespace).await {
                // The namespace may exist, for a user who may create only tables.
                Err(error) if error.failure == Failure::Denied => refusal = Some(error),
                Err(error) if error.failure != Failure::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        match self.connection.catalog.create_table(&self.name.namespace, request).await {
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
        retention: SnapshotRetention,
        properties: Properties,
    ) -> CatalogResult<()> {
        let reference = SnapshotReference::new(snapshot.snapshot_id(), retention);
        let mut updates = vec![
            TableUpdate::AddSnapshot { snapshot },
            TableUpdate::SetSnapshotRef { ref_name: MAIN_BRANCH.into(), reference },
        ];
        if !properties.is_empty() {
            updates.push(TableUpdate::SetProperties { updates: properties });
        }
        self.connection
            .catalog
            .commit(&self.name, Commit { requirements: is_unmoved(table), updates })
            .await
    }

    pub async fn remove_snapshots(&self, table: &Table, ids: Vec<i64>) -> CatalogResult<()> {
        let mut updates = Vec::new();
        for &snapshot_id in &ids {
            if table.metadata.statistics_for_snapshot(snapshot_id).is_some() {
                updates.push(TableUpdate::RemoveStatistics { snapshot_id });
            }
            if table.metadata.partition_statistics_for_snapshot(snapshot_id).is_some() {
                updates.push(TableUpdate::RemovePartitionStatistics { snapshot_id });
            }
        }
        // Some versions of Java's REST server take only one id in an update.
        updates.extend(
            ids.into_iter().map(|id| TableUpdate::RemoveSnapshots { snapshot_ids: vec![id] }),
        );
        self.connection
            .catalog
            .commit(&self.name, Commit { requirements: is_unmoved(table), updates })
            .await
    }

    /// Adds columns at the end of the table's schema, and loads the table again.
    pub async fn add_columns(
        &mut self,
        table: &Table,
        fields: Vec<NestedFieldRef>,
    ) -> Result<Table> {
        let metadata = &table.metadata;
        let last_schema = metadata.schemas_iter().map(|schema| schema.schema_id()).max();
        let schema = (**metadata.current_schema()).clone().into_builder().with_fields(fields);
        let schema = schema.with_schema_id(last_schema.unwrap_or(0) + 1).build().map_err(misuse)?;
        let requirements = vec![
            TableRequirement::UuidMatch { uuid: metadata.uuid() },
            TableRequirement::CurrentSchemaIdMatch {
                current_schema_id: metadata.current_schema_id(),
            },
            TableRequirement::LastAssignedFieldIdMatch {
                last_assigned_field_id: metadata.last_column_id(),
            },
        ];
        let updates = vec![
            TableUpdate::AddSchema { schema },
            TableUpdate::SetCurrentSchema { schema_id: TableMetadataBuilder::LAST_ADDED },
        ];
        self.alter(table, Commit { requirements, updates }).await?;
        self.load().await
    }

    /// A commit that leaves the snapshots alone. In a cluster it still requires the current one, so
    /// that a fence stops it.
    pub async fn alter(&self, table: &Table, mut commit: Commit) -> CatalogResult<()> {
        commit.requirements.extend(self.fence.as_ref().map(|_| has_same_snapshot(table)));
        self.connection.catalog.commit(&self.name, commit).await
    }
}

fn is_unmoved(table: &Table) -> Vec<TableRequirement> {
    vec![TableRequirement::UuidMatch { uuid: table.metadata.uuid() }, has_same_snapshot(table)]
}

fn has_same_snapshot(table: &Table) -> TableRequirement {
    let snapshot_id = table.metadata.current_snapshot_id();
    TableRequirement::RefSnapshotIdMatch { r#ref: MAIN_BRANCH.into(), snapshot_id }
}

/// Checks that files can be written where the table keeps its data.
pub async fn probe_storage(table: &Table) -> Result<()> {
    // Some table buckets refuse any other kind of name.
    let path = format!("{}/{}.parquet", table.data_directory(), Uuid::now_v7());
    table.store.write(&path, Bytes::from_static(b"PAR1")).await?;
    table.store.discard(&[path]).await;
    Ok(())
}
