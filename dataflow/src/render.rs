//! Builds the dataflow of one view or sink from its stored plan. Every worker builds the same.

use std::cell::RefCell;
use std::rc::Rc;

use arrow::array::new_null_array;
use frazil_functions::Environment;
use frazil_planner::catalog::{Object, ObjectId, ObjectKind};
use frazil_planner::stream::{Moment, Scan, StreamNode, StreamOperator, StreamPlan};
use frazil_types::{Batch, ChangeBatch, Epoch, Result, SqlType, TimeZone};
use timely::container::CapacityContainerBuilder;
use timely::dataflow::operators::{Concatenate, Probe};
use timely::dataflow::{InputHandle, ProbeHandle, Scope};

use crate::Effort;
use crate::chain::Chain;
use crate::context::{Surroundings, ViewContext};
use crate::exchange::Parcel;
use crate::host::{Stream, host};
use crate::operators::{self, Blueprint, Built, Materialize, Operator, Tally};

type Handle = InputHandle<Epoch, CapacityContainerBuilder<Parcel>>;

/// One worker's hold on a dataflow. Dropping it closes the inputs, which ends the dataflow.
pub(crate) struct Dataflow {
    pub context: Rc<ViewContext>,
    pub probe: ProbeHandle<Epoch>,
    pub scans: Vec<ScanInput>,

    /// When a row of the view expires, if it has a retention.
    pub expiry: Vec<Moment>,
    /// Inputs that carry no rows, and only tell constant relations of each epoch.
    clocks: Vec<Handle>,
    pub operators: Vec<Rc<RefCell<dyn Operator>>>,
    pub result: Rc<RefCell<Materialize>>,
}

pub(crate) struct ScanInput {
    pub object: ObjectId,
    /// Whether it must follow the stored rows even as they expire.
    pub is_mirror: bool,
    /// In a delta join, the scan that loads it. Before that begins, no change concerns the join.
    pub follows: Option<usize>,
    columns: Vec<usize>,
    types: Vec<SqlType>,
    widened_to: Option<usize>,
    handle: Handle,
    view: Rc<ViewContext>,
    node: usize,
    chain: Chain,
}

impl ScanInput {
    /// `changes` has every stored column of the object.
    pub fn send(&mut self, epoch: Epoch, changes: &ChangeBatch) {
        let stored = changes.rows().columns();
        let lacking = self.widened_to.map_or(0, |width| width.saturating_sub(stored.len()));
        let present = self.columns.len().saturating_sub(lacking);
        let position = |at: usize| if at == Scan::ROW_ID { stored.len() - 1 } else { at };
        let read = self.columns[..present].iter().map(|&at| stored[position(at)].clone());
        let nulls = self.types[present..].iter();
        let nulls = nulls.map(|ty| new_null_array(&ty.arrow_type(), changes.len()));
        let changes = changes.with_rows(Batch::new(read.chain(nulls).collect(), changes.len()));
        self.view
            .note_effort(self.node, Effort { rows: changes.len() as u64, ..Effort::default() });
        if let Some(changes) = self.chain.apply(changes, &self.view) {
            self.handle.advance_to(epoch);
            self.handle.send_batch(&mut Parcel::new(changes));
        }
    }
}

