//! Table metadata for catalogs that leave it to Frazil: the first, the next, and its file.

mod json;

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use iceberg::spec::{
    FormatVersion, Snapshot, SortOrder, TableMetadata, TableMetadataBuildResult,
    TableMetadataBuilder,
};
use iceberg::{TableIdent, TableUpdate};
use iceberg_catalog_rest::CreateTableRequest;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use uuid::Uuid;

use self::json::SnapshotTexts;
use super::{CatalogResult, Commit, Failure, invalid};
use crate::store::{OrCannot, Store, sync_directories};

/// How often a commit whose requirements still hold may lose the race for the pointer.
const SWAP_ATTEMPTS: usize = 8;
const MAX_DIRECTORY_CHARS: usize = 64;
const MAX_CACHED_TABLES: usize = 256;

/// A table's metadata and the file that holds it.
#[derive(Clone)]
pub struct Version {
    pub pointer: String,
    pub metadata: Arc<TableMetadata>,
    json: Arc<Box<RawValue>>,
    texts: Arc<SnapshotTexts>,
}

/// A version whose file is not yet written.
pub struct Next {
    pub version: Version,
    /// The pointer that it follows, unless it is a table's first.
    pub previous: Option<String>,
    /// Older metadata files, to be removed once it is current.
    pub expired: Vec<String>,
}

impl Version {
    fn new(pointer: String, metadata: TableMetadata, known: SnapshotTexts) -> CatalogResult<Self> {
        let (json, texts) = json::render(&metadata, known).map_err(invalid)?;
        Ok(Self { pointer, metadata: metadata.into(), json: json.into(), texts: texts.into() })
    }

    pub async fn read(store: &Store, pointer: String) -> CatalogResult<Self> {
        let metadata = TableMetadata::read_from(store.io(), &pointer).await;
        let metadata = metadata.or_cannot("read", &pointer)?;
        Self::new(pointer, metadata, SnapshotTexts::default())
    }

    /// Makes the file durable.
    pub async fn write(&self, store: &Store) -> CatalogResult<()> {
        store.write(&self.pointer, self.bytes()).await?;
        Ok(sync_directories(std::slice::from_ref(&self.pointer)).await?)
    }

    pub fn json(&self) -> &RawValue {
        &self.json
    }

    pub fn bytes(&self) -> Bytes {
        Bytes::copy_from_slice(self.json.get().as_bytes())
    }

    pub fn apply(&self, commit: &Commit) -> CatalogResult<Next> {
        check_requirements(commit, Some(&self.metadata))?;
        self.update(Some(self.pointer.clone()), &commit.updates)
    }

    /// `pointer` is `None` if this version was never stored.
    pub fn update(&self, pointer: Option<String>, updates: &[TableUpdate]) -> CatalogResult<Next> {
        for update in updates {
            if let TableUpdate::AddSnapshot { snapshot } = update {
                check_snapshot(snapshot, &self.metadata)?;
            }
        }
        let builder = TableMetadata::clone(&self.metadata).into_builder(pointer.clone());
        let builder =
            updates.iter().try_fold(builder, |builder, update| update.clone().apply(builder));
        let built = builder.and_then(TableMetadataBuilder::build).map_err(invalid)?;
        let known = self.texts.after(updates, &built.metadata);
        finish(built, pointer, known)
    }
}

/// The first metadata of a table. `location` is for a request that gives none.
pub fn first(request: CreateTableRequest, location: String) -> CatalogResult<Next> {
    let mut properties = request.properties;
    let format_version = match properties.remove("format-version").as_deref() {
        Some("1") => FormatVersion::V1,
        Some("2") | None => FormatVersion::V2,
        Some("3") => FormatVersion::V3,
        Some(other) => return Err(invalid(format_args!("no format version {other}"))),
    };
    let builder = TableMetadataBuilder::new(
        request.schema,
        request.partition_spec.unwrap_or_default(),
        request.write_order.unwrap_or_else(SortOrder::unsorted_order),
        request.location.unwrap_or(location),
        format_version,
        properties,
    );
    let built = builder.and_then(TableMetadataBuilder::build).map_err(invalid)?;
    finish(built, None, SnapshotTexts::default())
}

