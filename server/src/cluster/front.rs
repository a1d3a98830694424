//! What clients meet where there is no engine: a refusal while the cluster forms, and on a member the
//! leader's own ports, byte for byte.

use std::net::SocketAddr;
use std::sync::Arc;

use frazil_types::{Error, SqlState};
use rustls::ServerConfig;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::network::{Network, Purpose};
use crate::door::{Door, Doors, tune};
use crate::{http, wire};

/// It never ends.
pub async fn refuse_clients(
    doors: &Doors,
    tls: &Option<Arc<ServerConfig>>,
    network: &Arc<Network>,
) {
    let network = network.clone();
    let why = move || {
        Error::new(SqlState::CannotConnectNow, format!("the cluster is {}", network.status()))
            .with_hint("Try again in a moment.")
    };
    tokio::join!(
        wire::refuse_all(doors.sql.clone(), tls.clone(), why.clone()),
        http::refuse_all(doors.http.clone(), tls.clone(), why)
    );
}

/// The leader is told each client's address, and does all the rest, TLS and passwords included.
pub async fn pass_on(door: Door, network: Arc<Network>, purpose: fn(SocketAddr) -> Purpose) {
    let mut clients = JoinSet::new();
    loop {
        let (mut client, address) = tokio::select! {
            Some(_) = clients.join_next() => continue,
            accepted = door.next() => accepted,
        };
        let network = network.clone();
        clients.spawn(async move {
            tune(&client).ok()?;
            let mut leader =
                TcpStream::from_std(network.dial(0, purpose(address)).await.ok()?).ok()?;
            tokio::io::copy_bidirectional(&mut client, &mut leader).await.ok()
        });
    }
}
