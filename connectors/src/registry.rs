//! From the clauses of `CREATE SOURCE` or `CREATE SINK` to a connector and a format.

use std::sync::Arc;

use frazil_types::{Column, Error, Notice, Result};
use tokio::runtime::Handle;

use crate::blackhole::Blackhole;
use crate::file::{FileSource, Store};
use crate::kafka::{KafkaSink, KafkaSource};
use crate::options::unknown;
use crate::postgres::PostgresSink;
use crate::{OptionReader, Options, Sink, SinkSpec, Source, datagen, nexmark};

/// What a source is made from.
#[derive(Clone, Debug)]
pub struct SourceSpec {
    pub name: String,
    pub columns: Vec<Column>,
    pub options: Options,
    pub format: Option<Format>,
    /// When the source was created, in microseconds.
    pub created_at: i64,
    /// Whether a row may still be rejected after it is decoded, and needs its message for that.
    pub keeps_payloads: bool,
    /// The primary key, if it feeds a table whose rows can be replaced and deleted.
    pub key: Option<Vec<usize>>,
    /// The columns that no one reads. A source that makes up its rows leaves them NULL.
    pub unread: Vec<usize>,
    /// Carries out the requests that a reader waits for.
    pub runtime: Handle,
}

/// `FORMAT format ENCODE encode (options)`.
#[derive(Clone, Debug)]
pub struct Format {
    pub format: String,
    pub encode: String,
    pub options: Options,
    /// In the order of their columns.
    pub includes: Vec<Include>,
}

/// `INCLUDE field ['header']`.
#[derive(Clone, Debug)]
pub struct Include {
    pub column: usize,
    pub field: String,
    pub header: Option<String>,
}

type Opener = fn(&SourceSpec, &mut OptionReader) -> Result<Arc<dyn Source>>;

/// Every source connector of the dialect, with a way to open those that Frazil has.
const CONNECTORS: &[(&str, Option<Opener>)] = &[
    ("kafka", Some(open_kafka)),
    ("posix_fs", Some(|spec, options| open_files(Store::local(options)?, spec, options))),
    ("s3", Some(|spec, options| open_files(Store::s3(options, &spec.runtime)?, spec, options))),
    ("gcs", Some(|spec, options| open_files(Store::gcs(options, &spec.runtime)?, spec, options))),
    ("datagen", Some(|spec, options| Ok(Arc::new(datagen::open(spec, options)?)))),
    ("nexmark", Some(|spec, options| Ok(Arc::new(nexmark::open(spec, options)?)))),
    // The server opens these by `open_source_by`, or as a `Database`.
    ("iceberg", None),
    ("mysql-cdc", None),
    ("postgres-cdc", None),
];

type SinkOpener = fn(&SinkSpec, &mut OptionReader, &mut Vec<Notice>) -> Result<Box<dyn Sink>>;

const SINKS: &[(&str, Option<SinkOpener>)] = &[
    ("blackhole", Some(Blackhole::open)),
    ("kafka", Some(KafkaSink::open)),
    ("postgres", Some(PostgresSink::open)),
    ("jdbc", Some(PostgresSink::open_jdbc)),
    // Another crate has it.
    ("iceberg", None),
];

/// Checks every option. The outside system is first reached by [`Sink::prepare`].
pub fn open_sink(spec: &SinkSpec) -> Result<(Box<dyn Sink>, Vec<Notice>)> {
    let mut options = OptionReader::new(&spec.options);
    let open = supported("sink connector", &options.require("connector")?, SINKS)?;
    let mut notices = options.ignore(&["sink_decouple"]);
    let sink = open(spec, &mut options, &mut notices)?;
    options.finish()?;
    Ok((sink, notices))
}

/// Checks every option. The outside system is first reached by [`Source::start_offsets`].
pub fn open_source(spec: &SourceSpec) -> Result<(Arc<dyn Source>, Vec<Notice>)> {
    let connector = OptionReader::new(&spec.options).require("connector")?;
    open_source_by(spec, supported("source connector", &connector, CONNECTORS)?)
}

/// Whether the connector heeds [`SourceSpec::unread`]. One that reads messages must check every
/// column, so that no view decides which are rejected.
pub fn skips_unread_columns(options: &Options) -> bool {
    let is_named =
        |name: &String| ["datagen", "nexmark"].iter().any(|it| name.eq_ignore_ascii_case(it));
    options.get("connector").is_some_and(is_named)
}

/// The same as [`open_source`], where `open` takes the options that are the connector's own.
pub fn open_source_by(
    spec: &SourceSpec,
    open: impl FnOnce(&SourceSpec, &mut OptionReader) -> Result<Arc<dyn Source>>,
) -> Result<(Arc<dyn Source>, Vec<Notice>)> {
    let mut options = OptionReader::new(&spec.options);
    options.take("connector");
    options.refuse(&["connection"])?;
    let notices = options.ignore(&["backfill_rate_limit", "source_rate_limit"]);
    // The server reads these.
    for name in ["watermark.idle_timeout", "watermark.max_future"] {
        options.take(name);
    }
    let source = open(spec, &mut options)?;
    options.finish()?;
    Ok((source, notices))
}

fn open_kafka(spec: &SourceSpec, options: &mut OptionReader) -> Result<Arc<dyn Source>> {
    Ok(Arc::new(KafkaSource::new(spec, options)?))
}

fn open_files(
    store: Store,
    spec: &SourceSpec,
    options: &mut OptionReader,
) -> Result<Arc<dyn Source>> {
    Ok(Arc::new(FileSource::new(store, spec, options)?))
}

/// Looks a name up, in any letter case, in a table where `None` marks what Frazil lacks.
pub(crate) fn supported<T: Copy>(
    kind: &str,
    given: &str,
    table: &[(&str, Option<T>)],
) -> Result<T> {
    match table.iter().find(|(name, _)| name.eq_ignore_ascii_case(given)) {
        Some((_, Some(entry))) => Ok(*entry),
        Some((name, None)) => Err(Error::unsupported(format_args!("{kind} {name}"))),
        None => Err(unknown(kind, given, table.iter().map(|(name, _)| *name))),
    }
}
