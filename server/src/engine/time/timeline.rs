//! What is stored of an object's time, and the arithmetic of its watermark.

use arrow::array::{Array, Int64Array};
use arrow::compute::max;
use frazil_connectors::EventTimes;
use frazil_dataflow::layout;
use frazil_dataflow::time::ticks;
use frazil_functions::{Environment, Expr};
use frazil_planner::catalog::{Object, ObjectId, WatermarkRule};
use frazil_planner::stream::Watermark;
use frazil_storage::{RunBuilder, StateView};
use frazil_types::{Batch, Datum, Failures, Result, SqlType};
use serde::{Deserialize, Serialize};

use crate::engine::records::{decode, encode};

/// A record, as in `records.rs`. Times are in ticks.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Timeline {
    pub watermark: Option<i64>,
    /// The most that any row has made of the watermark's expression.
    pub highest: Option<i64>,
    pub late_rows: u64,
    /// For each of a table's expiry indexes, no entry is before this. `None` if it is empty.
    pub earliest: [Option<i64>; 2],
}

impl Timeline {
    pub fn read(state: &StateView, object: ObjectId) -> Result<Self> {
        let stored = state.get(&layout::timeline(object).key(&[]))?;
        stored.map_or(Ok(Self::default()), |bytes| decode(&bytes))
    }

    pub fn write(&self, run: &mut RunBuilder, object: ObjectId) -> Result<()> {
        run.put(&[&layout::timeline(object).key(&[])], &encode(self)?);
        Ok(())
    }

    /// Returns the watermark if it has moved.
    pub fn advance(&mut self, times: EventTimes) -> Option<i64> {
        self.highest = self.highest.max(times.highest);
        let reached = self.highest.min(times.limit);
        (reached > self.watermark).then(|| {
            self.watermark = reached;
            reached
        })?
    }
}

/// Gives each row's value of a watermark's expression.
pub struct Gauge {
    rule: WatermarkRule,
    ty: SqlType,
    environment: Environment,
}

impl Gauge {
    /// `None` if the object has no watermark.
    pub fn of(object: &Object) -> Result<Option<Self>> {
        let Some(rule) = object.watermark_rule() else { return Ok(None) };
        let (ty, environment) =
            (object.columns[rule.column].ty.clone(), Environment::new(object.time_zone()?));
        Ok(Some(Self { rule: rule.clone(), ty, environment }))
    }

    /// In ticks. A row moves nothing if the expression fails, or its time is too far ahead of `now`.
    pub fn measure(&mut self, rows: &Batch, now: i64) -> Result<Int64Array> {
        self.environment.now = now;
        let values =
            self.rule.value.expr.evaluate(rows, &self.environment, &mut Failures::collecting())?;
        let (values, times) = (ticks(&values)?, ticks(rows.column(self.rule.column))?);
        let latest = self.latest(now);
        if times.null_count() == 0 && max(&times) <= Some(latest) {
            return Ok(values);
        }
        let is_credible = |time: Option<i64>| time.is_some_and(|time| time <= latest);
        Ok(values
            .iter()
            .zip(&times)
            .map(|(value, time)| value.filter(|_| is_credible(time)))
            .collect())
    }

    /// The last time that is not too far ahead. An integer has no unit to compare with the clock.
    fn latest(&self, now: i64) -> i64 {
        let latest = Datum::TimestampTz(now.saturating_add(self.rule.max_future));
        let latest = Expr::literal(latest, SqlType::TimestampTz).cast(self.ty.clone(), true);
        let is_time = matches!(
            self.ty.unrounded(),
            SqlType::Date | SqlType::Timestamp | SqlType::TimestampTz
        );
        let latest = is_time.then(|| latest.evaluate_constant(&self.environment).ok()).flatten();
        latest.as_ref().and_then(Watermark::ticks).unwrap_or(i64::MAX - 1)
    }
}
