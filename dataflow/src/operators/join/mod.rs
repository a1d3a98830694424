//! Incremental inner join on equal keys.
//!
//! If a key's rows L and R change by ΔL and ΔR in an epoch, its output changes by
//! ΔL × R + L × ΔR + ΔL × ΔR, with weights multiplied. So a side is read only for the keys at which
//! the other has changed, and a stream of facts never reads its own past.

mod bucket;
mod side;

use std::rc::Rc;

use bucket::Bucket;
use frazil_storage::{ByteRows, RowDecoder, RunBuilder};
use frazil_types::{BATCH_ROWS, Batch, ChangeBatch, Result};
pub(crate) use side::Side;

use super::{Finish, Operator, too_many_rows};
use crate::context::Context;

/// An output batch ends at this size, if that comes before `BATCH_ROWS`.
const BATCH_BYTES: usize = 8 << 20;

pub(crate) struct Join {
    sides: [Side; 2],
    finishing: Option<Finishing>,
}

/// How far the end of an epoch has come. Output is given a batch at a time, because one row may
/// match a million.
struct Finishing {
    /// A key that changed on both sides is here twice, and has nothing left the second time.
    keys: ByteRows,
    next_key: usize,
    products: Vec<Product>,
    writes: RunBuilder,
}

/// All pairs of a left and a right row, from the pair at `offsets` on.
struct Product {
    buckets: [Rc<Bucket>; 2],
    offsets: [usize; 2],
}

impl Join {
    pub fn new(left: Side, right: Side) -> Self {
        Self { sides: [left, right], finishing: None }
    }

    fn start_finishing(&self) -> Finishing {
        let mut keys = ByteRows::default();
        self.sides.iter().flat_map(Side::changed_keys).for_each(|key| keys.push(&[key]));
        Finishing { keys, next_key: 0, products: Vec::new(), writes: RunBuilder::default() }
    }

    /// Lists the products of the next key, and applies its changes.
    fn settle_key(&mut self, work: &mut Finishing, context: &Context) -> Result<()> {
        let key = work.keys.get(work.next_key);
        work.next_key += 1;
        let [left, right] = &mut self.sides;
        let (left_changes, right_changes) = (left.take_changes(key)?, right.take_changes(key)?);
        let left_rows = if right_changes.is_some() { left.rows(key, context)? } else { None };
        let right_rows = if left_changes.is_some() { right.rows(key, context)? } else { None };
        for pair in [
            (&left_changes, &right_rows),
            (&left_rows, &right_changes),
            (&left_changes, &right_changes),
        ] {
            if let (Some(left), Some(right)) = pair {
                work.products
                    .push(Product { buckets: [left.clone(), right.clone()], offsets: [0, 0] });
            }
        }
        for (side, changes) in [(left, left_changes), (right, right_changes)] {
            if let Some(changes) = changes {
                side.apply(key, changes, context, &mut work.writes)?;
            }
        }
        Ok(())
    }
}

impl Operator for Join {
    fn name(&self) -> &'static str {
        "Join"
    }

    fn push(
        &mut self,
        port: usize,
        changes: ChangeBatch,
        _: &mut Context,
        _: &mut Vec<ChangeBatch>,
    ) -> Result<()> {
        self.sides[port].push(&changes)
    }

    fn finish_epoch(
        &mut self,
        context: &mut Context,
        output: &mut Vec<ChangeBatch>,
    ) -> Result<Finish> {
        let mut work = self.finishing.take().unwrap_or_else(|| self.start_finishing());
        if work.keys.is_empty() {
            return Ok(Finish::Done);
        }
        let mut pairs = Pairs::new(&self.sides)?;
        while !pairs.is_full() {
            if let Some(product) = work.products.last_mut() {
                if !pairs.take_from(product)? {
                    work.products.pop();
                }
            } else if work.next_key < work.keys.len() {
                self.settle_key(&mut work, context)?;
            } else {
                output.push(pairs.finish()?);
                context.outcome.state.push(work.writes.finish());
                return Ok(Finish::Done);
            }
        }
        output.push(pairs.finish()?);
        self.finishing = Some(work);
        Ok(Finish::MoreToCome)
    }

    fn pending_size(&self) -> usize {
        self.sides.iter().map(|side| side.changes_size).sum()
    }

    fn cache_size(&self) -> usize {
        self.sides.iter().map(Side::cache_size).sum()
    }

    /// Only the larger side: the other is often a small dimension that every row looks up.
    fn evict(&mut self) {
        if let Some(side) = self.sides.iter_mut().max_by_key(|side| side.cache_size()) {
            side.evict();
        }
    }
}

/// An output batch in the making.
struct Pairs {
    left: RowDecoder,
    right: RowDecoder,
    weights: Vec<i64>,
}

impl Pairs {
    fn new([left, right]: &[Side; 2]) -> Result<Self> {
        let (left, right) = (RowDecoder::new(left.types())?, RowDecoder::new(right.types())?);
        Ok(Self { left, right, weights: Vec::new() })
    }

    fn is_full(&self) -> bool {
        self.weights.len() >= BATCH_ROWS || self.left.bytes() + self.right.bytes() >= BATCH_BYTES
    }

    /// Adds the product's next pair, and says whether it has another.
    fn take_from(&mut self, product: &mut Product) -> Result<bool> {
        let [left, right] = &product.buckets;
        let (left_row, left_weight, next_left) = left.entry(product.offsets[0])?;
        let (right_row, right_weight, next_right) = right.entry(product.offsets[1])?;
        self.left.push(left_row)?;
        self.right.push(right_row)?;
        self.weights.push(left_weight.checked_mul(right_weight).ok_or_else(too_many_rows)?);
        let row_is_done = next_right == right.as_bytes().len();
        product.offsets =
            if row_is_done { [next_left, 0] } else { [product.offsets[0], next_right] };
        Ok(product.offsets[0] < left.as_bytes().len())
    }

    fn finish(self) -> Result<ChangeBatch> {
        let columns =
            [self.left.finish()?.into_columns(), self.right.finish()?.into_columns()].concat();
        Ok(ChangeBatch::new(Batch::new(columns, self.weights.len()), self.weights))
    }
}
