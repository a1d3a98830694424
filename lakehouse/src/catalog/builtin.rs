//! The catalog inside the server.
//!
//! A commit writes a new metadata file, makes it durable, and then moves the table's pointer to it
//! if the pointer is still where the commit found it. If not, the commit is judged again against
//! the newer metadata. So a pointer always names a whole file, and no commit overwrites another.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use frazil_types::Result;
use iceberg::spec::{
    FormatVersion, SortOrder, TableMetadata, TableMetadataBuildResult, TableMetadataBuilder,
};
use iceberg::{NamespaceIdent, TableIdent, TableRequirement, TableUpdate};
use iceberg_catalog_rest::{CreateTableRequest, UpdateNamespacePropertiesResponse};
use serde_json::Value;
use tokio::sync::RwLock;

use super::pointers::{Change, Names, PointerStore, Pointers};
use super::warehouse::{Warehouse, check_unshared, location_of, next_pointer};
use super::{
    Catalog, CatalogError, CatalogResult, Commit, Failure, LoadedTable, check_name, with_parents,
};
use crate::store::{OrCannot, Properties, Store, sync_directories};

const MAX_NAMESPACE_LEVELS: usize = 16;
/// How often a commit whose requirements still hold may lose the race for the pointer.
const SWAP_ATTEMPTS: usize = 8;

pub struct BuiltinCatalog {
    pointers: Arc<Pointers>,
    warehouse: Warehouse,
    store: Store,
    /// A purge excludes new tables, which could otherwise be put among the files that it removes.
    purges: RwLock<()>,
}

/// A table's metadata and the file that holds it.
pub(super) struct Version {
    pub pointer: String,
    pub metadata: TableMetadata,
}

impl BuiltinCatalog {
    /// `warehouse_url` is `file:///path` or `s3://bucket/prefix`. Keys come from the environment.
    pub fn open(pointers: Arc<dyn PointerStore>, warehouse_url: &str) -> Result<Arc<Self>> {
        let warehouse = Warehouse::parse(warehouse_url)?;
        let store = Store::open(warehouse.root(), Properties::new())?;
        let pointers = Arc::new(Pointers::load(pointers)?);
        Ok(Arc::new(Self { pointers, warehouse, store, purges: RwLock::default() }))
    }

    pub(super) fn list_namespaces(
        &self,
        parent: Option<&NamespaceIdent>,
    ) -> CatalogResult<Vec<NamespaceIdent>> {
        let names = self.pointers.read();
        parent.map(|parent| names.namespace(parent)).transpose()?;
        let all = names.namespaces.keys();
        Ok(all.filter(|name| name.parent().as_ref() == parent).cloned().collect())
    }

    pub(super) fn namespace_properties(&self, name: &NamespaceIdent) -> CatalogResult<Properties> {
        self.pointers.read().namespace(name).cloned()
    }

    /// Adds a namespace, and any missing ones above it.
    pub(super) async fn add_namespace(
        &self,
        name: NamespaceIdent,
        properties: Properties,
    ) -> CatalogResult<()> {
        if !(1..=MAX_NAMESPACE_LEVELS).contains(&name.len()) {
            let message = format!("a namespace has from 1 to {MAX_NAMESPACE_LEVELS} levels");
            return Err(Failure::Invalid.because(message));
        }
        name.iter().try_for_each(|level| check_name(level))?;
        let decide = move |names: &Names| {
            if names.namespaces.contains_key(&name) {
                let message = format!("namespace \"{name}\" already exists");
                return Err(Failure::AlreadyExists.because(message));
            }
            let parents = name.parent().iter().flat_map(with_parents).collect::<Vec<_>>();
            let missing = parents.into_iter().filter(|parent| names.namespace(parent).is_err());
            let mut changes: Vec<_> =
                missing.map(|parent| Change::Namespace(parent, Some(Properties::new()))).collect();
            changes.push(Change::Namespace(name, Some(properties)));
            Ok((changes, ()))
        };
        self.pointers.change(decide).await
    }

