//! From the clauses of `CREATE SOURCE` to a connector and a format.

use std::sync::Arc;

use frazil_types::{Column, Error, Notice, Result};

use crate::file::FileSource;
use crate::format::Decoding;
use crate::kafka::KafkaSource;
use crate::options::unknown;
use crate::{OptionReader, Options, Source};

/// What a source is made from.
#[derive(Clone, Debug)]
pub struct SourceSpec {
    pub name: String,
    pub columns: Vec<Column>,
    pub options: Options,
    pub format: Option<Format>,
}

/// `FORMAT format ENCODE encode (options)`.
#[derive(Clone, Debug)]
pub struct Format {
    pub format: String,
    pub encode: String,
    pub options: Options,
}

type Opener = fn(&SourceSpec, &mut OptionReader) -> Result<Arc<dyn Source>>;

/// Every source connector of the dialect, with a way to open those that Frazil has.
const CONNECTORS: &[(&str, Option<Opener>)] = &[
    ("kafka", Some(open_kafka)),
    ("posix_fs", Some(open_files)),
    ("datagen", None),
    ("gcs", None),
    ("iceberg", None),
    ("mysql-cdc", None),
    ("nexmark", None),
    ("postgres-cdc", None),
    ("s3", None),
];

/// Checks every option. The outside system is first reached by [`Source::start_offsets`].
pub fn open_source(spec: &SourceSpec) -> Result<(Arc<dyn Source>, Vec<Notice>)> {
    let mut options = OptionReader::new(&spec.options);
    let open = supported("source connector", &options.require("connector")?, CONNECTORS)?;
    options.refuse(&["connection"])?;
    let notices = options.ignore(&["backfill_rate_limit", "source_rate_limit"]);
    let source = open(spec, &mut options)?;
    options.finish()?;
    Ok((source, notices))
}

fn open_kafka(spec: &SourceSpec, options: &mut OptionReader) -> Result<Arc<dyn Source>> {
    let decoding = Decoding::new(spec, options)?;
    Ok(Arc::new(KafkaSource::new(&spec.name, decoding, options)?))
}

fn open_files(spec: &SourceSpec, options: &mut OptionReader) -> Result<Arc<dyn Source>> {
    let decoding = Decoding::new(spec, options)?;
    Ok(Arc::new(FileSource::new(decoding, options)?))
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
