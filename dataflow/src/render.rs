//! Builds the dataflow of one view or sink from its stored plan. Every worker builds the same.

use std::cell::RefCell;
use std::rc::Rc;

use frazil_functions::Environment;
use frazil_planner::catalog::{Object, ObjectId};
use frazil_planner::stream::{JoinInput, StreamNode, StreamOperator, StreamPlan};
use frazil_types::{ChangeBatch, Epoch, Result, TimeZone};
use timely::container::CapacityContainerBuilder;
use timely::dataflow::operators::{Concatenate, Probe};
use timely::dataflow::{InputHandle, ProbeHandle, Scope};

use crate::context::{OpenEpoch, Place, ViewContext};
use crate::exchange::{KeyColumns, Parcel};
use crate::host::{Input, Stream, host};
use crate::operators::{Aggregate, Filter, Join, Materialize, Operator, Project, Side, Values};
use crate::{Memory, layout};

type Handle = InputHandle<Epoch, CapacityContainerBuilder<Parcel>>;

/// One worker's hold on a dataflow. Dropping it closes the inputs, which ends the dataflow.
pub(crate) struct Dataflow {
    pub context: Rc<ViewContext>,
    pub probe: ProbeHandle<Epoch>,
    pub scans: Vec<ScanInput>,
    /// Inputs that carry no rows, and only tell constant relations of each epoch.
    clocks: Vec<Handle>,
    pub operators: Vec<Rc<RefCell<dyn Operator>>>,
    pub result: Rc<RefCell<Materialize>>,
}

pub(crate) struct ScanInput {
    pub object: ObjectId,
    columns: Vec<usize>,
    handle: Handle,
}

impl ScanInput {
    /// `changes` has every stored column of the object.
    pub fn send(&mut self, epoch: Epoch, changes: &ChangeBatch) {
        let changes = changes.with_rows(changes.rows().project(&self.columns));
        self.handle.advance_to(epoch);
        self.handle.send_batch(&mut Parcel(changes));
    }
}

impl Dataflow {
    /// `is_new` tells operators that they have no stored state.
    pub fn build(
        worker: &mut timely::worker::Worker,
        open: &OpenEpoch,
        object: &Object,
        plan: &StreamPlan,
        is_new: bool,
        memory: Memory,
    ) -> Self {
        let place = Place { worker: worker.index(), workers: worker.peers() };
        let zone: Result<_> = TimeZone::parse(&plan.time_zone);
        let environment = Environment::new(zone.clone().unwrap_or_else(|_| TimeZone::utc()));
        let context =
            Rc::new(ViewContext::new(object.id, place, open.clone(), environment, memory.pending));
        // A zone that this release no longer knows fails the view, and not the worker.
        context.attempt(|_| zone);

        let result = Materialize::new(layout::rows(object), &plan.root);
        let result_key = result.key();
        let mut dataflow = Self {
            context,
            probe: ProbeHandle::new(),
            scans: Vec::new(),
            clocks: Vec::new(),
            operators: Vec::new(),
            result: Rc::new(RefCell::new(result)),
        };
        worker.dataflow_named(&object.name, |scope| {
            let mut renderer = Renderer { scope, dataflow: &mut dataflow, view: object.id, is_new };
            let rows = renderer.render(&plan.root);
            let end =
                host(scope, &dataflow.context, vec![(rows, result_key)], dataflow.result.clone());
            end.probe_with(&dataflow.probe);
        });
        dataflow
    }

    /// Promises that `epoch` will bring no more input.
    pub fn seal(&mut self, epoch: Epoch) {
        let scans = self.scans.iter_mut().map(|scan| &mut scan.handle);
        scans.chain(&mut self.clocks).for_each(|handle| handle.advance_to(epoch + 1));
    }
}

struct Renderer<'a, 'scope> {
    scope: Scope<'scope, Epoch>,
    dataflow: &'a mut Dataflow,
    view: ObjectId,
    is_new: bool,
}

impl<'scope> Renderer<'_, 'scope> {
    /// Goes from left to right, so that scans are numbered as in `StreamPlan::scans`.
    fn render(&mut self, node: &StreamNode) -> Stream<'scope> {
        match &node.operator {
            StreamOperator::Scan { object, columns } => {
                let mut handle = Handle::new();
                let stream = handle.to_stream(self.scope);
                self.dataflow.scans.push(ScanInput {
                    object: *object,
                    columns: columns.clone(),
                    handle,
                });
                stream
            }
            StreamOperator::Values { rows } => {
                let mut clock = Handle::new();
                let stream = clock.to_stream(self.scope);
                self.dataflow.clocks.push(clock);
                let is_due = self.is_new && self.dataflow.context.place.worker == 0;
                self.add(vec![(stream, None)], Values::new(if is_due { rows } else { &[] }))
            }
            StreamOperator::Filter { input, predicate } => {
                let input = self.render(input);
                self.add(vec![(input, None)], Filter(predicate.clone()))
            }
            StreamOperator::Project { input, columns } => {
                let input = self.render(input);
                self.add(vec![(input, None)], Project(columns.clone()))
            }
            StreamOperator::Aggregate { input, group, calls, state } => {
                let key = KeyColumns::new(group, &input.types);
                let aggregate = Aggregate::new(
                    self.view,
                    *state,
                    key.clone(),
                    calls,
                    &input.types,
                    node.append_only,
                    self.is_new,
                );
                let input = self.render(input);
                self.add(vec![(input, Some(key))], aggregate)
            }
            StreamOperator::Join { left, right } => {
                let (left_input, left) = self.join_side(left);
                let (right_input, right) = self.join_side(right);
                self.add(vec![left_input, right_input], Join::new(left, right))
            }
            StreamOperator::Union { inputs } => {
                let inputs: Vec<_> = inputs.iter().map(|input| self.render(input)).collect();
                self.scope.concatenate(inputs)
            }
        }
    }

    fn join_side(&mut self, side: &JoinInput) -> (Input<'scope>, Side) {
        let key = KeyColumns::new(&side.key, &side.input.types);
        let state = layout::operator_state(self.view, side.state);
        let input = (self.render(&side.input), Some(key.clone()));
        (input, Side::new(state, key, &side.input, self.is_new))
    }

    fn add(
        &mut self,
        inputs: Vec<Input<'scope>>,
        operator: impl Operator + 'static,
    ) -> Stream<'scope> {
        let operator: Rc<RefCell<dyn Operator>> = Rc::new(RefCell::new(operator));
        self.dataflow.operators.push(operator.clone());
        host(self.scope, &self.dataflow.context, inputs, operator)
    }
}
