//! The Postgres wire protocol, versions 3.0 and 3.2, on pgwire's message types.
//!
//! Each connection is one task: `startup.rs` admits it, then `connection.rs` answers its messages
//! in order. What a statement means is the business of [`crate::session`].

mod cancel;
mod connection;
mod copy;
mod extended;
mod format;
mod reply;
mod request;
mod socket;
mod startup;
mod stream;

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use frazil_types::{Error, SqlState};
use pgwire::error::PgWireError;
use rustls::ServerConfig;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use self::cancel::CancelKeys;
use self::connection::Connection;
use self::reply::Severity;
use self::socket::Socket;
use crate::access::Gate;
use crate::door::Door;
use crate::engine::Engine;
use crate::session::drop_abandoned;

/// Connections that have no session yet. Any more are closed at once.
const MOST_STARTING: usize = 1000;

/// Why a message got no ordinary answer.
enum Failure {
    /// The client is told, and may go on.
    Error(Error),
    /// The client is told, and the connection ends.
    Fatal(Error),
    /// There is no one to tell.
    Closed,
}

impl Failure {
    fn malformed(message: impl Into<String>) -> Self {
        Self::Fatal(Error::new(SqlState::ProtocolViolation, message))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<io::Error> for Failure {
    fn from(_: io::Error) -> Self {
        Self::Closed
    }
}

impl From<PgWireError> for Failure {
    fn from(error: PgWireError) -> Self {
        let message = "invalid message format";
        Self::Fatal(Error::new(SqlState::ProtocolViolation, message).with_detail(error.to_string()))
    }
}

/// Serves clients for ever. Dropping the future closes their connections.
pub async fn serve(door: Door, gate: Gate) {
    report_leftovers(drop_abandoned(&gate.engine).await);
    let keys = CancelKeys::default();
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            (stream, peer) = door.next() => {
                if connections.len() < gate.max_connections + MOST_STARTING {
                    connections.spawn(attend(stream, peer.ip(), gate.clone(), keys.clone()));
                }
            }
        }
    }
}

/// Tells every client `why` there is no session to be had.
pub async fn refuse_all(door: Door, tls: Option<Arc<ServerConfig>>, why: impl Fn() -> Error) {
    loop {
        let ((stream, peer), tls, why) = (door.next().await, tls.clone(), why());
        tokio::spawn(async move {
            if let Ok(mut socket) = Socket::new(stream, peer.ip())
                && startup::hear_out(&mut socket, tls.as_ref()).await
                && socket.send_report(Severity::Fatal, &why).is_ok()
            {
                socket.close().await;
            }
        });
    }
}

async fn attend(stream: TcpStream, peer: IpAddr, gate: Gate, keys: CancelKeys) {
    let Ok(socket) = Socket::new(stream, peer) else { return };
    let mut client = Client { socket, engine: gate.engine.clone(), is_served: false };
    let socket = &mut client.socket;
    let end = match startup::admit(socket, &gate, &keys).await {
        Ok((session, _registration)) => {
            let mut connection = Connection { socket, session };
            let end = connection.run().await;
            report_leftovers(connection.session.close().await);
            end
        }
        Err(failure) => failure,
    };
    client.is_served = true;
    if let Failure::Error(error) | Failure::Fatal(error) = end
        && client.socket.send_report(Severity::Fatal, &error).is_ok()
    {
        client.socket.close().await;
    }
}

fn terminated() -> Error {
    Error::new(SqlState::AdminShutdown, "terminating connection due to administrator command")
}

fn report_leftovers(dropped: Result<(), Error>) {
    if let Err(error) = dropped {
        tracing::warn!("cannot drop temporary tables: {error}");
    }
}

/// If it is dropped before it has been served, the server is stopping, and it is told so.
struct Client {
    socket: Socket,
    engine: Engine,
    is_served: bool,
}

impl Drop for Client {
    fn drop(&mut self) {
        let why = || self.engine.cluster().and_then(|it| it.loss()).unwrap_or_else(terminated);
        if !self.is_served && self.socket.send_report(Severity::Fatal, &why()).is_ok() {
            self.socket.flush_without_waiting();
        }
    }
}
