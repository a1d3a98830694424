//! Gives the disk back the state of dropped objects.
//!
//! It looks between the ids of the objects that exist, so it keeps no list of its own, and after a
//! crash it finishes what was left.

use std::sync::Arc;
use std::time::Duration;

use frazil_planner::catalog::Catalog;
use frazil_storage::KeyRange;
use frazil_types::Result;

use super::{Engine, blocking};

/// Lets several drops share one pass, and the queries that were reading an object end.
const DELAY: Duration = Duration::from_secs(2);
const WORTH_A_COMPACTION: u64 = 256 << 10;

pub async fn run(engine: Engine) {
    let mut snapshots = engine.shared.snapshots.clone();
    loop {
        tokio::time::sleep(DELAY).await;
        let mut seen = engine.catalog();
        if let Err(error) = free(&engine, gaps(&seen)).await {
            tracing::warn!("could not free the space of dropped objects: {error}");
        }
        let drop_seen = snapshots.wait_for(|snapshot| {
            let before = std::mem::replace(&mut seen, snapshot.catalog.clone());
            !Arc::ptr_eq(&before, &seen) && has_dropped(&before, &seen)
        });
        if drop_seen.await.is_err() {
            return;
        }
        if engine.cluster().is_some() {
            // Nodes let go of older epochs only as they stage a new one.
            drop(engine.flush().await);
        }
    }
}

async fn free(engine: &Engine, gaps: Vec<KeyRange>) -> Result<()> {
    let (store, cluster) = (engine.store().clone(), engine.cluster().cloned());
    blocking(move || {
        store.reclaim(&gaps, WORTH_A_COMPACTION)?;
        cluster.map_or(Ok(()), |leader| leader.node.reclaim_elsewhere(gaps, WORTH_A_COMPACTION))
    })
    .await
}

fn has_dropped(before: &Catalog, after: &Catalog) -> bool {
    before.objects().any(|object| after.get(object.id).is_none())
}

fn gaps(catalog: &Catalog) -> Vec<KeyRange> {
    let ids = || catalog.objects().map(|object| object.id.0);
    let firsts = std::iter::once(Catalog::FIRST_USER_ID.0).chain(ids().map(|id| id + 1));
    let gaps = firsts.zip(ids().chain([catalog.next_id().0])).filter(|(first, end)| first < end);
    gaps.map(|(first, end)| KeyRange {
        start: KeyRange::of_object(first).start,
        end: KeyRange::of_object(end).start,
    })
    .collect()
}