    pub(super) async fn update_namespace(
        &self,
        name: NamespaceIdent,
        updates: Properties,
        removals: Vec<String>,
    ) -> CatalogResult<UpdateNamespacePropertiesResponse> {
        let decide = move |names: &Names| {
            let mut properties = names.namespace(&name)?.clone();
            let (removed, missing) =
                removals.into_iter().partition(|key| properties.remove(key).is_some());
            let updated = updates.keys().cloned().collect();
            properties.extend(updates);
            let reply =
                UpdateNamespacePropertiesResponse { updated, removed, missing: Some(missing) };
            Ok((vec![Change::Namespace(name, Some(properties))], reply))
        };
        self.pointers.change(decide).await
    }

    pub(super) async fn drop_namespace(&self, name: NamespaceIdent) -> CatalogResult<()> {
        let decide = move |names: &Names| {
            names.namespace(&name)?;
            if names.tables.keys().any(|table| table.namespace == name)
                || names.namespaces.keys().any(|other| other.parent().as_ref() == Some(&name))
            {
                let message = format!("namespace \"{name}\" is not empty");
                return Err(Failure::NamespaceNotEmpty.because(message));
            }
            Ok((vec![Change::Namespace(name, None)], ()))
        };
        self.pointers.change(decide).await
    }

    pub(super) fn list_tables(&self, namespace: &NamespaceIdent) -> CatalogResult<Vec<TableIdent>> {
        let names = self.pointers.read();
        names.namespace(namespace)?;
        Ok(names.tables.keys().filter(|table| table.namespace == *namespace).cloned().collect())
    }

    pub(super) fn pointer(&self, name: &TableIdent) -> CatalogResult<String> {
        self.pointers.read().table(name).map(str::to_owned)
    }

    pub(super) async fn current_version(&self, name: &TableIdent) -> CatalogResult<Version> {
        let pointer = self.pointer(name)?;
        let json = self.store.read(&pointer).await.map_err(unavailable)?;
        let metadata = serde_json::from_slice(&json).or_cannot("parse", &pointer);
        Ok(Version { metadata: metadata.map_err(unavailable)?, pointer })
    }

    /// The first metadata of a table, which is not stored yet.
    pub(super) fn draft_table(
        &self,
        name: &TableIdent,
        request: CreateTableRequest,
    ) -> CatalogResult<TableMetadata> {
        let names = self.pointers.read();
        names.check_vacant(name)?;
        let mut properties = request.properties;
        let format_version = match properties.remove("format-version").as_deref() {
            Some("1") => FormatVersion::V1,
            Some("2") | None => FormatVersion::V2,
            Some("3") => FormatVersion::V3,
            Some(other) => {
                return Err(Failure::Invalid.because(format_args!("no format version {other}")));
            }
        };
        let builder = TableMetadataBuilder::new(
            request.schema,
            request.partition_spec.unwrap_or_default(),
            request.write_order.unwrap_or_else(SortOrder::unsorted_order),
            request.location.unwrap_or_else(|| self.warehouse.choose_location(name, &names)),
            format_version,
            properties,
        );
        let metadata = builder.and_then(TableMetadataBuilder::build).map_err(invalid)?.metadata;
        self.warehouse.check_locations(&metadata)?;
        check_unshared(metadata.location(), name, &names)?;
        Ok(metadata)
    }

