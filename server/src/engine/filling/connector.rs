//! Writes the messages of a table's connector to the table, each batch with its offsets.
//!
//! The feed holds them to the rate limit.

use frazil_connectors::SourceBatch;
use frazil_planner::catalog::Object;
use frazil_storage::RunBuilder;
use frazil_types::Result;

use super::{Filler, PATIENCE, is_stopped};
use crate::engine::Transaction;
use crate::engine::connectors::complete_batch;
use crate::engine::feed::{Demand, Event, Feed};
use crate::engine::records::{self, SourceProgress};
use crate::engine::request::Receipt;

pub(super) fn run(filler: &mut Filler) -> Result<()> {
    let shared = filler.engine.shared.clone();
    let mut progress = shared.snapshot().source_progress(&filler.object)?;
    'definitions: loop {
        let decoded = filler.object.clone();
        let feed = Feed::start(
            &shared,
            &decoded,
            &decoded,
            progress.offsets.clone(),
            None,
            Demand::default(),
        )?;
        let mut waiting: Option<SourceBatch> = None;
        loop {
            if waiting.is_none()
                && let Some(Event::Batch(batch)) = feed.wait(PATIENCE)
            {
                waiting = Some(batch);
            }
            let transaction = filler.take_turn()?;
            if !filler.refresh(transaction.catalog()) {
                return Ok(());
            } else if decoded.controls.resets != filler.object.controls.resets {
                progress = transaction.snapshot().source_progress(&filler.object)?;
                continue 'definitions;
            } else if !decodes_alike(&decoded, &filler.object) {
                continue 'definitions;
            } else if is_stopped(&shared, &filler.object) {
                drop(transaction);
                std::thread::sleep(PATIENCE);
            } else if let Some(batch) = waiting.take() {
                write(filler, transaction, batch, &mut progress)?;
            }
        }
    }
}

fn decodes_alike(old: &Object, new: &Object) -> bool {
    old.connector() == new.connector()
        && old.watermark_rule() == new.watermark_rule()
        && old.references == new.references
        && old.columns == new.columns
        && old.given_columns() == new.given_columns()
}

fn write(
    filler: &mut Filler,
    mut transaction: Transaction,
    mut batch: SourceBatch,
    progress: &mut SourceProgress,
) -> Result<()> {
    let table = filler.object.clone();
    let environment = filler.environment(&table, transaction.catalog())?;
    complete_batch(&table, &mut batch, &environment)?;
    batch.reject(transaction.write_stream(&table, &batch.changes(), &environment)?.refused)?;

    if let Some(times) = batch.event_times {
        transaction.note_time(table.id, crate::engine::time::TimeNote::Read(times));
    }
    progress.offsets.extend(batch.offsets);
    progress.rows_read += batch.rows.len() as i64;
    progress.rows_rejected += batch.rejected.len() as i64;
    let mut record = RunBuilder::default();
    records::write_progress(&mut record, table.id, progress)?;
    transaction.keep(record.finish());
    let receipt = Receipt::Read { table: table.id, rejected: batch.rejected };
    filler.submit(transaction, receipt)
}