fn check_snapshot(snapshot: &Snapshot, metadata: &TableMetadata) -> CatalogResult<()> {
    // The builder subtracts timestamps without a check.
    if snapshot.timestamp_ms() < 0 || snapshot.timestamp().is_err() {
        return Err(invalid("snapshot timestamp is out of range"));
    }
    // A commit to another branch takes these numbers too, and no requirement covers that.
    let is_stale = (metadata.format_version() != FormatVersion::V1
        && snapshot.parent_snapshot_id().is_some()
        && snapshot.sequence_number() <= metadata.last_sequence_number())
        || snapshot.row_range().is_some_and(|(first, _)| first < metadata.next_row_id());
    match is_stale {
        true => Err(Failure::Conflict.because("another commit has taken the snapshot's numbers")),
        false => Ok(()),
    }
}

fn finish(
    built: TableMetadataBuildResult,
    previous: Option<String>,
    known: SnapshotTexts,
) -> CatalogResult<Next> {
    let metadata = built.metadata;
    let setting = metadata.properties().get("write.metadata.delete-after-commit.enabled");
    let forgets = setting.is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let expired = built.expired_metadata_logs.into_iter().filter(|_| forgets);
    let expired = expired.map(|log| log.metadata_file).collect();
    let pointer = next_pointer(metadata.location(), previous.as_deref());
    Ok(Next { version: Version::new(pointer, metadata, known)?, previous, expired })
}

/// The metadata file that follows `previous`, named as Java's Iceberg names it.
fn next_pointer(location: &str, previous: Option<&str>) -> String {
    let number_of = |pointer: &str| pointer.rsplit('/').next()?.split('-').next()?.parse().ok();
    let number = previous.and_then(number_of).map_or(0, |number: u64| number.saturating_add(1));
    format!("{location}/metadata/{number:05}-{}.metadata.json", Uuid::new_v4())
}

pub fn check_requirements(commit: &Commit, metadata: Option<&TableMetadata>) -> CatalogResult<()> {
    let checked = commit.requirements.iter().try_for_each(|required| required.check(metadata));
    checked.map_err(|error| Failure::Conflict.because(error.message()))
}

/// Repeats an attempt that gives `None`, as one does that lost a race and should be judged again.
pub async fn until_first<T, F: Future<Output = CatalogResult<Option<T>>>>(
    attempt: impl Fn() -> F,
) -> CatalogResult<T> {
    for _ in 0..SWAP_ATTEMPTS {
        if let Some(outcome) = attempt().await? {
            return Ok(outcome);
        }
    }
    Err(super::lost_race())
}

/// As much of a name as is safe in a path.
pub fn directory_name(name: &str) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    name.chars().take(MAX_DIRECTORY_CHARS).map(safe).collect()
}

/// The last version seen of each table. A metadata file never changes, so its name vouches for it.
#[derive(Default)]
pub struct Cache(Mutex<HashMap<TableIdent, Version>>);

impl Cache {
    pub async fn read(
        &self,
        name: &TableIdent,
        pointer: String,
        store: &Store,
    ) -> CatalogResult<Version> {
        let cached = self.0.lock().get(name).filter(|version| version.pointer == pointer).cloned();
        if let Some(version) = cached {
            return Ok(version);
        }
        let version = Version::read(store, pointer).await?;
        self.keep(name, &version);
        Ok(version)
    }

    pub fn keep(&self, name: &TableIdent, version: &Version) {
        let mut versions = self.0.lock();
        if versions.len() >= MAX_CACHED_TABLES && !versions.contains_key(name) {
            versions.extract_if(|_, _| true).next();
        }
        versions.insert(name.clone(), version.clone());
    }

    pub fn forget(&self, name: &TableIdent) {
        self.0.lock().remove(name);
    }
}
