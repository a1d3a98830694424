//! Where a transaction meets tables with `ENGINE = iceberg`. The rules are in `engine/lake_tables/`.

use std::collections::HashMap;
use std::sync::Arc;

use frazil_planner::catalog::Object;
use frazil_storage::RunBuilder;
use frazil_types::{Error, Notice, Result};

use super::Transaction;
use crate::engine::RowSource;
use crate::engine::lake_tables::{LakePart, Tombstone, open_sink, pin_of, tail_rows, widened};
use crate::engine::records::OutboxProgress;
use crate::engine::request::{CatalogChange, Start};

impl Transaction {
    /// The rows of a table that are in Iceberg and nowhere else, if it has any.
    pub fn lake_part(&self, table: &Object) -> Result<Option<LakePart>> {
        let sink = self.catalog.engine_sink(table.id).filter(|sink| sink.holds_only_copy());
        let Some(sink) = sink else { return Ok(None) };
        let (pin, moment) = (pin_of(sink.id, &self.state)?, self.snapshot.clone());
        Ok(pin.snapshot.map(|id| LakePart::new((table, sink), id, &pin.field_ids, moment)))
    }

    /// The other rows of such a table.
    pub(super) fn tail(&self, table: &Arc<Object>) -> Result<RowSource> {
        let sink = self.catalog.engine_sink(table.id);
        let sink = sink.ok_or_else(|| Error::internal("an engine table has no sink"))?;
        let own = self.changes.iter().filter(|(id, _)| *id == table.id);
        let (own, widest) = (Vec::from_iter(own.map(|(_, held)| held.clone())), table.clone());
        let own = RowSource::new(move || {
            let table = widest.clone();
            own.clone()
                .into_iter()
                .map(move |held| Ok(widened(&table, held.load()?).rows().clone()))
        });
        tail_rows(table, sink.id, &self.state, own)
    }

    /// It does nothing outside before the commit.
    pub(super) fn start_own_sink(&self, sink: &Object) -> Result<(Start, Vec<Notice>)> {
        let outbox = OutboxProgress::new(uuid::Uuid::new_v4().to_string(), false);
        let (_, notices) = open_sink(&self.engine.shared, sink, &outbox.incarnation)?;
        Ok((Start::View { backlogs: HashMap::new(), outbox: Some(outbox) }, notices))
    }

    /// Writes one for each engine table that it drops.
    pub(super) fn leave_tombstones(&mut self) -> Result<Vec<Tombstone>> {
        let sinks = self.catalog_changes.iter().filter_map(|change| match change {
            CatalogChange::Drop(table) => self.snapshot.catalog.engine_sink(*table),
            CatalogChange::Create { .. } | CatalogChange::Replace { .. } => None,
        });
        let tombstones = Vec::from_iter(sinks.cloned().map(Tombstone));
        for tombstone in &tombstones {
            let mut run = RunBuilder::default();
            tombstone.write(&mut run, &self.engine.shared.key)?;
            self.keep(run.finish());
        }
        Ok(tombstones)
    }
}
