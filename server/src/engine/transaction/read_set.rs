//! What an optimistic transaction has relied on, and the check that all of it still holds.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use frazil_planner::catalog::{Object, ObjectId, ObjectKind};
use frazil_storage::ByteRows;
use frazil_types::{Error, Result, SqlState};

use crate::engine::records::{self, SourceProgress};
use crate::engine::snapshot::Snapshot;
use crate::engine::upstream;
use crate::engine::writer::Writer;

/// A transaction that reads more keys of a table than this counts as having read it all.
const MOST_KEYS: usize = 1 << 18;

/// Every object in it must also keep its definition.
#[derive(Default)]
pub struct ReadSet {
    /// Stored keys of tables, whether or not a row was there.
    keys: HashMap<ObjectId, ByteRows>,
    everything: HashSet<ObjectId>,
    /// Objects whose change was allowed because of which others depend on them.
    dependants: HashSet<ObjectId>,
}

impl ReadSet {
    pub fn add_definition(&mut self, object: ObjectId) {
        self.keys.entry(object).or_default();
    }

    pub fn add_dependants(&mut self, object: ObjectId) {
        self.add_definition(object);
        self.dependants.insert(object);
    }

    pub fn add_keys(&mut self, table: ObjectId, keys: &ByteRows) {
        let noted = self.keys.entry(table).or_default();
        if noted.len() + keys.len() > MOST_KEYS {
            *noted = ByteRows::default();
            self.everything.insert(table);
        } else if !self.everything.contains(&table) {
            keys.iter().for_each(|key| noted.push(&[key]));
        }
    }

    pub fn add_everything(&mut self, object: ObjectId) {
        self.everything.insert(object);
    }

    /// Fails if `new` differs from `old` in any of it. A view counts as changed if anything that it
    /// is computed from has.
    pub fn check(&self, old: &Snapshot, new: &Snapshot, writer: &Writer) -> Result<()> {
        let everything = upstream(&old.catalog, self.everything.iter().copied());
        for object in
            everything.iter().chain(self.keys.keys()).filter_map(|&id| old.catalog.get(id))
        {
            let rows_changed = match &object.kind {
                ObjectKind::Source(_) => {
                    everything.contains(&object.id) && has_moved(object, old, new)?
                }
                _ if !writer.has_written_since(object.id, old) => false,
                _ => everything.contains(&object.id) || self.keys_differ(object.id, old, new)?,
            };
            if rows_changed || self.is_redefined(object, old, new) {
                let message = "could not serialize access due to concurrent update";
                return Err(Error::new(SqlState::SerializationFailure, message)
                    .with_detail(format!(
                        "\"{}\" has changed since this transaction read it.",
                        object.name
                    ))
                    .with_hint("The transaction might succeed if retried."));
            }
        }
        Ok(())
    }

    fn is_redefined(&self, object: &Arc<Object>, old: &Snapshot, new: &Snapshot) -> bool {
        let dependants = |at: &Snapshot| {
            Vec::from_iter(at.catalog.dependants(object.id).map(|dependant| dependant.id))
        };
        new.catalog.get(object.id).is_none_or(|current| !Arc::ptr_eq(current, object))
            || (self.dependants.contains(&object.id) && dependants(old) != dependants(new))
    }

    fn keys_differ(&self, table: ObjectId, old: &Snapshot, new: &Snapshot) -> Result<bool> {
        let Some(keys) = self.keys.get(&table) else { return Ok(false) };
        let (old, new) = (old.state.having(keys)?, new.state.having(keys)?);
        for key in keys.iter() {
            if old.get(key)? != new.get(key)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn has_moved(source: &Object, old: &Snapshot, new: &Snapshot) -> Result<bool> {
    let offsets = |at: &Snapshot| -> Result<_> {
        Ok(records::read_progress::<SourceProgress>(&at.state, source.id)?
            .map(|source| source.offsets))
    };
    Ok(offsets(old)? != offsets(new)?)
}
