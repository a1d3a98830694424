//! Where a table that lives in Iceberg alone has its rows: in one snapshot, and after that in the
//! outbox.
//!
//! Invariant: the snapshot has the rows of every epoch up to the pin's, and of none after. The pin
//! is saved no later than the outbox is trimmed, so at every epoch the two hold each row once.

use frazil_connectors::{Outbox, StateChange};
use frazil_types::{Epoch, Error, Result};
use iceberg::spec::{Operation, SnapshotRef};
use iceberg::{TableRequirement, TableUpdate};
use serde::{Deserialize, Serialize};

use super::OwnedSink;
use super::reshape::FieldIds;
use crate::catalog::Commit;
use crate::sink::progress::Progress;
use crate::table::Table;

/// Stored as JSON, in the sink's state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pin {
    pub snapshot: Option<i64>,
    pub(super) sequence: i64,
    pub epoch: Epoch,
    /// As the snapshot's summary counts them.
    pub rows: u64,
    /// A column that is not here has no value in the snapshot.
    pub field_ids: FieldIds,
    pub(super) resyncs: u32,
}

impl Pin {
    pub const KEY: &[u8] = b"\xffpin";

    pub fn decode(stored: Option<Vec<u8>>) -> Result<Self> {
        let decoded = stored.map_or(Ok(Self::default()), |json| serde_json::from_slice(&json));
        decoded.map_err(|_| Error::corrupt("the snapshot of a table that lives in Iceberg"))
    }

    pub(super) fn encode(&self) -> Result<StateChange> {
        Ok((Self::KEY.to_vec(), Some(serde_json::to_vec(self).map_err(Error::internal)?)))
    }

    fn moved_to(self, table: &Table, epoch: Epoch) -> Self {
        let current = table.metadata.current_snapshot();
        Self {
            snapshot: current.map(|snapshot| snapshot.snapshot_id()),
            sequence: current.map_or(0, |snapshot| snapshot.sequence_number()),
            rows: current.map_or(0, |snapshot| count(snapshot, "total-records")),
            epoch,
            ..self
        }
    }
}

impl OwnedSink {
    /// The last epoch whose rows the table has, whether or not that commit was recorded.
    pub(super) fn delivered(&self, table: &Table, outbox: &dyn Outbox) -> Result<Epoch> {
        let progress = Progress::load(outbox)?;
        let unrecorded = self.inner.unrecorded_commit(&progress, table, outbox)?;
        Ok(unrecorded.map_or(progress.epoch, |marker| marker.span.epoch))
    }

    /// The pin at the current snapshot, which has the epochs up to `delivered`. Rows that another
    /// engine has changed become the table's, unless a view would miss that.
    pub(super) fn follow(&self, pin: &Pin, table: &Table, delivered: Epoch) -> Result<Pin> {
        let moved = pin.clone().moved_to(table, delivered);
        match self.host.follower() {
            Some(view) if !self.has_only_own_changes(pin, &moved, table) => Err(self.unfit(
                &format!("has had its rows changed by another engine, which {view} would not see"),
            )),
            _ => Ok(moved),
        }
    }

    fn has_only_own_changes(&self, old: &Pin, new: &Pin, table: &Table) -> bool {
        let newer = table.ancestors().take_while(|newer| newer.sequence_number() > old.sequence);
        let (moves, changes): (Vec<_>, Vec<_>) =
            newer.partition(|newer| newer.summary().operation == Operation::Replace);
        let is_own = |snapshot: &&SnapshotRef| {
            let summary = &snapshot.summary().additional_properties;
            summary.get("frazil.sink-incarnation") == Some(&self.incarnation)
        };
        let mut parents = moves.iter().chain(&changes).map(|newer| newer.parent_snapshot_id());
        let is_unbroken = new.snapshot == old.snapshot || parents.any(|id| id == old.snapshot);
        // Where some have expired, only the count can tell what they did.
        let added: u64 = changes.iter().map(|snapshot| count(snapshot, "added-records")).sum();
        changes.iter().all(is_own) && (is_unbroken || old.rows.checked_add(added) == Some(new.rows))
    }

    /// For `RESYNC`: the pin at whatever the table holds, and the state that lets commits go on.
    pub(super) async fn accept(
        &self,
        table: &Table,
        outbox: &dyn Outbox,
    ) -> Result<(Pin, Vec<StateChange>)> {
        let pin = Pin { resyncs: self.ownership.resyncs, ..Pin::default() };
        let progress = Progress::load(outbox)?;
        if let Ok(delivered) = self.delivered(table, outbox) {
            return Ok((pin.moved_to(table, delivered), Vec::new()));
        }
        // The table was rolled back or replaced, so the sink's marker tells nothing of it.
        let markers = table.metadata.properties().keys();
        let removals = markers.filter(|name| name.ends_with(&self.incarnation)).cloned().collect();
        let commit = Commit {
            requirements: vec![TableRequirement::UuidMatch { uuid: table.metadata.uuid() }],
            updates: vec![TableUpdate::RemoveProperties { removals }],
        };
        self.inner.target.alter(table, commit).await?;
        let afresh = Progress { epoch: progress.epoch, ..Progress::default() };
        Ok((pin.moved_to(table, progress.epoch), vec![afresh.encode()?]))
    }
}

fn count(snapshot: &SnapshotRef, name: &str) -> u64 {
    let value = snapshot.summary().additional_properties.get(name);
    value.and_then(|value| value.parse().ok()).unwrap_or(0)
}
