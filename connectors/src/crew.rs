//! The other nodes of a cluster, as a connector sees them: each can take over a piece of its work.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use frazil_types::{Error, Result, SqlState};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Trade {
    /// See [`crate::copy_postgres_for_first_node`].
    PostgresCopy,
    /// See [`crate::copy_mysql_for_first_node`].
    MysqlCopy,
    /// Encodes and uploads one data file of an Iceberg table.
    DataFile,
}

#[async_trait]
pub trait Crew: Send + Sync + fmt::Debug {
    /// This one, which is node 0, included.
    fn nodes(&self) -> usize;

    /// Each node in turn.
    fn next_node(&self) -> usize;

    async fn hire(&self, node: usize, trade: Trade) -> Result<Line>;
}

/// The bytes that have passed between this node and the others.
#[derive(Default)]
pub struct Traffic {
    pub sent: AtomicU64,
    pub received: AtomicU64,
}

/// A connection to another node. A message is a little-endian `u64` length, then MessagePack.
pub struct Line {
    pub node: usize,
    stream: BufReader<TcpStream>,
    traffic: Arc<Traffic>,
}

impl Line {
    pub fn new(node: usize, stream: TcpStream, traffic: Arc<Traffic>) -> Self {
        Self { node, stream: BufReader::new(stream), traffic }
    }

    pub async fn send(&mut self, message: &(impl Serialize + Sync)) -> Result<()> {
        let mut frame = vec![0; size_of::<u64>()];
        rmp_serde::encode::write_named(&mut frame, message).map_err(Error::internal)?;
        let length = (frame.len() - size_of::<u64>()) as u64;
        frame[..size_of::<u64>()].copy_from_slice(&length.to_le_bytes());
        self.traffic.sent.fetch_add(frame.len() as u64, Ordering::Relaxed);
        self.stream.write_all(&frame).await.map_err(|error| node_lost(self.node, error))
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let lost = |error| node_lost(self.node, error);
        let mut message = vec![0; self.stream.read_u64_le().await.map_err(lost)? as usize];
        self.stream.read_exact(&mut message).await.map_err(lost)?;
        self.traffic.received.fetch_add(message.len() as u64, Ordering::Relaxed);
        decode_message(&message[..]).map_err(Error::internal)
    }

    /// Ends when the other node hangs up, or speaks out of turn.
    pub async fn interruption(&self) {
        drop(self.stream.get_ref().peek(&mut [0]).await);
    }
}

/// The planner has limited how deep a plan may be, so the decoder need not.
pub fn decode_message<T: DeserializeOwned>(
    from: impl std::io::Read,
) -> Result<T, rmp_serde::decode::Error> {
    let mut decoder = rmp_serde::Deserializer::new(from);
    decoder.set_max_depth(u16::MAX.into());
    T::deserialize(&mut decoder)
}

pub fn node_lost(node: usize, cause: impl fmt::Display) -> Error {
    Error::new(SqlState::CrashShutdown, format!("the cluster has lost node {node}"))
        .with_detail(format!("The connection to it failed: {cause}."))
        .with_hint("Connect again and retry. A write that was under way may have been committed.")
}
