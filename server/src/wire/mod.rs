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
use std::time::Duration;

use frazil_types::{Error, SqlState};
use pgwire::error::PgWireError;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use self::cancel::CancelKeys;
use self::connection::Connection;
use self::reply::Severity;
use self::socket::Socket;
use crate::access::Gate;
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
pub async fn serve(listener: TcpListener, gate: Gate) {
    report_leftovers(drop_abandoned(&gate.engine).await);
    let keys = CancelKeys::default();
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok(_) if connections.len() >= gate.max_connections + MOST_STARTING => {}
                Ok((stream, _)) => _ = connections.spawn(attend(stream, gate.clone(), keys.clone())),
                Err(error) => {
                    // Most likely out of file descriptors, which only time mends.
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
}

async fn attend(stream: TcpStream, gate: Gate, keys: CancelKeys) {
    let Ok(socket) = Socket::new(stream) else { return };
    let mut client = Client { socket, is_served: false };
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
    is_served: bool,
}

impl Drop for Client {
    fn drop(&mut self) {
        if !self.is_served && self.socket.send_report(Severity::Fatal, &terminated()).is_ok() {
            self.socket.flush_without_waiting();
        }
    }
}
