//! The ways in which an aggregate call follows its input. See `AggregateMethod`.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use frazil_functions::Accumulators;
use frazil_planner::stream::{AggregateMethod, SortColumn, StreamAggregate};
use frazil_storage::{ByteRows, RowDecoder, encode_keys};
use frazil_types::{Batch, ChangeBatch, Failures, Result, SqlType};

use super::distinct::Distinct;
use super::groups::Groups;
use super::holistic::{Collect, First, Holistic, Mode, Signature};
use super::percentile::Percentile;
use super::value_counts::{Ranked, ValueCounts, Values, has_spellings, with_rows};
use crate::context::Context;
use crate::operators::sorted::SortColumns;
use crate::operators::sorted::saved::{NULL_ROW, put_bytes, take_bytes};
use crate::operators::{Blueprint, ENTRY_OVERHEAD};

/// One call's state for all the groups in memory.
pub trait CallState {
    fn resize(&mut self, groups: usize);
    /// `args` has the call's `columns`.
    fn update(&mut self, args: &Batch, groups: &[u32], weights: &[i64]) -> Result<()>;
    fn counts(&mut self) -> Option<&mut ValueCounts>;
    /// Called once the epoch's last change has come, and again while its counts are on disk.
    fn settle(&mut self, _groups: &Groups, _context: &mut Context) -> Result<()> {
        Ok(())
    }
    fn values(&self, groups: &[u32], failures: &mut Failures) -> Result<ArrayRef>;
    fn save(&self, group: u32, saved: &mut Vec<u8>);
    fn restore(&mut self, group: u32, saved: &mut &[u8]) -> Result<()>;
    fn memory_size(&self) -> usize;
}

/// The columns of the input that a call reads: its arguments, then those that it sorts by.
pub fn columns(call: &StreamAggregate) -> Vec<usize> {
    call.args.iter().copied().chain(call.order.iter().map(|key| key.column)).collect()
}

/// The rows at which the column of a `FILTER` is true.
pub fn passing(changes: &ChangeBatch, filter: usize) -> BooleanBuffer {
    let filter = changes.rows().column(filter).as_boolean();
    filter.nulls().map_or(filter.values().clone(), |it| it.inner() & filter.values())
}

pub fn call_state(
    call: &StreamAggregate,
    input_types: &[SqlType],
    returns: &SqlType,
    blueprint: &Blueprint,
) -> Box<dyn CallState> {
    let mut types: Vec<_> =
        columns(call).into_iter().map(|column| input_types[column].clone()).collect();
    let order =
        (call.args.len()..).zip(&call.order).map(|(column, key)| SortColumn { column, ..*key });
    let order = SortColumns::new(&Vec::from_iter(order), &types);
    types.truncate(call.args.len());
    let signature =
        Signature { function: call.function, args: types.clone(), returns: returns.clone() };
    let counts = |slot| ValueCounts::new(blueprint.state(slot));
    match call.method {
        AggregateMethod::Collect { distinct, state } => {
            Box::new(Holistic::new(Collect { distinct }, signature, order, blueprint.state(state)))
        }
        AggregateMethod::First { skips_nulls, state } => {
            Box::new(Holistic::new(First { skips_nulls }, signature, order, blueprint.state(state)))
        }
        AggregateMethod::Mode { state, by_count } => {
            let mode = Mode::new(blueprint.state(by_count));
            Box::new(Holistic::new(mode, signature, order, blueprint.state(state)))
        }
        AggregateMethod::Percentile { state } => {
            Box::new(Holistic::new(Percentile, signature, order, blueprint.state(state)))
        }
        AggregateMethod::Accumulate | AggregateMethod::FirstCopies { .. } => {
            Box::new(Running(call.function.accumulators()))
        }
        AggregateMethod::Distinct { state } => {
            let totals = call.function.accumulators();
            Box::new(Distinct::new(totals, blueprint.state(state), types))
        }
        AggregateMethod::Extreme { greatest, state } => Box::new(Extreme {
            counts: counts(state),
            greatest,
            types,
            best: Vec::new(),
            best_bytes: 0,
        }),
    }
}

/// A running total.
struct Running(Box<dyn Accumulators>);

impl CallState for Running {
    fn counts(&mut self) -> Option<&mut ValueCounts> {
        None
    }

    fn resize(&mut self, groups: usize) {
        self.0.resize(groups);
    }