    pub(super) async fn commit_table(
        &self,
        name: &TableIdent,
        commit: Commit,
    ) -> CatalogResult<Version> {
        if commit.requirements.contains(&TableRequirement::NotExist) {
            return self.commit_creation(name, commit).await;
        }
        let mut attempts = 1;
        loop {
            let current = self.current_version(name).await?;
            check_requirements(&commit, Some(&current.metadata))?;
            if commit.updates.is_empty() {
                return Ok(current);
            }
            let builder = current.metadata.into_builder(Some(current.pointer.clone()));
            let built = self.apply(&commit.updates, builder)?;
            match self.publish(name, built.metadata, Some(current.pointer)).await {
                Err(error) if error.failure == Failure::Conflict && attempts < SWAP_ATTEMPTS => {
                    attempts += 1;
                }
                Ok(version) if forgets_old_metadata(&version.metadata) => {
                    let expired = built.expired_metadata_logs.into_iter();
                    let files: Vec<_> = expired.map(|log| log.metadata_file).collect();
                    self.store.discard(&files).await;
                    return Ok(version);
                }
                outcome => return outcome,
            }
        }
    }

    /// Ends a staged creation, whose updates describe the whole table.
    async fn commit_creation(&self, name: &TableIdent, commit: Commit) -> CatalogResult<Version> {
        if self.pointer(name).is_ok() {
            let message = format!("Iceberg table \"{name}\" already exists");
            return Err(Failure::Conflict.because(message));
        }
        check_requirements(&commit, None)?;
        let (mut schema, mut partition_spec, mut write_order) = (None, None, None);
        let mut properties = HashMap::new();
        for update in commit.updates.iter().rev() {
            match update {
                TableUpdate::AddSchema { schema: first } => schema = Some(first.clone()),
                TableUpdate::AddSpec { spec } => partition_spec = Some(spec.clone()),
                TableUpdate::AddSortOrder { sort_order } => write_order = Some(sort_order.clone()),
                TableUpdate::UpgradeFormatVersion { format_version } => {
                    properties.insert("format-version".into(), (*format_version as u8).to_string());
                }
                _ => {}
            }
        }
        let request = CreateTableRequest {
            name: name.name.clone(),
            location: None,
            schema: schema.ok_or_else(|| Failure::Invalid.because("a table needs a schema"))?,
            partition_spec,
            write_order,
            stage_create: None,
            properties,
        };
        let draft = self.draft_table(name, request)?;
        let built = self.apply(&commit.updates, draft.into_builder(None))?;
        self.publish(name, built.metadata, None).await
    }

    fn apply(
        &self,
        updates: &[TableUpdate],
        mut builder: TableMetadataBuilder,
    ) -> CatalogResult<TableMetadataBuildResult> {
        for update in updates {
            match update {
                TableUpdate::AddSnapshot { snapshot } => {
                    self.warehouse.check_file(snapshot.manifest_list())?;
                    // The builder subtracts timestamps without a check.
                    if snapshot.timestamp_ms() < 0 || snapshot.timestamp().is_err() {
                        return Err(Failure::Invalid.because("snapshot timestamp is out of range"));
                    }
                }
                TableUpdate::SetStatistics { statistics } => {
                    self.warehouse.check_file(&statistics.statistics_path)?;
                }
                TableUpdate::SetPartitionStatistics { partition_statistics } => {
                    self.warehouse.check_file(&partition_statistics.statistics_path)?;
                }
                _ => {}
            }
            builder = update.clone().apply(builder).map_err(invalid)?;
        }
        let built = builder.build().map_err(invalid)?;
        self.warehouse.check_locations(&built.metadata)?;
        Ok(built)
    }

