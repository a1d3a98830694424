//! Gathers a reader's messages into batches, and settles what becomes of a bad one.

use arrow::array::{ArrayBuilder, BinaryBuilder};
use frazil_types::{
    BATCH_ROWS, Batch, ColumnBuilder, Error, Json, Result, SqlState, are_same_bytes,
};

use super::debezium::{Debezium, Event};
use super::json::JsonDecoder;
use super::{Decoding, Encoding, Envelope, Fault, OnError};
use crate::{Offsets, Origin, Rejected, SourceBatch};

/// A batch closes once its messages add up to this size.
const BATCH_BYTES: usize = 4 << 20;

/// Only what a source includes is asked for.
pub(crate) trait Message {
    fn offset(&self) -> i64;

    fn payload(&self) -> Option<&[u8]>;

    fn key(&self) -> Option<&[u8]> {
        None
    }

    /// In microseconds.
    fn timestamp(&self) -> Option<i64> {
        None
    }

    fn headers(&self) -> Vec<(&str, Option<&[u8]>)> {
        Vec::new()
    }
}

/// A line of a file, at its offset.
impl Message for (i64, Option<&[u8]>) {
    fn offset(&self) -> i64 {
        self.0
    }

    fn payload(&self) -> Option<&[u8]> {
        self.1
    }
}

pub(crate) struct Collector {
    decoding: Decoding,
    decoder: JsonDecoder,
    debezium: Debezium,
    /// The present message, if its encoding is another.
    json: Vec<u8>,
    included: Vec<ColumnBuilder>,
    /// In the place of the decoder's, rows that came as columns.
    columnar: Option<Batch>,
    origins: Vec<Origin>,
    row_offsets: Vec<i64>,
    deletes: Vec<bool>,
    payloads: Option<BinaryBuilder>,
    rejected: Vec<Rejected>,
    bytes: usize,
    failure: Option<Error>,
}

impl Collector {
    pub(super) fn new(decoding: Decoding) -> Self {
        let Decoding { columns, timestamptz_unit, on_error, included, encoding, .. } = &decoding;
        Self {
            decoder: JsonDecoder::new(columns, *timestamptz_unit, *on_error == OnError::Null),
            debezium: Debezium::new(columns, matches!(encoding, Encoding::Json)),
            json: Vec::new(),
            included: included.iter().map(|it| ColumnBuilder::new(&it.ty, 0)).collect(),
            columnar: None,
            origins: Vec::new(),
            row_offsets: Vec::new(),
            deletes: Vec::new(),
            payloads: decoding.keeps_payloads.then(BinaryBuilder::new),
            rejected: Vec::new(),
            bytes: 0,
            failure: None,
            decoding,
        }
    }

    pub fn decoding(&mut self) -> &mut Decoding {
        &mut self.decoding
    }

    pub fn has_room(&self) -> bool {
        self.row_offsets.len() + self.rejected.len() < BATCH_ROWS
            && self.bytes < BATCH_BYTES
            && self.columnar.is_none()
            && self.failure.is_none()
    }

    /// Takes a message. After an error the reader must not move its offset past it.
    pub fn push(&mut self, partition: &str, message: &impl Message) -> Result<()> {
        self.bytes += message.payload().map_or(0, <[u8]>::len);
        match self.decode(message) {
            Ok(None) => Ok(()),
            Ok(Some(is_delete)) => self.note_row(partition, message, is_delete),
            Err(Fault::Outage(error)) => Err(error),
            Err(Fault::Bad(reason)) => self.push_bad(rejected(partition, message, reason)),
        }
    }

    /// Appends the message's row, if it has one, and gives whether that is a delete.
    fn decode(&mut self, message: &impl Message) -> Result<Option<bool>, Fault> {
        let Decoding { envelope, encoding, key, ignores_key, .. } = &mut self.decoding;
        let Some(payload) = message.payload() else {
            return match envelope {
                Envelope::Plain => Err("message has no value (it is a tombstone)".into()),
                Envelope::Upsert => self.delete_by_key(message).map(|()| Some(true)),
                // It follows a delete, so that compaction can forget the key.
                Envelope::Debezium => Ok(None),
            };
        };
        let json = encoding.as_json(payload, &mut self.json)?;
        if *envelope != Envelope::Debezium {
            return Ok(self.decoder.push(json).map(|()| Some(false))?);
        }
        match self.debezium.open(json)? {
            Event::Nothing => Ok(None),
            Event::Upsert(row) => Ok(self.decoder.push(row.as_bytes()).map(|()| Some(false))?),
            Event::Delete(old) => {
                let by_row = old.map(|old| self.decoder.push_key(old.as_bytes(), key));
                match by_row {
                    Some(Ok(())) => Ok(Some(true)),
                    _ if !*ignores_key => self.delete_by_key(message).map(|()| Some(true)),
                    Some(Err(reason)) => Err(reason.into()),
                    None => Err("a delete has no old row, and ignore_key is set".into()),
                }
            }
        }
    }

