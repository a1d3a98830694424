//! The commonest temporal join: an append-only stream looks up at most one row, by its key alone.
//!
//! Nothing is stored and nothing is paired up, so the left columns pass through as they are.

use arrow::array::BooleanArray;
use frazil_planner::relation::MatchKind;
use frazil_planner::stream::{self, Edge};
use frazil_storage::{RowDecoder, StoredRelation, VNODES, encode_rows};
use frazil_types::{Batch, ChangeBatch, Result, SqlType};

use crate::context::Context;
use crate::exchange::KeyColumns;
use crate::layout;
use crate::operators::join::bucket::Bucket;
use crate::operators::join::changes::{all_valid, strict_columns};
use crate::operators::join::output::BATCH_BYTES;
use crate::operators::key_set::KeySet;
use crate::operators::{ENTRY_OVERHEAD, Finish, Operator};
use crate::spool::Spool;

pub struct UniqueLookup {
    relation: StoredRelation,
    /// The stored columns that the join reads, and their types.
    columns: Vec<usize>,
    types: Vec<SqlType>,
    keys: [KeyColumns; 2],
    /// A left row with a NULL in one of these columns matches nothing.
    required: Vec<usize>,
    keeps_unmatched: bool,
    /// Whether a left row sees the changes of its own epoch.
    sees_changes: bool,
    /// Left rows wait here for the last change to the dimension.
    lefts: Spool,
    rest_of_batch: Option<ChangeBatch>,
    /// The slice's changes to the dimension, by key.
    changes: hashbrown::HashMap<Vec<u8>, Bucket>,
    changes_size: usize,
    cache: Cache,
}

/// What some keys have now: a row, or `None`.
#[derive(Default)]
struct Cache {
    keys: KeySet,
    rows: Vec<Option<Box<[u8]>>>,
    row_bytes: usize,
}

impl Cache {
    fn set(&mut self, key: &[u8], row: Option<Box<[u8]>>) -> u32 {
        let size = |row: &Option<Box<[u8]>>| row.as_ref().map_or(0, |row| row.len());
        let (number, _) = self.keys.insert(key);
        self.rows.resize(self.keys.len(), None);
        self.row_bytes += size(&row);
        self.row_bytes -= size(&std::mem::replace(&mut self.rows[number as usize], row));
        number
    }

    fn memory_size(&self) -> usize {
        self.keys.memory_size() + self.row_bytes + self.rows.len() * ENTRY_OVERHEAD
    }
}

impl UniqueLookup {
    pub fn new(plan: &stream::TemporalJoin, keys: &[KeyColumns; 2]) -> Option<Self> {
        let relation = layout::dimension(&plan.stored);
        let suits =
            plan.findings.is_none() && plan.condition.is_none() && relation.key_columns().is_some();
        suits.then(|| Self {
            relation,
            columns: plan.stored.columns.clone(),
            types: plan.dimension.types.clone(),
            keys: keys.clone(),
            required: strict_columns(&plan.keys[0], &plan.null_safe),
            keeps_unmatched: plan.kind == MatchKind::Left,
            sees_changes: plan.edge != Some(Edge::Start),
            lefts: Spool::default(),
            rest_of_batch: None,
            changes: Default::default(),
            changes_size: 0,
            cache: Cache::default(),
        })
    }

    /// The row that the epoch leaves under a key which it has changed. `None` if it is as before.
    fn changed_row(changes: &mut Bucket) -> Result<Option<Option<Box<[u8]>>>> {
        changes.sum()?;
        let inserted = changes.entries().find(|entry| entry.weight > 0);
        Ok((!changes.is_empty()).then(|| inserted.map(|entry| entry.bytes.into())))
    }

    fn fetch(&mut self, key: &[u8], context: &Context) -> Result<u32> {
        let changes = self.changes.get_mut(key).filter(|_| self.sees_changes);
        if let Some(Some(row)) = changes.map(Self::changed_row).transpose()? {
            return Ok(self.cache.set(key, row));
        }
        let place = [&self.relation.state.prefix_for(key), key].concat();
        let row = context.state.get(&place)?.map(|stored| -> Result<_> {
            let mut row = self.relation.decoder()?;
            row.push(&stored)?;
            Ok(encode_rows(&row.finish()?.project(&self.columns))?.get(0).into())
        });
        Ok(self.cache.set(key, row.transpose()?))
    }

