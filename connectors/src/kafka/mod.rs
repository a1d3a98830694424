//! Kafka. The source reads every partition of one topic, by manual assignment.
//!
//! Kafka keeps no position for Frazil. There is no group membership and no rebalancing, and the
//! offsets that count are those in the epoch's commit. A partition's name is its number.

mod client;
mod config;
mod reader;
mod sink;

use frazil_types::{Column, Result};

use crate::format::{Carrier, Decoding};
use crate::{Offsets, OptionReader, Share, Sharing, Source, SourceReader, SourceSpec};
use client::{Probe, Span};
use config::{KafkaConfig, Startup};
use reader::KafkaReader;
pub(crate) use sink::KafkaSink;

pub(crate) struct KafkaSource {
    config: KafkaConfig,
    startup: Startup,
    decoding: Decoding,
}

impl KafkaSource {
    pub fn new(spec: &SourceSpec, options: &mut OptionReader) -> Result<Self> {
        let (startup, config) =
            (Startup::new(options)?, KafkaConfig::of_source(&spec.name, options)?);
        let decoding = Decoding::new(spec, Carrier::Topic(&config.topic), options)?;
        Ok(Self { config, startup, decoding })
    }
}

impl Source for KafkaSource {
    fn start_offsets(&self) -> Result<Offsets> {
        self.decoding.encoding.check()?;
        let probe = Probe::new(&self.config)?;
        Ok(match self.startup {
            Startup::Earliest => named(probe.spans()?, |span| span.start),
            Startup::Latest => named(probe.spans()?, |span| span.end),
            Startup::Timestamp(millis) => named(probe.spans_since(millis)?, |span| span.start),
        })
    }

    fn schema(&self) -> Result<Vec<Column>> {
        self.decoding.schema()
    }

    fn end_offsets(&self) -> Result<Offsets> {
        Ok(named(Probe::new(&self.config)?.spans()?, |span| span.end))
    }

    fn follow(&self, from: &Offsets) -> Result<Box<dyn SourceReader>> {
        self.follow_share(from, Share::ALL)
    }

    fn sharing(&self) -> Sharing {
        Sharing::Freely
    }

    fn follow_share(&self, from: &Offsets, share: Share) -> Result<Box<dyn SourceReader>> {
        Ok(Box::new(KafkaReader::open(&self.config, self.decoding.collector(), from, None, share)?))
    }

    fn can_replay(&self, from: &Offsets, until: &Offsets) -> Result<bool> {
        let oldest = named(Probe::new(&self.config)?.spans()?, |span| span.start);
        Ok(until.iter().all(|(partition, &end)| {
            let start = from.get(partition).copied().unwrap_or(0);
            start >= end || oldest.get(partition).is_some_and(|&oldest| oldest <= start)
        }))
    }

    fn replay(&self, from: &Offsets, until: &Offsets) -> Result<Box<dyn SourceReader>> {
        let collector = self.decoding.collector();
        Ok(Box::new(KafkaReader::open(&self.config, collector, from, Some(until), Share::ALL)?))
    }
}

fn named(spans: Vec<Span>, offset: fn(Span) -> i64) -> Offsets {
    spans.into_iter().enumerate().map(|(id, span)| (id.to_string(), offset(span))).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use frazil_types::{BATCH_ROWS, SqlType};
    use rdkafka::ClientConfig;
    use rdkafka::mocking::MockCluster;
    use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

    use super::*;
    use crate::{Format, Options, Read, open_source};

    #[tokio::test]
    async fn a_batch_says_whether_a_backlog_follows_it() {
        let (patience, count) = (Duration::from_secs(30), 4 * BATCH_ROWS);
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("events", 1, 1).unwrap();
        let brokers = cluster.bootstrap_servers();
        let producer: BaseProducer =
            ClientConfig::new().set("bootstrap.servers", &brokers).create().unwrap();
        for _ in 0..count {
            producer.send(BaseRecord::<(), _>::to("events").payload("{}")).unwrap();
        }
        producer.flush(patience).unwrap();

        let options = [("connector", "kafka"), ("topic", "events"), ("kafka.brokers", &brokers)];
        let (format, encode) = ("plain".into(), "json".into());
        let spec = SourceSpec {
            name: "events".into(),
            columns: vec![Column::new("id", SqlType::Int4)],
            options: options.map(|(name, value)| (name.into(), value.into())).into(),
            format: Some(Format { format, encode, options: Options::new(), includes: Vec::new() }),
            created_at: 0,
            keeps_payloads: false,
            key: None,
            unread: Vec::new(),
            runtime: tokio::runtime::Handle::current(),
        };
        let mut reader = open_source(&spec).unwrap().0.follow(&Offsets::new()).unwrap();
        let mut left = count;
        while left > 0 {
            let Read::Batch(batch) = reader.read(patience).unwrap() else { panic!("{left} left") };
            left -= batch.rows.len();
            let is_large = batch.rows.len() >= BATCH_ROWS / 4;
            assert_eq!(batch.is_from_backlog(), is_large && left >= BATCH_ROWS, "{left} left");
        }
    }
}
