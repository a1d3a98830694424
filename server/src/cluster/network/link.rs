//! A connection for threads that block. Messages are MessagePack, one after another.

use std::fmt::Display;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use frazil_connectors::{decode_message, node_lost};
use frazil_dataflow::Duct;
use frazil_storage::{Scratch, WriteSet};
use frazil_types::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Network;

const BUFFER_BYTES: usize = 64 << 10;

pub struct Link {
    reader: BufReader<Wire>,
    writer: BufWriter<Wire>,
    /// Whether its failure ends the attempt.
    is_vital: bool,
}

/// The socket, with its bytes counted.
#[derive(Clone)]
struct Wire {
    node: usize,
    tcp: Arc<TcpStream>,
    network: Arc<Network>,
}

impl Link {
    pub(super) fn new(network: &Arc<Network>, node: usize, tcp: TcpStream) -> Result<Self> {
        tcp.set_nonblocking(false).map_err(|error| node_lost(node, error))?;
        let wire = Wire { node, tcp: network.close_at_end(tcp), network: network.clone() };
        let reader = BufReader::with_capacity(BUFFER_BYTES, wire.clone());
        Ok(Self { reader, writer: BufWriter::with_capacity(BUFFER_BYTES, wire), is_vital: false })
    }

    pub fn vital(self) -> Self {
        Self { is_vital: true, ..self }
    }

    pub fn node(&self) -> usize {
        self.reader.get_ref().node
    }

    pub fn into_duct(self) -> Arc<dyn Duct> {
        Arc::new(self.reader.into_inner())
    }

    /// For a link that no heartbeat watches over yet.
    pub fn set_patience(&self, patience: Option<Duration>) -> Result<()> {
        self.reader.get_ref().tcp.set_read_timeout(patience).map_err(|error| self.failure(error))
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        self.send_with(message, [])
    }

    /// The other end takes each of the `writes` with [`Self::receive_writes`].
    pub fn send_with(
        &mut self,
        message: &impl Serialize,
        writes: impl IntoIterator<Item = WriteSet>,
    ) -> Result<()> {
        // What was computed after a loss may rest on a read that failed, and must go no further.
        self.reader.get_ref().network.check()?;
        let sent = rmp_serde::encode::write_named(&mut self.writer, message)
            .map_err(io::Error::other)
            .and_then(|()| writes.into_iter().try_for_each(|it| it.ship(&mut self.writer)))
            .and_then(|()| self.writer.flush());
        sent.map_err(|error| self.failure(error))
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        use rmp_serde::decode::Error::{InvalidDataRead, InvalidMarkerRead};
        decode_message(&mut self.reader).map_err(|error| match error {
            InvalidMarkerRead(cause) | InvalidDataRead(cause) => self.failure(cause),
            other => self.failure(other),
        })
    }

    pub fn receive_writes(&mut self, scratch: &Scratch) -> Result<WriteSet> {
        WriteSet::receive(&mut self.reader, scratch).map_err(|error| self.failure(error))
    }

    fn failure(&self, cause: impl Display) -> Error {
        let Wire { node, network, .. } = self.reader.get_ref();
        if self.is_vital { network.lose(node_lost(*node, cause)) } else { node_lost(*node, cause) }
    }
}

impl Wire {
    fn pull(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = rustix::io::retry_on_intr(|| rustix::io::read(&*self.tcp, &mut *buffer))?;
        self.network.traffic.received.fetch_add(count as u64, Ordering::Relaxed);
        if count == 0 && !buffer.is_empty() {
            Err(io::Error::other("it hung up"))
        } else {
            Ok(count)
        }
    }

    fn push(&self, bytes: &[u8]) -> io::Result<usize> {
        let count = rustix::io::retry_on_intr(|| rustix::io::write(&*self.tcp, bytes))?;
        self.network.traffic.sent.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

impl Read for Wire {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.pull(buffer)
    }
}

impl Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Duct for Wire {
    fn read(&self, buffer: &mut [u8]) -> Result<usize> {
        self.pull(buffer).map_err(|error| self.network.lose(node_lost(self.node, error)))
    }

    fn write(&self, bytes: &[u8]) -> Result<usize> {
        self.push(bytes).map_err(|error| self.network.lose(node_lost(self.node, error)))
    }
}
