//! Reads a topic's partitions from given offsets, for ever or up to given offsets.
//!
//! Invariant: every offset below a partition's `next` has gone into a batch, has been reported as
//! deleted by a replay, or holds nothing that a consumer is shown: a transaction marker, an aborted message, a
//! hole left by compaction.
//!
//! librdkafka says that a partition has reached its end, but not at which offset. Two things make
//! up for that. Its own position passes transaction markers. And an end that the brokers listed
//! before the partition was assigned cannot lie beyond the end that the consumer then reaches.

use std::sync::Arc;
use std::time::{Duration, Instant};

use frazil_types::{BATCH_ROWS, Error, Result, SqlState, check_timestamp};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Offset};

use super::client::{Client, Probe, Span};
use super::config::KafkaConfig;
use crate::format::Collector;
use crate::{Offsets, Read, Rejected, Share, SourceBatch, SourceReader};

/// How often a reader looks for new partitions, and makes sure that silence means no messages.
const CHECK_INTERVAL: Duration = Duration::from_secs(3);

const STARTING_PATIENCE: Duration = Duration::from_millis(100);

struct Partition {
    id: i32,
    /// The id, as offsets have it.
    name: String,
    next: i64,
    /// `next`, as the last batch gave it.
    delivered: i64,
    /// Where a replay stops.
    until: i64,
    /// The end that was listed just before the partition was assigned.
    end_at_assignment: i64,
    /// The end that was listed most recently.
    end_at_check: i64,
    /// What the consumer last said of the partition, since it was assigned.
    heard: Heard,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Heard {
    Nothing,
    Message,
    End,
}

impl Partition {
    /// One that another node reads is done from the start.
    fn new(id: i32, next: i64, until: i64, share: Share) -> Self {
        let (until, heard) = (if share.has(id as u32) { until } else { next }, Heard::Nothing);
        let name = id.to_string();
        Self {
            id,
            name,
            next,
            delivered: next,
            until,
            end_at_assignment: 0,
            end_at_check: 0,
            heard,
        }
    }

    fn is_done(&self) -> bool {
        self.next >= self.until
    }

    fn advance(&mut self, offset: i64) {
        self.next = self.next.max(offset.min(self.until));
    }
}

pub struct KafkaReader {
    client: Client,
    probe: Probe,
    collector: Collector,
    is_replay: bool,
    share: Share,
    /// Indexed by number.
    partitions: Vec<Partition>,
    assigned_at: Instant,
    checked_at: Instant,
}

impl KafkaReader {
    /// A replay if `until` is given.
    pub fn open(
        config: &KafkaConfig,
        collector: Collector,
        from: &Offsets,
        until: Option<&Offsets>,
        share: Share,
    ) -> Result<Self> {
        let probe = Probe::new(config)?;
        let spans = probe.spans()?;
        let known = until.unwrap_or(from).keys().filter_map(|name| name.parse::<usize>().ok());
        let count = known.max().map_or(0, |last| last + 1).max(spans.len());
        let partitions = (0..).take(count).map(|id: i32| {
            let offset = |offsets: &Offsets| offsets.get(&id.to_string()).copied().unwrap_or(0);
            Partition::new(id, offset(from), until.map_or(i64::MAX, offset), share)
        });

        let mut settings = config.client.clone();
        if until.is_some() {
            settings.set("enable.auto.commit", "false");
        }
        let mut reader = Self {
            client: Client::new(config, &settings)?,
            probe,
            collector,
            is_replay: until.is_some(),
            share,
            partitions: partitions.collect(),
            assigned_at: Instant::now(),
            checked_at: Instant::now(),
        };
        reader.assign(&spans)?;
        Ok(reader)
    }

