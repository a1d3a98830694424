//! librdkafka clients: how they are made and closed, and the questions that are put to brokers.

use std::ffi::CString;
use std::sync::Arc;
use std::time::{Duration, Instant};

use frazil_types::{Error, Result, SqlState};
use parking_lot::Mutex;
use rdkafka::bindings::rd_kafka_get_watermark_offsets;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use super::config::KafkaConfig;
use crate::options::invalid;

/// Keeps the words of librdkafka's last complaint, since its calls return only a code.
#[derive(Default)]
pub struct Complaints(Mutex<Option<String>>);

impl Complaints {
    pub fn take(&self) -> Option<String> {
        self.0.lock().take()
    }
}

impl ClientContext for Complaints {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(facility, "librdkafka: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{AllBrokersDown, PartitionEOF};
        if !matches!(error.rdkafka_error_code(), Some(AllBrokersDown | PartitionEOF)) {
            *self.0.lock() = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for Complaints {}

/// A consumer of one topic. Dropping it never waits for the network.
pub struct Client {
    pub consumer: Arc<BaseConsumer<Complaints>>,
    pub topic: String,
    pub timeout: Duration,
    brokers: String,
    /// Dropped after `consumer`, so that it holds the last reference.
    _closer: Closer,
}

/// Closes a consumer on a thread of its own.
struct Closer(Option<Arc<BaseConsumer<Complaints>>>);

impl Drop for Closer {
    fn drop(&mut self) {
        let consumer = self.0.take();
        let thread = std::thread::Builder::new().name("kafka-close".to_owned());
        if let Err(error) = thread.spawn(move || drop(consumer)) {
            tracing::debug!(%error, "closed a Kafka client in the foreground");
        }
    }
}

impl Client {
    /// A partition's end, as the answer to its last fetch gave it. This asks no broker.
    #[expect(unsafe_code, reason = "the crate has no wrapper for this call")]
    pub fn fetched_end(&self, partition: i32) -> Option<i64> {
        let (topic, mut start, mut end) = (CString::new(&*self.topic).ok()?, -1, -1);
        let client = self.consumer.client().native_ptr();
        // SAFETY: the client and the name outlive the call, which only writes the two numbers.
        unsafe {
            rd_kafka_get_watermark_offsets(client, topic.as_ptr(), partition, &mut start, &mut end)
        };
        (end >= 0).then_some(end)
    }

    pub fn new(config: &KafkaConfig, settings: &ClientConfig) -> Result<Self> {
        let consumer = settings.create_with_context(Complaints::default());
        let consumer = Arc::new(consumer.map_err(unusable)?);
        Ok(Self {
            _closer: Closer(Some(Arc::clone(&consumer))),
            consumer,
            topic: config.topic.clone(),
            timeout: config.timeout,
            brokers: config.brokers.clone(),
        })
    }

    /// The number of partitions, fresh from a broker.
    pub fn partition_count(&self, timeout: Duration) -> KafkaResult<usize> {
        let metadata = self.consumer.fetch_metadata(Some(&self.topic), timeout)?;
        let missing = KafkaError::MetadataFetch(RDKafkaErrorCode::UnknownTopicOrPartition);
        let topic = metadata.topics().first().ok_or(missing)?;
        match topic.error() {
            Some(error) => Err(KafkaError::MetadataFetch(error.into())),
            None => Ok(topic.partitions().len()),
        }
    }

    pub fn list(
        &self,
        offsets: impl IntoIterator<Item = (i32, Offset)>,
    ) -> KafkaResult<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            list.add_partition(&self.topic, partition).set_offset(offset)?;
        }
        Ok(list)
    }

    pub fn explain(&self, error: &KafkaError) -> Error {
        use RDKafkaErrorCode::{UnknownTopic, UnknownTopicOrPartition};
        let Self { topic, brokers, .. } = self;
        let cause = match error.rdkafka_error_code() {
            Some(UnknownTopic | UnknownTopicOrPartition) => {
                let message = format!("Kafka topic \"{topic}\" does not exist at {brokers}");
                return Error::new(SqlState::UndefinedObject, message);
            }
            Some(code) => code.to_string(),
            None => error.to_string(),
        };
        let cause = self.consumer.context().take().unwrap_or(cause);
        let message =
            format!("could not read Kafka topic \"{topic}\" from broker {brokers}: {cause}");
        Error::new(SqlState::UnableToConnect, message)
    }
}

pub fn unusable(error: KafkaError) -> Error {
    match error {
        KafkaError::ClientCreation(why) if why.starts_with("No provider for SASL") => {
            Error::unsupported("a SASL mechanism other than PLAIN and SCRAM")
        }
        other => invalid(format!("invalid Kafka options: {other}")),
    }
}

/// The offsets that a partition holds. `end` stops before any transaction that is still open.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: i64,
    pub end: i64,
}

/// Asks about a topic. It has connections of its own, since a broker answers those of one
/// connection in order and a fetch may be waiting there.
pub struct Probe(Client);

impl Probe {
    pub fn new(config: &KafkaConfig) -> Result<Self> {
        Ok(Self(Client::new(config, config.client.clone().remove("group.id"))?))
    }

    /// The span of each partition, by its number.
    pub fn spans(&self) -> Result<Vec<Span>> {
        self.spans_from(Offset::Beginning)
    }

    /// As [`Self::spans`], but starting at the first message that is stamped `millis` or later.
    pub fn spans_since(&self, millis: i64) -> Result<Vec<Span>> {
        self.spans_from(Offset::Offset(millis))
    }

    fn spans_from(&self, start: Offset) -> Result<Vec<Span>> {
        let deadline = Instant::now() + self.0.timeout;
        let left = || deadline.saturating_duration_since(Instant::now());
        let ask = || {
            let count = self.0.partition_count(left())?;
            // The ends come first: a message that arrives in between must not be skipped.
            let ends = self.look_up(count, Offset::End, left())?;
            let starts = self.look_up(count, start, left())?;
            let spans = starts.into_iter().zip(ends).map(|(start, end)| {
                let end =
                    end.ok_or(KafkaError::OffsetFetch(RDKafkaErrorCode::OffsetNotAvailable))?;
                let start = start.unwrap_or(end);
                Ok(Span { start, end: end.max(start) })
            });
            spans.collect::<KafkaResult<_>>()
        };
        let spans = ask();
        self.hear_complaints();
        spans.map_err(|error| self.0.explain(&error))
    }

    /// Resolves the same logical offset or timestamp in every partition.
    fn look_up(
        &self,
        count: usize,
        at: Offset,
        timeout: Duration,
    ) -> KafkaResult<Vec<Option<i64>>> {
        let question = self.0.list((0..).take(count).map(|partition| (partition, at)))?;
        let answer = self.0.consumer.offsets_for_times(question, timeout)?;
        let mut offsets = vec![None; count];
        for element in answer.elements() {
            element.error()?;
            if let Some(slot) = offsets.get_mut(element.partition() as usize) {
                *slot = element.offset().to_raw().filter(|offset| *offset >= 0);
            }
        }
        Ok(offsets)
    }

    /// Events pile up until they are polled. A poll that only met a log line gives `None`, and
    /// with a timeout it goes on to the next event.
    fn hear_complaints(&self) {
        while self.0.consumer.poll(Duration::from_millis(1)).is_some() {}
    }
}
