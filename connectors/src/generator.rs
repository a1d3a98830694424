//! A source that makes up its rows.
//!
//! It acts as a topic that has been written at a steady rate since the source was created. Row `n`
//! is a function of `n` alone, is due `n / rate` after that, and is at offset `n / splits` of
//! partition `n % splits`.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::DataType;
use frazil_types::{BATCH_ROWS, Batch, Result, now_micros};

use crate::{Offsets, Origin, Read, Share, Sharing, Source, SourceBatch, SourceReader, SourceSpec};

const BATCH_BYTES: usize = 4 << 20;
/// A rate may mean "as fast as possible". A new view then waits for no more rows than this.
const LONGEST_BACKLOG: i64 = 1_000_000;
/// At high rates, rows gather for this long.
const SHORTEST_WAIT: Duration = Duration::from_millis(10);

/// A view that is created later replays the rows, so what these functions give is a stored format.
pub trait MadeUpRows: Send + Sync {
    /// `None` if they never end.
    fn count(&self) -> Option<i64>;

    /// About the size of one.
    fn bytes(&self) -> usize;

    /// One column of the rows that have these numbers.
    fn column(&self, column: usize, numbers: &[i64]) -> Result<ArrayRef>;

    /// What only `CREATE` refuses.
    fn check(&self) -> Result<()> {
        Ok(())
    }
}