    /// Puts the slice's changes into the cache, unless they are there.
    fn update_cache(&mut self) -> Result<()> {
        if std::mem::take(&mut self.changes_size) > 0 {
            for (key, changes) in &mut self.changes {
                if self.cache.keys.find(key).is_some()
                    && let Some(row) = Self::changed_row(changes)?
                {
                    self.cache.set(key, row);
                }
            }
        }
        Ok(())
    }

    /// Joins as many of the rows as fill a batch, and keeps the rest for the next call.
    fn look_up(&mut self, lefts: ChangeBatch, context: &mut Context) -> Result<ChangeBatch> {
        if self.cache.memory_size() > context.memory.caches {
            self.evict();
        }
        let keys = self.keys[0].encode(lefts.rows())?;
        let (valid, padding) = (all_valid(lefts.rows(), &self.required), vec![0; self.types.len()]);
        let (mut rights, mut keep) = (RowDecoder::new(&self.types)?, Vec::new());
        for (at, (key, known)) in keys.iter().zip(self.cache.keys.find_all(&keys)).enumerate() {
            if rights.bytes() >= BATCH_BYTES {
                self.rest_of_batch = Some(lefts.slice(at, lefts.len() - at));
                break;
            }
            let mut row = None;
            if valid.as_ref().is_none_or(|valid| valid.is_valid(at)) {
                // An earlier row of the batch may have fetched it.
                let known = known.or_else(|| self.cache.keys.find(key));
                let number = known.map_or_else(|| self.fetch(key, context), Ok)?;
                row = self.cache.rows[number as usize].as_deref();
            }
            row = row.or(self.keeps_unmatched.then_some(&padding));
            keep.push(row.is_some());
            row.map_or(Ok(()), |row| rights.push(row))?;
        }
        context.touched(keep.len());
        let lefts = lefts.slice(0, keep.len()).filter(&BooleanArray::from(keep))?;
        let columns = [lefts.rows().columns(), rights.finish()?.columns()].concat();
        Ok(lefts.with_rows(Batch::new(columns, lefts.len())))
    }
}

impl Operator for UniqueLookup {
    fn name(&self) -> &'static str {
        "TemporalJoin"
    }

    fn push(
        &mut self,
        port: usize,
        changes: ChangeBatch,
        context: &mut Context,
        _: &mut Vec<ChangeBatch>,
    ) -> Result<()> {
        if port == 0 {
            return self.lefts.push(changes, 2 * context.memory.dose, context.scratch);
        }
        let (keys, rows) = (self.keys[1].encode(changes.rows())?, encode_rows(changes.rows())?);
        for ((key, row), &weight) in keys.iter().zip(rows.iter()).zip(changes.weights()) {
            self.changes.entry_ref(key).or_default().push(row, weight);
            self.changes_size += key.len() + row.len() + ENTRY_OVERHEAD;
        }
        Ok(())
    }

    fn finish_epoch(
        &mut self,
        context: &mut Context,
        output: &mut Vec<ChangeBatch>,
    ) -> Result<Finish> {
        if self.sees_changes {
            self.update_cache()?;
        }
        let next = self.rest_of_batch.take().map(Ok);
        let Some(lefts) = next.or_else(|| self.lefts.pop(&(0..VNODES)).transpose()) else {
            self.update_cache()?;
            self.lefts.clear();
            self.changes = Default::default();
            return Ok(Finish::Done);
        };
        output.push(self.look_up(lefts?, context)?);
        Ok(Finish::MoreToCome)
    }

    fn pending_size(&self) -> usize {
        self.changes_size
    }

    fn cache_size(&self) -> usize {
        self.cache.memory_size()
    }

    fn evict(&mut self) {
        self.cache = Cache::default();
    }
}
