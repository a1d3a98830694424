//! The catalog on disk: object id (big-endian `u32`) to the object's record, sealed.
//!
//! Opening it also brings it up to date, in one commit: the plain records of format 1 gain the
//! privileges that everyone has, and those under the data directory's own key move to one that is
//! given from outside.

use std::path::Path;

use frazil_planner::catalog::{Catalog, Object, ObjectId};
use frazil_planner::stream::PLAN_VERSION;
use frazil_storage::{RunBuilder, Store, WriteSet};
use frazil_types::{Error, Result, SqlState};

use super::records::{self, CATALOG, Counters, TOMBSTONES};
use super::secret_key::{KEY_FILE, SecretKey, is_sealed};

pub struct Opened {
    pub catalog: Catalog,
    pub counters: Counters,
    pub key: SecretKey,
}

pub fn open(store: &Store, data_dir: &Path, given_key: Option<&str>) -> Result<Opened> {
    let state = store.snapshot();
    let stored = state.entries(CATALOG.range()).map(|entry| Ok(entry?.1));
    let stored = stored.collect::<Result<Vec<_>>>()?;
    let (key, former) = match (given_key, SecretKey::stored(data_dir)?) {
        (Some(given), own) => (SecretKey::new(given)?, own),
        (None, Some(own)) => (own, None),
        (None, None) if stored.iter().any(|record| is_sealed(record)) => return Err(wrong_key()),
        (None, None) => (SecretKey::create(data_dir)?, None),
    };

    let (mut objects, mut is_stale) = (Vec::new(), false);
    for record in &stored {
        let current = key.open(record);
        is_stale |= current.is_none();
        objects.push(match current.or_else(|| former.as_ref()?.open(record)) {
            Some(record) => decode(&record)?,
            None if is_sealed(record) => return Err(wrong_key()),
            None => {
                let mut object = decode(record)?;
                object.access.grants = object.customary_grants();
                object
            }
        });
    }
    let (catalog, counters) = match records::read_counters(&state)? {
        Some(counters) => (Catalog::restore(objects, counters.next_object_id), counters),
        None => {
            let catalog = Catalog::default();
            let next_object_id = catalog.next_id();
            (catalog, Counters { epoch: 0, next_object_id, next_row_id: 0, clock: 0 })
        }
    };
    let mut run = RunBuilder::default();
    for entry in state.entries(TOMBSTONES.range()) {
        let (name, record) = entry?;
        if key.open(&record).is_none() {
            let plain = former.as_ref().and_then(|former| former.open(&record));
            run.put(&[&name], &key.seal(plain.unwrap_or(record))?);
        }
    }
    // A snapshot would keep the old records.
    drop(state);
    if is_stale || stored.is_empty() {
        write_all(store, run, &catalog, &counters, &key)?;
    }
    if is_stale {
        store.purge(&CATALOG.range())?;
        store.purge(&TOMBSTONES.range())?;
    }
    if former.is_some() {
        SecretKey::remove_stored(data_dir)?;
    }
    Ok(Opened { catalog, counters, key })
}

fn write_all(
    store: &Store,
    mut run: RunBuilder,
    catalog: &Catalog,
    counters: &Counters,
    key: &SecretKey,
) -> Result<()> {
    let mut writes = WriteSet::default();
    for object in catalog.objects() {
        write(&mut run, object.id, Some(&encode(object, key)?));
    }
    records::write_counters(&mut run, counters)?;
    writes.push(run.finish());
    store.commit(&writes)
}

fn wrong_key() -> Error {
    let message = format!(
        "the data directory is encrypted with another secret key: give that with \
         --secret-key-file, or put its {KEY_FILE} back"
    );
    Error::new(SqlState::ObjectNotInPrerequisiteState, message)
}

fn decode(record: &[u8]) -> Result<Object> {
    let object: Object = records::decode(record)?;
    match object.stream_plan().filter(|plan| plan.version != PLAN_VERSION) {
        Some(plan) => Err(Error::corrupt(format!(
            "\"{}\" has a plan of version {}",
            object.name, plan.version
        ))),
        None => Ok(object),
    }
}

/// The decoder limits nesting, so an object is read back now, and not first after a restart.
pub fn encode(object: &Object, key: &SecretKey) -> Result<Vec<u8>> {
    let bytes = records::encode(object)?;
    match rmp_serde::from_slice::<Object>(&bytes) {
        Ok(_) => key.seal(bytes),
        Err(rmp_serde::decode::Error::DepthLimitExceeded) => {
            let message =
                format!("the definition of \"{}\" is nested too deeply to store", object.name);
            Err(Error::new(SqlState::StatementTooComplex, message))
        }
        Err(other) => Err(Error::internal(other)),
    }
}

/// `None` removes the object.
pub fn write(run: &mut RunBuilder, id: ObjectId, encoded: Option<&[u8]>) {
    run.write(&[&CATALOG.key(&id.0.to_be_bytes())], encoded);
}
