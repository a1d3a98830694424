//! Temporal joins: each left row looks up the dimension as it is at the end of the row's epoch.
//!
//! The dimension is read where it is stored. Its changes give no output: they are laid over the
//! stored rows, which do not have them yet, and they take their keys out of the cache.
//!
//! The lookups of a delta join are the same, but some see the dimension as the epoch found it.

mod dimension;
mod findings;
mod lookups;
mod unique;

use arrow::array::Array;
use frazil_planner::stream;
use frazil_storage::{encode_rows, vnode};
use frazil_types::{ChangeBatch, Result, SqlType};

use self::dimension::Dimension;
use self::findings::Findings;
use self::lookups::{Finishing, Lookups};
use self::unique::UniqueLookup;
use super::bucket::Bucket;
use super::changes::{all_valid, strict_columns};
use super::lagging::Lagging;
use super::output::Output;
use super::pieces::Pieces;
use super::whole_row;
use crate::context::Context;
use crate::exchange::KeyColumns;
use crate::layout;
use crate::operators::{Blueprint, Built, Finish, Operator};
use crate::spool::size_of_changes;
use crate::time::ticks;

pub(in crate::operators) fn build(plan: &stream::TemporalJoin, blueprint: &Blueprint) -> Built {
    let watermark = plan.left.watermarks.first();
    let types = [plan.left.types.clone(), plan.dimension.types.clone()];
    let keys = [0, 1].map(|side| KeyColumns::new(&plan.keys[side], &types[side]));
    if let Some(lookup) = UniqueLookup::new(plan, &keys) {
        return Built::new(lookup, keys.map(Some).into());
    }
    let expiry = plan.expiry.zip(watermark).map(|(slot, (_, watermark))| {
        Lagging::new(watermark.clone(), blueprint.state(slot), blueprint.is_new)
    });
    let join = TemporalJoin {
        lefts: Pieces::new([whole_row(&types[0])]),
        rights: Vec::new(),
        rights_size: 0,
        types,
        keys: keys.clone(),
        required: plan.keys.each_ref().map(|key| strict_columns(key, &plan.null_safe)),
        time: plan.expiry.and(watermark).map(|(column, _)| *column),
        lookups: Lookups {
            kind: plan.kind,
            edge: plan.edge,
            condition: plan.condition.clone(),
            dimension: Dimension::new(layout::dimension(&plan.stored), plan.stored.columns.clone()),
            findings: plan.findings.map(|slot| Findings::new(blueprint.state(slot), expiry)),
        },
        finishing: None,
    };
    Built::new(join, keys.map(Some).into())
}

/// By where the dimension's rows for a key are stored: its vnode, and the changes to each input.
type ByPlace = hashbrown::HashMap<Vec<u8>, (u8, [Bucket; 2])>;

struct TemporalJoin {
    types: [Vec<SqlType>; 2],
    keys: [KeyColumns; 2],
    /// A row with a NULL in one of these columns matches nothing.
    required: [Vec<usize>; 2],
    /// The left column by which findings are freed.
    time: Option<usize>,
    lookups: Lookups,
    lefts: Pieces,
    /// The slice's changes to the dimension, which every piece needs.
    rights: Vec<ChangeBatch>,
    rights_size: usize,
    finishing: Option<Finishing>,
}

impl TemporalJoin {
    /// Gathers the next piece by key. Rows that can match nothing go straight to the output.
    fn start_piece(
        &mut self,
        context: &Context,
        output: &mut Vec<ChangeBatch>,
    ) -> Result<Finishing> {
        let (mut lefts, mut bytes) = (Vec::new(), 0);
        self.lefts.take_next(context, |_, changes| {
            lefts.push(changes.clone());
            bytes += size_of_changes(changes)?;
            context.check_pending(bytes)
        })?;
        let mut gathered = ByPlace::default();
        for (port, batches) in [lefts, self.rights.clone()].into_iter().enumerate() {
            for changes in batches {
                output.extend(self.gather(port, &changes, &mut gathered)?);
            }
        }
        if self.lefts.is_at_last() {
            (self.rights, self.rights_size) = Default::default();
        }
        Ok(Finishing::new(gathered))
    }

    fn gather(
        &mut self,
        port: usize,
        changes: &ChangeBatch,
        gathered: &mut ByPlace,
    ) -> Result<Vec<ChangeBatch>> {
        let (batch, key) = (changes.rows(), &self.keys[port]);
        let valid = all_valid(batch, &self.required[port]);
        let places = self.lookups.dimension.locate(&batch.project(&key.columns))?;
        let (keys, rows) = (key.encode(batch)?, encode_rows(batch)?);
        let times = self.time.filter(|_| port == 0).map(|time| ticks(batch.column(time)));
        let times = times.transpose()?;
        let mut expiry = self.lookups.findings.as_mut().and_then(|found| found.expiry.as_mut());

        let mut padded = Output::new(self.lookups.kind, &self.types)?;
        for (at, &weight) in changes.weights().iter().enumerate() {
            if valid.as_ref().is_some_and(|valid| valid.is_null(at)) {
                padded.alone(port, rows.get(at), false, weight)?;
                continue;
            }
            let new = || (vnode(keys.get(at)), Default::default());
            let (vnode, sides) = gathered.entry_ref(places.get(at)).or_insert_with(new);
            sides[port].push(rows.get(at), weight);
            if let (Some(expiry), Some(times)) = (&mut expiry, &times)
                && weight > 0
                && times.is_valid(at)
            {
                expiry.index.insert(*vnode, times.value(at), rows.get(at));
            }
        }
        padded.finish()
    }
}

impl Operator for TemporalJoin {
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
            return self.lefts.push(port, changes, context);
        }
        self.rights_size += size_of_changes(&changes)?;
        self.rights.push(changes);
        Ok(())
    }

    /// No piece reads what another wrote: they share no left row.
    fn finish_epoch(
        &mut self,
        context: &mut Context,
        output: &mut Vec<ChangeBatch>,
    ) -> Result<Finish> {
        let mut work =
            self.finishing.take().map_or_else(|| self.start_piece(context, output), Ok)?;
        if !work.is_done() {
            output.extend(self.lookups.run(&mut work, &self.types, context)?);
        }
        let mut finish = if work.is_done() { Finish::Done } else { Finish::MoreToCome };
        if let Some(findings) = &mut self.lookups.findings {
            if finish == Finish::Done {
                finish = findings.free(context)?;
            }
            findings.save(context);
        }
        self.finishing = (finish == Finish::MoreToCome).then_some(work);
        Ok(if self.lefts.is_at_last() { finish } else { Finish::MoreToCome })
    }

    fn pending_size(&self) -> usize {
        self.rights_size
    }

    fn cache_size(&self) -> usize {
        self.lookups.dimension.cache_size()
    }

    fn evict(&mut self) {
        self.lookups.dimension.evict();
    }
}
