//! Where clients come in: a port of this node, and the same port of any member that passes them on.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, mpsc};

use crate::cli::ServeArgs;

const KEEPALIVE: Duration = Duration::from_secs(300);

type PassedOn = (std::net::TcpStream, SocketAddr);

#[derive(Clone)]
pub struct Doors {
    pub sql: Door,
    pub http: Door,
}

#[derive(Clone)]
pub struct Door {
    tcp: Arc<TcpListener>,
    side: mpsc::UnboundedSender<PassedOn>,
    passed_on: Arc<Mutex<mpsc::UnboundedReceiver<PassedOn>>>,
}

impl Doors {
    pub async fn bind(args: &ServeArgs) -> anyhow::Result<Self> {
        Ok(Self { sql: Door::bind(args.listen).await?, http: Door::bind(args.http).await? })
    }

    pub fn announce(&self) -> io::Result<()> {
        let (sql, http) = (self.sql.address()?, self.http.address()?);
        tracing::info!("listening on {sql} for SQL, and on {http} for HTTP");
        Ok(())
    }
}

impl Door {
    async fn bind(address: SocketAddr) -> anyhow::Result<Self> {
        let tcp = TcpListener::bind(address).await;
        let tcp = tcp.with_context(|| format!("could not listen on {address}"))?.into();
        let (side, passed_on) = mpsc::unbounded_channel();
        Ok(Self { tcp, side, passed_on: Arc::new(passed_on.into()) })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }

    /// `address` is the client's own.
    pub fn let_in(&self, client: std::net::TcpStream, address: SocketAddr) {
        drop(self.side.send((client, address)));
    }

    pub async fn next(&self) -> (TcpStream, SocketAddr) {
        loop {
            let accepted = tokio::select! {
                accepted = self.tcp.accept() => accepted,
                Some((client, address)) = async { self.passed_on.lock().await.recv().await } => {
                    TcpStream::from_std(client).map(|client| (client, address))
                }
            };
            match accepted {
                Ok(accepted) => return accepted,
                Err(error) => {
                    // Most likely out of file descriptors, which only time mends.
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}

pub fn tune(client: &TcpStream) -> io::Result<()> {
    client.set_nodelay(true)?;
    // A client whose machine has gone would otherwise keep its session for ever.
    SockRef::from(client).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))
}
