//! Runs an [`Operator`] inside timely: the only code that deals with capabilities and frontiers.
//!
//! One epoch is open at a time, so every message belongs to it. When the frontiers of all inputs
//! have passed it, the operator has seen the epoch's last change, and may finish.

use std::cell::RefCell;
use std::rc::Rc;

use frazil_types::{ChangeBatch, Epoch};
use timely::dataflow::Scope;
use timely::dataflow::channels::pact::{DistributorPact, Pipeline};
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;

use crate::context::ViewContext;
use crate::exchange::{ByKey, KeyColumns, Parcel};
use crate::operators::{Finish, Operator};

pub(crate) type Stream<'scope> = timely::dataflow::Stream<'scope, Epoch, Parcel>;

/// An input of an operator. With a key, equal keys reach the same worker.
pub(crate) type Input<'scope> = (Stream<'scope>, Option<KeyColumns>);

/// Hands over each batch that has arrived on an input.
type Drain = Box<dyn FnMut(&mut dyn FnMut(ChangeBatch))>;

pub(crate) fn host<'scope>(
    scope: Scope<'scope, Epoch>,
    view: &Rc<ViewContext>,
    inputs: Vec<Input<'scope>>,
    operator: Rc<RefCell<dyn Operator>>,
) -> Stream<'scope> {
    let mut builder = OperatorBuilder::new(operator.borrow().name().to_owned(), scope);
    let mut inputs: Vec<_> =
        inputs.into_iter().map(|input| connect(&mut builder, view, input)).collect();
    let (mut output, stream) = builder.new_output::<Parcel>();
    let activator = scope.activator_for(builder.operator_info().address);
    let view = view.clone();

    builder.build(move |mut capabilities| {
        // At the first epoch that this operator has not finished.
        let mut capability = capabilities.pop();
        move |frontiers| {
            let (Some(epoch), Some(held)) = (view.epoch(), &mut capability) else { return };
            let mut operator = operator.borrow_mut();
            let mut emitted = Vec::new();
            for (port, drain) in inputs.iter_mut().enumerate() {
                drain(&mut |changes| {
                    view.attempt(|context| {
                        fail::fail_point!("operator-panic");
                        operator.push(port, changes, context, &mut emitted)?;
                        view.check_pending(operator.pending_size())
                    });
                });
            }

            let closed = frontiers.iter().all(|frontier| frontier.is_empty());
            let sealed = frontiers.iter().all(|frontier| !frontier.less_equal(&epoch));
            let mut finished = false;
            if sealed && !closed && *held.time() <= epoch {
                let finish = view.attempt(|context| operator.finish_epoch(context, &mut emitted));
                finished = finish != Some(Finish::MoreToCome);
                if !finished {
                    view.attempt(|_| view.check_wanted());
                    activator.activate();
                }
            }

            for changes in emitted.into_iter().filter(|changes| !changes.is_empty()) {
                held.downgrade(&epoch);
                output.activate().give(&*held, &mut Parcel(changes));
            }
            if closed {
                capability = None;
            } else if finished {
                held.downgrade(&(epoch + 1));
            }
        }
    });
    stream
}

fn connect<'scope>(
    builder: &mut OperatorBuilder<'scope, Epoch>,
    view: &Rc<ViewContext>,
    (stream, key): Input<'scope>,
) -> Drain {
    match key {
        None => {
            let mut input = builder.new_input(stream, Pipeline);
            Box::new(move |take| input.for_each(|_, parcel| take(std::mem::take(&mut parcel.0))))
        }
        Some(key) => {
            let by_key = ByKey { key, view: view.clone() };
            let mut input = builder.new_input(stream, DistributorPact(|_| by_key));
            Box::new(move |take| input.for_each(|_, parcel| take(std::mem::take(&mut parcel.0))))
        }
    }
}
