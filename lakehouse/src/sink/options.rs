//! The options of an Iceberg sink that say how it writes.

use std::num::NonZeroU32;
use std::time::Duration;

use frazil_connectors::{OptionReader, RESYNC_OPTION, SinkSpec};
use frazil_types::{Error, Result, SqlState, nearest_name};
use iceberg::spec::FormatVersion;

use crate::table::{FileSettings, codecs};

const DEFAULT_INTERVAL_SECONDS: u32 = 10;
const DEFAULT_RETRIES: u32 = 8;
const DEFAULT_FILE_MEGABYTES: u32 = 512;
/// A slice is held in several forms at once, which together take about four times its size.
const SLICES_IN_MEMORY_LIMIT: usize = 16;
const LARGEST_SLICE_BYTES: usize = 96 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SinkType {
    AppendOnly,
    Upsert,
}

pub struct SinkOptions {
    pub create_table: bool,
    pub sink_type: Option<SinkType>,
    pub primary_key: Option<String>,
    pub force_append_only: bool,
    pub snapshot: Option<bool>,
    /// Whether the first commit replaces all of the table's rows.
    pub resyncs: bool,
    pub interval: Duration,
    pub retries: u32,
    /// In bytes.
    pub outbox_limit: Option<u64>,
    /// Whether to add the columns that the table lacks. By default, only those that come later.
    pub changes_schema: Option<bool>,
    pub format_version: Option<FormatVersion>,
    pub copies_on_write: bool,
    pub partition_by: Option<String>,
    pub order_key: Option<String>,
    pub files: FileSettings,
}

impl SinkOptions {
    pub fn read(reader: &mut OptionReader, spec: &SinkSpec) -> Result<Self> {
        // Exactly once is also at least once.
        reader.take_bool("is_exactly_once")?;
        let types = [("append-only", SinkType::AppendOnly), ("upsert", SinkType::Upsert)];
        let versions = [("2", FormatVersion::V2), ("3", FormatVersion::V3)];
        let modes = [("merge-on-read", false), ("copy-on-write", true)];
        let codecs = codecs().map(|(name, _)| (name, name));
        let codec = reader.take_choice("compaction.write_parquet_compression", &codecs)?;
        let codec = codec.unwrap_or(codecs[0].1);
        let seconds = take_positive(reader, "commit_checkpoint_interval")?;
        let megabytes = take_positive(reader, "compaction.target_file_size_mb")?;
        let target_bytes = u64::from(megabytes.unwrap_or(DEFAULT_FILE_MEGABYTES)) << 20;
        let slice_bytes = (spec.memory_limit / SLICES_IN_MEMORY_LIMIT).min(LARGEST_SLICE_BYTES);
        Ok(Self {
            create_table: reader.take_bool("create_table_if_not_exists")?.unwrap_or(true),
            sink_type: reader.take_choice("type", &types)?,
            primary_key: reader.take("primary_key"),
            force_append_only: reader.take_bool("force_append_only")?.unwrap_or(false),
            snapshot: reader.take_bool("snapshot")?,
            resyncs: reader.take_bool(RESYNC_OPTION)?.unwrap_or(false),
            interval: Duration::from_secs(seconds.unwrap_or(DEFAULT_INTERVAL_SECONDS).into()),
            retries: reader.take_parsed("commit_retry_num")?.unwrap_or(DEFAULT_RETRIES),
            outbox_limit: take_positive(reader, "outbox_limit_mb")?.map(|mb| u64::from(mb) << 20),
            changes_schema: reader.take_bool("auto.schema.change")?,
            format_version: reader.take_choice("format_version", &versions)?,
            copies_on_write: reader.take_choice("write_mode", &modes)?.unwrap_or(false),
            partition_by: reader.take("partition_by"),
            order_key: reader.take("order_key"),
            files: FileSettings { target_bytes, codec, slice_bytes, crew: spec.crew.clone() },
        })
    }

    pub fn skips_existing_rows(&self) -> bool {
        self.snapshot == Some(false) && !self.resyncs
    }
}

pub fn take_positive(reader: &mut OptionReader, name: &str) -> Result<Option<u32>> {
    Ok(reader.take_parsed(name)?.map(NonZeroU32::get))
}

/// A name in an option is taken as written if there is such a column, and otherwise as SQL would
/// read it.
pub fn find_column(option: &str, name: &str, columns: &[&str]) -> Result<usize> {
    let find = |name: &str| columns.iter().position(|column| *column == name);
    let unquoted = name.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let as_sql = unquoted.map_or_else(|| name.to_ascii_lowercase(), str::to_owned);
    find(name).or_else(|| find(&as_sql)).ok_or_else(|| {
        let message = format!("column \"{name}\" named in {option} does not exist");
        let error = Error::new(SqlState::UndefinedColumn, message);
        match nearest_name(name, columns.iter().copied()) {
            Some(near) => error.with_hint(format!("Perhaps you meant \"{near}\".")),
            None => error,
        }
    })
}