impl Dataflow {
    /// `is_new` tells operators that they have no stored state.
    pub fn build(
        worker: &mut timely::worker::Worker,
        surroundings: &Surroundings,
        object: &Object,
        plan: &StreamPlan,
        is_new: bool,
    ) -> Self {
        let zone: Result<_> = TimeZone::parse(&plan.time_zone);
        let environment = Environment::new(zone.clone().unwrap_or_else(|_| TimeZone::utc()));
        let context = Rc::new(ViewContext::new(object.id, surroundings, environment));
        // A zone that this release no longer knows fails the view, and not the worker.
        context.attempt(|_| zone);

        let result = Materialize::new(object, &plan.root);
        let result_key = result.key();
        let mut dataflow = Self {
            context,
            probe: ProbeHandle::new(),
            scans: Vec::new(),
            expiry: plan.expiring_root().map_or(Vec::new(), |root| root.ends.clone()),
            clocks: Vec::new(),
            operators: Vec::new(),
            result: Rc::new(RefCell::new(result)),
        };
        worker.dataflow_named(&object.name, |scope| {
            let place = surroundings.place;
            let blueprint = Blueprint { view: object.id, is_new, place, loading_scan: 0 };
            let (nodes, kind) = (plan.nodes(), &object.kind);
            let mut renderer =
                Renderer { scope, dataflow: &mut dataflow, blueprint, kind, nodes: &nodes };
            let mut rows = renderer.render(&plan.root, Vec::new());
            if object.is_blackhole() {
                let tally = Rc::new(RefCell::new(Tally::default()));
                rows = host(
                    scope,
                    &dataflow.context,
                    vec![(rows, None)],
                    tally,
                    nodes.len(),
                    Chain::default(),
                );
            }
            let end = host(
                scope,
                &dataflow.context,
                vec![(rows, result_key)],
                dataflow.result.clone(),
                nodes.len(),
                Chain::default(),
            );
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
    blueprint: Blueprint,
    kind: &'a ObjectKind,
    nodes: &'a [&'a StreamNode],
}

impl<'scope> Renderer<'_, 'scope> {
    /// Goes from left to right, so that scans are numbered as in `StreamPlan::scans`. `above` has the
    /// filters and projections that the node's rows then pass, the last first.
    fn render<'n>(
        &mut self,
        node: &'n StreamNode,
        mut above: Vec<&'n StreamNode>,
    ) -> Stream<'scope> {
        let place = self.place_of(node);
        if let StreamOperator::Filter(_) | StreamOperator::Project(_) = node.operator {
            above.push(node);
            return self.render(node.inputs()[0], above);
        }
        if let Some(scan) = node.scan() {
            let chain = self.chain(&above);
            let mut handle = Handle::new();
            let stream = handle.to_stream(self.scope);
            let is_mirror = match self.kind {
                ObjectKind::Index(_) => true,
                ObjectKind::Subscription(_) => false,
                _ => scan.changes_only,
            };
            let (object, columns) = (scan.object, scan.columns.clone());
            let (types, widened_to) = (node.types.clone(), scan.widened_to);
            let (view, node) = (self.dataflow.context.clone(), place);
            let input = ScanInput {
                object,
                is_mirror,
                follows: scan.in_delta_join.then_some(self.blueprint.loading_scan),
                columns,
                types,
                widened_to,
                handle,
                view,
                node,
                chain,
            };
            self.dataflow.scans.push(input);
            return stream;
        }
        if let StreamOperator::DeltaJoin(_) = node.operator {
            self.blueprint.loading_scan = self.dataflow.scans.len();
        }
        let ports = node.ports().into_iter();
        let Some(Built { operator, keys }) = operators::build(node, &self.blueprint) else {
            let inputs = Vec::from_iter(ports.map(|input| self.render(input, above.clone())));
            return self.scope.concatenate(inputs);
        };
        let mut inputs =
            Vec::from_iter(ports.map(|input| self.render(input, Vec::new())).zip(keys));
        if inputs.is_empty() {
            let mut clock = Handle::new();
            inputs.push((clock.to_stream(self.scope), None));
            self.dataflow.clocks.push(clock);
        }
        self.dataflow.operators.push(operator.clone());
        host(self.scope, &self.dataflow.context, inputs, operator, place, self.chain(&above))
    }

    fn chain(&self, above: &[&StreamNode]) -> Chain {
        let step =
            |node: &&_| Some((self.place_of(node), operators::build(node, &self.blueprint)?));
        Chain(above.iter().rev().filter_map(step).collect())
    }

    fn place_of(&self, node: &StreamNode) -> usize {
        self.nodes.iter().position(|&it| std::ptr::eq(it, node)).unwrap_or_default()
    }
}
