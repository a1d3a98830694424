//! From messages to batches: which format a source has, and what becomes of a bad message.
//!
//! Invariant: a message gives exactly one of a row, a [`Rejected`] and an error, and which one
//! depends on nothing but its bytes and the source's definition. So a replay agrees with the
//! first reading.

mod json;

use std::fmt::Display;

use frazil_types::{BATCH_ROWS, Column, Error, Result, SqlState};

use crate::options::invalid;
use crate::registry::supported;
use crate::{Offsets, OptionReader, Rejected, SourceBatch, SourceSpec};
use json::{EpochUnit, JsonDecoder};

pub(crate) use json::is_whole_message;

/// A batch closes once its messages add up to this size.
const BATCH_BYTES: usize = 4 << 20;

const FORMATS: &[(&str, Option<()>)] = &[("PLAIN", Some(())), ("DEBEZIUM", None), ("UPSERT", None)];

const ENCODINGS: &[(&str, Option<()>)] = &[
    ("JSON", Some(())),
    ("AVRO", None),
    ("BYTES", None),
    ("CSV", None),
    ("PARQUET", None),
    ("PROTOBUF", None),
];

const ON_ERROR: &[(&str, OnError)] =
    &[("reject", OnError::Reject), ("null", OnError::Null), ("stop", OnError::Stop)];

/// The last two describe strings, which are understood in every mode.
const TIMESTAMPTZ_MODES: &[(&str, EpochUnit)] = &[
    ("micro", EpochUnit::Microseconds),
    ("milli", EpochUnit::Milliseconds),
    ("guess_number_unit", EpochUnit::BySize),
    ("utc_string", EpochUnit::BySize),
    ("utc_without_suffix", EpochUnit::BySize),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum OnError {
    Reject,
    /// A value that does not fit its column is NULL. A malformed message is still rejected.
    Null,
    /// The source fails, just before the message.
    Stop,
}

/// How a source's messages become rows.
#[derive(Clone)]
pub(crate) struct Decoding {
    columns: Vec<Column>,
    timestamptz_unit: EpochUnit,
    on_error: OnError,
}

impl Decoding {
    pub fn new(spec: &SourceSpec, options: &mut OptionReader) -> Result<Self> {
        let format = spec.format.as_ref().ok_or_else(|| {
            invalid("this connector needs a FORMAT clause")
                .with_hint("Add FORMAT PLAIN ENCODE JSON after the options.")
        })?;
        supported("FORMAT", &format.format.to_uppercase(), FORMATS)?;
        supported("ENCODE", &format.encode.to_uppercase(), ENCODINGS)?;

        let mut encoding = OptionReader::new(&format.options);
        encoding.refuse(&["connection", "schema.location", "schema.registry"])?;
        let mode = |options: &mut OptionReader| {
            options.take_choice("timestamptz.handling.mode", TIMESTAMPTZ_MODES)
        };
        let timestamptz_unit = mode(&mut encoding)?.or(mode(options)?).unwrap_or(EpochUnit::BySize);
        encoding.finish()?;

        if spec.columns.is_empty() {
            let message = "a JSON source needs a list of columns";
            return Err(Error::new(SqlState::InvalidTableDefinition, message));
        }
        let on_error = options.take_choice("on_error", ON_ERROR)?.unwrap_or(OnError::Reject);
        Ok(Self { columns: spec.columns.clone(), timestamptz_unit, on_error })
    }

    pub fn collector(&self) -> Collector {
        let lenient = self.on_error == OnError::Null;
        Collector {
            decoder: JsonDecoder::new(&self.columns, self.timestamptz_unit, lenient),
            on_error: self.on_error,
            rejected: Vec::new(),
            bytes: 0,
            failure: None,
        }
    }
}

/// Gathers a reader's messages into batches.
pub(crate) struct Collector {
    decoder: JsonDecoder,
    on_error: OnError,
    rejected: Vec<Rejected>,
    bytes: usize,
    failure: Option<Error>,
}

impl Collector {
    pub fn has_room(&self) -> bool {
        self.decoder.len() + self.rejected.len() < BATCH_ROWS
            && self.bytes < BATCH_BYTES
            && self.failure.is_none()
    }

    /// Takes a message. After an error the reader must not move its offset past it.
    pub fn push(
        &mut self,
        partition: impl Display,
        offset: i64,
        payload: Option<&[u8]>,
    ) -> Result<()> {
        let outcome = match payload {
            Some(payload) => self.decoder.push(payload),
            None => Err("message has no value (it is a tombstone)".to_owned()),
        };
        self.bytes += payload.map_or(0, <[u8]>::len);
        outcome.or_else(|reason| {
            let (partition, payload) = (partition.to_string(), payload.map(<[u8]>::to_vec));
            self.push_bad(Rejected { partition, offset, payload, reason, is_gap: false })
        })
    }

    /// As [`Self::push`], for a message that is known to be bad.
    pub fn push_bad(&mut self, bad: Rejected) -> Result<()> {
        if self.on_error == OnError::Stop {
            let Rejected { partition, offset, reason, .. } = bad;
            let message = format!("stopped at offset {offset} of partition {partition}: {reason}");
            return Err(Error::new(SqlState::DataException, message)
                .with_hint("The source was created with on_error = 'stop'."));
        }
        self.report(bad);
        Ok(())
    }

    /// Records input that could not be read at all, whatever `on_error` says.
    pub fn report(&mut self, unread: Rejected) {
        self.rejected.push(unread);
    }

    /// Makes [`Self::finish`] fail, once all that came before has been handed over.
    pub fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    /// Closes the batch, with the offsets that moved. `None` if nothing at all has happened.
    pub fn finish(&mut self, offsets: Offsets) -> Result<Option<SourceBatch>> {
        if offsets.is_empty() && self.rejected.is_empty() {
            return self.failure.clone().map_or(Ok(None), Err);
        }
        self.bytes = 0;
        let rejected = std::mem::take(&mut self.rejected);
        Ok(Some(SourceBatch { rows: self.decoder.finish()?, rejected, offsets }))
    }
}
