//! Late rows: how they are found, listed in `frazil.rejected_rows`, and left out of a replay.
//!
//! Whether a message is late depends on when it was read, so a source remembers which were. Key:
//! the table's prefix ++ partition ++ `00` ++ offset (as ticks are encoded). The value is empty.

use std::collections::{HashMap, HashSet};

use arrow::compute::min;
use frazil_connectors::{Origin, SourceBatch};
use frazil_dataflow::layout;
use frazil_dataflow::time::{Watermarks, decode_ticks, describe_row, encode_ticks, ticks};
use frazil_planner::catalog::{Object, ObjectId, SystemTable};
use frazil_planner::stream::Watermark;
use frazil_storage::{KeyRange, LogWriter, StateView, Visit};
use frazil_types::{Batch, ChangeBatch, Datum, Result, now_micros};
use serde::{Deserialize, Serialize};

use crate::engine::draft::Draft;
use crate::engine::system_tables::logged_types;

#[derive(Clone, Serialize, Deserialize)]
pub struct LateRow {
    /// Its partition and offset, if it is a source's.
    pub origin: Option<(String, i64)>,
    pub row: String,
    pub reason: String,
}

impl LateRow {
    pub fn past_retention(row: String) -> Self {
        Self { origin: None, row, reason: "late row: it is older than the retention".into() }
    }
}

/// The writers of one epoch.
#[derive(Default)]
pub struct LateLog(HashMap<ObjectId, LogWriter>);

impl LateLog {
    pub fn append(
        &mut self,
        object: ObjectId,
        late: Vec<LateRow>,
        draft: &mut Draft,
    ) -> Result<()> {
        if late.is_empty() {
            return Ok(());
        }
        let now = now_micros();
        let rows = late.into_iter().map(|LateRow { origin, row, reason }| {
            let (partition, offset) = origin
                .map_or((Datum::Null, Datum::Null), |(partition, offset)| {
                    (Datum::Text(partition), Datum::Int8(offset))
                });
            vec![
                Datum::TimestampTz(now),
                partition,
                offset,
                Datum::Bytea(row.into()),
                Datum::Text(reason),
            ]
        });
        let rows = Batch::from_rows(&logged_types(SystemTable::RejectedRows), rows)?;
        let log = self
            .0
            .entry(object)
            .or_insert_with(|| layout::late_rows(object).writer(draft.epoch, 0));
        log.append(&ChangeBatch::inserts(rows), &mut draft.records)
    }
}

/// For each row, whether `column` is below `limit`. NULL is not.
pub fn below(rows: &Batch, column: usize, limit: i64) -> Result<Vec<bool>> {
    Ok(ticks(rows.column(column))?
        .iter()
        .map(|time| time.is_some_and(|time| time < limit))
        .collect())
}

pub fn describe(object: &Object, rows: &Batch, is_late: &[bool]) -> Result<Vec<String>> {
    let types: Vec<_> = object.columns.iter().map(|column| column.ty.clone()).collect();
    let (zone, late) = (object.time_zone()?, (0..rows.len()).filter(|&row| is_late[row]));
    late.map(|row| describe_row(rows, row, &types, &zone)).collect()
}

pub fn behind_watermark(object: &Object, column: usize, watermark: i64) -> Result<String> {
    let column = &object.columns[column];
    let watermark = Watermark::datum(watermark, &column.ty).to_text(&object.time_zone()?);
    Ok(format!(
        "late row: {} is behind the watermark {}",
        column.name,
        watermark.unwrap_or_default()
    ))
}

/// Removes the rows that are behind the watermark. Views have been promised only that of the last epoch.
pub fn take_late_rows(
    source: &Object,
    promised: &Watermarks,
    batch: &mut SourceBatch,
) -> Result<Vec<LateRow>> {
    let column = source.watermark_rule().map(|rule| rule.column);
    let Some((column, watermark)) = column.and_then(|at| Some((at, promised.of(source.id, at)?)))
    else {
        return Ok(Vec::new());
    };
    if min(&ticks(batch.rows.column(column))?).is_none_or(|earliest| earliest >= watermark) {
        return Ok(Vec::new());
    }
    let is_late = below(&batch.rows, column, watermark)?;
    let reason = behind_watermark(source, column, watermark)?;
    let rows =
        batch.origins.iter().flat_map(|run| run.rows.clone().map(|row| (&run.partition, row)));
    let texts = describe(source, &batch.rows, &is_late)?;
    let late = rows.filter(|(_, row)| is_late[*row]).zip(texts).map(|((partition, row), text)| {
        let offset = batch.row_offsets[row];
        LateRow { origin: Some((partition.clone(), offset)), row: text, reason: reason.clone() }
    });
    let late = late.collect();
    batch.retain(is_late.iter().map(|is_late| !is_late).collect())?;
    Ok(late)
}

pub fn remember_offsets(source: ObjectId, late: &[LateRow], draft: &mut Draft) {
    for (partition, offset) in late.iter().filter_map(|row| row.origin.as_ref()) {
        draft.records.put(&[&offset_key(source, partition, *offset)], &[]);
    }
}

/// Removes the rows that were late when they were first read.
pub fn skip_in_replay(source: ObjectId, batch: &mut SourceBatch, state: &StateView) -> Result<()> {
    let mut keep = Vec::new();
    for Origin { partition, rows } in &batch.origins {
        let offsets = &batch.row_offsets[rows.clone()];
        let (Some(&first), Some(&last)) = (offsets.first(), offsets.last()) else { continue };
        let key = |offset| offset_key(source, partition, offset);
        let mut late = HashSet::new();
        state.scan(
            &KeyRange { start: key(first), end: key(last.saturating_add(1)) },
            |key, _| {
                late.extend(key.last_chunk::<8>().and_then(|offset| decode_ticks(offset)));
                Ok(Visit::Next)
            },
        )?;
        keep.extend(offsets.iter().map(|offset| !late.contains(offset)));
    }
    if keep.contains(&false) { batch.retain(keep) } else { Ok(()) }
}

fn offset_key(source: ObjectId, partition: &str, offset: i64) -> Vec<u8> {
    layout::late_offsets(source).key(&[partition.as_bytes(), &[0], &encode_ticks(offset)].concat())
}
