//! Moves whole Arrow batches between workers, each row to the owner of its key's vnode.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use arrow::array::UInt32Array;
use frazil_storage::{decode_chunk, encode_chunk, encode_keys, vnode};
use frazil_types::{Batch, ChangeBatch, Result, SqlType};
use timely::communication::Push;
use timely::dataflow::channels::pushers::exchange::Distributor;
use timely::dataflow::channels::{ContainerBytes, Message};
use timely::progress::Stamp;

use crate::context::ViewContext;
use crate::spool::size_of_changes;

/// A change batch as a timely container.
#[derive(Clone, Default)]
pub(crate) struct Parcel {
    pub changes: ChangeBatch,
    postage: Option<Arc<Postage>>,
}

impl Parcel {
    pub fn new(changes: ChangeBatch) -> Self {
        Self { changes, postage: None }
    }

    pub fn open(&mut self) -> ChangeBatch {
        self.postage = None;
        std::mem::take(&mut self.changes)
    }
}

/// The bytes that workers have sent each other, and not yet taken. Timely's channels have no bound,
/// so whoever has much to send waits on this.
#[derive(Clone)]
pub(crate) struct InTransit {
    bytes: Arc<AtomicUsize>,
    most: usize,
}

/// A parcel's share of that.
struct Postage(Arc<AtomicUsize>, usize);

impl InTransit {
    /// How long to wait before looking again.
    pub const PAUSE: Duration = Duration::from_millis(1);

    pub fn new(most: usize) -> Self {
        Self { bytes: Arc::default(), most }
    }

    pub fn is_full(&self) -> bool {
        self.bytes.load(Ordering::Relaxed) > self.most
    }

    fn send(&self, changes: ChangeBatch) -> Parcel {
        let size = size_of_changes(&changes).unwrap_or(0);
        self.bytes.fetch_add(size, Ordering::Relaxed);
        Parcel { changes, postage: Some(Arc::new(Postage(self.bytes.clone(), size))) }
    }
}

impl Drop for Postage {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

impl timely::Accountable for Parcel {
    fn record_count(&self) -> i64 {
        self.changes.len() as i64
    }
}

/// Used only between processes. The trait cannot report an error, and a parcel that went missing
/// would stall the epoch for ever, so a failure here must end the worker.
#[expect(clippy::expect_used)]
impl ContainerBytes for Parcel {
    fn from_bytes(bytes: timely::bytes::arc::Bytes) -> Self {
        Self::new(decode_chunk(&bytes).expect("a peer sends Arrow IPC"))
    }

    fn length_in_bytes(&self) -> usize {
        encode_chunk(&self.changes).expect("every batch has an IPC form").len()
    }

    fn into_bytes<W: std::io::Write>(&self, writer: &mut W) {
        let chunk = encode_chunk(&self.changes).expect("every batch has an IPC form");
        writer.write_all(&chunk).expect("timely reserves `length_in_bytes`");
    }
}

/// Some columns of an operator's input, with their types.
#[derive(Clone)]
pub(crate) struct KeyColumns {
    pub columns: Vec<usize>,
    pub types: Vec<SqlType>,
}

impl KeyColumns {
    pub fn new(columns: &[usize], input_types: &[SqlType]) -> Self {
        let types = columns.iter().map(|&column| input_types[column].clone()).collect();
        Self { columns: columns.to_vec(), types }
    }

    pub fn encode(&self, rows: &Batch) -> Result<frazil_storage::ByteRows> {
        encode_keys(&rows.project(&self.columns), &self.types)
    }
}

pub(crate) struct ByKey {
    pub key: KeyColumns,
    pub view: Rc<ViewContext>,
}

impl Distributor<Parcel> for ByKey {
    fn partition<T: Clone, P: Push<Message<T, Parcel>>>(
        &mut self,
        parcel: &mut Parcel,
        stamp: &Stamp<T>,
        workers: &mut [P],
    ) {
        // Timely has counted these rows, so even a failed view must deliver them somewhere.
        let place = self.view.place;
        let parts = self.view.attempt(|_| {
            split(&parcel.changes, &self.key, place.workers, |vnode| place.owner(vnode))
        });
        let parts = parts.unwrap_or_else(|| vec![parcel.open()]);
        for (part, worker) in parts.into_iter().zip(workers).filter(|(part, _)| !part.is_empty()) {
            Message::push_at(&mut self.view.in_transit().send(part), stamp.clone(), worker);
        }
    }

    fn flush<T: Clone, P: Push<Message<T, Parcel>>>(&mut self, _: &Stamp<T>, _: &mut [P]) {}
}

/// The changes in `count` parts, each row in that of its key's vnode. An empty one has no columns.
pub(crate) fn split(
    changes: &ChangeBatch,
    key: &KeyColumns,
    count: usize,
    part_of: impl Fn(u8) -> usize,
) -> Result<Vec<ChangeBatch>> {
    let mut rows =
        Vec::from_iter((0..count).map(|_| Vec::with_capacity(changes.len() / count * 2)));
    for (row, key) in key.encode(changes.rows())?.iter().enumerate() {
        rows[part_of(vnode(key))].push(row as u32);
    }
    let part = |rows: Vec<u32>| match rows.len() {
        0 => Ok(ChangeBatch::default()),
        all if all == changes.len() => Ok(changes.clone()),
        _ => changes.take(&UInt32Array::from(rows)),
    };
    rows.into_iter().map(part).collect()
}

#[cfg(test)]
mod tests {
    use frazil_types::Datum;

    use super::*;

    #[test]
    fn a_parcel_crosses_between_processes_whole() {
        let rows = [vec![Datum::Text("a".into())], vec![Datum::Null]];
        let sent = Parcel::new(ChangeBatch::new(
            Batch::from_rows(&[SqlType::Text], rows).unwrap(),
            vec![2, -1],
        ));
        let mut bytes = Vec::new();
        sent.into_bytes(&mut bytes);
        assert_eq!(bytes.len(), sent.length_in_bytes());
        let Parcel { changes: received, .. } =
            Parcel::from_bytes(timely::bytes::arc::BytesMut::from(bytes).freeze());
        assert_eq!(received.rows().columns(), sent.changes.rows().columns());
        assert_eq!(received.weights(), [2, -1]);
    }
}
