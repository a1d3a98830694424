//! A connection's bytes, cut into messages one way and gathered into few writes the other.
//!
//! A message is a tag byte, a big-endian `u32` length that counts itself, and a body. Startup
//! packets have no tag. Memory is taken as bytes arrive, never on the word of a length.

use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use frazil_types::{Error, SqlState};
use futures::FutureExt;
use pgwire::messages::Message;
use pgwire::messages::response::SslResponse;
use rustls::ServerConfig;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::Failure;
use super::stream::Shared;
use crate::tls::Stream;

const READ_BYTES: usize = 8 << 10;
/// A long reply is written whenever this much of it is ready.
const WRITE_BYTES: usize = 64 << 10;
/// A buffer that one large message grew beyond this is given back.
const KEPT_BYTES: usize = 4 * WRITE_BYTES;
const LINGER: Duration = Duration::from_secs(1);
const HANG_UP_CHECK: Duration = Duration::from_secs(1);

pub struct Socket {
    tcp: Shared,
    /// The same, or TLS over it.
    stream: Box<dyn Stream>,
    pub peer: IpAddr,
    pub is_encrypted: bool,
    input: BytesMut,
    output: BytesMut,
}

impl Socket {
    pub fn new(stream: TcpStream, peer: IpAddr) -> io::Result<Self> {
        crate::door::tune(&stream)?;
        let tcp = Shared(stream.into());
        let (input, output) = Default::default();
        Ok(Self { stream: Box::new(tcp.clone()), tcp, peer, is_encrypted: false, input, output })
    }

    pub async fn encrypt(&mut self, config: Arc<ServerConfig>) -> Result<(), Failure> {
        // Such bytes could be anyone's, and would pass for encrypted ones.
        if self.has_input() || self.is_encrypted {
            return Err(Failure::malformed("received unencrypted data after SSL request"));
        }
        self.send(SslResponse::Accept)?;
        self.flush().await?;
        self.stream = Box::new(TlsAcceptor::from(config).accept(self.tcp.clone()).await?);
        self.is_encrypted = true;
        Ok(())
    }

    /// Calls `act` again and again once the client has hung up. It reads nothing, so it can run
    /// beside the socket's other uses.
    pub fn on_hang_up<F: Fn()>(&self, act: F) -> impl Future<Output = Infallible> + use<F> {
        let reader = self.tcp.0.clone();
        async move {
            loop {
                let state = reader.ready(Interest::READABLE).await;
                tokio::time::sleep(HANG_UP_CHECK).await;
                if state.ok().is_none_or(|state| state.is_read_closed()) {
                    act();
                }
            }
        }
    }

    /// Whether the client has sent bytes that are not yet taken.
    pub fn has_input(&self) -> bool {
        !self.input.is_empty()
    }

    /// The tag of the next message, which stays unread.
    pub async fn peek_tag(&mut self) -> io::Result<u8> {
        self.fill(1).await?;
        Ok(self.input[0])
    }

    /// The body of the next message, whose header has `tag_bytes` before the length.
    pub async fn read_body(&mut self, tag_bytes: usize, limit: usize) -> Result<BytesMut, Failure> {
        self.fill(tag_bytes + 4).await?;
        self.input.advance(tag_bytes);
        let length = self.input.get_u32() as usize;
        let body =
            length.checked_sub(4).ok_or_else(|| Failure::malformed("invalid message length"))?;
        if length > limit {
            let detail = format!("The message has {length} bytes, and the limit is {limit}.");
            let error = Error::new(SqlState::ProtocolViolation, "invalid message length");
            return Err(Failure::Fatal(error.with_detail(detail)));
        }
        self.fill(body).await?;
        let body = self.input.split_to(body);
        if body.len() > KEPT_BYTES {
            self.input = BytesMut::from(&self.input[..]);
        }
        Ok(body)
    }

    /// Never waits for the client while holding a reply that it may be waiting for.
    async fn fill(&mut self, bytes: usize) -> io::Result<()> {
        while self.input.len() < bytes {
            self.flush().await?;
            self.input.reserve(READ_BYTES);
            if self.stream.read_buf(&mut self.input).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(())
    }

    /// Queues a message, whole or not at all.
    pub fn send(&mut self, message: impl Message) -> Result<(), Failure> {
        let start = self.output.len();
        Ok(message.encode(&mut self.output).inspect_err(|_| self.output.truncate(start))?)
    }

    /// Queues a message whose body is already encoded.
    pub fn send_body(&mut self, tag: u8, body: &[u8]) -> Result<(), Error> {
        let length = i32::try_from(body.len() + 4)
            .map_err(|_| Error::new(SqlState::ProgramLimitExceeded, "a message exceeds 2 GiB"))?;
        self.output.put_u8(tag);
        self.output.put_i32(length);
        self.output.put_slice(body);
        Ok(())
    }

    /// Writes as much as the system takes at once. It is for the last words of a connection.
    pub fn flush_without_waiting(&mut self) {
        drop(self.flush().now_or_never());
    }

    pub fn is_full(&self) -> bool {
        self.output.len() >= WRITE_BYTES
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        if self.output.is_empty() {
            return Ok(());
        }
        let is_large = self.output.len() > KEPT_BYTES;
        self.stream.write_all_buf(&mut self.output).await?;
        self.stream.flush().await?;
        if is_large {
            self.output = BytesMut::new();
        }
        Ok(())
    }

    /// Sends what is queued, then discards input for a moment: closing a socket with unread bytes
    /// resets it, and the client could lose the last message.
    pub async fn close(&mut self) {
        let goodbye = async {
            self.flush().await?;
            self.stream.shutdown().await?;
            while self.fill(1).await.is_ok() {
                self.input.clear();
            }
            io::Result::Ok(())
        };
        let _ = tokio::time::timeout(LINGER, goodbye).await;
    }
}