    /// Starts every partition afresh at `next`, or at the first offset that is still there.
    fn assign(&mut self, spans: &[Span]) -> Result<()> {
        self.require_partitions(spans)?;
        if !self.is_replay {
            let new = (0..).take(spans.len()).skip(self.partitions.len());
            self.partitions.extend(new.map(|id| Partition::new(id, 0, i64::MAX, self.share)));
        }
        for (partition, span) in self.partitions.iter_mut().zip(spans) {
            let (first, last) = (partition.next, span.start.min(partition.until) - 1);
            if first <= last {
                let reason = format!(
                    "offsets {first} to {last} were deleted from Kafka before they were read"
                );
                if !self.is_replay {
                    let id = partition.id;
                    let fix = "ALTER ... RESET OFFSETS TO EARLIEST goes on without them";
                    let message = format!("in partition {id}, {reason}; {fix}");
                    return Err(Error::new(SqlState::ObjectNotInPrerequisiteState, message));
                }
                self.collector.report(Rejected {
                    partition: partition.name.clone(),
                    offset: first,
                    payload: None,
                    reason,
                    is_gap: true,
                });
            }
            partition.advance(span.start);
            partition.end_at_assignment = span.end;
            partition.end_at_check = span.end;
            partition.heard = Heard::Nothing;
        }
        let active = self.partitions.iter().filter(|partition| !partition.is_done());
        let list = self.client.list(active.map(|p| (p.id, Offset::Offset(p.next))));
        // The consumer would not learn of new partitions for minutes, unless it asks.
        let assigned = self.client.partition_count(self.client.timeout);
        let assigned = assigned.and_then(|_| self.client.consumer.assign(&list?));
        self.assigned_at = Instant::now();
        assigned.map_err(|error| self.client.explain(&error))
    }

    /// Waits for one event, then takes those that are ready until the batch is full.
    fn gather(&mut self, patience: Duration) -> Result<()> {
        let consumer = Arc::clone(&self.client.consumer);
        let mut wait = patience;
        while self.collector.has_room()
            && let Some(event) = consumer.poll(std::mem::take(&mut wait))
        {
            match event {
                Ok(message) => self.take(&message)?,
                Err(error) => self.handle(&error)?,
            }
        }
        self.pass_markers().map_err(|error| self.client.explain(&error))?;
        if self.checked_at.elapsed() >= CHECK_INTERVAL { self.check() } else { Ok(()) }
    }

    fn take(&mut self, message: &BorrowedMessage) -> Result<()> {
        let (id, offset) = (message.partition(), message.offset());
        let Some(partition) = self.partitions.get_mut(id as usize).filter(|p| !p.is_done()) else {
            return Ok(());
        };
        partition.heard = Heard::Message;
        if (partition.next..partition.until).contains(&offset) {
            self.collector.push(&partition.name, &Received(message))?;
        }
        partition.advance(offset.saturating_add(1));
        if partition.is_done() {
            let list = self.client.list([(id, Offset::Invalid)]);
            let paused = list.and_then(|list| self.client.consumer.pause(&list));
            paused.map_err(|error| self.client.explain(&error))?;
        }
        Ok(())
    }

    fn handle(&mut self, error: &KafkaError) -> Result<()> {
        use RDKafkaErrorCode as Code;
        if let KafkaError::PartitionEOF(id) = error {
            if let Some(partition) = self.partitions.get_mut(*id as usize) {
                partition.heard = Heard::End;
                let end =
                    if self.is_replay { partition.until } else { partition.end_at_assignment };
                partition.advance(end);
            }
            return Ok(());
        }
        match error.rdkafka_error_code() {
            // Some partition's offset is out of range.
            Some(Code::AutoOffsetReset) => {
                let spans = self.probe.spans()?;
                self.require_within(&spans, |_| true)?;
                if self.active(&spans).any(|(partition, span)| partition.next < span.start) {
                    return self.assign(&spans);
                }
                Err(self.client.explain(error))
            }
            // The group only holds offsets for lag monitors.
            Some(Code::GroupAuthorizationFailed) => Ok(()),
            // librdkafka connects again by itself, and another broker may serve as well.
            Some(
                Code::AllBrokersDown
                | Code::BrokerTransportFailure
                | Code::OperationTimedOut
                | Code::Resolve,
            ) => self.check(),
            _ => Err(self.client.explain(error)),
        }
    }

    /// Every message that the consumer has given out is in a batch, so its position is safe.
    fn pass_markers(&mut self) -> KafkaResult<()> {
        for element in self.client.consumer.position()?.elements() {
            if let Offset::Offset(position) = element.offset()
                && let Some(partition) = self.partitions.get_mut(element.partition() as usize)
            {
                partition.advance(position);
            }
        }
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        let spans = self.probe.spans()?;
        self.checked_at = Instant::now();
        self.require_partitions(&spans)?;
        // Some brokers meet a fetch beyond the end with silence. Some also list an end that falls
        // short, so that alone proves nothing.
        if self.assigned_at.elapsed() > self.client.timeout {
            self.require_within(&spans, |partition| partition.heard == Heard::Nothing)?;
        }
        let has_grown = !self.is_replay && spans.len() > self.partitions.len();
        let is_before_hole = |p: &Partition| p.heard == Heard::End && p.next < p.end_at_check;
        if has_grown || self.active(&spans).any(|(partition, _)| is_before_hole(partition)) {
            return self.assign(&spans);
        }
        for (partition, span) in self.partitions.iter_mut().zip(spans) {
            partition.end_at_check = span.end;
        }
        Ok(())
    }

