//! What the operators of one view share on one worker.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use frazil_functions::{Environment, Expr};
use frazil_planner::catalog::ObjectId;
use frazil_storage::{KeyRange, Scratch, StateView, VNODES};
use frazil_types::{ChangeBatch, Datum, Epoch, Error, Failures, Result, SqlState};

use crate::time::SharedWatermarks;
use crate::{Effort, Gate, Memory, Opening, Pressure, ScanId, ViewOutcome, panic_error};

/// The epoch that a worker has open.
pub(crate) type OpenEpoch = Rc<RefCell<Option<Arc<Opening>>>>;

/// Which worker this is, of how many.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub worker: usize,
    pub workers: usize,
}

impl Place {
    /// Each worker owns a run of neighbouring vnodes.
    pub fn owner(self, vnode: u8) -> usize {
        usize::from(vnode) * self.workers / VNODES
    }

    pub fn vnodes(self) -> Range<usize> {
        let first = |worker: usize| (worker * VNODES).div_ceil(self.workers);
        first(self.worker)..first(self.worker + 1)
    }
}

/// What all the dataflows of a worker have in common.
#[derive(Clone)]
pub(crate) struct Surroundings {
    pub place: Place,
    pub open: OpenEpoch,
    pub memory: Memory,
    pub scratch: Scratch,
    pub pressure: Pressure,
    /// The bytes that their writes of the open epoch take in memory.
    pub unspilled: Rc<Cell<usize>>,
}

pub(crate) struct ViewContext {
    view: ObjectId,
    pub place: Place,
    surroundings: Surroundings,
    environment: RefCell<Environment>,
    reads: Arc<AtomicU64>,
    outcome: RefCell<ViewOutcome>,
}

impl ViewContext {
    pub fn new(view: ObjectId, surroundings: &Surroundings, environment: Environment) -> Self {
        Self {
            view,
            place: surroundings.place,
            surroundings: surroundings.clone(),
            environment: environment.into(),
            reads: Arc::default(),
            outcome: RefCell::default(),
        }
    }

    pub fn pressure(&self) -> &Pressure {
        &self.surroundings.pressure
    }

    /// Whether whoever has much to send should wait for the workers to take what is on its way.
    pub fn is_congested(&self) -> bool {
        let own_workers = self.place.workers / self.pressure().nodes();
        self.pressure().in_transit() > self.surroundings.memory.dose * own_workers
    }

    /// Says how much of the epoch's input an operator holds. Some more is on its way already.
    pub fn note_held(&self, bytes: usize) {
        if bytes > self.surroundings.memory.dose / 2 {
            self.pressure().set_crowded(true);
        }
    }

    /// `node` is the place in [`ViewOutcome::efforts`].
    pub fn note_effort(&self, node: usize, effort: Effort) {
        let efforts = &mut self.outcome.borrow_mut().efforts;
        efforts.resize(efforts.len().max(node + 1), Effort::default());
        efforts[node].add(effort);
    }

    pub fn epoch(&self) -> Option<Epoch> {
        self.surroundings.open.borrow().as_ref().map(|open| open.epoch)
    }

    /// Runs a step of the view, unless it has failed. Timely catches no panic, so an error or a
    /// panic is kept here as the view's failure, and from then on its input is only drained.
    pub fn attempt<T>(&self, step: impl FnOnce(&mut Context) -> Result<T>) -> Option<T> {
        let Surroundings { place, open, memory, scratch, unspilled, .. } = &self.surroundings;
        let (open, mut outcome) = (open.borrow(), self.outcome.borrow_mut());
        let open = open.as_ref().filter(|_| outcome.failure.is_none())?;
        let mut environment = self.environment.borrow_mut();
        (environment.now, environment.statement_start) = (open.now, open.now);
        let mut context = Context {
            view: self.view,
            watermarks: &open.watermarks,
            gates: &open.gates,
            epoch: open.epoch,
            now: open.now,
            state: &open.state.counting(self.reads.clone()),
            place: *place,
            vnodes: place.vnodes(),
            environment: &environment,
            memory: *memory,
            scratch,
            outcome: &mut outcome,
        };
        let result = catch_unwind(AssertUnwindSafe(|| {
            let before = (context.outcome.state.runs.len(), context.outcome.bytes_in_memory());
            let value = step(&mut context)?;
            context.settle_writes(before, unspilled).map(|()| value)
        }));
        match result.unwrap_or_else(|panic| Err(panic_error(&*panic))) {
            Ok(value) => Some(value),
            Err(error) => {
                outcome.failure = Some(error);
                None
            }
        }
    }

