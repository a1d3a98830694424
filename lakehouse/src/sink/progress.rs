//! How far a sink has got: as its own state says, and as the table says.
//!
//! Every commit leaves a [`Marker`] in the table. [`Progress`] is saved only after the commit, so
//! the marker is either the one in the progress, or that of one commit more. Anything else means
//! that the table or the data directory was put back to an earlier state, and going on would lose
//! or repeat rows.

use std::collections::HashMap;

use frazil_connectors::{Outbox, SinkSpec, StateChange};
use frazil_types::{Epoch, Error, Result, SqlState};
use iceberg::TableIdent;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::binding::KnownColumns;
use super::index::Extent;
use crate::table::{SnapshotPoint, Table};

/// Stored as JSON, under this key of the sink's state.
const PROGRESS_KEY: &[u8] = b"p";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    pub table: Option<Uuid>,
    /// The last epoch delivered. It is past the marker's if later changes cancelled out.
    pub epoch: Epoch,
    pub marker: Option<Marker>,
    /// The snapshot that the index describes.
    pub indexed: Option<SnapshotPoint>,
    pub extent: Extent,
    pub ranked: u64,
    #[serde(default)]
    pub columns: KnownColumns,
    /// A large delivery saves the index in pieces before it commits. This is how many of the
    /// changes after `epoch` the index already counts among the input's rows.
    #[serde(default)]
    pub ahead: u64,
    /// Whether the index also has those pieces' places and deletes, which may never be committed.
    #[serde(default)]
    pub is_torn: bool,
    /// The delivered inserts less the deletes, where the sink owns the table.
    #[serde(default)]
    pub rows: i64,
}

/// Stored as JSON in a table property, which outlives the snapshot's expiry.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    #[serde(flatten)]
    pub span: Span,
    pub snapshot: SnapshotPoint,
}

/// The changes that one commit holds. A data directory that was restored from a backup soon reaches
/// the same epochs again, and the rest tells its changes from the first ones.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// The last epoch that had been delivered before.
    pub after: Epoch,
    /// The last epoch that had changes.
    pub epoch: Epoch,
    pub changes: u64,
}

/// Names one sink of one data directory.
pub struct Identity {
    id: u32,
    incarnation: String,
}

impl Identity {
    pub fn of(spec: &SinkSpec) -> Self {
        Self { id: spec.id, incarnation: spec.incarnation.clone() }
    }

    /// The marker as a snapshot's summary holds it.
    pub fn summary(&self, epoch: Epoch) -> HashMap<String, String> {
        HashMap::from([
            ("frazil.sink-id".into(), self.id.to_string()),
            ("frazil.sink-incarnation".into(), self.incarnation.clone()),
            ("frazil.sink-epoch".into(), epoch.to_string()),
        ])
    }

    /// The marker as the table's properties hold it.
    pub fn properties(&self, marker: Marker) -> Result<HashMap<String, String>> {
        let json = serde_json::to_string(&marker).map_err(Error::internal)?;
        Ok(HashMap::from([(self.property(), json)]))
    }

    pub fn term_property(&self) -> String {
        format!("frazil.term.{}.{}", self.id, self.incarnation)
    }

    fn property(&self) -> String {
        format!("frazil.sink.{}.{}", self.id, self.incarnation)
    }
}

impl Progress {
    pub fn load(outbox: &dyn Outbox) -> Result<Self> {
        let Some(json) = outbox.state(PROGRESS_KEY)? else { return Ok(Self::default()) };
        serde_json::from_slice(&json).map_err(|_| Error::corrupt("an Iceberg sink's progress"))
    }

    pub fn encode(&self) -> Result<StateChange> {
        Ok((PROGRESS_KEY.to_vec(), Some(serde_json::to_vec(self).map_err(Error::internal)?)))
    }

    /// Checks the table's history against this progress. Returns the marker of a commit that is in
    /// the table and not yet here, whose epoch is at most `offered`.
    pub fn unrecorded_commit(
        &self,
        identity: &Identity,
        name: &TableIdent,
        table: &Table,
        offered: Epoch,
    ) -> Result<Option<Marker>> {
        let stop = |what: String| Err(diverged(name, &what));
        let uuid = table.metadata.uuid();
        if let Some(known) = self.table.filter(|known| *known != uuid) {
            return stop(format!("was replaced: its UUID was {known} and is now {uuid}"));
        }
        let property = identity.property();
        let stored = table.metadata.properties().get(&property);
        let Ok(marker) = stored.map(|json| serde_json::from_str::<Marker>(json)).transpose() else {
            return stop(format!("has a marker that cannot be read, in property \"{property}\""));
        };
        let mut snapshots = marker.map(|marker| marker.snapshot).into_iter().chain(self.indexed);
        if let Some(lost) = snapshots.find(|snapshot| !table.descends_from(*snapshot)) {
            return stop(format!("was rolled back: it no longer builds on snapshot {}", lost.id));
        }
        match marker {
            _ if marker == self.marker => Ok(None),
            Some(Marker { span, .. }) if span.after == self.epoch && span.epoch <= offered => {
                Ok(marker)
            }
            Some(marker) => Err(self.unexplained(name, marker)),
            None => stop(format!("has lost this sink's marker, the property \"{property}\"")),
        }
    }

    pub fn unexplained(&self, name: &TableIdent, marker: Marker) -> Error {
        let Span { after, epoch, changes } = marker.span;
        let what = format!(
            "has a marker that this sink cannot explain: it tells of {changes} changes from after \
             epoch {after} to epoch {epoch}, and the sink has delivered up to epoch {}. After a \
             restore from a backup, RESYNC the sink",
            self.epoch
        );
        diverged(name, &what)
    }
}

/// For a table that only its sink may change.
pub fn changed_outside(name: &TableIdent) -> Error {
    diverged(name, "has had its rows changed by another engine")
}

fn diverged(name: &TableIdent, what: &str) -> Error {
    Error::new(SqlState::ObjectNotInPrerequisiteState, format!("Iceberg table \"{name}\" {what}"))
        .with_hint("Undo that, or use ALTER SINK ... RESYNC or ALTER TABLE ... RESYNC.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_stored_form_still_opens() {
        let stored = r#"{"table":"0190a5f2-7b1c-7000-8000-000000000001","epoch":9,
            "marker":{"after":4,"epoch":8,"changes":3,"snapshot":{"id":77,"sequence":2}},
            "indexed":{"id":77,"sequence":2},"extent":{"next_file":2,"highest_key":[107,1]},
            "ranked":5}"#;
        let progress: Progress = serde_json::from_str(stored).unwrap();
        let snapshot = SnapshotPoint { id: 77, sequence: 2 };
        let span = Span { after: 4, epoch: 8, changes: 3 };
        assert!(progress.marker == Some(Marker { span, snapshot }));
        assert_eq!((progress.epoch, progress.indexed, progress.ranked), (9, Some(snapshot), 5));
        assert_eq!((progress.ahead, progress.is_torn), (0, false));
    }
}
