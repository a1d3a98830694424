//! The first node's side of an epoch: it passes the workers' orders on, shares out the writes, and
//! decides.
//!
//! Each member first makes its part durable where no read finds it. The leader's own commit, which has
//! the [`Roll`] if any of them had a part, is then the decision. It needs every member's word for every
//! epoch, so a leader that they have left can decide nothing more.

use std::sync::{Arc, Weak};

use frazil_connectors::Term;
use frazil_dataflow::time::SharedWatermarks;
use frazil_dataflow::{Duct, Joint, Opening, OtherNodes, ViewOutcome};
use frazil_planner::catalog::ObjectId;
use frazil_storage::{Space, WriteSet};
use frazil_types::{Epoch, Error, Result};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::sync::oneshot;
use uuid::Uuid;

use super::checkpoints::Checkpoints;
use super::network::Link;
use super::protocol::{Decided, Open, Order, Prepared, Sealed};
use super::requests::Request;
use super::{Node, Pin, Roll};
use crate::backup::{Membership, Stored};
use crate::engine::LateRow;

pub struct Leader {
    pub node: Arc<Node>,
    pub checkpoints: Option<Checkpoints>,
    /// Each has a link for node 1, then node 2, and so on.
    orders: Mutex<Vec<Link>>,
    commits: Mutex<Vec<Link>>,
    ducts: Vec<Option<Arc<dyn Duct>>>,
    cluster: Uuid,
    history: u64,
    roll: Mutex<Roll>,
    pins: Mutex<Vec<Weak<Pin>>>,
    pub(super) discarded: Mutex<Vec<u64>>,
    late: Mutex<Vec<(ObjectId, Vec<LateRow>)>>,
    wanted_cuts: Mutex<Vec<oneshot::Sender<Result<Arc<Cut>>>>>,
}

/// A checkpoint on every node, all of one epoch. They keep theirs for as long as this lasts.
pub struct Cut {
    pub pin: Arc<Pin>,
    /// The leader's.
    pub folder: TempDir,
    pub membership: Membership,
    /// That of the leader's store.
    pub(super) version: u64,
}

impl Leader {
    pub(super) fn new(
        node: Arc<Node>,
        roll: Roll,
        [orders, commits]: [Vec<Link>; 2],
        ducts: Vec<Option<Arc<dyn Duct>>>,
        checkpoints: Option<Checkpoints>,
    ) -> Arc<Self> {
        let (cluster, history, orders, commits, roll) =
            (roll.cluster, roll.history, orders.into(), commits.into(), roll.into());
        let (pins, discarded, late, wanted_cuts) = Default::default();
        Arc::new(Self {
            node,
            checkpoints,
            orders,
            commits,
            ducts,
            cluster,
            history,
            roll,
            pins,
            discarded,
            late,
            wanted_cuts,
        })
    }

    pub fn joint(self: &Arc<Self>, watermarks: SharedWatermarks) -> Joint {
        let others = Some(Box::new(Members { leader: self.clone(), watermarks }) as _);
        Joint { ducts: self.ducts.clone(), pressure: self.node.pressure.clone(), others }
    }

    pub fn term(&self) -> Term {
        Term { cluster: self.cluster.to_string(), rebuilds: self.history }
    }

    pub fn pin(&self, epoch: Epoch) -> Arc<Pin> {
        let pin = Arc::new(Pin { node: self.node.clone(), epoch });
        self.pins.lock().push(Arc::downgrade(&pin));
        pin
    }

    /// The rows that members have found late in the epoch that was last sealed, by source.
    pub fn take_late(&self) -> Vec<(ObjectId, Vec<LateRow>)> {
        std::mem::take(&mut self.late.lock())
    }

    /// Has each member prepare its part of an epoch's writes, and gives this node's.
    pub fn stage(&self, epoch: Epoch, writes: WriteSet) -> Result<(WriteSet, Arc<Pin>)> {
        let (pin, mut roll) = (self.pin(epoch), self.roll.lock());
        let mut pinned = Vec::new();
        self.pins.lock().retain(|it| it.upgrade().map(|it| pinned.push(it.epoch)).is_some());

        let mut parts = writes.split(self.node.placement).into_iter();
        let mut own = parts.next().unwrap_or_default();
        for (link, part) in self.orders.lock().iter_mut().zip(parts) {
            if !part.is_empty() {
                roll.marks[link.node()] = epoch;
            }
            link.send_with(&Order::Stage { epoch, pinned: pinned.clone() }, [part])?;
        }
        if roll.marks.contains(&epoch) {
            own.absorb(roll.writes()?);
        }
        self.node.shelf.stage(epoch, &own, &pinned);
        Ok((own, pin))
    }

    /// After this, the leader's commit of the oldest staged epoch decides it.
    pub fn await_prepared(&self) -> Result<()> {
        self.commits.lock().iter_mut().try_for_each(|link| link.receive().map(|Prepared| ()))?;
        self.node.network.check()
    }

