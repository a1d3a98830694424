//! Table metadata as JSON, with snapshots and schemas oldest first, as clients expect. The `iceberg`
//! crate keeps no order.
//!
//! An hour of snapshots is megabytes, and every commit repeats them all. So each snapshot's text is
//! made once, and handed from version to version.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use iceberg::TableUpdate;
use iceberg::spec::{SnapshotRef, SnapshotReference, TableMetadata};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

/// Snapshots with their JSON, by id. It holds none that a branch or tag names: the crate shows those
/// only in its own JSON, and only while it has their snapshots.
#[derive(Clone, Default)]
pub struct SnapshotTexts(HashMap<i64, (SnapshotRef, Arc<RawValue>)>);

impl SnapshotTexts {
    /// Those that still hold for `metadata`, which `updates` have led to.
    pub fn after(&self, updates: &[TableUpdate], metadata: &TableMetadata) -> Self {
        let mut texts = self.0.clone();
        texts.retain(|id, (snapshot, _)| {
            metadata.snapshot_by_id(*id).is_some_and(|now| Arc::ptr_eq(now, snapshot))
        });
        for update in updates {
            match update {
                TableUpdate::SetSnapshotRef { reference, .. } => {
                    texts.remove(&reference.snapshot_id);
                }
                TableUpdate::UpgradeFormatVersion { .. } => texts.clear(),
                _ => {}
            }
        }
        Self(texts)
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum Field<'a> {
    Whole(&'a RawValue),
    List(Vec<&'a RawValue>),
}

/// Also gives the texts for the next version.
pub fn render(
    metadata: &TableMetadata,
    known: SnapshotTexts,
) -> serde_json::Result<(Box<RawValue>, SnapshotTexts)> {
    let (mut texts, rest) = match without(metadata, &known) {
        Some(rest) => (known.0, serde_json::to_string(&rest)?),
        None => (HashMap::new(), serde_json::to_string(metadata)?),
    };
    let mut given: BTreeMap<&str, &RawValue> = serde_json::from_str(&rest)?;
    // Leaving snapshots out has changed these two.
    let (log, time) =
        (to_raw_value(metadata.history())?, to_raw_value(&metadata.last_updated_ms())?);
    given.entry("snapshot-log").and_modify(|field| *field = &log);
    given.insert("last-updated-ms", &time);

    for text in items(given.get("snapshots").copied())? {
        let id = serde_json::from_str::<Ids>(text.get())?.snapshot_id;
        if let Some(snapshot) = id.and_then(|id| metadata.snapshot_by_id(id)) {
            texts.insert(snapshot.snapshot_id(), (snapshot.clone(), text.to_owned().into()));
        }
    }
    let mut snapshots: Vec<_> = texts.values().collect();
    snapshots.sort_by_cached_key(|(snapshot, _)| {
        (snapshot.sequence_number(), snapshot.timestamp_ms(), snapshot.schema_id())
    });

    let mut fields = BTreeMap::new();
    for (&name, &value) in &given {
        let field = match name {
            "snapshots" => Field::List(snapshots.iter().map(|(_, text)| &**text).collect()),
            "schemas" | "partition-specs" | "sort-orders" => {
                let mut items = items(Some(value))?;
                items.sort_by_cached_key(|item| serde_json::from_str::<Ids>(item.get()).ok());
                Field::List(items)
            }
            _ => Field::Whole(value),
        };
        fields.insert(name, field);
    }
    let json = to_raw_value(&fields)?;

    let references: Option<HashMap<String, SnapshotReference>> =
        serde_json::from_str(given.get("refs").map_or("null", |refs| refs.get()))?;
    let named = references.into_iter().flatten().map(|(_, reference)| reference.snapshot_id);
    for id in named.chain(metadata.current_snapshot_id()) {
        texts.remove(&id);
    }
    Ok((json, SnapshotTexts(texts)))
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "kebab-case")]
struct Ids {
    snapshot_id: Option<i64>,
    schema_id: Option<i64>,
    spec_id: Option<i64>,
    order_id: Option<i64>,
}

fn items(list: Option<&RawValue>) -> serde_json::Result<Vec<&RawValue>> {
    serde_json::from_str(list.map_or("[]", RawValue::get))
}

/// `None` if nothing is known, or the crate would not let those snapshots expire.
fn without(metadata: &TableMetadata, known: &SnapshotTexts) -> Option<TableMetadata> {
    let ids: Vec<_> = known.0.keys().copied().collect();
    if ids.is_empty() || metadata.current_snapshot_id().is_none() {
        return None;
    }
    Some(metadata.clone().into_builder(None).remove_snapshots(&ids).build().ok()?.metadata)
}

#[cfg(test)]
mod tests {
    use iceberg::spec::{Operation, Schema, Snapshot, SnapshotRetention, Summary};
    use iceberg_catalog_rest::CreateTableRequest;
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};
    use serde_json::Value;

    use super::super::{Version, first};
    use super::*;
    use crate::catalog::Commit;

    fn random_updates(rng: &mut StdRng, metadata: &TableMetadata, id: i64) -> Vec<TableUpdate> {
        let point = |name: &str, id| TableUpdate::SetSnapshotRef {
            ref_name: name.into(),
            reference: SnapshotReference::new(id, SnapshotRetention::branch(None, None, None)),
        };
        let old = rng.random_range(0..=id);
        let is_old =
            metadata.snapshot_by_id(old).is_some() && metadata.current_snapshot_id() != Some(old);
        match rng.random_range(0..8) {
            0 if is_old => vec![TableUpdate::RemoveSnapshots { snapshot_ids: vec![old] }],
            1 if is_old => vec![point("audit", old)],
            2 if is_old => vec![point("main", old)],
            3 => vec![TableUpdate::RemoveSnapshotRef { ref_name: "audit".into() }],
            _ => {
                let snapshot = Snapshot::builder()
                    .with_snapshot_id(id)
                    .with_parent_snapshot_id(metadata.current_snapshot_id())
                    .with_sequence_number(metadata.next_sequence_number())
                    .with_timestamp_ms(frazil_types::now_micros() / 1000)
                    .with_manifest_list(format!("/t/{id}.avro"))
                    .with_summary(Summary {
                        operation: Operation::Append,
                        additional_properties: HashMap::new(),
                    });
                vec![TableUpdate::AddSnapshot { snapshot: snapshot.build() }, point("main", id)]
            }
        }
    }

    #[test]
    fn texts_that_are_handed_on_change_nothing() {
        let request = CreateTableRequest {
            name: "t".into(),
            location: None,
            schema: Schema::builder().build().unwrap(),
            partition_spec: None,
            write_order: None,
            stage_create: None,
            properties: HashMap::new(),
        };
        let mut version: Version = first(request, "/t".into()).unwrap().version;
        let mut rng = StdRng::seed_from_u64(5);
        let parse = |json: &RawValue| serde_json::from_str::<Value>(json.get()).unwrap();
        for id in 0..200 {
            let updates = random_updates(&mut rng, &version.metadata, id);
            version = version.apply(&Commit { requirements: Vec::new(), updates }).unwrap().version;
            let (afresh, _) = render(&version.metadata, SnapshotTexts::default()).unwrap();
            assert_eq!(parse(version.json()), parse(&afresh));
            assert_eq!(
                serde_json::from_str::<TableMetadata>(afresh.get()).unwrap(),
                *version.metadata
            );
        }
        assert!(version.texts.0.len() > 50);
    }
}
