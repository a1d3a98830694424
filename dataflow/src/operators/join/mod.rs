//! Incremental joins of every kind.
//!
//! Changes are gathered by key. At the seal each key has its [`turn::Turn`], which lists the steps that
//! its changes call for. The steps read stored rows a page at a time and stop when an output batch
//! is full, so neither a key with millions of rows nor a row that matches them is ever held whole.

mod bucket;
mod call;
mod changes;
mod degrees;
mod expiring;
mod lagging;
pub(super) mod loaded;
mod nearest;
mod output;
mod pieces;
mod product;
mod side;
mod single;
mod superseded;
pub(super) mod temporal;
mod turn;

use frazil_planner::relation::MatchKind;
use frazil_planner::stream::{self, Matching, Passing};
use frazil_types::{ChangeBatch, Result, SqlType};

use self::call::{Call, Finishing};
use self::changes::Gatherer;
use self::degrees::Candidates;
use self::expiring::Expiring;
use self::output::{Output, shows_alone};
use self::pieces::{OwnWrites, Pieces};
use self::side::{Layout, Side};
use self::superseded::Superseded;
use super::{Blueprint, Built, Finish, Operator};
use crate::context::Context;
use crate::exchange::KeyColumns;

pub(super) fn build(plan: &stream::Join, blueprint: &Blueprint) -> Built {
    let side = |at: usize| {
        let side = plan.sides()[at];
        let has_degrees = matches!(plan.matching, Matching::Where(_)) && shows_alone(plan.kind, at);
        // The right rows of a semi join are often all the same, and a count then stays small.
        let is_shown = at == 0 || plan.kind.keeps_right();
        let layout = match side.order.is_empty() {
            true if side.input.append_only && is_shown && !has_degrees => Layout::Chunks,
            true => Layout::Counted,
            false => Layout::Sorted,
        };
        Side::new(blueprint.state(side.state), layout, has_degrees, &side.input, blueprint.is_new)
    };
    let mut state = State { sides: [0, 1].map(side), expiring: [None, None], superseded: None };
    for (at, side) in plan.sides().into_iter().enumerate() {
        let Some((slot, horizon)) = side.expiry.zip(plan.horizon(at)) else { continue };
        let (index, is_new) = (blueprint.state(slot), blueprint.is_new);
        match horizon.passing {
            Passing::Nearest(op) => {
                state.superseded = Some(Superseded::new(op, horizon.watermark, index, is_new));
            }
            _ => state.expiring[at] = Some(Expiring::new(horizon, index, is_new)),
        }
    }
    // The rows of a scalar subquery are counted, so an update must not be taken in halves.
    let is_scalar = matches!(plan.matching, Matching::Single | Matching::Threshold(_));
    let together = |at: usize| match plan.sides()[at] {
        side if at == 1 && is_scalar => KeyColumns::new(&side.key, &side.input.types),
        side => whole_row(&side.input.types),
    };
    let join = Join {
        pieces: Pieces::new([0, 1].map(together)),
        own_writes: OwnWrites::default(),
        kind: plan.kind,
        matching: plan.matching.clone(),
        types: plan.sides().map(|side| side.input.types.clone()),
        inputs: [0, 1].map(|at| Gatherer::new(plan, at)),
        state,
        finishing: None,
    };
    let keys = join.inputs.iter().map(|input| Some(input.key())).collect();
    Built::new(join, keys)
}

fn whole_row(types: &[SqlType]) -> KeyColumns {
    KeyColumns::new(&Vec::from_iter(0..types.len()), types)
}

struct Join {
    kind: MatchKind,
    matching: Matching,
    types: [Vec<SqlType>; 2],
    pieces: Pieces,
    own_writes: OwnWrites,
    inputs: [Gatherer; 2],
    state: State,
    finishing: Option<Finishing>,
}

struct State {
    sides: [Side; 2],
    expiring: [Option<Expiring>; 2],
    superseded: Option<Superseded>,
}

