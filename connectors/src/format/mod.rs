//! From messages to rows, and from rows to messages.
//!
//! Avro, Protobuf and CSV are first spelled as JSON (`encoding`), so one set of rules matches names
//! and converts values for every encoding, and one reader opens Debezium's envelope. A
//! [`Collector`] then gathers the rows. A sink goes the other way, through an [`Encoder`].
//!
//! Invariant: what a message gives depends on nothing but its bytes, its schema and the source's
//! definition. So a replay agrees with the first reading.

mod avro;
mod collector;
mod csv;
mod debezium;
mod encoder;
mod encoding;
mod include;
mod json;
mod json_writer;
mod protobuf;
mod reading;
mod schema_registry;
mod zigzag;

use frazil_types::{Column, Error, Result, SqlState};

pub(crate) use self::collector::{Collector, Message};
pub(crate) use self::csv::{Csv, Records};
pub(crate) use self::encoder::Encoder;
pub(crate) use self::encoding::Encoding;
use self::include::Included;
use self::json::EpochUnit;
pub(crate) use self::json::is_whole_message;
pub(crate) use self::json_writer::{JsonStyle, text};
pub(crate) use self::reading::{Carrier, Fault};
use crate::options::invalid;
use crate::registry::supported;
use crate::{OptionReader, SourceSpec};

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

/// What a message says of its row: `FORMAT`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Envelope {
    Plain,
    /// It replaces the row with its key, or with no value deletes that.
    Upsert,
    Debezium,
}

impl Envelope {
    pub fn named(name: &str) -> Result<Self> {
        let all = [("PLAIN", Self::Plain), ("UPSERT", Self::Upsert), ("DEBEZIUM", Self::Debezium)];
        supported("FORMAT", &name.to_uppercase(), &all.map(|(name, it)| (name, Some(it))))
    }
}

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
    /// Those that a message's value fills.
    pub columns: Vec<Column>,
    /// The primary key among those. Empty if it is the message's own key.
    key: Vec<usize>,
    included: Vec<Included>,
    envelope: Envelope,
    pub encoding: Encoding,
    ignores_key: bool,
    timestamptz_unit: EpochUnit,
    on_error: OnError,
    keeps_payloads: bool,
}

impl Decoding {
    pub fn new(spec: &SourceSpec, carrier: Carrier, options: &mut OptionReader) -> Result<Self> {
        let format = spec.format.as_ref().ok_or_else(|| {
            invalid("this connector needs a FORMAT clause")
                .with_hint("Add FORMAT PLAIN ENCODE JSON after the options.")
        })?;
        let envelope = Envelope::named(&format.format)?;
        let mut included = Included::all(&format.includes, &spec.columns, carrier)?;
        let is_own = |at: &usize| included.iter().all(|included| included.place != *at);
        let mut own = Vec::from_iter((0..spec.columns.len()).filter(is_own));

        let mut of_encoding = OptionReader::new(&format.options);
        let encoding = Encoding::new(format, carrier, &mut of_encoding, &spec.runtime)?;
        encoding.check_goes_with(envelope, carrier)?;
        if let Encoding::Bytes = encoding {
            included.push(Included::whole_value(&std::mem::take(&mut own), &spec.columns)?);
            included.sort_by_key(|included| included.place);
        }
        let mode = |options: &mut OptionReader| {
            options.take_choice("timestamptz.handling.mode", TIMESTAMPTZ_MODES)
        };
        let timestamptz_unit = mode(&mut of_encoding)?.or(mode(options)?);
        let ignores_key =
            envelope == Envelope::Debezium && of_encoding.take_bool("ignore_key")?.unwrap_or(false);
        of_encoding.finish()?;

        let columns = Vec::from_iter(own.iter().map(|&at| spec.columns[at].clone()));
        Ok(Self {
            key: match envelope {
                Envelope::Plain => Vec::new(),
                _ => key_among(&own, &included, spec, &format.format)?,
            },
            encoding: encoding.for_columns(&columns),
            columns,
            included,
            envelope,
            ignores_key,
            timestamptz_unit: timestamptz_unit.unwrap_or(EpochUnit::BySize),
            on_error: options.take_choice("on_error", ON_ERROR)?.unwrap_or(OnError::Reject),
            keeps_payloads: spec.keeps_payloads,
        })
    }

    pub fn collector(&self) -> Collector {
        Collector::new(self.clone())
    }

    /// The columns that the schema of its messages has.
    pub fn schema(&self) -> Result<Vec<Column>> {
        let columns = self.encoding.columns()?;
        match self.envelope {
            Envelope::Debezium => debezium::row_columns(columns),
            Envelope::Plain | Envelope::Upsert => Ok(columns),
        }
    }
}

/// The places in `own` of the primary key's columns, for a format whose messages can delete.
fn key_among(
    own: &[usize],
    included: &[Included],
    spec: &SourceSpec,
    format: &str,
) -> Result<Vec<usize>> {
    let refusal = |why: &str, hint: &str| {
        let message = format!("FORMAT {} {why}", format.to_uppercase());
        Err(Error::new(SqlState::InvalidTableDefinition, message).with_hint(hint))
    };
    let Some(key) = &spec.key else {
        let hint = "Use CREATE TABLE with the same options and a PRIMARY KEY, not APPEND ONLY.";
        return refusal("needs a table with a primary key, whose rows can change", hint);
    };
    if included.iter().any(|included| !included.is_key() && key.contains(&included.place)) {
        return refusal("cannot have that INCLUDE column in its key", "Use INCLUDE KEY.");
    }
    Ok(key.iter().filter_map(|at| own.iter().position(|own| own == at)).collect())
}
