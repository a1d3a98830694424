//! Times as integers, the watermarks of an epoch, and the changes that came too late.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Int64Type};
use frazil_planner::catalog::ObjectId;
use frazil_planner::stream::Watermark;
use frazil_types::{Batch, Datum, Result, SqlType, TimeZone};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::context::Context;

/// The integers that Arrow holds for a column of dates, timestamps or integers.
pub fn ticks(column: &ArrayRef) -> Result<Int64Array> {
    Ok(arrow::compute::cast(column, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

/// Bytes that sort as the times do: big-endian, with the sign bit flipped.
pub fn encode_ticks(time: i64) -> [u8; 8] {
    (time ^ i64::MIN).to_be_bytes()
}

/// Reads the time at the start of `bytes`.
pub fn decode_ticks(bytes: &[u8]) -> Option<i64> {
    Some(i64::from_be_bytes(*bytes.first_chunk()?) ^ i64::MIN)
}

/// The server moves them just before it seals an epoch, and not again until that has ended.
pub type SharedWatermarks = Arc<RwLock<Watermarks>>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Watermarks {
    /// In ticks, by source, table or view, and column.
    pub columns: HashMap<(ObjectId, usize), i64>,
    /// The views that were loading when the epoch opened.
    pub loading: HashSet<ObjectId>,
    /// Those that will go on loading. They may yet be given rows of any age, so they see no watermark.
    pub held: HashSet<ObjectId>,
}

impl Watermarks {
    pub fn of(&self, object: ObjectId, column: usize) -> Option<i64> {
        self.columns.get(&(object, column)).copied()
    }
}

impl Context<'_> {
    /// In ticks: no change in a later epoch is below it. For use once the epoch is sealed.
    pub fn watermark(&self, watermark: &Watermark) -> Result<Option<i64>> {
        let all = self.watermarks.read();
        if all.held.contains(&self.view) {
            return Ok(None);
        }
        Ok(watermark.evaluate(&|object, column| all.of(object, column), self.environment))
    }

    pub fn is_loading(&self) -> bool {
        self.watermarks.read().loading.contains(&self.view)
    }
}

/// Changes that a view dropped because they are past its retention.
#[derive(Default, Serialize, Deserialize)]
pub struct LateRows {
    pub count: u64,
    /// The first of them, as text.
    pub samples: Vec<String>,
}

impl LateRows {
    pub(crate) const MOST_SAMPLES: usize = 1000;

    pub(crate) fn absorb(&mut self, other: Self) {
        self.count += other.count;
        self.samples.extend(other.samples);
    }
}

/// A row for people to read, as in "(7, 2030-01-01 00:00:00)".
pub fn describe_row(
    rows: &Batch,
    row: usize,
    types: &[SqlType],
    zone: &TimeZone,
) -> Result<String> {
    const MOST_CHARS: usize = 1000;
    let mut values = Vec::new();
    for (column, ty) in rows.columns().iter().zip(types) {
        let text = Datum::from_array(column, row, ty)?.to_text(zone);
        values.push(
            text.map_or("NULL".into(), |text| text.chars().take(MOST_CHARS).collect::<String>()),
        );
    }
    Ok(format!("({})", values.join(", ")))
}
