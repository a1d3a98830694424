//! Sinks that write into a table.
//!
//! Invariant: no such sink reads what it writes, through any number of views and other sinks.

use std::collections::BTreeSet;
use std::sync::Arc;

use frazil_types::{Error, Result, SqlState};
use serde::{Deserialize, Serialize};

use super::{Catalog, Object, ObjectId, ObjectKind};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SinkTarget {
    pub table: ObjectId,
    /// The table's column for each of the sink's.
    pub columns: Vec<usize>,
}

impl Object {
    pub fn sink_target(&self) -> Option<&SinkTarget> {
        match &self.kind {
            ObjectKind::Sink(sink) => sink.into.as_ref(),
            _ => None,
        }
    }
}

impl Catalog {
    /// The sinks into tables that a change to one of `changed` can reach, each after all those that
    /// lead to it.
    pub fn sinks_into_tables_after(&self, changed: &[ObjectId]) -> Vec<&Arc<Object>> {
        if self.stored.sinks_into_tables.is_empty() {
            return Vec::new();
        }
        let (mut finished, mut entered) = (Vec::new(), BTreeSet::new());
        let mut pending: Vec<_> = changed.iter().map(|&id| (id, false)).collect();
        while let Some((id, is_finished)) = pending.pop() {
            if is_finished {
                finished.push(id);
            } else if entered.insert(id) {
                pending.push((id, true));
                let into = self.get(id).and_then(|it| it.sink_target()).map(|into| into.table);
                let readers = self.stored.readers(id).map(|reader| reader.id);
                pending.extend(readers.chain(into).map(|id| (id, false)));
            }
        }
        let reached = finished.into_iter().rev().filter_map(|id| self.get(id));
        reached.filter(|object| object.sink_target().is_some()).collect()
    }

    /// Fails if what a sink writes into a table comes back to it.
    pub fn refuse_cycle(&self, sink: &Object) -> Result<()> {
        let Some(target) = sink.sink_target() else { return Ok(()) };
        if self.sinks_into_tables_after(&[target.table]).iter().all(|next| next.id != sink.id) {
            return Ok(());
        }
        let table = self.get(target.table).map_or("", |table| &table.name);
        let message = format!("sink \"{}\" into table \"{table}\" would form a cycle", sink.name);
        Err(Error::new(SqlState::InvalidObjectDefinition, message)
            .with_detail("What it reads is computed from the table that it writes."))
    }
}
