//! A member's side of an epoch. It decides nothing: it runs its workers as the leader orders, holds
//! what they wrote to its own keys, and commits in two steps what the leader has accepted.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, unbounded};
use frazil_dataflow::time::SharedWatermarks;
use frazil_dataflow::{Joint, Opening, Workers};
use frazil_planner::catalog::ObjectId;
use frazil_storage::{Ticket, WriteSet, crash_point};
use frazil_types::{ChangeBatch, Epoch, Error, Result};

use super::network::Link;
use super::protocol::{Decided, Open, Order, Prepared, Sealed};
use super::sources::Parking;
use super::{Node, Pin};
use crate::engine::{LateRow, MemoryBudget, STACK_BYTES, take_late_rows, until_there_is_room};

pub struct Joined {
    pub node: Arc<Node>,
    pub orders: Link,
    pub commits: Link,
    pub joint: Joint,
}

struct Member {
    node: Arc<Node>,
    orders: Link,
    workers: Workers,
    watermarks: SharedWatermarks,
    parking: Arc<Parking>,
    late: Vec<(ObjectId, Vec<LateRow>)>,
    /// What the last seal wrote to this node's keys, by the number of its ticket.
    held: Vec<WriteSet>,
    staged: Sender<(Epoch, WriteSet)>,
}

pub fn start(joined: Joined, parking: Arc<Parking>, memory: MemoryBudget) -> Result<()> {
    let Joined { node, orders, commits, joint } = joined;
    let (scratch, network) = (node.store.scratch(), node.network.clone());
    let workers =
        Workers::start(node.workers, memory.dataflows(), scratch, STACK_BYTES, Some(joint))?;
    let ((staged, epochs), committing) = (unbounded(), node.clone());
    network.spawn_vital("committer", move || commit(&committing, commits, &epochs))?;
    let (watermarks, late, held) = Default::default();
    let member = Member { node, orders, workers, watermarks, parking, late, held, staged };
    network.spawn_vital("member", move || member.obey())
}

impl Member {
    fn obey(mut self) -> Result<()> {
        loop {
            match self.orders.receive()? {
                Order::Open(open) => self.open(open)?,
                Order::Feed(number) => self.feed(number)?,
                Order::Seal { stages, watermarks } => {
                    *self.watermarks.write() = watermarks;
                    self.seal(stages)?
                }
                Order::Stage { epoch, pinned } => self.stage(epoch, &pinned)?,
            }
        }
    }

    fn open(&mut self, open: Open) -> Result<()> {
        let Open { epoch, now, stop, create, resume, gates, watermarks, discarded } = open;
        self.parking.discard(&discarded);
        *self.watermarks.write() = watermarks;
        let state = Arc::new(Pin { node: self.node.clone(), epoch: epoch - 1 }).state()?;
        let (doomed, watermarks) = (self.node.doomed.clone(), self.watermarks.clone());
        self.workers.open(Opening {
            epoch,
            now,
            state,
            stop,
            create,
            resume,
            gates,
            doomed,
            watermarks,
        })
    }

    fn feed(&mut self, number: u64) -> Result<()> {
        let (source, mut batch) = self.parking.take(number)?;
        let late = take_late_rows(&source, &self.watermarks.read(), &mut batch)?;
        self.late.extend((!late.is_empty()).then_some((source.id, late)));
        if batch.rows.is_empty() {
            return Ok(());
        }
        self.workers.feed(source.id, ChangeBatch::inserts(batch.rows))
    }

    fn seal(&mut self, stages: Arc<[Vec<ObjectId>]>) -> Result<()> {
        let (mut outcomes, mut sent) = (self.workers.seal_stages(stages)?, Vec::new());
        for (_, outcome) in &mut outcomes {
            sent.extend([&mut outcome.state, &mut outcome.output].map(|it| self.hold_own(it)));
        }
        self.orders.send_with(&Sealed { outcomes, late: std::mem::take(&mut self.late) }, sent)
    }

    /// Gives the writes to other nodes' keys, and a ticket for the rest.
    fn hold_own(&mut self, writes: &mut WriteSet) -> WriteSet {
        let (placement, mut sent) = (self.node.placement, WriteSet::default());
        for (node, part) in std::mem::take(writes).split(placement).into_iter().enumerate() {
            if node != placement.node {
                sent.absorb(part);
            } else if !part.is_empty() {
                let (number, bytes, has_spilled) =
                    (self.held.len(), part.bytes(), part.has_spilled());
                sent.tickets.push(Ticket { node, number, bytes, has_spilled });
                self.held.push(part);
            }
        }
        sent
    }

    fn stage(&mut self, epoch: Epoch, pinned: &[Epoch]) -> Result<()> {
        let mut writes = self.orders.receive_writes(self.node.store.scratch())?;
        let mut held = std::mem::take(&mut self.held);
        for ticket in std::mem::take(&mut writes.tickets) {
            let own =
                held.get_mut(ticket.number).ok_or_else(|| Error::internal("a wrong ticket"))?;
            writes.absorb(std::mem::take(own));
        }
        self.node.shelf.stage(epoch, &writes, pinned);
        self.staged.send((epoch, writes)).map_err(|_| Error::internal("the committer has stopped"))
    }
}

fn commit(node: &Node, mut leader: Link, epochs: &Receiver<(Epoch, WriteSet)>) -> Result<()> {
    for (epoch, writes) in epochs {
        let prepare = || {
            let prepared = until_there_is_room(|| node.store.prepare(epoch, &writes));
            prepared.inspect(|_| crash_point("after-prepare"))
        };
        let prepared = (!writes.is_empty()).then(prepare).transpose()?;
        leader.send(&Prepared)?;
        let decided = leader.receive()?;
        if let Some(prepared) = prepared {
            crash_point("before-apply");
            until_there_is_room(|| node.store.apply(&prepared))?;
        }
        let checkpoint = match decided {
            Decided::Plain => None,
            Decided::WithCheckpoint => Some(node.checkpoint()),
            Decided::NeedsCheckpoint => Some(Ok(node.checkpoint()?)),
        };
        node.shelf.applied(epoch, node.store.snapshot(), checkpoint);
    }
    Ok(())
}
