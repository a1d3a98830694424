//! Recursive queries. A round starts only when the rows of the last have been read, so a `LIMIT`
//! ends a recursion that would not end by itself. Two rounds are in memory at a time.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::row::{RowConverter, SortField};
use frazil_planner::query::QueryNode;
use frazil_planner::relation::RecursionId;
use frazil_types::{Batch, Error, Result, SqlType, canonical};
use futures::{StreamExt, TryStreamExt, stream};

use super::Rows;
use super::execution::{Execution, yielding};
use super::memory::{Held, size_of_rows};

const ROUND: &str = "one round of a recursive query";
/// What a hash set spends on an entry, beside its bytes.
const ENTRY_BYTES: usize = 48;

/// The rows that one round gave, for the next to read.
#[derive(Debug)]
pub(super) struct WorkingTable {
    id: RecursionId,
    batches: Vec<Batch>,
    held: Held,
}

pub(super) fn working_table(execution: &Execution, id: RecursionId) -> Result<Rows> {
    let table = execution.working_tables.iter().rfind(|table| table.id == id);
    let table = table.ok_or_else(|| Error::internal("a working table outside its recursion"))?;
    Ok(stream::iter(table.batches.clone()).map(Ok).boxed())
}

pub(super) fn recursive(
    execution: Arc<Execution>,
    id: RecursionId,
    base: &Arc<QueryNode>,
    step: Arc<QueryNode>,
    distinct: bool,
) -> Rows {
    let held = || Held::new(&execution, "the rows of a recursive UNION");
    let seen = distinct.then(|| Seen { rows: HashSet::new(), held: held() });
    let given = WorkingTable { id, batches: Vec::new(), held: Held::new(&execution, ROUND) };
    let recursion = Recursion { round: execution.open(base), execution, step, given, seen };
    let batches = stream::try_unfold(recursion, async |mut r| Ok(r.next().await?.map(|b| (b, r))));
    yielding(batches.boxed())
}

struct Recursion {
    execution: Arc<Execution>,
    step: Arc<QueryNode>,
    round: Rows,
    /// By this round, so far.
    given: WorkingTable,
    seen: Option<Seen>,
}

impl Recursion {
    async fn next(&mut self) -> Result<Option<Batch>> {
        loop {
            if let Some(mut batch) = self.round.try_next().await? {
                if let Some(seen) = &mut self.seen {
                    batch = seen.new_rows(&batch, &self.step.types)?;
                }
                if !batch.is_empty() {
                    self.given.held.grow(size_of_rows(&batch)?)?;
                    self.given.batches.push(batch.clone());
                }
                return Ok(Some(batch));
            }
            if self.given.batches.is_empty() {
                return Ok(None);
            }
            let (id, held) = (self.given.id, Held::new(&self.execution, ROUND));
            let last =
                std::mem::replace(&mut self.given, WorkingTable { id, batches: Vec::new(), held });
            let mut execution = Execution::clone(&self.execution);
            execution.working_tables.push(Arc::new(last));
            self.round = Arc::new(execution).open(&self.step);
        }
    }
}

/// Every row so far, in its canonical form.
struct Seen {
    rows: HashSet<Box<[u8]>>,
    held: Held,
}

impl Seen {
    fn new_rows(&mut self, batch: &Batch, types: &[SqlType]) -> Result<Batch> {
        let columns = batch.columns().iter().zip(types).map(|(column, ty)| canonical(column, ty));
        let mut columns = columns.collect::<Result<Vec<_>>>()?;
        if columns.is_empty() {
            columns.push(Arc::new(BooleanArray::new_null(batch.len())));
        }
        let fields = columns.iter().map(|column| SortField::new(column.data_type().clone()));
        let rows = RowConverter::new(fields.collect())?.convert_columns(&columns)?;
        let mut bytes = 0;
        let is_new = rows.iter().map(|row| {
            let is_new = !self.rows.contains(row.data()) && self.rows.insert(row.data().into());
            bytes += if is_new { row.data().len() + ENTRY_BYTES } else { 0 };
            Some(is_new)
        });
        let is_new: BooleanArray = is_new.collect();
        self.held.grow(bytes)?;
        batch.filter(&is_new)
    }
}
