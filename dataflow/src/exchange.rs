//! Moves whole Arrow batches between workers, each row to the owner of its key's vnode.

use std::rc::Rc;
use std::sync::Arc;

use arrow::array::UInt32Array;
use frazil_storage::{ByteRows, decode_chunk, encode_chunk, encode_keys, encode_rows, vnode};
use frazil_types::{Batch, ChangeBatch, Result, SqlType};
use timely::communication::Push;
use timely::dataflow::channels::pushers::exchange::Distributor;
use timely::dataflow::channels::{ContainerBytes, Message};
use timely::progress::Stamp;

use crate::Pressure;
use crate::context::ViewContext;
use crate::pressure::Postage;
use crate::spool::size_of_changes;

/// A change batch as a timely container.
#[derive(Clone, Default)]
pub(crate) struct Parcel {
    changes: ChangeBatch,
    route: Route,
}

#[derive(Clone, Default)]
enum Route {
    #[default]
    Direct,
    Within {
        _postage: Arc<Postage>,
    },
    /// The changes in Arrow IPC, which goes after the number of the sender's node.
    Outbound {
        from: usize,
        chunk: Vec<u8>,
    },
    Inbound {
        from: usize,
        bytes: usize,
    },
}

impl Parcel {
    pub fn new(changes: ChangeBatch) -> Self {
        Self { changes, route: Route::Direct }
    }

    fn bound_for(node: usize, changes: ChangeBatch, pressure: &Pressure) -> Result<Self> {
        if node == pressure.node() {
            let _postage = pressure.send_within(size_of_changes(&changes)?).into();
            return Ok(Self { changes, route: Route::Within { _postage } });
        }
        let chunk = encode_chunk(&changes)?;
        pressure.send_to(node, chunk.len());
        Ok(Self { changes, route: Route::Outbound { from: pressure.node(), chunk } })
    }

    pub fn open(&mut self, pressure: &Pressure) -> ChangeBatch {
        if let Route::Inbound { from, bytes } = std::mem::take(&mut self.route) {
            pressure.take_from(from, bytes);
        }
        std::mem::take(&mut self.changes)
    }

    fn outbound(&self) -> ([u8; 8], &[u8]) {
        match &self.route {
            Route::Outbound { from, chunk } => ((*from as u64).to_le_bytes(), chunk),
            _ => ([0; 8], &[]),
        }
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
        let (from, chunk) = bytes.split_first_chunk().expect("a parcel names its sender");
        let route = Route::Inbound { from: u64::from_le_bytes(*from) as usize, bytes: chunk.len() };
        Self { changes: decode_chunk(chunk).expect("a peer sends Arrow IPC"), route }
    }

    fn length_in_bytes(&self) -> usize {
        let (from, chunk) = self.outbound();
        from.len() + chunk.len()
    }

    fn into_bytes<W: std::io::Write>(&self, writer: &mut W) {
        let (from, chunk) = self.outbound();
        let written = writer.write_all(&from).and_then(|()| writer.write_all(chunk));
        written.expect("timely reserves `length_in_bytes`");
    }
}

/// Some columns of an operator's input, with their types.
#[derive(Clone)]
pub(crate) struct KeyColumns {
    pub columns: Vec<usize>,
    pub types: Vec<SqlType>,
    /// Whether the key is the stored form of the row, and not its canonical one.
    is_stored_row: bool,
}

impl KeyColumns {
    pub fn new(columns: &[usize], input_types: &[SqlType]) -> Self {
        let types = columns.iter().map(|&column| input_types[column].clone()).collect();
        Self { columns: columns.to_vec(), types, is_stored_row: false }
    }

    /// Sends each row to where a multiset stores it.
    pub fn of_multiset(types: &[SqlType]) -> Self {
        Self { is_stored_row: true, ..Self::new(&Vec::from_iter(0..types.len()), types) }
    }

    pub fn encode(&self, rows: &Batch) -> Result<ByteRows> {
        if self.is_stored_row {
            return encode_rows(rows);
        }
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
        let (place, pressure) = (self.view.place, self.view.pressure());
        let parts = self.view.attempt(|_| {
            let parts = split(&parcel.changes, &self.key, place.workers, |it| place.owner(it))?;
            let parts = parts.into_iter().enumerate().filter(|(_, part)| !part.is_empty());
            let address = |(worker, part)| {
                let node = worker * pressure.nodes() / place.workers;
                Ok((worker, Parcel::bound_for(node, part, pressure)?))
            };
            parts.map(address).collect()
        });
        // Timely has counted these rows, so even a failed view must deliver them somewhere.
        let parts = parts.unwrap_or_else(|| vec![(place.worker, std::mem::take(parcel))]);
        for (worker, mut part) in parts {
            Message::push_at(&mut part, stamp.clone(), &mut workers[worker]);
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
        let changes =
            ChangeBatch::new(Batch::from_rows(&[SqlType::Text], rows).unwrap(), vec![2, -1]);
        let [sender, receiver] = [1, 0].map(|node| Pressure::new(node, 2));
        let (sent, mut bytes) = (Parcel::bound_for(0, changes, &sender).unwrap(), Vec::new());
        sent.into_bytes(&mut bytes);
        assert_eq!(bytes.len(), sent.length_in_bytes());
        let received =
            Parcel::from_bytes(timely::bytes::arc::BytesMut::from(bytes).freeze()).open(&receiver);
        assert!(sender.in_transit() > 0);
        sender.hear(0, &receiver.report_to(1));
        assert_eq!(sender.in_transit(), 0);
        assert_eq!(received.rows().columns(), sent.changes.rows().columns());
        assert_eq!(received.weights(), [2, -1]);
    }
}