    /// After that commit. If no write may be lost, it returns once the epoch is in a checkpoint.
    pub fn announce(&self, pin: &Arc<Pin>) -> Result<()> {
        let strict = self.checkpoints.as_ref().filter(|it| it.follow_every_commit());
        let wanted = std::mem::take(&mut *self.wanted_cuts.lock());
        let decided = match strict {
            Some(_) => Decided::NeedsCheckpoint,
            None if wanted.is_empty() => Decided::Plain,
            None => Decided::WithCheckpoint,
        };
        self.commits.lock().iter_mut().try_for_each(|link| link.send(&decided))?;
        self.node.shelf.applied(pin.epoch, self.node.store.snapshot(), None);
        if !matches!(decided, Decided::Plain) {
            let (version, cluster) = (self.node.store.version(), self.cluster);
            let membership = Membership { cluster, nodes: self.node.placement.nodes };
            let folder = self.node.checkpoint();
            let cut = folder
                .map(|folder| Arc::new(Cut { pin: pin.clone(), folder, membership, version }));
            if let Some(checkpoints) = strict {
                checkpoints.insist(&*cut.clone()?)?;
            }
            wanted.into_iter().for_each(|waiter| drop(waiter.send(cut.clone())));
        }
        Ok(())
    }

    /// One is made with the next epoch.
    pub fn next_cut(&self) -> oneshot::Receiver<Result<Arc<Cut>>> {
        let (waiter, cut) = oneshot::channel();
        self.wanted_cuts.lock().push(waiter);
        cut
    }

    pub(super) fn order(&self, node: usize, order: &Order) -> Result<()> {
        self.orders.lock()[node - 1].send(order)
    }

    pub fn is_behind(&self) -> bool {
        self.node.vitals.lock().iter().any(|vitals| vitals.is_behind)
    }

    /// Each member's, as far as it is known.
    pub fn spaces(&self) -> Vec<(usize, Space)> {
        let vitals = self.node.vitals.lock();
        vitals.iter().enumerate().filter_map(|(node, it)| Some((node, it.space?))).collect()
    }

    /// Why the attempt has ended, if it has.
    pub fn loss(&self) -> Option<Error> {
        self.node.network.check().err()
    }

    /// Has the whole cluster go back to its last decided epoch.
    pub fn give_up(&self, error: Error) -> Error {
        self.node.network.lose(error)
    }
}

impl Cut {
    /// Has each member copy its checkpoint to an archive, all at once. It blocks.
    pub fn store_members(&self, location: &str) -> Result<Vec<Stored>> {
        let (node, epoch) = (&self.pin.node, self.pin.epoch);
        let request = &Request::Upload { epoch, location: location.into() };
        std::thread::scope(|scope| {
            let ask = |member| (member, scope.spawn(move || node.ask(member, request)));
            let answers = Vec::from_iter(node.others().map(ask)).into_iter().map(|(member, it)| {
                let answer = it.join().map_err(|panic| frazil_dataflow::panic_error(&*panic))?;
                answer.map_err(|it: Error| Error::new(it.state, format!("node {member}: {it}")))
            });
            answers.collect()
        })
    }
}

struct Members {
    leader: Arc<Leader>,
    watermarks: SharedWatermarks,
}

impl Members {
    fn order_all(&self, order: &Order) -> Result<()> {
        self.leader.orders.lock().iter_mut().try_for_each(|link| link.send(order))
    }
}

impl OtherNodes for Members {
    fn open(&mut self, opening: &Opening) -> Result<()> {
        let open = Open {
            epoch: opening.epoch,
            now: opening.now,
            stop: opening.stop.clone(),
            create: opening.create.clone(),
            resume: opening.resume.clone(),
            gates: opening.gates.clone(),
            watermarks: self.watermarks.read().clone(),
            discarded: std::mem::take(&mut self.leader.discarded.lock()),
        };
        self.order_all(&Order::Open(open))
    }

    fn seal(&mut self, stages: &[Vec<ObjectId>]) -> Result<()> {
        let watermarks = self.watermarks.read().clone();
        self.order_all(&Order::Seal { stages: stages.into(), watermarks })
    }

    fn outcomes(&mut self) -> Result<Vec<(ObjectId, ViewOutcome)>> {
        let (mut all, scratch) = (Vec::new(), self.leader.node.store.scratch());
        for link in self.leader.orders.lock().iter_mut() {
            let Sealed { mut outcomes, late } = link.receive()?;
            for (_, outcome) in &mut outcomes {
                outcome.state = link.receive_writes(scratch)?;
                outcome.output = link.receive_writes(scratch)?;
            }
            all.extend(outcomes);
            self.leader.late.lock().extend(late);
        }
        Ok(all)
    }
}
