//! Shuts the leader of a cluster that has been replaced out of the table.
//!
//! In a rebuilt cluster, a sink first commits a snapshot that changes no file, and with it a property
//! that names its [`Term`]. Whatever the former leader has prepared requires an older snapshot, so the
//! catalog refuses it. To prepare more it must load the table, and there it finds the newer term.
//!
//! The marker stays as it is, so to the rest of the sink this is like another engine's empty commit.

use frazil_connectors::{Outbox, Term};
use frazil_types::{Error, Result, SqlState};
use iceberg::TableIdent;

use super::progress::Progress;
use super::{IcebergSink, ledger};
use crate::catalog::Failure;
use crate::store::Properties;
use crate::table::{Draft, Table};

pub struct Fence {
    /// It holds the newest term in which the sink has fenced the table, as JSON.
    pub property: String,
    pub term: Term,
}

impl Fence {
    /// How often the table knows this cluster to have been rebuilt.
    fn rebuilds_in(&self, table: &Table) -> u64 {
        let term =
            table.property(&self.property).and_then(|json| serde_json::from_str::<Term>(json).ok());
        // A backup is restored as another cluster, which counts afresh.
        term.filter(|term| term.cluster == self.term.cluster).map_or(0, |term| term.rebuilds)
    }

    pub fn check_not_replaced(&self, name: &TableIdent, table: &Table) -> Result<()> {
        if self.rebuilds_in(table) <= self.term.rebuilds {
            return Ok(());
        }
        let message =
            format!("this cluster has been replaced by one that writes Iceberg table \"{name}\"");
        Err(Error::new(SqlState::ObjectNotInPrerequisiteState, message).with_hint(format!(
            "Stop this one. If the other is gone for good, remove the table's property \"{}\".",
            self.property
        )))
    }

    /// What must yet be set in the table, if anything.
    fn missing_from(&self, table: &Table) -> Result<Option<Properties>> {
        let json = serde_json::to_string(&self.term).map_err(Error::internal)?;
        let is_missing = self.rebuilds_in(table) < self.term.rebuilds;
        Ok(is_missing.then(|| Properties::from([(self.property.clone(), json)])))
    }
}

impl IcebergSink {
    /// The files of an attempt that fails are left to the ledger.
    pub(super) async fn fence(&mut self, outbox: &dyn Outbox) -> Result<()> {
        let mut retries = 0..self.options.retries;
        while self.needs_fence {
            let table = self.target.load().await?;
            let missing = self.target.fence.as_ref().map(|fence| fence.missing_from(&table));
            let Some(properties) = missing.transpose()?.flatten() else { break };
            let progress = Progress::load(outbox)?;
            let marker = self.unrecorded_commit(&progress, &table, outbox)?.or(progress.marker);
            let summary = self.identity.summary(marker.map_or(0, |marker| marker.span.epoch));
            let mut draft = Draft::new(ledger::begin(outbox, &table).await?);
            let attempt = self.prepare_commit(&mut draft, &table, summary).await?;
            // No state refers to this snapshot, so it need not wait for a checkpoint.
            match self.commit(&table, attempt, properties).await {
                Ok(()) => {
                    self.needs_fence = false;
                    outbox.save(vec![ledger::settle(&draft.files)]).await?;
                }
                Err(error) if error.failure == Failure::Conflict && retries.next().is_some() => {}
                Err(error) => return Err(error.into()),
            }
        }
        self.needs_fence = false;
        Ok(())
    }
}
