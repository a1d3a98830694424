//! What clients meet where there is no engine: a refusal while the cluster forms, and on a member the
//! leader's own ports, byte for byte.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use frazil_types::{Error, SqlState};
use rustls::ServerConfig;
use tokio::io::{AsyncWriteExt, copy};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::network::{Network, Purpose};
use crate::door::{Door, Doors, tune};
use crate::{http, wire};

/// How long a client may stay once the leader has hung up.
const LINGER: Duration = Duration::from_secs(1);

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
            biased;
            // New clients wait for the next attempt.
            _ = network.ended() => return clients.detach_all(),
            Some(_) = clients.join_next() => continue,
            accepted = door.next() => accepted,
        };
        let network = network.clone();
        clients.spawn(async move {
            tune(&client).ok()?;
            let mut leader =
                TcpStream::from_std(network.dial(0, purpose(address)).await.ok()?).ok()?;
            let ((mut asked, mut to_client), (mut answered, mut to_leader)) =
                (client.split(), leader.split());
            let mut up = pin!(async {
                copy(&mut asked, &mut to_leader).await.and(to_leader.shutdown().await)
            });
            let mut down = pin!(async {
                copy(&mut answered, &mut to_client).await.and(to_client.shutdown().await)
            });
            tokio::select! {
                _ = &mut up => down.await.ok(),
                // To close it with bytes unread could cost the client the last message.
                _ = &mut down => tokio::time::timeout(LINGER, up).await.ok()?.ok(),
            }
        });
    }
}
