//! The rows of a relation, for a query to read.

mod complete;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::UInt32Array;
use frazil_connectors::{Read, Source};
use frazil_storage::{KeyRange, StateView, StoredRelation};
use frazil_types::{BATCH_ROWS, Batch, ChangeBatch, Result};

pub(super) use self::complete::{Defaults, complete, generate};
use super::records::SourceProgress;

const FIRST_PAGE_ROWS: usize = 128;

type Batches = Box<dyn Iterator<Item = Result<Batch>> + Send>;

/// Gives the same rows each time it is read.
#[derive(Clone)]
pub struct RowSource(Arc<dyn Fn() -> Batches + Send + Sync>);

impl RowSource {
    /// The iterator blocks.
    pub fn read(&self) -> Batches {
        self.0()
    }

    pub(super) fn new<I>(read: impl Fn() -> I + Send + Sync + 'static) -> Self
    where
        I: Iterator<Item = Result<Batch>> + Send + 'static,
    {
        Self(Arc::new(move || Box::new(read())))
    }

    pub(super) fn stored(relation: StoredRelation, state: StateView) -> Self {
        let range = relation.state.range();
        Self::part(relation, state, range, false)
    }

    /// The rows in `range`, or those `backward`. Pages start small, as a `LIMIT` may want few.
    pub fn part(
        relation: StoredRelation,
        state: StateView,
        range: KeyRange,
        backward: bool,
    ) -> Self {
        Self::new(move || {
            let (relation, state) = (relation.clone(), state.clone());
            let (mut unread, mut most) = (Some(range.clone()), FIRST_PAGE_ROWS);
            let mut page = Copies::default();
            let mut next = move || loop {
                if let Some(rows) = page.next()? {
                    return Ok(Some(rows));
                }
                let Some(range) = unread.take() else { return Ok(None) };
                let read = relation.read_rows(&state, &range, most, backward)?;
                most = BATCH_ROWS.min(most * 8);
                unread = read.next.map(|key| range.resuming_at(&key, backward));
                page = Copies::of(read.rows);
            };
            std::iter::from_fn(move || next().transpose())
        })
    }

    pub(super) fn map(self, each: impl Fn(Batch) -> Result<Batch> + Send + Sync + 'static) -> Self {
        let each = Arc::new(each);
        Self::new(move || {
            let each = each.clone();
            self.read().map(move |rows| each(rows?))
        })
    }

    /// A source stores nothing, so this reads its messages again, as far as the views have them.
    pub(super) fn replayed(source: Arc<dyn Source>, progress: SourceProgress) -> Self {
        Self::new(move || {
            let mut reader = Some(source.replay(&progress.start, &progress.offsets));
            std::iter::from_fn(move || {
                loop {
                    let read = reader.as_mut()?.as_mut().map_err(|error| error.clone());
                    match read.and_then(|reader| reader.read(Duration::from_millis(200))) {
                        Ok(Read::Batch(batch)) => return Some(Ok(batch.rows)),
                        Ok(Read::Idle) => {}
                        end => {
                            reader = None;
                            return end.err().map(Err);
                        }
                    }
                }
            })
        })
    }
}

impl std::fmt::Debug for RowSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("RowSource")
    }
}

/// Spells out weighted rows a batch at a time: one stored row may stand for a million.
#[derive(Default)]
pub(super) struct Copies {
    rows: ChangeBatch,
    row: usize,
    /// How many copies of `row` have been given.
    given: i64,
}

impl Copies {
    pub(super) fn of(rows: ChangeBatch) -> Self {
        Self { rows, row: 0, given: 0 }
    }

    pub(super) fn next(&mut self) -> Result<Option<Batch>> {
        let weights = self.rows.weights();
        if self.row == weights.len() {
            return Ok(None);
        }
        if self.row == 0 && weights.iter().all(|&weight| weight == 1) {
            self.row = weights.len();
            return Ok(Some(self.rows.rows().clone()));
        }
        let mut picks = Vec::new();
        while self.row < weights.len() && picks.len() < BATCH_ROWS {
            picks.push(self.row as u32);
            self.given += 1;
            if self.given >= weights[self.row] {
                (self.row, self.given) = (self.row + 1, 0);
            }
        }
        self.rows.rows().take(&UInt32Array::from(picks)).map(Some)
    }
}