    fn update(&mut self, args: &Batch, groups: &[u32], weights: &[i64]) -> Result<()> {
        self.0.update(args.columns(), groups, weights)
    }

    fn values(&self, groups: &[u32], failures: &mut Failures) -> Result<ArrayRef> {
        self.0.finish(groups, failures)
    }

    fn save(&self, group: u32, saved: &mut Vec<u8>) {
        self.0.save(group, saved);
    }

    fn restore(&mut self, group: u32, saved: &mut &[u8]) -> Result<()> {
        self.0.merge(group, saved)
    }

    fn memory_size(&self) -> usize {
        self.0.memory_size()
    }
}

/// `min` or `max` over rows that may be deleted: the value of the lowest rank.
///
/// A rank is the value's key, inverted for `max`, then the value itself if its type has several
/// spellings. Saved form: the best value's rank and row, each after its length; empty for none.
struct Extreme {
    counts: ValueCounts,
    greatest: bool,
    types: Vec<SqlType>,
    best: Vec<Option<Ranked>>,
    best_bytes: usize,
}

impl Extreme {
    /// The group's best value after the epoch.
    fn next_best(&self, values: &Values) -> Result<Option<Ranked>> {
        let is_gone = |best: &Ranked| {
            let recount =
                values.recounts.binary_search_by(|recount| recount.value.rank.cmp(&best.rank));
            recount.is_ok_and(|index| values.recounts[index].after == 0)
        };
        let survivor = match &self.best[values.group as usize] {
            Some(best) if is_gone(best) => values.first_from(&best.rank)?,
            best => best.clone(),
        };
        let newcomer = values
            .recounts
            .iter()
            .find(|recount| recount.after > 0)
            .map(|recount| recount.value.clone());
        Ok(survivor.into_iter().chain(newcomer).min_by(|a, b| a.rank.cmp(&b.rank)))
    }

    fn set_best(&mut self, group: u32, best: Option<Ranked>) {
        let size = |best: &Option<Ranked>| {
            best.as_ref().map_or(0, |best| best.rank.len() + best.row.len())
        };
        self.best_bytes += size(&best);
        self.best_bytes -= size(&std::mem::replace(&mut self.best[group as usize], best));
    }
}

impl CallState for Extreme {
    fn counts(&mut self) -> Option<&mut ValueCounts> {
        Some(&mut self.counts)
    }

    fn resize(&mut self, groups: usize) {
        self.best.resize(groups, None);
    }

    fn update(&mut self, args: &Batch, groups: &[u32], weights: &[i64]) -> Result<()> {
        let (mut ranks, mut rank) = (ByteRows::default(), Vec::new());
        for key in encode_keys(args, &self.types)?.iter() {
            rank.clear();
            rank.extend(key.iter().map(|&byte| if self.greatest { !byte } else { byte }));
            ranks.push(&[&rank]);
        }
        if has_spellings(&self.types) {
            ranks = with_rows(&ranks, args)?;
        }
        self.counts.add_all(args, Some(0), &ranks, groups, weights)
    }

    fn settle(&mut self, groups: &Groups, context: &mut Context) -> Result<()> {
        let recounts = self.counts.settle(groups, context)?;
        for values in self.counts.changed(&recounts, groups, context.state) {
            self.set_best(values.group, self.next_best(&values)?);
        }
        Ok(())
    }

    fn values(&self, groups: &[u32], _: &mut Failures) -> Result<ArrayRef> {
        let mut values = RowDecoder::new(&self.types)?;
        for &group in groups {
            values.push(self.best[group as usize].as_ref().map_or(NULL_ROW, |best| &best.row))?;
        }
        Ok(values.finish()?.column(0).clone())
    }

    fn save(&self, group: u32, saved: &mut Vec<u8>) {
        let best = self.best[group as usize].as_ref();
        put_bytes(saved, best.map_or(&[], |best| &best.rank));
        put_bytes(saved, best.map_or(&[], |best| &best.row));
    }

    fn restore(&mut self, group: u32, saved: &mut &[u8]) -> Result<()> {
        let (rank, row) = (take_bytes(saved)?, take_bytes(saved)?);
        self.set_best(
            group,
            (!rank.is_empty()).then(|| Ranked { rank: rank.into(), row: row.into() }),
        );
        Ok(())
    }

    fn memory_size(&self) -> usize {
        self.counts.memory_size()
            + self.best_bytes
            + self.best.len() * (size_of::<Ranked>() + ENTRY_OVERHEAD)
    }
}
