//! Accepts HTTP connections. TLS handshakes run side by side, so that a silent client holds up no other.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::connect_info::Connected;
use axum::serve::IncomingStream;
use rustls::ServerConfig;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::door::Door;
use crate::tls::Stream;

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);

type Accepted = (Box<dyn Stream>, SocketAddr);

pub struct Listener {
    door: Door,
    tls: Option<TlsAcceptor>,
    handshakes: JoinSet<Option<Accepted>>,
}

impl Listener {
    pub fn new(door: Door, tls: Option<Arc<ServerConfig>>) -> Self {
        Self { door, tls: tls.map(TlsAcceptor::from), handshakes: JoinSet::new() }
    }
}

impl axum::serve::Listener for Listener {
    type Io = Box<dyn Stream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> Accepted {
        loop {
            let (stream, peer) = tokio::select! {
                accepted = self.door.next() => accepted,
                Some(handshake) = self.handshakes.join_next() => match handshake {
                    Ok(Some(accepted)) => return accepted,
                    _ => continue,
                },
            };
            let Some(tls) = &self.tls else { return (Box::new(stream), peer) };
            let handshake = tokio::time::timeout(HANDSHAKE_LIMIT, tls.accept(stream));
            self.handshakes
                .spawn(async move { Some((Box::new(handshake.await.ok()?.ok()?) as _, peer)) });
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.door.address()
    }
}

#[derive(Clone, Copy)]
pub struct Peer(pub IpAddr);

impl Connected<IncomingStream<'_, Listener>> for Peer {
    fn connect_info(stream: IncomingStream<'_, Listener>) -> Self {
        Self(stream.remote_addr().ip())
    }
}