    pub fn check_wanted(&self) -> Result<()> {
        let is_doomed = self
            .surroundings
            .open
            .borrow()
            .as_ref()
            .is_some_and(|open| open.doomed.lock().contains(&self.view));
        if is_doomed {
            Err(Error::new(SqlState::QueryCanceled, "it is being dropped"))
        } else {
            Ok(())
        }
    }

    pub fn take_outcome(&self) -> ViewOutcome {
        let mut outcome = self.outcome.take();
        outcome.touched += self.reads.swap(0, Ordering::Relaxed);
        outcome
    }
}

/// What an operator has to work with during a step.
pub(crate) struct Context<'a> {
    pub view: ObjectId,
    pub watermarks: &'a SharedWatermarks,
    pub gates: &'a HashMap<ScanId, Gate>,
    pub epoch: Epoch,
    /// The epoch's clock, in microseconds. It never goes back.
    pub now: i64,
    /// The state before this epoch. An operator holds its own writes until the epoch ends.
    pub state: &'a StateView,
    pub place: Place,
    /// The vnodes whose time has come to be finished. Over an epoch, these add up to the worker's.
    pub vnodes: Range<usize>,
    pub environment: &'a Environment,
    pub memory: Memory,
    pub scratch: &'a Scratch,
    pub outcome: &'a mut ViewOutcome,
}

impl Context<'_> {
    /// Counts entries of state that were found in memory. Stored ones count themselves.
    pub fn touched(&mut self, entries: usize) {
        self.outcome.touched += entries as u64;
    }

    /// Has the view advanced at `time` with no input. It holds until the view's next epoch.
    pub fn wake_at(&mut self, time: i64) {
        self.outcome.wake_at = Some(self.outcome.wake_at.map_or(time, |other| other.min(time)));
    }

    /// Deletes state that will never be read or written again: reads see it until the commit.
    pub fn clear(&mut self, range: KeyRange) {
        self.outcome.state.cleared.push(range);
    }

    /// Running out of memory would end the server, and do so again at each restart.
    pub fn check_pending(&self, bytes: usize) -> Result<()> {
        if bytes <= self.memory.pending {
            return Ok(());
        }
        Err(Error::new(
            SqlState::OutOfMemory,
            "the changes of one epoch to one key do not fit in memory",
        )
        .with_detail("A join may be multiplying its input. Narrow it, or raise --memory-limit."))
    }

    /// Counts the runs that a step has added, and moves them all to disk if they are too many.
    fn settle_writes(
        &mut self,
        (runs, bytes): (usize, usize),
        unspilled: &Cell<usize>,
    ) -> Result<()> {
        /// The doses that the views of a worker may hold together, before even small ones spill.
        const SHARED_DOSES: usize = 4;
        let (outcome, dose) = (&mut *self.outcome, self.memory.dose);
        outcome.touched +=
            outcome.state.runs.iter().skip(runs).map(|run| run.len() as u64).sum::<u64>();
        let others = unspilled.get().saturating_sub(bytes);
        let most = if others > SHARED_DOSES * dose { dose / 16 } else { dose };
        for writes in [&mut outcome.state, &mut outcome.output] {
            if writes.bytes_in_memory() > most {
                writes.spill(self.scratch)?;
            }
        }
        unspilled.set(others + outcome.bytes_in_memory());
        Ok(())
    }

    /// The value for each row: NULL where the expression fails, with the error logged.
    pub fn evaluate(
        &mut self,
        expr: &Expr,
        changes: &ChangeBatch,
    ) -> Result<arrow::array::ArrayRef> {
        let mut failures = Failures::collecting();
        let values = expr.evaluate(changes.rows(), self.environment, &mut failures)?;
        for (row, error) in failures.take() {
            let input = || describe_input(expr, changes, row, self.environment).ok();
            self.outcome.errors.record(error, changes.weights()[row], input);
        }
        Ok(values)
    }
}

/// The values of the columns that `expr` reads, as in "(7, 0)".
fn describe_input(
    expr: &Expr,
    changes: &ChangeBatch,
    row: usize,
    environment: &Environment,
) -> Result<String> {
    const MOST_CHARS: usize = 200;
    let (mut seen, mut values) = (Vec::new(), Vec::new());
    let mut pending = vec![expr];
    while let Some(expr) = pending.pop() {
        pending.extend(expr.children().into_iter().rev());
        if let Some(&column) = expr.as_column().filter(|column| !seen.contains(*column)) {
            seen.push(column);
            let value = Datum::from_array(changes.rows().column(column), row, &expr.ty)?;
            let text = value.to_text(&environment.time_zone).unwrap_or_else(|| "NULL".into());
            values.push(text.chars().take(MOST_CHARS).collect::<String>());
        }
    }
    Ok(format!("({})", values.join(", ")))
}
