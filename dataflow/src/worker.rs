//! One worker thread's side of an epoch.
//!
//! Changes flow through the dataflows as they are fed. At the seal, views finish in dependency
//! order: each worker hands its own share of a view's changes to the views that read it.
//!
//! A worker steps timely only while it has an epoch open. A quicker peer may send it rows first,
//! and they wait in the channel until it has the state to process them against.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, TryRecvError};
use frazil_planner::catalog::ObjectId;
use frazil_storage::{Scratch, VNODES};
use frazil_types::{ChangeBatch, Epoch, Result};
use timely::dataflow::ProbeHandle;

use crate::Pressure;
use crate::context::{OpenEpoch, Place, Surroundings};
use crate::operators::time::clock_filter::unexpired;
use crate::protocol::{Command, Gate, Memory, Opening, Outcomes, ScanId, ViewOutcome};
use crate::render::Dataflow;

pub(crate) struct Worker {
    timely: timely::worker::Worker,
    surroundings: Surroundings,
    dataflows: BTreeMap<ObjectId, Dataflow>,
    /// The scans of each object.
    readers: HashMap<ObjectId, Vec<ScanId>>,
    /// Dataflows that were stopped in this epoch, and hold their memory until they have drained.
    ending: Vec<ProbeHandle<Epoch>>,
    /// The size of each view's caches when it last finished an epoch.
    cached: HashMap<ObjectId, usize>,
}

impl Worker {
    pub fn new(
        timely: timely::worker::Worker,
        memory: Memory,
        scratch: Scratch,
        pressure: Pressure,
    ) -> Self {
        let place = Place { worker: timely.index(), workers: timely.peers() };
        Self {
            timely,
            surroundings: Surroundings {
                place,
                open: OpenEpoch::default(),
                memory,
                scratch,
                pressure,
                unspilled: Rc::default(),
            },
            dataflows: BTreeMap::new(),
            readers: HashMap::new(),
            ending: Vec::new(),
            cached: HashMap::new(),
        }
    }

    /// Serves epochs until the server hangs up.
    pub fn run(mut self, commands: &Receiver<Command>, outcomes: &Sender<Result<Outcomes>>) {
        loop {
            match commands.try_recv() {
                Ok(Command::Open(opening)) => {
                    let Some(outcome) = self.run_epoch(&opening, commands) else { break };
                    if outcomes.send(Ok(outcome)).is_err() {
                        break;
                    }
                }
                Err(TryRecvError::Empty) => std::thread::park(),
                Ok(_) | Err(TryRecvError::Disconnected) => break,
            }
        }
    }

    fn run_epoch(
        &mut self,
        opening: &Arc<Opening>,
        commands: &Receiver<Command>,
    ) -> Option<Outcomes> {
        self.surroundings.open.replace(Some(opening.clone()));
        self.surroundings.unspilled.set(0);
        self.change_dataflows(opening);
        loop {
            match commands.try_recv() {
                Ok(Command::Feed(object, changes)) => {
                    self.feed(opening, object, &changes, &changes)
                }
                Ok(Command::Expire(table, deletes)) => {
                    self.feed(opening, table, &deletes, &deletes.slice(0, 0))
                }
                Ok(Command::Load(scan, rows)) => {
                    self.dataflows.get_mut(&scan.view)?.scans[scan.index]
                        .send(opening.epoch, &rows);
                }
                Ok(Command::Seal(stages)) => {
                    let outcomes = self.seal(opening, &stages);
                    self.surroundings.open.replace(None);
                    return Some(outcomes);
                }
                Ok(Command::Open(_)) | Err(TryRecvError::Disconnected) => return None,
                // Both a peer's message and the server's next command unpark this thread.
                Err(TryRecvError::Empty) => {
                    self.timely.step_or_park(None);
                    continue;
                }
            }
            self.timely.step();
        }
    }

