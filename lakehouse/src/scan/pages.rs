//! Reads the files of a scan, a batch at a time.
//!
//! A cursor counts the rows of those files in order, deleted ones too. So it means the same row
//! whenever the same snapshot is scanned, and a read can resume at one with no more than a row
//! group decoded in vain.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::BooleanArray;
use frazil_types::{BATCH_ROWS, Batch, Error, Failures, Result, SqlState};
use futures::future::try_join_all;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future, stream};

use super::Loaded;
use super::columns::Projection;
use super::files::Task;
use super::prune::Pruner;
use crate::table::{FileRef, ParquetReader, Positions, liveness, read_deleted};

/// How many files are opened together, which hides the latency of an object store.
const FILES_AT_ONCE: usize = 8;

/// Cheap to clone, and gives the same rows each time.
#[derive(Clone)]
pub struct Scan(Arc<Plan>);

struct Plan {
    table: Loaded,
    tasks: Vec<Task>,
    projection: Projection,
    pruner: Pruner,
}

pub struct Page {
    /// There may be none.
    pub rows: Batch,
    /// The cursor just after them.
    pub next: u64,
}

/// Rows that lie together in a file, as they are there.
pub(super) struct Stretch {
    rows: Batch,
    /// The cursor of the first.
    pub start: u64,
    is_live: BooleanArray,
}

type Stretches = BoxStream<'static, Result<Stretch>>;

impl Stretch {
    pub fn end(&self) -> u64 {
        self.start + self.rows.len() as u64
    }

    /// The part that lies between two cursors.
    pub fn within(&self, cursors: Range<u64>) -> Self {
        let start = cursors.start.clamp(self.start, self.end());
        let (offset, len) = (start - self.start, cursors.end.clamp(start, self.end()) - start);
        let (offset, len) = (offset as usize, len as usize);
        Self { rows: self.rows.slice(offset, len), start, is_live: self.is_live.slice(offset, len) }
    }

    pub fn live_rows(&self) -> Result<Batch> {
        self.rows.filter(&self.is_live)
    }

    pub fn live_cursors(&self) -> impl Iterator<Item = u64> {
        self.is_live.values().set_indices().map(|row| self.start + row as u64)
    }
}

impl Scan {
    pub(super) fn new(
        table: &Loaded,
        tasks: Vec<Task>,
        projection: Projection,
        pruner: Pruner,
    ) -> Self {
        Self(Arc::new(Plan { table: table.clone(), tasks, projection, pruner }))
    }

    /// The rows from `cursor` on. The first is at 0.
    pub fn pages(&self, cursor: u64) -> BoxStream<'static, Result<Page>> {
        self.pages_of(self.stretches(cursor))
    }

    /// One of `parts` shares of the rows, each of whole row groups.
    pub fn share(&self, part: usize, parts: usize) -> BoxStream<'static, Result<Page>> {
        let cut = |part: usize| (u128::from(self.end()) * part as u128 / parts as u128) as u64;
        self.pages_of(self.read(0, cut(part)..cut(part + 1)))
    }

    fn pages_of(&self, stretches: Stretches) -> BoxStream<'static, Result<Page>> {
        let scan = self.clone();
        let page = move |stretch: Result<Stretch>| {
            let stretch = stretch?;
            let rows =
                scan.projection().convert(&stretch.live_rows()?, &mut Failures::raising())?;
            Ok(Page { rows, next: stretch.end() })
        };
        stretches.map(page).boxed()
    }

    pub(super) fn projection(&self) -> &Projection {
        &self.0.projection
    }

    /// The cursor after the last row.
    pub fn end(&self) -> u64 {
        self.0.tasks.iter().map(|(data, _)| data.rows()).sum()
    }

    pub(super) fn stretches(&self, cursor: u64) -> Stretches {
        self.read(cursor, 0..u64::MAX)
    }

    /// From `cursor` on, the row groups whose middle lies among `middles`.
    fn read(&self, cursor: u64, middles: Range<u64>) -> Stretches {
        let (mut first, mut start, (low, high)) = (0, 0, (middles.start, middles.end));
        while let Some((data, _)) = self.0.tasks.get(first)
            && start + data.rows() <= cursor.max(low)
        {
            (first, start) = (first + 1, start + data.rows());
        }
        let opened = stream::try_unfold(
            (self.0.clone(), first, start),
            move |(plan, first, start)| async move {
                let tasks = &plan.tasks[first..plan.tasks.len().min(first + FILES_AT_ONCE)];
                if tasks.is_empty() || start >= high {
                    return Ok::<_, Error>(None);
                }
                let (mut files, mut end) = (Vec::new(), start);
                for ((data, _), deleted) in
                    tasks.iter().zip(read_deleted(&plan.table.table, tasks).await?)
                {
                    files.push(plan.open(data, deleted, end, cursor, low..high));
                    end += data.rows();
                }
                let files = try_join_all(files).await?;
                let next = first + tasks.len();
                Ok(Some((stream::iter(files).flatten(), (plan, next, end))))
            },
        );
        let table = self.0.table.clone();
        opened.try_flatten().map_err(move |error| table.hide_secrets(error)).boxed()
    }
}

