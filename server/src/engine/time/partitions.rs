//! Follows the event time of each partition of a connector, on the thread that reads it.
//!
//! The watermark may go as far as the slowest partition that is not idle, and as far as the fastest
//! when all are. A partition is idle once it has been silent for the idle timeout *and* the outside
//! system lists nothing unread in it, so one that is only behind in a backlog loses no rows.
//!
//! Nothing here is stored. A new reader holds the watermark where it is, until each partition has
//! spoken or gone idle. A source that is given its watermark late reads its past once more for it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::compute::max;
use frazil_connectors::{
    EventTimes, Offsets, Origin, Read, Source, SourceBatch, SourceReader, UNORDERED, is_partition,
};
use frazil_functions::Environment;
use frazil_planner::catalog::{Object, ObjectId};
use frazil_storage::Store;
use frazil_types::{Batch, Failures, Result, now_micros};

use super::late::skip_in_replay;
use super::timeline::{Gauge, Timeline};
use crate::engine::records::{self, SourceProgress};
use crate::engine::rows::{Defaults, complete};

/// The least time between two listings that look for idle partitions.
const LISTING_INTERVAL: Duration = Duration::from_millis(500);
const COMMIT_PATIENCE: Duration = Duration::from_millis(2);

/// The source, with `SourceBatch::event_times` filled in if `object` has a watermark.
pub fn with_watermark(
    inner: Arc<dyn Source>,
    object: &Object,
    store: &Arc<Store>,
) -> Arc<dyn Source> {
    match object.watermark_rule() {
        Some(_) => {
            Arc::new(Watermarked { inner, object: Arc::new(object.clone()), store: store.clone() })
        }
        None => inner,
    }
}

struct Watermarked {
    inner: Arc<dyn Source>,
    object: Arc<Object>,
    store: Arc<Store>,
}

impl Watermarked {
    /// A reader of what came before `until`, if the source had no watermark then.
    fn unmeasured_past(&self, until: &Offsets) -> Result<Option<Box<dyn SourceReader>>> {
        let (state, id) = (self.store.snapshot(), self.object.id);
        if self.object.as_table().is_some() || Timeline::read(&state, id)?.highest.is_some() {
            return Ok(None);
        }
        match records::read_progress::<SourceProgress>(&state, id)? {
            Some(past) if past.rows_read > 0 && self.inner.can_replay(&past.start, until)? => {
                self.inner.replay(&past.start, until).map(Some)
            }
            _ => Ok(None),
        }
    }
}

impl Source for Watermarked {
    fn start_offsets(&self) -> Result<Offsets> {
        self.inner.start_offsets()
    }

    fn end_offsets(&self) -> Result<Offsets> {
        self.inner.end_offsets()
    }

    fn can_replay(&self, from: &Offsets, until: &Offsets) -> Result<bool> {
        self.inner.can_replay(from, until)
    }

    fn follow(&self, from: &Offsets) -> Result<Box<dyn SourceReader>> {
        let reader = self.inner.follow(from)?;
        let (Some(gauge), Some(rule)) = (Gauge::of(&self.object)?, self.object.watermark_rule())
        else {
            return Ok(reader);
        };
        let columns = match self.object.as_table() {
            Some(_) => self.object.given_columns(),
            None => (0..self.object.columns.len()).collect(),
        };
        let types: Vec<_> =
            columns.into_iter().map(|at| self.object.columns[at].ty.clone()).collect();
        let ends = self.inner.end_offsets()?;
        Ok(Box::new(Follower {
            object: self.object.clone(),
            source: self.inner.clone(),
            reader,
            past: self.unmeasured_past(from)?,
            gauge,
            no_rows: Batch::empty(&types),
            idle_timeout: Duration::from_micros(rule.idle_timeout.unsigned_abs()),
            offsets: from.clone(),
            active: ends
                .into_keys()
                .filter(|name| is_partition(name))
                .map(|name| (name, Partition::heard(None)))
                .collect(),
            listed_at: Instant::now(),
            reported: EventTimes { limit: None, highest: None },
            highest: None,
        }))
    }

    fn replay(&self, from: &Offsets, until: &Offsets) -> Result<Box<dyn SourceReader>> {
        let (reader, store) = (self.inner.replay(from, until)?, self.store.clone());
        Ok(Box::new(Replay { reader, source: self.object.id, store, awaited: Some(until.clone()) }))
    }
}

#[derive(Default)]
struct Partition {
    /// The most that its rows have made of the watermark's expression.
    highest: Option<i64>,
    /// `None` if it is active only because it has unread messages.
    heard_at: Option<Instant>,
}

impl Partition {
    fn heard(highest: Option<i64>) -> Self {
        Self { highest, heard_at: Some(Instant::now()) }
    }

    fn is_silent(&self, timeout: Duration) -> bool {
        self.heard_at.is_none_or(|heard_at| heard_at.elapsed() >= timeout)
    }
}

