//! Joins on keys whose held side may not fit in memory.
//!
//! Sizes are at best guessed, so a right side that is not small is read in step with the left. The one
//! that ends first is held, and joined by hashing. If they outgrow their share first, both are split
//! into files by the hash of their keys, and each pair of files is joined in the same way. Equal keys
//! meet in one pair, so this suits every kind of join.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::row::{RowConverter, SortField};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use frazil_planner::query::QueryJoin;
use frazil_types::{Batch, Result, SqlType, positional_schema};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::sieve::Sieve;
use super::{LEFT, RIGHT};
use crate::query::Rows;
use crate::query::bridge::{Source, from_datafusion};
use crate::query::execution::{Execution, yielding};
use crate::query::lanes::{Lanes, Merge, merged, one_lane};
use crate::query::memory::{Held, share, size_of_rows};

const FILES: usize = 16;
/// Rows that are still too many after this many splits have too few keys to be split.
const MAX_SPLITS: usize = 4;
const HASH_TABLE_BYTES_PER_ROW: usize = 48;
/// A right side of this many rows is held whatever the left has.
const FEW_ROWS: usize = 32 << 10;

pub(super) fn join(
    execution: Arc<Execution>,
    join: Arc<QueryJoin>,
    sides: [Lanes; 2],
    splits: usize,
) -> Lanes {
    start(execution, join, sides, splits).boxed()
}

/// A side that has been read in part, or not at all.
struct Begun {
    read: Vec<Batch>,
    rows: usize,
    unopened: Option<Lanes>,
    rest: Merge,
}

impl Begun {
    fn new(lanes: Lanes) -> Self {
        Self { read: Vec::new(), rows: 0, unopened: Some(lanes), rest: Merge::new(Vec::new()) }
    }

    async fn open(&mut self) -> Result<&mut Merge> {
        if let Some(lanes) = self.unopened.take() {
            self.rest = Merge::new(lanes.await?);
        }
        Ok(&mut self.rest)
    }

    /// Each begins with a share of what has been read.
    async fn lanes(mut self) -> Result<Vec<Rows>> {
        self.open().await?;
        let mut rests = self.rest.into_lanes().await?;
        if rests.is_empty() {
            rests.push(stream::empty().boxed());
        }
        let (share, mut read) = (self.read.len().div_ceil(rests.len()), self.read.into_iter());
        let lane =
            |rest| stream::iter(Vec::from_iter(read.by_ref().take(share))).map(Ok).chain(rest);
        Ok(rests.into_iter().map(lane).map(StreamExt::boxed).collect())
    }

    fn all(self) -> Rows {
        merged(self.lanes().boxed())
    }
}

async fn start(
    execution: Arc<Execution>,
    plan: Arc<QueryJoin>,
    sides: [Lanes; 2],
    splits: usize,
) -> Result<Vec<Rows>> {
    if splits == MAX_SPLITS {
        let [left, right] = sides.map(|side| Source::once(merged(side)));
        return super::in_memory(&execution, &plan, (RIGHT, right), vec![left]);
    }
    let (pool, most) = (execution.context.memory_pool(), share(&execution));
    let reservation = MemoryConsumer::new("join").with_can_spill(true).register(pool);
    let mut sides = sides.map(Begun::new);
    loop {
        // Past half the share the right goes on alone, in case it is nearly at its end.
        let is_race = sides[RIGHT].rows > FEW_ROWS && reservation.size() < most / 2;
        let turn = if is_race && sides[LEFT].rows < sides[RIGHT].rows { LEFT } else { RIGHT };
        let Some(batch) = sides[turn].open().await?.next().await? else {
            drop(reservation);
            return hold(&execution, &plan, sides, turn).await;
        };
        // The rows are there twice while they are made into one batch.
        let bytes = 2 * size_of_rows(&batch)? + batch.len() * HASH_TABLE_BYTES_PER_ROW;
        sides[turn].rows += batch.len();
        sides[turn].read.push(batch);
        if reservation.size() + bytes > most || reservation.try_grow(bytes).is_err() {
            break;
        }
    }

    let (left_keys, right_keys): (Vec<_>, Vec<_>) = plan.keys.iter().copied().unzip();
    let [left, right] = sides.map(Begun::all);
    let right = split(&execution, right, &plan.right.types, &right_keys, splits).await?;
    drop(reservation);
    let left = split(&execution, left, &plan.left.types, &left_keys, splits).await?;
    let pairs = stream::iter(left.into_iter().zip(right));
    let join = move |pair: (Source, Source)| {
        let sides = [pair.0, pair.1].map(|file| one_lane(file.open()));
        merged(join(execution.clone(), plan.clone(), sides, splits + 1))
    };
    Ok(vec![pairs.flat_map(join).boxed()])
}

