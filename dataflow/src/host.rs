//! Runs an [`Operator`] inside timely: the only code that deals with capabilities and frontiers.
//!
//! One epoch is open at a time, so every message belongs to it. When the frontiers of all inputs
//! have passed it, the operator has seen the epoch's last change, and may finish.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use frazil_types::{ChangeBatch, Epoch};
use timely::dataflow::Scope;
use timely::dataflow::channels::pact::{DistributorPact, Pipeline};
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;

use crate::chain::Chain;
use crate::context::ViewContext;
use crate::exchange::{ByKey, KeyColumns, Parcel};
use crate::operators::{Finish, Operator};
use crate::pacer::Pacer;
use crate::{Effort, Pressure};

pub(crate) type Stream<'scope> = timely::dataflow::Stream<'scope, Epoch, Parcel>;

/// An input of an operator. With a key, equal keys reach the same worker.
pub(crate) type Input<'scope> = (Stream<'scope>, Option<KeyColumns>);

/// Hands over each batch that has arrived on an input.
type Drain = Box<dyn FnMut(&mut dyn FnMut(ChangeBatch))>;

/// `node` says whose effort it is. Its output goes through `chain`.
pub(crate) fn host<'scope>(
    scope: Scope<'scope, Epoch>,
    view: &Rc<ViewContext>,
    inputs: Vec<Input<'scope>>,
    operator: Rc<RefCell<dyn Operator>>,
    node: usize,
    chain: Chain,
) -> Stream<'scope> {
    let mut builder = OperatorBuilder::new(operator.borrow().name().to_owned(), scope);
    let mut pacer =
        Pacer::new(operator.clone(), inputs.iter().map(|(_, key)| key.clone()).collect());
    let mut inputs: Vec<_> =
        inputs.into_iter().map(|input| connect(&mut builder, view, input)).collect();
    let (mut output, stream) = builder.new_output::<Parcel>();
    let activator = scope.activator_for(builder.operator_info().address);
    let view = view.clone();

    builder.build(move |mut capabilities| {
        // At the first epoch that this operator has not finished.
        let mut capability = capabilities.pop();
        let mut has_more = false;
        move |frontiers| {
            let (Some(epoch), Some(held)) = (view.epoch(), &mut capability) else { return };

            let (mut emitted, started) = (Vec::new(), Instant::now());
            for (port, drain) in inputs.iter_mut().enumerate() {
                drain(&mut |changes| {
                    view.attempt(|context| {
                        fail::fail_point!("operator-panic");
                        pacer.push(port, changes, context, &mut emitted)
                    });
                    view.note_held(pacer.held_bytes());
                });
            }

            let closed = frontiers.iter().all(|frontier| frontier.is_empty());
            let sealed = frontiers.iter().all(|frontier| !frontier.less_equal(&epoch));
            let mut finished = false;
            if has_more && view.is_congested() {
                activator.activate_after(Pressure::PAUSE);
            } else if sealed && !closed && *held.time() <= epoch {
                let finish = view.attempt(|context| pacer.finish_epoch(context, &mut emitted));
                finished = finish != Some(Finish::MoreToCome);
                has_more = !finished;
                if has_more {
                    view.attempt(|_| view.check_wanted());
                    activator.activate();
                }
            }

            let rows = emitted.iter().map(|changes| changes.len() as u64).sum();
            let cached = if finished { operator.borrow().cache_size() } else { 0 };
            view.note_effort(node, Effort { rows, time: started.elapsed(), cached });
            for changes in emitted.into_iter().filter_map(|changes| chain.apply(changes, &view)) {
                held.downgrade(&epoch);
                output.activate().give(&*held, &mut Parcel::new(changes));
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
    let pressure = view.pressure().clone();
    match key.filter(|_| view.place.workers > 1) {
        None => {
            let mut input = builder.new_input(stream, Pipeline);
            Box::new(move |take| input.for_each(|_, parcel| take(parcel.open(&pressure))))
        }
        Some(key) => {
            let by_key = ByKey { key, view: view.clone() };
            let mut input = builder.new_input(stream, DistributorPact(|_| by_key));
            Box::new(move |take| input.for_each(|_, parcel| take(parcel.open(&pressure))))
        }
    }
}