    fn active<'a>(&'a self, spans: &'a [Span]) -> impl Iterator<Item = (&'a Partition, &'a Span)> {
        self.partitions.iter().zip(spans).filter(|(partition, _)| !partition.is_done())
    }

    fn require_partitions(&self, spans: &[Span]) -> Result<()> {
        match self.partitions.get(spans.len()) {
            Some(gone) => Err(self.replaced(format!("no longer has partition {}", gone.id))),
            None => Ok(()),
        }
    }

    fn require_within(&self, spans: &[Span], suspect: impl Fn(&Partition) -> bool) -> Result<()> {
        match self.active(spans).find(|(p, span)| suspect(p) && p.next > span.end) {
            Some((Partition { id, next, .. }, Span { end, .. })) => Err(self.replaced(format!(
                "ends at offset {end} in partition {id}, but the source has read up to {next}"
            ))),
            None => Ok(()),
        }
    }

    fn replaced(&self, symptom: String) -> Error {
        let topic = &self.client.topic;
        let message =
            format!("Kafka topic \"{topic}\" {symptom}: it was truncated or created anew");
        Error::new(SqlState::ObjectNotInPrerequisiteState, message)
            .with_hint("ALTER ... RESET OFFSETS says where to go on.")
    }

    /// Whether less than a batch was left, by the last fetch of each partition.
    fn is_near_end(&self) -> bool {
        let mut active = self.partitions.iter().filter(|partition| !partition.is_done());
        let room = active.try_fold(BATCH_ROWS as i64, |room, partition| {
            let left = self.client.fetched_end(partition.id)?.saturating_sub(partition.next);
            Some(room - left.max(0)).filter(|room| *room > 0)
        });
        room.is_some()
    }

    fn is_complete(&self) -> bool {
        self.is_replay && self.partitions.iter().all(Partition::is_done)
    }

    /// Until every partition has answered, or a check has had its say, silence is no sign of health.
    fn is_starting(&self) -> bool {
        self.partitions.iter().any(|p| p.heard == Heard::Nothing && !p.is_done())
            && self.checked_at <= self.assigned_at + self.client.timeout
    }

    fn take_moved(&mut self) -> Offsets {
        let mut offsets = Offsets::new();
        for partition in self.partitions.iter_mut().filter(|p| p.next != p.delivered) {
            partition.delivered = partition.next;
            offsets.insert(partition.name.clone(), partition.next);
        }
        offsets
    }
}

struct Received<'a>(&'a BorrowedMessage<'a>);

impl crate::format::Message for Received<'_> {
    fn offset(&self) -> i64 {
        self.0.offset()
    }

    fn payload(&self) -> Option<&[u8]> {
        self.0.payload()
    }

    fn key(&self) -> Option<&[u8]> {
        self.0.key()
    }

    fn timestamp(&self) -> Option<i64> {
        check_timestamp(self.0.timestamp().to_millis()?.checked_mul(1_000)?).ok()
    }

    fn headers(&self) -> Vec<(&str, Option<&[u8]>)> {
        let headers = self.0.headers().into_iter().flat_map(Headers::iter);
        headers.map(|header| (header.key, header.value)).collect()
    }
}

impl SourceReader for KafkaReader {
    fn read(&mut self, mut patience: Duration) -> Result<Read> {
        loop {
            if self.collector.has_room()
                && !self.is_complete()
                && let Err(error) = self.gather(patience)
            {
                self.collector.fail(error);
            }
            let offsets = self.take_moved();
            match self.collector.finish(offsets)? {
                Some(batch) => {
                    let is_caught_up = batch.is_from_backlog() && self.is_near_end();
                    return Ok(Read::Batch(SourceBatch { is_caught_up, ..batch }));
                }
                None if self.is_complete() => return Ok(Read::End),
                None if self.is_starting() => patience = STARTING_PATIENCE,
                None => return Ok(Read::Idle),
            }
        }
    }
}
