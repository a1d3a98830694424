//! Where clients come in: a port of this node, and the same port of any member that passes them on.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, RawFd};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use rustix::io::{FdFlags, fcntl_setfd};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, mpsc};

use crate::cli::ServeArgs;

const KEEPALIVE: Duration = Duration::from_secs(300);
/// The id of the process, then the descriptors of its two ports.
const INHERITANCE: &str = "FRAZIL_INHERITED_PORTS";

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
        let [sql, http] = match inherited() {
            Some(sockets) => sockets.map(TcpListener::from_std),
            None => {
                return Ok(Self {
                    sql: Door::bind(args.listen).await?,
                    http: Door::bind(args.http).await?,
                });
            }
        };
        Ok(Self { sql: Door::new(sql?), http: Door::new(http?) })
    }

    /// Keeps the ports open for the program that takes this process over, so that clients wait for it.
    pub fn bequeath(&self, heir: &mut Command) -> io::Result<()> {
        let [sql, http] = [&self.sql, &self.http].map(|door| door.tcp.as_fd());
        fcntl_setfd(sql, FdFlags::empty()).and(fcntl_setfd(http, FdFlags::empty()))?;
        heir.env(
            INHERITANCE,
            format!("{} {} {}", std::process::id(), sql.as_raw_fd(), http.as_raw_fd()),
        );
        Ok(())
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
        tcp.map(Self::new).with_context(|| format!("could not listen on {address}"))
    }

    fn new(tcp: TcpListener) -> Self {
        let (side, passed_on) = mpsc::unbounded_channel();
        Self { tcp: tcp.into(), side, passed_on: Arc::new(passed_on.into()) }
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

#[expect(unsafe_code, reason = "only a number can name a socket across an exec")]
fn inherited() -> Option<[std::net::TcpListener; 2]> {
    let text = std::env::var(INHERITANCE).ok()?;
    let (sql, http) = text.strip_prefix(&format!("{} ", std::process::id()))?.split_once(' ')?;
    let numbers: [RawFd; 2] = [sql.parse().ok()?, http.parse().ok()?];
    // SAFETY: this process has left them open for itself, and binds its doors once.
    Some(numbers.map(|number| unsafe { std::net::TcpListener::from_raw_fd(number) }))
}

pub fn tune(client: &TcpStream) -> io::Result<()> {
    client.set_nodelay(true)?;
    // A client whose machine has gone would otherwise keep its session for ever.
    SockRef::from(client).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))
}
