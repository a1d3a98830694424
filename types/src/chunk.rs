//! A change batch as bytes, on disk and between nodes: an Arrow IPC stream of one batch, with the
//! weights as its last column.

use arrow::ipc::MetadataVersion;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::ByteBuf;

use crate::{Batch, ChangeBatch, Error, Result};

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

impl Serialize for ChangeBatch {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(&encode_chunk(self).map_err(serde::ser::Error::custom)?)
    }
}

impl<'de> Deserialize<'de> for ChangeBatch {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        decode_chunk(&ByteBuf::deserialize(from)?).map_err(serde::de::Error::custom)
    }
}

impl Serialize for Batch {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        ChangeBatch::inserts(self.clone()).serialize(to)
    }
}

impl<'de> Deserialize<'de> for Batch {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        ChangeBatch::deserialize(from).map(|changes| changes.rows().clone())
    }
}