struct Follower {
    object: Arc<Object>,
    source: Arc<dyn Source>,
    reader: Box<dyn SourceReader>,
    past: Option<Box<dyn SourceReader>>,
    gauge: Gauge,
    no_rows: Batch,
    idle_timeout: Duration,
    offsets: Offsets,
    /// The partitions that are not idle.
    active: HashMap<String, Partition>,
    listed_at: Instant,
    highest: Option<i64>,
    reported: EventTimes,
}

impl Follower {
    /// Returns whether a partition has spoken that was idle or unknown.
    fn hear(&mut self, batch: &SourceBatch) -> Result<bool> {
        let (values, known) =
            (self.gauge.measure(&self.whole_rows(batch)?, now_micros())?, self.active.len());
        for Origin { partition: name, rows } in &batch.origins {
            // Rows that move nothing do not keep a partition from going idle.
            let Some(highest) = max(&values.slice(rows.start, rows.len())) else {
                continue;
            };
            let partition = self.active.entry(name.clone()).or_default();
            *partition = Partition::heard(partition.highest.max(Some(highest)));
            self.highest = self.highest.max(Some(highest));
        }
        Ok(self.active.len() > known)
    }

    /// A table's connector gives only some columns. The rest are filled in as they are written.
    fn whole_rows(&self, batch: &SourceBatch) -> Result<Batch> {
        if self.object.as_table().is_none() {
            return Ok(batch.rows.clone());
        }
        let (given, environment) =
            (self.object.given_columns(), Environment::new(self.object.time_zone()?));
        complete(
            &self.object,
            (&given, &batch.rows),
            Defaults::Repeatable,
            &environment,
            &mut Failures::collecting(),
        )
    }

    /// Asks which partitions have unread messages: those are active, and the silent others idle.
    fn take_stock(&mut self) -> Result<()> {
        let mut unread = self.source.end_offsets()?;
        unread.retain(|name, end| is_partition(name) && self.offsets.get(name).unwrap_or(&0) < end);
        let timeout = self.idle_timeout;
        self.active
            .retain(|name, partition| !partition.is_silent(timeout) || unread.contains_key(name));
        for name in unread.into_keys() {
            self.active.entry(name).or_default();
        }
        self.listed_at = Instant::now();
        Ok(())
    }

    fn may_have_idle(&self) -> bool {
        self.listed_at.elapsed() >= LISTING_INTERVAL
            && self.active.values().any(|partition| partition.is_silent(self.idle_timeout))
    }
}

impl SourceReader for Follower {
    fn read(&mut self, mut patience: Duration) -> Result<Read> {
        if let Some(past) = &mut self.past {
            match past.read(std::mem::take(&mut patience))? {
                Read::Batch(batch) => _ = self.hear(&batch)?,
                Read::Idle => {}
                Read::End => self.past = None,
            }
        }
        let mut batch = match self.reader.read(patience)? {
            Read::Batch(batch) => Some(batch),
            Read::Idle => None,
            Read::End => return Ok(Read::End),
        };
        self.offsets.extend(batch.iter().flat_map(|batch| batch.offsets.clone()));
        // What wakes one partition has often woken others, whose messages are still on their way.
        let has_woken = batch.as_ref().map_or(Ok(false), |batch| self.hear(batch))?;
        if has_woken || self.may_have_idle() {
            self.take_stock()?;
        }

        let slowest = self.active.values().map(|partition| partition.highest).min();
        let is_held = self.offsets.get(UNORDERED) == Some(&1);
        let times = EventTimes {
            limit: slowest.unwrap_or(Some(i64::MAX)).filter(|_| !is_held),
            highest: self.highest,
        };
        if std::mem::replace(&mut self.reported, times) != times {
            let batch = batch.get_or_insert_with(|| SourceBatch {
                rows: self.no_rows.clone(),
                ..SourceBatch::default()
            });
            batch.event_times = Some(times);
        }
        Ok(batch.map_or(Read::Idle, Read::Batch))
    }
}

struct Replay {
    reader: Box<dyn SourceReader>,
    source: ObjectId,
    store: Arc<Store>,
    /// Offsets whose first reading is not known to be committed, with its late rows.
    awaited: Option<Offsets>,
}

impl SourceReader for Replay {
    fn read(&mut self, patience: Duration) -> Result<Read> {
        if let Some(until) = &self.awaited {
            let progress =
                records::read_progress::<SourceProgress>(&self.store.snapshot(), self.source)?;
            let offsets = progress.map(|progress| progress.offsets).unwrap_or_default();
            if until
                .iter()
                .any(|(name, end)| is_partition(name) && offsets.get(name).unwrap_or(&0) < end)
            {
                std::thread::sleep(COMMIT_PATIENCE);
                return Ok(Read::Idle);
            }
            self.awaited = None;
        }
        let mut read = self.reader.read(patience)?;
        if let Read::Batch(batch) = &mut read {
            skip_in_replay(self.source, batch, &self.store.snapshot())?;
        }
        Ok(read)
    }
}
