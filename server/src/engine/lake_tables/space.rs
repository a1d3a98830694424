//! Gives the disk back the rows that have left for Iceberg. RocksDB would only hide them until more
//! writes made it compact, which after one large load may be never.

use std::time::Duration;

use frazil_dataflow::layout;
use frazil_planner::catalog::ObjectId;
use frazil_types::Result;

use super::LakeTables;
use crate::engine::records::{self, ViewProgress};
use crate::engine::{Engine, blocking};

const PERIOD: Duration = Duration::from_secs(2);
const WORTH_A_PASS: u64 = 16 << 20;

impl LakeTables {
    pub fn note_delivered(&self, sink: ObjectId, bytes: u64) {
        *self.delivered.lock().entry(sink).or_default() += bytes;
    }
}

pub async fn free_space(engine: Engine) {
    while engine.shared.snapshots.has_changed().is_ok() {
        let due = |_: &ObjectId, bytes: &mut u64| *bytes >= WORTH_A_PASS;
        let sinks = Vec::from_iter(engine.shared.lake_tables.delivered.lock().extract_if(due));
        // Queries that began before the delivery still see its rows.
        tokio::time::sleep(PERIOD).await;
        for (sink, _) in sinks {
            if let Err(error) = free(&engine, sink).await {
                tracing::warn!("could not free the space of rows that are in Iceberg: {error}");
            }
        }
    }
}

async fn free(engine: &Engine, sink: ObjectId) -> Result<()> {
    // So does the last epoch that the workers computed.
    engine.flush().await?;
    let progress = records::read_progress::<ViewProgress>(&engine.shared.snapshot().state, sink)?;
    let Some(outbox) = progress.and_then(|view| view.outbox) else { return Ok(()) };
    let cleared = layout::outbox(sink).epochs(0..outbox.first_undelivered());
    let store = engine.store().clone();
    blocking(move || store.reclaim(&[cleared], 0)).await
}
