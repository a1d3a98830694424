//! The Kafka source: every partition of one topic, read by manual assignment.
//!
//! Kafka keeps no position for Frazil. There is no group membership and no rebalancing, and the
//! offsets that count are those in the epoch's commit. A partition's name is its number.

mod client;
mod config;
mod reader;

use frazil_types::Result;

use crate::format::Decoding;
use crate::{Offsets, OptionReader, Source, SourceReader};
use client::{Probe, Span};
use config::{KafkaConfig, Startup};
use reader::KafkaReader;

pub(crate) struct KafkaSource {
    config: KafkaConfig,
    decoding: Decoding,
}

impl KafkaSource {
    pub fn new(name: &str, decoding: Decoding, options: &mut OptionReader) -> Result<Self> {
        Ok(Self { config: KafkaConfig::new(name, options)?, decoding })
    }
}

impl Source for KafkaSource {
    fn start_offsets(&self) -> Result<Offsets> {
        let probe = Probe::new(&self.config)?;
        Ok(match self.config.startup {
            Startup::Earliest => named(probe.spans()?, |span| span.start),
            Startup::Latest => named(probe.spans()?, |span| span.end),
            Startup::Timestamp(millis) => named(probe.spans_since(millis)?, |span| span.start),
        })
    }

    fn end_offsets(&self) -> Result<Offsets> {
        Ok(named(Probe::new(&self.config)?.spans()?, |span| span.end))
    }

    fn follow(&self, from: &Offsets) -> Result<Box<dyn SourceReader>> {
        Ok(Box::new(KafkaReader::open(&self.config, self.decoding.collector(), from, None)?))
    }

    fn replay(&self, from: &Offsets, until: &Offsets) -> Result<Box<dyn SourceReader>> {
        let collector = self.decoding.collector();
        Ok(Box::new(KafkaReader::open(&self.config, collector, from, Some(until))?))
    }
}

fn named(spans: Vec<Span>, offset: fn(Span) -> i64) -> Offsets {
    spans.into_iter().enumerate().map(|(id, span)| (id.to_string(), offset(span))).collect()
}
