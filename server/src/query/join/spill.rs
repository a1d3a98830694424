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
use frazil_types::{Batch, Error, Result, SqlType, positional_schema};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::{LEFT, RIGHT};
use crate::query::Rows;
use crate::query::bridge::{Source, from_datafusion};
use crate::query::execution::{Execution, yielding};
use crate::query::memory::{share, size_of_rows};

const FILES: usize = 16;
/// Rows that are still too many after this many splits have too few keys to be split.
const MAX_SPLITS: usize = 4;
const HASH_TABLE_BYTES_PER_ROW: usize = 48;
/// A right side of this many rows is held whatever the left has.
const FEW_ROWS: usize = 32 << 10;

pub(super) fn join(
    execution: Arc<Execution>,
    join: Arc<QueryJoin>,
    sides: [Source; 2],
    splits: usize,
) -> Rows {
    stream::once(start(execution, join, sides, splits)).try_flatten().boxed()
}

/// A side that has been read in part.
struct Begun {
    read: Vec<Batch>,
    rows: usize,
    rest: Rows,
}

impl Begun {
    fn all(self) -> Rows {
        stream::iter(self.read).map(Ok).chain(self.rest).boxed()
    }
}

async fn start(
    execution: Arc<Execution>,
    plan: Arc<QueryJoin>,
    sides: [Source; 2],
    splits: usize,
) -> Result<Rows> {
    if splits == MAX_SPLITS {
        return super::in_memory(&execution, &plan, sides, RIGHT);
    }
    let (pool, most) = (execution.context.memory_pool(), share(&execution));
    let reservation = MemoryConsumer::new("join").with_can_spill(true).register(pool);
    let mut sides = sides.map(|side| Begun { read: Vec::new(), rows: 0, rest: side.open() });
    loop {
        // Past half the share the right goes on alone, in case it is nearly at its end.
        let is_race = sides[RIGHT].rows > FEW_ROWS && reservation.size() < most / 2;
        let turn = if is_race && sides[LEFT].rows < sides[RIGHT].rows { LEFT } else { RIGHT };
        let Some(batch) = sides[turn].rest.try_next().await? else {
            return hold(&execution, &plan, sides, turn);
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
    let join = move |pair: (_, _)| join(execution.clone(), plan.clone(), pair.into(), splits + 1);
    Ok(pairs.flat_map(join).boxed())
}

/// Joins by hashing, once the side `held` has been read to its end.
fn hold(
    execution: &Arc<Execution>,
    plan: &QueryJoin,
    mut sides: [Begun; 2],
    held: usize,
) -> Result<Rows> {
    let Begun { read, rest, .. } = &mut sides[held];
    *rest = stream::empty().boxed();
    if read.len() > 1 {
        *read = vec![Batch::concat(read)?];
    }
    // A hash join opens each of its inputs once.
    let once = |side: Begun| {
        let rows = Mutex::new(Some(side.all()));
        let again = || stream::iter([Err(Error::internal("a join read a side twice"))]).boxed();
        Source::new(move || rows.lock().take().unwrap_or_else(again))
    };
    super::in_memory(execution, plan, sides.map(once), held)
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