/// The `n`th number of the sequence SplitMix64.
#[inline]
pub fn mix(seed: u64, n: u64) -> u64 {
    let mut bits = seed.wrapping_add(n.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

#[derive(Clone)]
pub struct Generator {
    rows: Arc<dyn MadeUpRows>,
    /// For each column that is not read, its type.
    unread: Arc<[Option<DataType>]>,
    clock: Clock,
    splits: i64,
    /// How long before they are due its rows are given, in microseconds.
    head_start: i64,
    share: Share,
}

/// Has `rows` fall due in each stretch of `micros`, or all at once if that is zero.
#[derive(Clone, Copy)]
pub struct Clock {
    pub started_at: i64,
    pub rows: i128,
    pub micros: i128,
}

impl Clock {
    pub fn time_of(self, row: i64) -> i64 {
        let elapsed = i128::from(row).saturating_mul(self.micros) / self.rows;
        self.started_at.saturating_add(elapsed.try_into().unwrap_or(i64::MAX))
    }

    fn rows_due(self, now: i64) -> i64 {
        let elapsed = i128::from(now.saturating_sub(self.started_at).max(0));
        let before = elapsed.saturating_mul(self.rows).checked_div(self.micros);
        before.and_then(|before| i64::try_from(before).ok()?.checked_add(1)).unwrap_or(i64::MAX)
    }
}

impl Generator {
    pub fn new(
        spec: &SourceSpec,
        rows: impl MadeUpRows + 'static,
        clock: Clock,
        splits: Option<NonZeroU16>,
    ) -> Self {
        let splits = splits.map_or(1, |splits| splits.get().into());
        let columns = spec.columns.iter().enumerate();
        let unread = columns.map(|(at, it)| spec.unread.contains(&at).then(|| it.ty.arrow_type()));
        let (rows, unread) = (Arc::new(rows), unread.collect());
        Self { rows, unread, clock, splits, head_start: 0, share: Share::ALL }
    }

    fn now(&self) -> i64 {
        now_micros().saturating_add(self.head_start)
    }

    fn rows_due(&self) -> i64 {
        self.clock.rows_due(self.now()).min(self.rows.count().unwrap_or(i64::MAX))
    }

    /// Where each partition is after this many rows.
    fn offsets_after(&self, rows: i64) -> Offsets {
        let offset = |split| rows / self.splits + i64::from(split < rows % self.splits);
        (0..self.splits).map(|split| (split.to_string(), offset(split))).collect()
    }

    fn reader(&self, from: &Offsets, until: Option<&Offsets>) -> Box<dyn SourceReader> {
        Box::new(Reader { generator: self.clone(), next: from.clone(), until: until.cloned() })
    }
}

impl Source for Generator {
    fn start_offsets(&self) -> Result<Offsets> {
        self.rows.check().map(|()| self.offsets_after(0))
    }

    fn end_offsets(&self) -> Result<Offsets> {
        Ok(self.offsets_after(self.rows_due().min(LONGEST_BACKLOG)))
    }

    fn follow(&self, from: &Offsets) -> Result<Box<dyn SourceReader>> {
        self.follow_share(from, Share::ALL)
    }

    fn sharing(&self) -> Sharing {
        if self.splits > 1 { Sharing::Freely } else { Sharing::Never }
    }

    fn follow_share(&self, from: &Offsets, share: Share) -> Result<Box<dyn SourceReader>> {
        // If the rate has been lowered, more rows have been read than are due.
        let last_read = from.values().fold(0i64, |rows, offset| rows.saturating_add(*offset)) - 1;
        let head_start = self.clock.time_of(last_read).saturating_sub(now_micros()).max(0);
        Ok(Self { head_start, share, ..self.clone() }.reader(from, None))
    }

    fn replay(&self, from: &Offsets, until: &Offsets) -> Result<Box<dyn SourceReader>> {
        Ok(self.reader(from, Some(until)))
    }
}

struct Reader {
    generator: Generator,
    next: Offsets,
    until: Option<Offsets>,
}

impl Reader {
    /// An equal part of a batch from each partition, up to `ends`.
    fn batch(&mut self, ends: &Offsets) -> Result<Option<SourceBatch>> {
        let Generator { rows, splits, unread, share, .. } = &self.generator;
        let own = (0..*splits).filter(|&split| share.has(split as u32));
        let most = BATCH_ROWS.min(BATCH_BYTES / rows.bytes().max(1));
        let part = (most / own.clone().count().max(1)).max(1) as i64;
        let (mut batch, mut numbers) = (SourceBatch::default(), Vec::new());
        for split in own {
            let partition = split.to_string();
            let [from, end] =
                [&self.next, ends].map(|offsets| *offsets.get(&partition).unwrap_or(&0));
            let offsets = from..end.min(from.saturating_add(part));
            if !offsets.is_empty() {
                let first = numbers.len();
                numbers.extend(offsets.clone().map(|offset| offset * splits + split));
                batch.offsets.insert(partition.clone(), offsets.end);
                batch.origins.push(Origin { partition, rows: first..numbers.len() });
                batch.row_offsets.extend(offsets);
            }
        }
        if numbers.is_empty() {
            return Ok(None);
        }
        let columns = unread.iter().enumerate().map(|(column, unread)| match unread {
            Some(ty) => Ok(new_null_array(ty, numbers.len())),
            None => rows.column(column, &numbers),
        });
        batch.rows = Batch::new(columns.collect::<Result<_>>()?, numbers.len());
        self.next.extend(batch.offsets.clone());
        Ok(Some(batch))
    }
}

impl SourceReader for Reader {
    fn read(&mut self, patience: Duration) -> Result<Read> {
        if let Some(until) = self.until.clone() {
            return Ok(self.batch(&until)?.map_or(Read::End, Read::Batch));
        }
        let due = self.generator.rows_due();
        if let Some(batch) = self.batch(&self.generator.offsets_after(due))? {
            if batch.rows.len() < BATCH_ROWS / 4 {
                std::thread::sleep(SHORTEST_WAIT.min(patience));
            }
            return Ok(Read::Batch(batch));
        }
        let wait =
            u64::try_from(self.generator.clock.time_of(due).saturating_sub(self.generator.now()));
        let has_ended = self.generator.rows.count() == Some(due);
        let is_idle = has_ended || i64::from(self.generator.share.number) >= self.generator.splits;
        let wait = if is_idle { patience } else { Duration::from_micros(wait.unwrap_or(0)) };
        std::thread::sleep(wait.min(patience));
        Ok(Read::Idle)
    }
}