/// Joins by hashing, once the side `held` has been read to its end.
async fn hold(
    execution: &Arc<Execution>,
    plan: &QueryJoin,
    mut sides: [Begun; 2],
    held: usize,
) -> Result<Vec<Rows>> {
    sides.swap(LEFT, held);
    let [Begun { mut read, rows: count, .. }, streamed] = sides;
    if read.len() > 1 {
        read = vec![Batch::concat(&read)?];
    }
    let mut room = Held::new(execution, "a side of a join");
    let lanes = match read.first().filter(|_| count > 0) {
        // Most kinds of join then never read the other side.
        None => vec![streamed.all()],
        Some(rows) => {
            // The joins in the other side begin first, and must leave room for this one.
            room.grow(size_of_rows(rows)? + count * HASH_TABLE_BYTES_PER_ROW)?;
            let lanes = streamed.lanes().await?;
            match Sieve::new(plan, held, rows, share(execution) / 8)? {
                Some(sieve) => lanes.into_iter().map(|rows| sieve.clone().sift(rows)).collect(),
                None => lanes,
            }
        }
    };
    let rows = Source::once(stream::iter(read).inspect(move |_| room.release()).map(Ok).boxed());
    super::in_memory(execution, plan, (held, rows), lanes.into_iter().map(Source::once).collect())
}

/// Writes the rows to [`FILES`] files, each of which is deleted when its source is dropped.
async fn split(
    execution: &Execution,
    rows: Rows,
    types: &[SqlType],
    keys: &[usize],
    seed: usize,
) -> Result<Vec<Source>> {
    let schema = positional_schema(types.iter().map(SqlType::arrow_type));
    let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
    let manager = SpillManager::new(execution.context.runtime_env(), metrics, schema.clone());
    let files = (0..FILES).map(|_| manager.create_in_progress_file("a join"));
    let mut files = files.collect::<Result<Vec<_>, _>>().map_err(from_datafusion)?;
    let fields = keys.iter().map(|&key| SortField::new(types[key].arrow_type()));
    let (converter, mut rows) = (RowConverter::new(fields.collect())?, yielding(rows));

    while let Some(batch) = rows.try_next().await? {
        let mut picks = vec![Vec::new(); FILES];
        for (row, key) in (0_u32..).zip(&converter.convert_columns(batch.project(keys).columns())?)
        {
            let mut hasher = DefaultHasher::new();
            (seed, key).hash(&mut hasher);
            picks[hasher.finish() as usize % FILES].push(row);
        }
        for (file, picks) in files.iter_mut().zip(picks).filter(|(_, picks)| !picks.is_empty()) {
            let part =
                RecordBatch::try_new(schema.clone(), batch.take(&picks.into())?.into_columns())?;
            file.append_batch(&part).map_err(from_datafusion)?;
        }
    }
    let sources = files.into_iter().map(|mut file| {
        let (file, manager) = (file.finish().map_err(from_datafusion)?, manager.clone());
        Ok(Source::new(move || {
            let batches = file.clone().map(|f| manager.read_spill_as_stream_unbuffered(f, None));
            stream::iter(batches).try_flatten().map_ok(Batch::from).map_err(from_datafusion).boxed()
        }))
    });
    sources.collect()
}
