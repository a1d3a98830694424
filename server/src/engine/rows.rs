//! The rows of a relation, for a query to read.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::UInt32Array;
use frazil_connectors::{Read, Source};
use frazil_storage::{StateView, StoredRelation};
use frazil_types::{BATCH_ROWS, Batch, ChangeBatch, Result};

use super::records::SourceProgress;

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
        Self::new(move || {
            let (relation, state) = (relation.clone(), state.clone());
            let mut unread = Some(relation.state.range());
            let mut page = Copies::default();
            let mut next = move || loop {
                if let Some(rows) = page.next()? {
                    return Ok(Some(rows));
                }
                let Some(range) = unread.take() else { return Ok(None) };
                let read = relation.read_page(&state, &range)?;
                unread = read.next.map(|key| range.starting_at(&key));
                page = Copies { rows: read.rows, row: 0, given: 0 };
            };
            std::iter::from_fn(move || next().transpose())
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
struct Copies {
    rows: ChangeBatch,
    row: usize,
    /// How many copies of `row` have been given.
    given: i64,
}

impl Copies {
    fn next(&mut self) -> Result<Option<Batch>> {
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