    fn delete_by_key(&mut self, message: &impl Message) -> Result<(), Fault> {
        let Decoding { envelope, encoding, key, columns, .. } = &mut self.decoding;
        let given = message.key().ok_or("a delete has no key, and no old row")?;
        if key.is_empty() {
            return Ok(self.decoder.push(b"{}")?);
        }
        let mut buffer = Vec::new();
        let json = encoding.key_as_json(given, &mut buffer)?;
        let row = match (json.trim_ascii_start().starts_with(b"{"), key.as_slice()) {
            (true, _) if *envelope == Envelope::Debezium => self.debezium.key(json)?.into_bytes(),
            (false, &[only]) => as_member(&columns[only].name, json)?,
            _ => json.to_vec(),
        };
        let pushed = self.decoder.push_key(&row, key);
        Ok(pushed.map_err(|reason| format!("in the key of a delete: {reason}"))?)
    }

    fn note_row(&mut self, partition: &str, message: &impl Message, is_delete: bool) -> Result<()> {
        let row = self.row_offsets.len();
        self.row_offsets.push(message.offset());
        self.deletes.push(is_delete);
        self.payloads.iter_mut().for_each(|payloads| payloads.append_option(message.payload()));
        match self.origins.last_mut() {
            Some(last) if are_same_bytes(last.partition.as_bytes(), partition.as_bytes()) => {
                last.rows.end += 1
            }
            _ => self.origins.push(Origin { partition: partition.to_owned(), rows: row..row + 1 }),
        }
        for (included, column) in self.decoding.included.iter().zip(&mut self.included) {
            let is_json = matches!(self.decoding.encoding, Encoding::Json);
            let json = message.payload().map(|own| if is_json { own } else { &self.json });
            column.push(&included.value(partition, message, json))?;
        }
        Ok(())
    }

    /// Fills the batch with rows that have offsets from `next` on, and moves that past those taken.
    pub fn push_columns(
        &mut self,
        partition: &str,
        next: &mut i64,
        rows: &Batch,
        mut failures: Vec<(usize, Error)>,
    ) -> Result<()> {
        failures.retain(|_| self.decoding.on_error != OnError::Null);
        failures.sort_by_key(|(row, _)| *row);
        let (mut keep, mut outcome) = (vec![false; rows.len()], Ok(()));
        for (row, keep) in keep.iter_mut().enumerate() {
            let message = (*next, None);
            let failure = failures.get(failures.partition_point(|(failed, _)| *failed < row));
            outcome = match failure.filter(|(failed, _)| *failed == row) {
                Some((_, error)) => self.push_bad(rejected(partition, &message, error.to_string())),
                None => self.note_row(partition, &message, false).map(|()| *keep = true),
            };
            if outcome.is_err() {
                break;
            }
            *next += 1;
        }
        self.columnar = Some(rows.filter(&keep.into())?);
        outcome
    }

    /// As [`Self::push`], for a message that is known to be bad.
    pub fn push_bad(&mut self, bad: Rejected) -> Result<()> {
        if self.decoding.on_error == OnError::Stop {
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
        let rows = self.columnar.take().map_or_else(|| self.decoder.finish(), Ok)?;
        let mut columns = rows.into_columns();
        for (included, column) in self.decoding.included.iter().zip(&mut self.included) {
            columns.insert(included.place, column.finish());
        }
        let deletes = std::mem::take(&mut self.deletes);
        Ok(Some(SourceBatch {
            event_times: None,
            parked: None,
            is_caught_up: false,
            rows: Batch::new(columns, self.row_offsets.len()),
            deletes: deletes.contains(&true).then(|| deletes.into()),
            origins: std::mem::take(&mut self.origins),
            row_offsets: std::mem::take(&mut self.row_offsets),
            payloads: self.payloads.as_mut().map(ArrayBuilder::finish),
            rejected: std::mem::take(&mut self.rejected),
            offsets,
        }))
    }
}

fn rejected(partition: &str, message: &impl Message, reason: String) -> Rejected {
    let (partition, payload) = (partition.to_string(), message.payload().map(<[u8]>::to_vec));
    Rejected { partition, offset: message.offset(), payload, reason, is_gap: false }
}

/// An object with one member, from a key that is a JSON string or else bare text.
fn as_member(name: &str, key: &[u8]) -> Result<Vec<u8>, Fault> {
    let key = str::from_utf8(key).map_err(|_| "the key of a delete is not UTF-8")?;
    let value = Json::parse(key).ok().filter(|value| matches!(value, Json::String(_)));
    let mut object = Vec::new();
    Json::object([(name.into(), value.unwrap_or_else(|| Json::String(key.into())))])
        .write_text(&mut object);
    Ok(object)
}
