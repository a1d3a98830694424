//! Logs: changes kept in epoch order as column chunks. They hold append-only views, sinks' outboxes
//! and error records, at a tenth of the cost of a key for each row.
//!
//! Key: the table's prefix for vnode 0 ++ `epoch (u64) ++ writer (u16) ++ sequence (u32)`,
//! big-endian. Value: a chunk.

use frazil_types::{ChangeBatch, Epoch, Error, Result, encode_chunk};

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
