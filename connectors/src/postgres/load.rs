//! Reads the rows that a table has, by ranges of blocks, over several connections that share one
//! snapshot. Ranges need no key and no sort, and each is a sequential read upstream.
//!
//! A first load can resume after any range. Rows that moved between ranges in the
//! meantime were updated, so the stream brings them.

use std::ops::Range;
use std::time::Duration;

use frazil_types::Result;
use tokio_postgres::Client;

use super::place::{CatchUp, Place, Snapshot};
use super::reader::Reader;
use super::remote_reader::RemoteReader;
use super::shape::{Description, Shape};
use super::{Postgres, publication, qualified, slot, upstream_error};
use crate::capture::{Load, Stage, Turns, warn_of_idle_node};
use crate::{Change, Cursor};

/// Or one on each node, if those are more.
const READERS: usize = 2;
/// With Postgres's usual block, 2 MiB.
const RANGE_BLOCKS: u32 = 256;
const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";

const WRITERS: &str = "
    SELECT ARRAY(SELECT virtualtransaction FROM pg_locks
                 WHERE relation = ANY ($1) AND mode = 'RowExclusiveLock' AND granted
                   AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))";

const SNAPSHOT: &str = "
    SELECT pg_current_snapshot()::text, pg_export_snapshot(),
           (SELECT coalesce(max(pg_relation_size(heap)), 0) FROM unnest($1::oid[]) heap)
               / current_setting('block_size')::int";

/// The slot keeps the log from `position` on.
pub async fn run(mut load: Load, postgres: Postgres, position: u64) -> Result<Cursor> {
    let copied = copy(&mut load, &postgres, position).await;
    load.finish(copied.map(Stage::Postgres)).await
}

async fn copy(load: &mut Load, postgres: &Postgres, position: u64) -> Result<Place> {
    let (client, leader) = (postgres.connect().await?, postgres.connect().await?);
    let mirror = &load.mirror;
    let shape = Description::read(&client, &mirror.upstream).await?.fit(mirror)?;
    publication::check(&client, postgres, mirror).await?;
    wait_for_writers(&client, &shape).await?;

    // The lock comes before the snapshot, which a TRUNCATE or a rewrite would make useless.
    let lock = format!("LOCK TABLE {} IN ACCESS SHARE MODE", qualified(&mirror.upstream));
    leader.batch_execute(&format!("{BEGIN}; {lock}")).await.map_err(upstream_error)?;
    let shape = Description::read(&leader, &mirror.upstream).await?.fit(mirror)?;
    let heaps = Vec::from_iter(shape.heaps.iter().map(|heap| heap.oid));
    let snapshot = leader.query_one(SNAPSHOT, &[&heaps]).await.map_err(upstream_error)?;
    let (seen, until) = (Snapshot::parse(snapshot.get(0))?, slot::mark(&client).await?);

    let (blocks, then) = match resumption(load, &shape, until) {
        Some(resumption) => resumption,
        None => {
            load.change(Change::Truncate).await?;
            let blocks = if load.skips_existing_rows() { 0 } else { snapshot.get::<_, i64>(2) };
            let catch_up = Some(CatchUp { seen, until, overlaps: false });
            (0..blocks as u32, Place { position, shape, copying: None, catch_up })
        }
    };

    let mut readers = vec![Copier::Here(leader)];
    let exported = snapshot.get::<_, &str>(1).replace('\'', "''");
    // To wait behind an ALTER TABLE that waits for the leader would be a deadlock.
    let join = format!("{BEGIN}; SET TRANSACTION SNAPSHOT '{exported}'; {lock} NOWAIT");
    let nodes = postgres.crew.as_ref().map_or(1, |crew| crew.nodes());
    while readers.len() < READERS.max(nodes).min(blocks.len().div_ceil(RANGE_BLOCKS as usize)) {
        let (node, table) = (readers.len() % nodes, (&load.mirror, &then.shape));
        let hired = RemoteReader::hire(postgres, node, &join, table).await;
        if let Ok(Some(reader)) = hired.inspect_err(|error| warn_of_idle_node(node, error)) {
            readers.push(Copier::There(reader));
            continue;
        }
        let reader = postgres.connect().await?;
        if reader.batch_execute(&join).await.is_err() {
            break;
        }
        readers.push(Copier::Here(reader));
    }
    copy_blocks(load, readers, blocks, &then).await?;
    Ok(then)
}

/// The blocks that an earlier load has left, if its work is still of use.
fn resumption(load: &Load, shape: &Shape, until: u64) -> Option<(Range<u32>, Place)> {
    let Stage::Postgres(then) = &load.cursor.stage else { return None };
    let catch_up = Some(CatchUp { until, overlaps: true, ..then.catch_up.clone()? });
    (load.mirror.key.is_some() && then.shape == *shape)
        .then(|| Place { catch_up, copying: None, ..then.clone() })
        .and_then(|place| Some((then.copying.clone()?, place)))
}

enum Copier {
    Here(Client),
    There(RemoteReader),
}

async fn copy_blocks(
    load: &mut Load,
    readers: Vec<Copier>,
    blocks: Range<u32>,
    then: &Place,
) -> Result<()> {
    let starts = blocks.clone().step_by(RANGE_BLOCKS as usize);
    let ranges = starts.map(move |start| start..start.saturating_add(RANGE_BLOCKS).min(blocks.end));
    let (count, mut turns) = (readers.len(), Turns::default());
    for (turn, reader) in readers.into_iter().enumerate() {
        let own = ranges.clone().skip(turn).step_by(count);
        match reader {
            Copier::Here(client) => {
                turns.add(|out| Reader::new(client, &load.mirror, &then.shape, out).run(own))
            }
            Copier::There(reader) => turns.add(|out| reader.run(own.collect(), out)),
        }
    }
    for range in ranges {
        while let Some(change) = turns.next().await? {
            load.change(change).await?;
        }
        let copying = Some(range.end..blocks.end);
        load.reach(Stage::Postgres(Place { copying, ..then.clone() })).await?;
    }
    Ok(())
}

/// The stream may lack the changes of a transaction that wrote the table before it was published, or
/// that is in the log already and still waits for a standby. So the snapshot must see those.
async fn wait_for_writers(client: &Client, shape: &Shape) -> Result<()> {
    let tables = Vec::from_iter(shape.heaps.iter().map(|heap| heap.oid).chain([shape.oid]));
    let writers = async || -> Result<Vec<String>> {
        Ok(client.query_one(WRITERS, &[&tables]).await.map_err(upstream_error)?.get(0))
    };
    let mut earlier = writers().await?;
    while !earlier.is_empty() {
        tokio::time::sleep(Duration::from_millis(20)).await;
        let present = writers().await?;
        earlier.retain(|writer| present.contains(writer));
    }
    Ok(())
}