    fn change_dataflows(&mut self, opening: &Opening) {
        for view in &opening.stop {
            self.ending.extend(self.dataflows.remove(view).map(|dataflow| dataflow.probe));
            self.cached.remove(view);
            self.readers.values_mut().for_each(|scans| scans.retain(|scan| scan.view != *view));
            self.readers.retain(|_, scans| !scans.is_empty());
        }
        for (objects, is_new) in [(&opening.resume, false), (&opening.create, true)] {
            for object in objects {
                let Some(plan) = object.stream_plan() else { continue };
                let dataflow =
                    Dataflow::build(&mut self.timely, &self.surroundings, object, plan, is_new);
                for (index, scan) in dataflow.scans.iter().enumerate() {
                    self.readers
                        .entry(scan.object)
                        .or_default()
                        .push(ScanId { view: object.id, index });
                }
                self.dataflows.insert(object.id, dataflow);
            }
        }
    }

    /// `unexpired` is `all` without the deletes of expired rows.
    fn feed(
        &mut self,
        opening: &Opening,
        object: ObjectId,
        all: &ChangeBatch,
        unexpired: &ChangeBatch,
    ) {
        for scan in self.readers.get(&object).into_iter().flatten() {
            let Some(dataflow) = self.dataflows.get_mut(&scan.view) else { continue };
            let input = &dataflow.scans[scan.index];
            let changes = if input.is_mirror { all } else { unexpired };
            let followed =
                input.follows.and_then(|index| opening.gates.get(&ScanId { index, ..*scan }));
            let closed = followed.filter(|gate| matches!(gate, Gate::Closed));
            let passed = match closed.or(opening.gates.get(scan)) {
                Some(gate) => dataflow.context.attempt(|_| gate.filter(changes)).flatten(),
                None => Some(changes.clone()),
            };
            if let Some(changes) = passed.filter(|changes| !changes.is_empty()) {
                dataflow.scans[scan.index].send(opening.epoch, &changes);
            }
        }
    }

    fn seal(&mut self, opening: &Opening, stages: &[Vec<ObjectId>]) -> Outcomes {
        let mut outcomes = Outcomes::new();
        for stage in stages {
            let mut probes = Vec::new();
            for view in stage {
                if let Some(dataflow) = self.dataflows.get_mut(view) {
                    if self.readers.contains_key(view) {
                        dataflow.result.borrow_mut().keep_changes();
                    }
                    dataflow.seal(opening.epoch);
                    probes.push(dataflow.probe.clone());
                }
            }
            self.timely.step_or_park_while(None, || {
                probes.iter().any(|probe| probe.less_equal(&opening.epoch))
            });

            for &view in stage {
                outcomes.extend(self.pass_on(opening, view).map(|outcome| (view, outcome)));
            }
        }
        let ending = std::mem::take(&mut self.ending);
        self.timely.step_or_park_while(None, || ending.iter().any(|probe| !probe.done()));
        self.evict();
        outcomes
    }

    /// Hands the changes of a view that has finished to those that read it.
    fn pass_on(&mut self, opening: &Opening, view: ObjectId) -> Option<ViewOutcome> {
        let dataflow = self.dataflows.get(&view)?;
        let sizes = dataflow.operators.iter().map(|operator| operator.borrow().cache_size());
        self.cached.insert(view, sizes.sum());
        let (context, expiry) = (dataflow.context.clone(), dataflow.expiry.clone());
        let mut spool = dataflow.result.borrow_mut().take_changes();
        while let Some(spool) = &mut spool
            && let Some(changes) = context.attempt(|_| spool.pop(&(0..VNODES))).flatten()
            && let Some(unexpired) =
                context.attempt(|context| unexpired(&expiry, &changes, context))
        {
            self.feed(opening, view, &changes, &unexpired);
            self.timely.step();
            self.timely.step_or_park_while(Some(Pressure::PAUSE), || context.is_congested());
        }
        Some(context.take_outcome())
    }

    /// Empties the largest caches until the rest fit. Between epochs nothing in them is dirty.
    fn evict(&mut self) {
        while self.cached.values().sum::<usize>() > self.surroundings.memory.caches {
            let Some((view, size)) = self.cached.iter_mut().max_by_key(|(_, size)| **size) else {
                return;
            };
            let operators =
                self.dataflows.get(view).into_iter().flat_map(|dataflow| &dataflow.operators);
            let Some(largest) = operators.max_by_key(|operator| operator.borrow().cache_size())
            else {
                return;
            };
            let before = largest.borrow().cache_size();
            largest.borrow_mut().evict();
            match before.saturating_sub(largest.borrow().cache_size()) {
                0 => *size = 0,
                freed => *size = size.saturating_sub(freed),
            }
        }
    }
}