    /// Stores the metadata, and points the name to it if the name still points to `expected`.
    pub(super) async fn publish(
        &self,
        name: &TableIdent,
        metadata: TableMetadata,
        expected: Option<String>,
    ) -> CatalogResult<Version> {
        let _creating = if expected.is_none() { Some(self.purges.read().await) } else { None };
        let pointer = next_pointer(metadata.location(), expected.as_deref());
        let files = [pointer.clone()];
        let json = metadata_json(&metadata)?.to_string().into_bytes();
        // Reading checks more than building does, and a file that failed it would lose the table.
        serde_json::from_slice::<TableMetadata>(&json).map_err(invalid)?;
        self.store.write(&pointer, json.into()).await.map_err(unavailable)?;
        sync_directories(&files).await.map_err(unavailable)?;

        let (name, next) = (name.clone(), pointer.clone());
        let swap = move |names: &Names| {
            match &expected {
                None => names.check_vacant(&name)?,
                Some(expected) if names.table(&name)? == expected => {}
                Some(_) => return Err(Failure::Conflict.because("another commit came first")),
            }
            if expected.as_deref().map(location_of) != Some(location_of(&next)) {
                check_unshared(location_of(&next), &name, names)?;
            }
            Ok((vec![Change::Table(name, Some(next))], ()))
        };
        let swapped = self.pointers.change(swap).await;
        if swapped.as_ref().is_err_and(|error| error.failure != Failure::OutcomeUnknown) {
            self.store.discard(&files).await;
        }
        swapped.map(|()| Version { pointer, metadata })
    }

    pub(super) async fn rename_table(&self, from: TableIdent, to: TableIdent) -> CatalogResult<()> {
        let decide = move |names: &Names| {
            let pointer = names.table(&from)?.to_owned();
            names.check_vacant(&to)?;
            Ok((vec![Change::Table(from, None), Change::Table(to, Some(pointer))], ()))
        };
        self.pointers.change(decide).await
    }

    pub(super) async fn drop_table(&self, name: TableIdent, purge: bool) -> CatalogResult<()> {
        let _purging = if purge { Some(self.purges.write().await) } else { None };
        let decide = move |names: &Names| {
            let pointer = names.table(&name)?.to_owned();
            Ok((vec![Change::Table(name, None)], pointer))
        };
        let pointer = self.pointers.change(decide).await?;
        if purge {
            let location = location_of(&pointer);
            let removed = self.store.io().delete_prefix(location).await;
            removed
                .or_cannot("remove", location)
                .map_err(|e| Failure::OutcomeUnknown.because(e))?;
        }
        Ok(())
    }
}

/// With snapshots and schemas oldest first, as clients expect. The `iceberg` crate keeps no order.
pub(super) fn metadata_json(metadata: &TableMetadata) -> CatalogResult<Value> {
    let mut json = serde_json::to_value(metadata).map_err(invalid)?;
    for (list, id) in [
        ("snapshots", "sequence-number"),
        ("schemas", "schema-id"),
        ("partition-specs", "spec-id"),
        ("sort-orders", "order-id"),
    ] {
        if let Some(Value::Array(items)) = json.get_mut(list) {
            // Format 1 has no sequence numbers.
            items.sort_by_cached_key(|item| (item[id].as_i64(), item["timestamp-ms"].as_i64()));
        }
    }
    Ok(json)
}

fn check_requirements(commit: &Commit, metadata: Option<&TableMetadata>) -> CatalogResult<()> {
    let checked = commit.requirements.iter().try_for_each(|required| required.check(metadata));
    checked.map_err(|error| Failure::Conflict.because(error.message()))
}

fn forgets_old_metadata(metadata: &TableMetadata) -> bool {
    let setting = metadata.properties().get("write.metadata.delete-after-commit.enabled");
    setting.is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

fn invalid(error: impl ToString) -> CatalogError {
    Failure::Invalid.because(error)
}

fn unavailable(error: frazil_types::Error) -> CatalogError {
    Failure::Unavailable.because(error)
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
        let metadata = self.draft_table(&name, request)?;
        self.publish(&name, metadata, None).await.map(drop)
    }

    async fn load_table(&self, name: &TableIdent) -> CatalogResult<LoadedTable> {
        let metadata = self.current_version(name).await?.metadata;
        Ok(LoadedTable { metadata, storage: Properties::new() })
    }

    async fn commit(&self, name: &TableIdent, commit: Commit) -> CatalogResult<()> {
        self.commit_table(name, commit).await.map(drop)
    }
}
