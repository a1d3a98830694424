//! A source whose partitions are spread over the nodes.
//!
//! Each node fetches and decodes its share. A member parks the rows, and tells the leader only of the
//! offsets, the rejected messages and the event times. So the epoch loop still sees one reader, and alone
//! decides what an epoch holds. When it takes a parked batch, the member feeds that to its own workers.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use arrow::array::{ArrayRef, NullArray};
use crossbeam_channel::{Receiver, Select, Sender, bounded};
use frazil_connectors::{
    Offsets, Origin, Parked, Read, Rejected, Share, Source, SourceBatch, SourceReader, node_lost,
};
use frazil_planner::catalog::Object;
use frazil_types::{Batch, Error, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Leader;
use super::network::{Link, Purpose};
use super::protocol::Order;
use crate::engine::{Connectors, READ_PATIENCE, catch_panic, spawn};

/// For a share with a backlog. If that has just ended, the others wait this long to learn it.
const BACKLOG_PATIENCE: Duration = Duration::from_millis(10);
/// Enough for a share to go on decoding while the others have their turns.
const QUEUED_READS: usize = 4;

/// Each `Duration` that follows is the patience of a read, and is answered with a `Result<Option<Notice>>`.
#[derive(Serialize, Deserialize)]
struct Job {
    source: Arc<Object>,
    unread: Vec<usize>,
    from: Offsets,
    share: Share,
}

#[derive(Serialize, Deserialize)]
struct Notice {
    /// `None` if it has no rows.
    number: Option<u64>,
    rows: usize,
    bytes: usize,
    /// If there is a watermark: the rows, with only the columns that it reads.
    times: Option<Batch>,
    origins: Vec<Origin>,
    rejected: Vec<Rejected>,
    offsets: Offsets,
    is_caught_up: bool,
}

/// The source, with a reader on each node behind its `follow`.
pub fn spread(
    inner: Arc<dyn Source>,
    (source, unread): (&Object, &[usize]),
    leader: &Arc<Leader>,
) -> Arc<dyn Source> {
    let (source, unread) = (Arc::new(source.clone()), unread.to_vec());
    Arc::new(Spread { inner, source, unread, leader: leader.clone() })
}

struct Spread {
    inner: Arc<dyn Source>,
    source: Arc<Object>,
    unread: Vec<usize>,
    leader: Arc<Leader>,
}

impl Source for Spread {
    fn start_offsets(&self) -> Result<Offsets> {
        self.inner.start_offsets()
    }

    fn end_offsets(&self) -> Result<Offsets> {
        self.inner.end_offsets()
    }

    fn can_replay(&self, from: &Offsets, until: &Offsets) -> Result<bool> {
        self.inner.can_replay(from, until)
    }

    fn replay(&self, from: &Offsets, until: &Offsets) -> Result<Box<dyn SourceReader>> {
        self.inner.replay(from, until)
    }

    fn follow(&self, from: &Offsets) -> Result<Box<dyn SourceReader>> {
        let (nodes, mut shares) = (self.leader.node.placement.nodes, Vec::new());
        for node in 0..nodes {
            // So that the topics of one partition do not all fall to one node.
            let number = ((node + self.source.id.0 as usize) % nodes) as u32;
            let share = Share { number, of: nodes as u32 };
            let reader = match node {
                0 => self.inner.follow_share(from, share)?,
                _ => self.follow_on(node, from, share)?,
            };
            let (out, reads) = bounded(QUEUED_READS);
            spawn("share", move || pass_on(reader, &out))?;
            shares.push(Reading { reads, has_answered: false, is_behind: false });
        }
        Ok(Box::new(Shares(shares.into())))
    }
}

impl Spread {
    fn follow_on(
        &self,
        node: usize,
        from: &Offsets,
        share: Share,
    ) -> Result<Box<dyn SourceReader>> {
        let link = self.leader.node.network.try_link(node, Purpose::Source);
        let mut link = link.map_err(|failure| node_lost(node, failure))?;
        let (source, unread) = (self.source.clone(), self.unread.clone());
        link.send(&Job { source, unread, from: from.clone(), share })?;
        Ok(Box::new(RemoteShare { link, leader: self.leader.clone() }))
    }
}

fn pass_on(mut reader: Box<dyn SourceReader>, out: &Sender<Result<Read>>) {
    let mut patience = READ_PATIENCE;
    loop {
        let read = catch_panic(|| reader.read(patience));
        patience =
            if read.as_ref().is_ok_and(is_backlog) { BACKLOG_PATIENCE } else { READ_PATIENCE };
        let has_failed = read.is_err();
        if out.send(read).is_err() || has_failed {
            return;
        }
    }
}

fn is_backlog(read: &Read) -> bool {
    matches!(read, Read::Batch(batch) if batch.is_from_backlog())
}

/// In the order of their next turns.
struct Shares(VecDeque<Reading>);

struct Reading {
    reads: Receiver<Result<Read>>,
    has_answered: bool,
    is_behind: bool,
}

impl Shares {
    /// Those with a backlog take strict turns. If one ran ahead in time, operators would keep more, and
    /// meet each key twice.
    fn next_ready(&mut self) -> usize {
        let may_have = |share: &Reading| share.is_behind || !share.reads.is_empty();
        if let Some(place) = self.0.iter().position(may_have) {
            let mut ready = Select::new();
            ready.recv(&self.0[place].reads);
            if ready.ready_timeout(READ_PATIENCE).is_ok() {
                return place;
            }
            self.0[place].is_behind = false;
        }
        let mut ready = Select::new();
        self.0.iter().for_each(|share| _ = ready.recv(&share.reads));
        ready.ready()
    }
}

impl SourceReader for Shares {
    fn read(&mut self, _: Duration) -> Result<Read> {
        loop {
            let place = self.next_ready();
            let share = &mut self.0[place];
            let mut read = share.reads.recv().map_err(Error::internal)??;
            share.has_answered = true;
            share.is_behind = is_backlog(&read);
            self.0.rotate_left(place + 1);
            if let Read::Batch(batch) = &mut read {
                batch.is_caught_up &= !self.0.iter().any(|share| share.is_behind);
            }
            // To be idle is to be well, which one share cannot say for another.
            if !matches!(read, Read::Idle) || self.0.iter().all(|share| share.has_answered) {
                return Ok(read);
            }
        }
    }
}

struct RemoteShare {
    link: Link,
    leader: Arc<Leader>,
}

impl SourceReader for RemoteShare {
    fn read(&mut self, patience: Duration) -> Result<Read> {
        let notice: Result<_> = self.link.send(&patience).and_then(|()| self.link.receive())?;
        let Some(Notice { number, rows, bytes, times, origins, rejected, offsets, is_caught_up }) =
            notice?
        else {
            return Ok(Read::Idle);
        };
        let (node, leader) = (self.link.node(), self.leader.clone());
        let parked = number.map(|number| Box::new(Claim { leader, node, number, bytes }) as _);
        let rows = times.unwrap_or_else(|| Batch::new(Vec::new(), rows));
        Ok(Read::Batch(SourceBatch {
            rows,
            origins,
            rejected,
            offsets,
            parked,
            is_caught_up,
            ..SourceBatch::default()
        }))
    }
}

struct Claim {
    leader: Arc<Leader>,
    node: usize,
    number: u64,
    bytes: usize,
}

impl Parked for Claim {
    fn bytes(&self) -> usize {
        self.bytes
    }

    fn feed(&self) -> Result<()> {
        self.leader.order(self.node, &Order::Feed(self.number))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.leader.discarded.lock().push(self.number);
    }
}

/// The batches that a member has decoded, and that no epoch has taken yet.
pub struct Parking {
    batches: Mutex<HashMap<u64, (Arc<Object>, SourceBatch)>>,
    next_number: AtomicU64,
}

impl Parking {
    /// No two nodes use the same number.
    pub fn new(node: usize) -> Self {
        Self { batches: Mutex::default(), next_number: ((node as u64) << 48).into() }
    }

    pub fn take(&self, number: u64) -> Result<(Arc<Object>, SourceBatch)> {
        self.batches.lock().remove(&number).ok_or_else(|| Error::internal("a batch is not parked"))
    }

    pub fn discard(&self, numbers: &[u64]) {
        numbers.iter().for_each(|number| drop(self.batches.lock().remove(number)));
    }

    /// Reads a share for as long as the leader asks.
    pub fn serve(&self, mut link: Link, connectors: &Connectors) -> Result<()> {
        let Job { source, unread, from, share } = link.receive()?;
        let opened = connectors.decoding(&source, &unread);
        let mut reader = opened.and_then(|(it, _)| it.follow_share(&from, share));
        loop {
            let patience = link.receive()?;
            let read = reader.as_mut().map_err(|error| error.clone());
            link.send(&read.and_then(|it| catch_panic(|| it.read(patience))).map(
                |read| match read {
                    Read::Batch(batch) => Some(self.park(&source, batch)),
                    Read::Idle | Read::End => None,
                },
            ))?;
        }
    }

    fn park(&self, source: &Arc<Object>, mut batch: SourceBatch) -> Notice {
        let (rows, bytes) = (batch.rows.len(), batch.rows.memory_size());
        let times = source.watermark_rule().map(|rule| {
            let absent: ArrayRef = Arc::new(NullArray::new(rows));
            let mut columns = vec![absent; batch.rows.columns().len()];
            let mut keep = |&column: &usize| columns[column] = batch.rows.column(column).clone();
            keep(&rule.column);
            rule.value.expr.visit_columns(&mut keep);
            Batch::new(columns, rows)
        });
        let (rejected, offsets) =
            (std::mem::take(&mut batch.rejected), std::mem::take(&mut batch.offsets));
        let (origins, is_caught_up) = (batch.origins.clone(), batch.is_caught_up);
        let number = (rows > 0).then(|| self.next_number.fetch_add(1, Ordering::Relaxed));
        self.batches.lock().extend(number.map(|number| (number, (source.clone(), batch))));
        Notice { number, rows, bytes, times, origins, rejected, offsets, is_caught_up }
    }
}