impl State {
    /// Deletes some of what the watermarks have passed. Comes after all the changes.
    fn free(&mut self, context: &mut Context) -> Result<Finish> {
        for (side, expiring) in self.sides.iter_mut().zip(&mut self.expiring) {
            if let Some(expiring) = expiring
                && expiring.free(side, context)? == Finish::MoreToCome
            {
                return Ok(Finish::MoreToCome);
            }
        }
        let superseded = self.superseded.as_mut();
        superseded.map_or(Ok(Finish::Done), |superseded| superseded.free(&mut self.sides, context))
    }
}

impl Join {
    /// Gathers the next piece by key. Rows that can match nothing go straight to the output.
    fn start_piece(
        &mut self,
        context: &Context,
        output: &mut Vec<ChangeBatch>,
    ) -> Result<Finishing> {
        self.pieces.take_next(context, |port, changes| {
            let unmatched = self.inputs[port].push(changes, context)?;
            if !unmatched.is_empty() && shows_alone(self.kind, port) {
                let mut alone = Output::new(self.kind, &self.types)?;
                unmatched
                    .entries()
                    .try_for_each(|entry| alone.alone(port, entry.bytes, false, entry.weight))?;
                output.extend(alone.finish()?);
            }
            context.check_pending(self.inputs.iter().map(Gatherer::size).sum())
        })?;
        // A watermark says nothing of the pieces still to come.
        if self.pieces.is_at_last() {
            for expiring in self.state.expiring.iter_mut().flatten() {
                expiring.begin(context)?;
            }
        }
        Ok(Finishing::new(self.inputs.each_mut().map(Gatherer::take)))
    }

    fn advance(
        &mut self,
        work: &mut Finishing,
        context: &mut Context,
        output: &mut Vec<ChangeBatch>,
    ) -> Result<Finish> {
        let is_last = self.pieces.is_at_last();
        let mut finish = self.take_turns(work, context, output)?;
        if finish == Finish::Done && is_last {
            finish = self.state.free(context)?;
        }
        for side in &mut self.state.sides {
            match finish {
                Finish::Done => side.end_piece(is_last, context),
                Finish::MoreToCome => side.save(context.memory.dose, context),
            }
        }
        Ok(finish)
    }

    fn take_turns(
        &mut self,
        work: &mut Finishing,
        context: &mut Context,
        output: &mut Vec<ChangeBatch>,
    ) -> Result<Finish> {
        if work.is_done() {
            return Ok(Finish::Done);
        }
        let Self { kind, matching, types, state, .. } = self;
        let candidates = match &*matching {
            Matching::Where(condition) => Some(Candidates::new(*kind, condition, types)?),
            _ => None,
        };
        let mut call = Call {
            kind: *kind,
            matching,
            state,
            work,
            output: Output::new(*kind, types)?,
            candidates,
            context,
        };
        let finish = call.run()?;
        output.extend(call.finish()?);
        Ok(finish)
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
        context: &mut Context,
        _: &mut Vec<ChangeBatch>,
    ) -> Result<()> {
        self.pieces.push(port, changes, context)
    }

    fn finish_epoch(
        &mut self,
        context: &mut Context,
        output: &mut Vec<ChangeBatch>,
    ) -> Result<Finish> {
        let mut work =
            self.finishing.take().map_or_else(|| self.start_piece(context, output), Ok)?;
        let (is_last, mut own_writes) =
            (self.pieces.is_at_last(), std::mem::take(&mut self.own_writes));
        let finish = own_writes
            .during(is_last, context, |context| self.advance(&mut work, context, output))?;
        match finish {
            Finish::Done => own_writes.end_piece(is_last, context),
            Finish::MoreToCome => self.finishing = Some(work),
        }
        self.own_writes = own_writes;
        if finish == Finish::Done && !is_last && self.cache_size() > context.memory.dose {
            self.evict();
        }
        Ok(if is_last { finish } else { Finish::MoreToCome })
    }

    fn cache_size(&self) -> usize {
        self.state.sides.iter().map(Side::cache_size).sum()
    }

    /// Only the larger side: the other is often a small dimension that every row looks up.
    fn evict(&mut self) {
        if let Some(side) = self.state.sides.iter_mut().max_by_key(|side| side.cache_size()) {
            side.evict();
        }
    }
}
