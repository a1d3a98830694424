//! How a client waits for tables to be filled, so that what it reads next is complete.
//!
//! No wait outlasts the reason to expect an end: it is over once what fills the table is paused,
//! held to a rate, failing or gone.

use std::sync::Arc;

use frazil_dataflow::layout;
use frazil_planner::catalog::{Catalog, Object, ObjectId, ObjectKind};
use frazil_storage::Visit;
use frazil_types::Result;

use super::{PATIENCE, fills, is_stopped};
use crate::engine::records::ViewState;
use crate::engine::request::shutting_down;
use crate::engine::snapshot::Snapshot;
use crate::engine::{Engine, Shared, blocking};

impl Engine {
    /// For `FLUSH`: as [`Self::flush`], and then until those writes have reached every table.
    pub async fn flush_into_tables(&self) -> Result<()> {
        self.flush().await?;
        let catalog = self.catalog();
        let sinks = catalog.objects().filter(|object| object.sink_target().is_some());
        wait_for_sinks(&self.shared, &Vec::from_iter(sinks.map(|sink| sink.id))).await
    }
}

/// Waits until what is committed to `changed` has gone through every sink into a table, and on.
pub async fn wait_for_sinks(shared: &Shared, changed: &[ObjectId]) -> Result<()> {
    let catalog = shared.snapshot().catalog.clone();
    for sink in catalog.sinks_into_tables_after(changed) {
        let epoch = shared.snapshot().epoch;
        wait_for(shared, sink.id, |snapshot, sink| {
            let progress = snapshot.view_progress(sink)?;
            let (ViewState::Running, None, Some(outbox)) =
                (progress.state, sink.controls.sink_rate_limit, progress.outbox)
            else {
                return Ok(true);
            };
            let (first, mut is_delivered) = (outbox.first_undelivered().min(epoch + 1), true);
            snapshot.state.scan(&layout::outbox(sink.id).epochs(first..epoch + 1), |_, _| {
                is_delivered = false;
                Ok(Visit::Stop)
            })?;
            Ok(is_delivered)
        })
        .await?;
    }
    Ok(())
}

/// For a view that has loaded: waits until the tables that it reads hold all that their connectors
/// have now, and until it has reached its own table, if it is a sink into one.
pub async fn wait_for_backlogs(shared: &Shared, view: &Object) -> Result<()> {
    let catalog = shared.snapshot().catalog.clone();
    let mut inputs = view.inputs();
    inputs.sort();
    inputs.dedup();
    let tables = inputs.into_iter().filter_map(|id| catalog.get(id));
    let tables = tables.filter(|table| table.controls.source_rate_limit.is_none());
    for table in tables.filter(|table| fills(table) && view.as_index().is_none()) {
        wait_for_backlog(shared, table).await?;
    }
    wait_for_sinks(shared, &[view.id]).await
}

/// The tables with a connector that lead to the dimension of a temporal join in `view`. A row that
/// is looked up too early stays unmatched, so the view must not start before their backlogs are in.
pub fn filled_dimensions(view: &Object, catalog: &Catalog) -> Vec<Arc<Object>> {
    let plan = view.stream_plan().filter(|_| !matches!(view.kind, ObjectKind::Subscription(_)));
    let scans = plan.into_iter().flat_map(|plan| plan.scan_nodes());
    let dimensions = scans.filter(|(scan, _)| scan.is_temporal()).map(|(scan, _)| scan.object);
    let inputs = crate::engine::upstream(catalog, dimensions);
    let inputs = inputs.into_iter().filter_map(|id| catalog.get(id));
    inputs.filter(|input| input.as_table().is_some() && fills(input)).cloned().collect()
}

/// Waits until a table holds all that its connector has now.
pub async fn wait_for_backlog(shared: &Shared, table: &Object) -> Result<()> {
    if table.is_capture() {
        // Its load is waited for, and after that it has no backlog to speak of.
        return Ok(());
    }
    let (source, _) = shared.connectors.source(table)?;
    // The table shows that error, and has all that can be had.
    let Ok(ends) = blocking(move || source.end_offsets()).await else { return Ok(()) };
    wait_for(shared, table.id, |snapshot, table| {
        let offsets = snapshot.source_progress(table)?.offsets;
        Ok(ends.iter().all(|(partition, end)| offsets.get(partition).unwrap_or(&0) >= end))
    })
    .await
}

async fn wait_for(
    shared: &Shared,
    filler: ObjectId,
    is_done: impl Fn(&Snapshot, &Arc<Object>) -> Result<bool>,
) -> Result<()> {
    let mut snapshots = shared.snapshots.clone();

    loop {
        let snapshot = snapshots.borrow_and_update().clone();
        let running =
            snapshot.catalog.get(filler).filter(|it| fills(it) && !is_stopped(shared, it));
        if running.map_or(Ok(true), |object| is_done(&snapshot, object))? {
            return Ok(());
        }
        drop(snapshot);
        if shared.troubles.get(filler).is_some() {
            // What it read before the error may still be on its way.
            tokio::time::sleep(PATIENCE).await;
            return Ok(());
        }
        if let Ok(Err(_)) = tokio::time::timeout(PATIENCE, snapshots.changed()).await {
            return Err(shared.mailbox.failure().unwrap_or_else(shutting_down));
        }
    }
}
