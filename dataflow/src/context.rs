//! What the operators of one view share on one worker.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;

use frazil_functions::{Environment, Expr};
use frazil_planner::catalog::ObjectId;
use frazil_storage::{StateView, VNODES};
use frazil_types::{ChangeBatch, Datum, Epoch, Error, Failures, Result, SqlState};

use crate::{Opening, ViewOutcome, panic_error};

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
}

pub(crate) struct ViewContext {
    view: ObjectId,
    pub place: Place,
    most_pending: usize,
    open: OpenEpoch,
    environment: Environment,
    outcome: RefCell<ViewOutcome>,
}

impl ViewContext {
    pub fn new(
        view: ObjectId,
        place: Place,
        open: OpenEpoch,
        environment: Environment,
        most_pending: usize,
    ) -> Self {
        Self { view, most_pending, place, open, environment, outcome: RefCell::default() }
    }

    pub fn epoch(&self) -> Option<Epoch> {
        self.open.borrow().as_ref().map(|open| open.epoch)
    }

    /// Runs a step of the view, unless it has failed. Timely catches no panic, so an error or a
    /// panic is kept here as the view's failure, and from then on its input is only drained.
    pub fn attempt<T>(&self, step: impl FnOnce(&mut Context) -> Result<T>) -> Option<T> {
        let (open, mut outcome) = (self.open.borrow(), self.outcome.borrow_mut());
        let open = open.as_ref().filter(|_| outcome.failure.is_none())?;
        let mut context = Context {
            epoch: open.epoch,
            state: &open.state,
            place: self.place,
            environment: &self.environment,
            outcome: &mut outcome,
        };
        let result = catch_unwind(AssertUnwindSafe(|| step(&mut context)));
        match result.unwrap_or_else(|panic| Err(panic_error(&*panic))) {
            Ok(value) => Some(value),
            Err(error) => {
                outcome.failure = Some(error);
                None
            }
        }
    }

    /// Running out of memory would end the server, and do so again at each restart.
    pub fn check_pending(&self, bytes: usize) -> Result<()> {
        if bytes <= self.most_pending {
            return Ok(());
        }
        Err(Error::new(SqlState::OutOfMemory, "the changes of one epoch do not fit in memory")
            .with_detail(
                "A join may be multiplying its input. Narrow it, or raise --memory-limit.",
            ))
    }

    pub fn check_wanted(&self) -> Result<()> {
        let is_doomed =
            self.open.borrow().as_ref().is_some_and(|open| open.doomed.lock().contains(&self.view));
        if is_doomed {
            Err(Error::new(SqlState::QueryCanceled, "it is being dropped"))
        } else {
            Ok(())
        }
    }

    pub fn take_outcome(&self) -> ViewOutcome {
        self.outcome.take()
    }
}

/// What an operator has to work with during a step.
pub(crate) struct Context<'a> {
    pub epoch: Epoch,
    /// The state before this epoch. An operator holds its own writes until the epoch ends.
    pub state: &'a StateView,
    pub place: Place,
    pub environment: &'a Environment,
    pub outcome: &'a mut ViewOutcome,
}

impl Context<'_> {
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
