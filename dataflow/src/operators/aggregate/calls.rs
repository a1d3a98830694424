//! The three ways in which an aggregate call follows its input. See `AggregateMethod`.

use arrow::array::ArrayRef;
use frazil_functions::Accumulators;
use frazil_planner::catalog::ObjectId;
use frazil_planner::stream::{AggregateMethod, StreamAggregate};
use frazil_storage::{ByteRows, RowDecoder, encode_keys, encode_rows};
use frazil_types::{Batch, Failures, Result, SqlType, canonical_type};

use super::groups::Groups;
use super::saved::{put_bytes, take_bytes};
use super::value_counts::{Crossing, Ranked, ValueCounts};
use crate::context::Context;
use crate::layout::operator_state;
use crate::operators::ENTRY_OVERHEAD;

/// One call's state for all the groups in memory.
pub trait CallState {
    fn resize(&mut self, groups: usize);
    fn update(&mut self, args: &Batch, groups: &[u32], weights: &[i64]) -> Result<()>;
    /// Called once the epoch's last change has come, before `values`.
    fn settle(&mut self, _groups: &Groups, _context: &mut Context) -> Result<()> {
        Ok(())
    }
    fn values(&self, groups: &[u32], failures: &mut Failures) -> Result<ArrayRef>;
    fn save(&self, group: u32, saved: &mut Vec<u8>);
    fn restore(&mut self, group: u32, saved: &mut &[u8]) -> Result<()>;
    fn memory_size(&self) -> usize;
}

pub fn call_state(
    view: ObjectId,
    call: &StreamAggregate,
    input_types: &[SqlType],
) -> Box<dyn CallState> {
    let types: Vec<_> = call.args.iter().map(|&arg| input_types[arg].clone()).collect();
    let counts = |slot| ValueCounts::new(operator_state(view, slot));
    match call.method {
        AggregateMethod::Accumulate => {
            Box::new(Running { totals: call.function.accumulators(), distinct: None, types })
        }
        AggregateMethod::Distinct { state } => Box::new(Running {
            totals: call.function.accumulators(),
            distinct: Some(counts(state)),
            types,
        }),
        AggregateMethod::Extreme { greatest, state } => Box::new(Extreme {
            counts: counts(state),
            greatest,
            types,
            best: Vec::new(),
            best_bytes: 0,
        }),
    }
}

/// A running total. Under `DISTINCT` it is told only when a value comes or goes.
struct Running {
    totals: Box<dyn Accumulators>,
    distinct: Option<ValueCounts>,
    types: Vec<SqlType>,
}

impl CallState for Running {
    fn resize(&mut self, groups: usize) {
        self.totals.resize(groups);
    }

    fn update(&mut self, args: &Batch, groups: &[u32], weights: &[i64]) -> Result<()> {
        let Some(counts) = &mut self.distinct else {
            return self.totals.update(args.columns(), groups, weights);
        };
        count_values(counts, args, &encode_keys(args, &self.types)?, groups, weights)
    }

    fn settle(&mut self, groups: &Groups, context: &mut Context) -> Result<()> {
        let Some(counts) = &mut self.distinct else { return Ok(()) };
        let crossings = counts.settle(groups, context)?;
        let mut values = RowDecoder::new(&self.types)?;
        crossings.iter().try_for_each(|crossing| values.push(&crossing.value.row))?;
        let weighted = crossings
            .iter()
            .map(|crossing| (crossing.group, if crossing.appeared { 1 } else { -1 }));
        let (groups, weights): (Vec<u32>, Vec<i64>) = weighted.unzip();
        self.totals.update(values.finish()?.columns(), &groups, &weights)
    }

    fn values(&self, groups: &[u32], failures: &mut Failures) -> Result<ArrayRef> {
        self.totals.finish(groups, failures)
    }

    fn save(&self, group: u32, saved: &mut Vec<u8>) {
        self.totals.save(group, saved);
    }

    fn restore(&mut self, group: u32, saved: &mut &[u8]) -> Result<()> {
        self.totals.merge(group, saved)
    }

    fn memory_size(&self) -> usize {
        self.totals.memory_size() + self.distinct.as_ref().map_or(0, ValueCounts::memory_size)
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
    /// The group's best value after `crossings`, which are all its own and in rank order.
    fn next_best(
        &self,
        group_key: &[u8],
        best: &Option<Ranked>,
        crossings: &[Crossing],
        context: &Context,
    ) -> Result<Option<Ranked>> {
        // A value that was there before the epoch can cross only by going.
        let stays = |rank: &[u8]| {
            crossings.binary_search_by(|crossing| (*crossing.value.rank).cmp(rank)).is_err()
        };
        let survivor = match best {
            Some(best) if !stays(&best.rank) => {
                self.counts.first_stored(group_key, &best.rank, context, stays)?
            }
            best => best.clone(),
        };
        let newcomer = crossings
            .iter()
            .find(|crossing| crossing.appeared)
            .map(|crossing| crossing.value.clone());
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
    fn resize(&mut self, groups: usize) {
        self.best.resize(groups, None);
    }

    fn update(&mut self, args: &Batch, groups: &[u32], weights: &[i64]) -> Result<()> {
        let has_spellings = self.types.iter().any(|ty| canonical_type(ty).is_some());
        let spellings = has_spellings.then(|| encode_rows(args)).transpose()?;
        let (mut ranks, mut rank) = (ByteRows::default(), Vec::new());
        for (index, key) in encode_keys(args, &self.types)?.iter().enumerate() {
            rank.clear();
            rank.extend(key.iter().map(|&byte| if self.greatest { !byte } else { byte }));
            ranks.push(&[&rank, spellings.as_ref().map_or(&[], |rows| rows.get(index))]);
        }
        count_values(&mut self.counts, args, &ranks, groups, weights)
    }

    fn settle(&mut self, groups: &Groups, context: &mut Context) -> Result<()> {
        for crossings in self.counts.settle(groups, context)?.chunk_by(|a, b| a.group == b.group) {
            let group = crossings[0].group;
            let best =
                self.next_best(groups.key(group), &self.best[group as usize], crossings, context)?;
            self.set_best(group, best);
        }
        Ok(())
    }

    fn values(&self, groups: &[u32], _: &mut Failures) -> Result<ArrayRef> {
        const NULL_ROW: &[u8] = &[0];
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

/// Counts the values of a call's one argument. Aggregates ignore NULLs.
fn count_values(
    counts: &mut ValueCounts,
    args: &Batch,
    ranks: &ByteRows,
    groups: &[u32],
    weights: &[i64],
) -> Result<()> {
    let (values, rows) = (args.column(0), encode_rows(args)?);
    for (index, (&group, &weight)) in groups.iter().zip(weights).enumerate() {
        if weight != 0 && values.is_valid(index) {
            counts.add(group, ranks.get(index), rows.get(index), weight)?;
        }
    }
    Ok(())
}