impl Plan {
    /// The file's rows from `cursor` on. Its own first row is at `start`.
    async fn open(
        &self,
        data: &FileRef,
        deleted: Positions,
        start: u64,
        cursor: u64,
        middles: Range<u64>,
    ) -> Result<Stretches> {
        let is_due = |rows: &Range<u64>| {
            start + rows.end > cursor && middles.contains(&(start + rows.start.midpoint(rows.end)))
        };
        let (whole, has_columns) = (0..data.rows(), !self.projection.outputs.is_empty());
        let (wanted, batches) = match has_columns && start < middles.end {
            true => self.read(data, is_due).await?,
            false if is_due(&whole) => (vec![whole], without_columns(data.rows())),
            false => return Ok(stream::empty().boxed()),
        };
        // No batch spans two row groups, so the position of its first row tells all the others.
        let mut positions = wanted.into_iter().flatten();
        let stretches =
            batches.try_filter(|rows| future::ready(!rows.is_empty())).map(move |rows| {
                let rows = rows?;
                let last = positions.nth(rows.len() - 1);
                let last = last.ok_or_else(|| Error::internal("a row group has too many rows"))?;
                let position = last + 1 - rows.len() as u64;
                let is_live = liveness(&deleted, position, rows.len());
                Ok(Stretch { rows, start: start + position, is_live })
            });
        let stretches = stretches.try_filter(move |stretch| future::ready(stretch.end() > cursor));
        Ok(stretches.map_ok(move |it| it.within(cursor..u64::MAX)).boxed())
    }

    /// The positions of the row groups that are wanted and due, and their rows.
    async fn read(
        &self,
        data: &FileRef,
        is_due: impl Fn(&Range<u64>) -> bool,
    ) -> Result<(Vec<Range<u64>>, BoxStream<'static, Result<Batch>>)> {
        let table = &self.table.table;
        let file = ParquetReader::open(&table.store, data).await?;
        let is_wanted = self.pruner.wanted_row_groups(&file, &table.metadata);
        let (mut groups, mut positions, mut end) = (Vec::new(), Vec::new(), 0);
        for (group, rows) in file.row_groups().into_iter().enumerate() {
            end += rows;
            if is_wanted[group] && is_due(&(end - rows..end)) {
                groups.push(group);
                positions.push(end - rows..end);
            }
        }
        if end != data.rows() {
            let (path, listed) = (data.path(), data.rows());
            let message = format!("\"{path}\" has {end} rows, but its manifest says {listed}");
            return Err(Error::new(SqlState::DataCorrupted, message));
        }
        let fields = self.projection.fields();
        Ok((positions, file.only(groups).read(data, &fields, Some(&table.metadata))?))
    }
}

/// Counting rows takes no data file: the manifest has their number.
fn without_columns(rows: u64) -> BoxStream<'static, Result<Batch>> {
    let batch =
        move |start: u64| Ok(Batch::new(Vec::new(), BATCH_ROWS.min((rows - start) as usize)));
    stream::iter((0..rows).step_by(BATCH_ROWS).map(batch)).boxed()
}
