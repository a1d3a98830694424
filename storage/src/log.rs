//! Logs: changes kept in epoch order as column chunks. They hold append-only views, sinks' outboxes
//! and error records, at a tenth of the cost of a key for each row.
//!
//! Key: the table's prefix for vnode 0 ++ `epoch (u64) ++ writer (u16) ++ sequence (u32)`,
//! big-endian. Value: an Arrow IPC stream of one batch, with the weights as its last column.

use arrow::ipc::MetadataVersion;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use frazil_types::{Batch, ChangeBatch, Epoch, Error, Result};

use crate::{KeyRange, RunBuilder, StateId};

#[derive(Clone, Copy, Debug)]
pub struct Log(pub StateId);

impl Log {
    /// Only one writer of an epoch may have each number.
    pub fn writer(self, epoch: Epoch, writer: u16) -> LogWriter {
        let prefix = [&self.0.key(&epoch.to_be_bytes())[..], &writer.to_be_bytes()].concat();
        LogWriter { prefix, sequence: 0 }
    }

    pub fn epochs(self, epochs: std::ops::Range<Epoch>) -> KeyRange {
        let key = |epoch: Epoch| self.0.key(&epoch.to_be_bytes());
        KeyRange { start: key(epochs.start), end: key(epochs.end) }
    }

    pub fn epoch_of(key: &[u8]) -> Result<Epoch> {
        let epoch = key.get(StateId::PREFIX_BYTES..).and_then(<[u8]>::first_chunk);
        Ok(Epoch::from_be_bytes(*epoch.ok_or_else(|| Error::corrupt("a log key is cut short"))?))
    }
}

pub struct LogWriter {
    prefix: Vec<u8>,
    sequence: u32,
}

impl LogWriter {
    pub fn append(&mut self, changes: &ChangeBatch, run: &mut RunBuilder) -> Result<()> {
        for chunk in changes.chunks() {
            run.put(&[&self.prefix, &self.sequence.to_be_bytes()], &encode_chunk(&chunk)?);
            self.sequence += 1;
        }
        Ok(())
    }
}

pub fn encode_chunk(changes: &ChangeBatch) -> Result<Vec<u8>> {
    let batch = changes.to_weighted().to_record_batch()?;
    let options = IpcWriteOptions::try_new(8, false, MetadataVersion::V5)?;
    let mut stream = StreamWriter::try_new_with_options(Vec::new(), &batch.schema(), options)?;
    stream.write(&batch)?;
    Ok(stream.into_inner()?)
}

pub fn decode_chunk(chunk: &[u8]) -> Result<ChangeBatch> {
    let mut stream = StreamReader::try_new(chunk, None).map_err(Error::corrupt)?;
    let batch = stream.next().ok_or_else(|| Error::corrupt("a chunk has no rows"))?;
    ChangeBatch::from_weighted(Batch::from(batch.map_err(Error::corrupt)?))
}
