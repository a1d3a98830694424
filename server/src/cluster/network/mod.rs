//! One attempt's connections to the other nodes, and how that attempt ends.
//!
//! It has a runtime of its own, since heartbeats must not wait behind a query.

mod channel;
mod handshake;
mod link;

use std::collections::VecDeque;
use std::io;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use anyhow::Context;
use frazil_connectors::{Line, Traffic, node_lost};
use frazil_types::{Error, Result, SqlState};
use parking_lot::{Condvar, Mutex};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Handle};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use uuid::Uuid;

pub use self::handshake::{Credentials, Failure, Purpose};
use self::handshake::{Hello, version};
pub use self::link::Link;
use crate::engine::STACK_BYTES;

/// Connections that have yet to prove the key. One more closes the oldest, so that silent ones keep no node out.
const MOST_UNPROVED: usize = 256;

#[derive(Clone)]
pub enum End {
    /// The process starts afresh. Clients are told this error.
    Restart(Error),
    Failed(Error),
    /// The cluster has shrunk, and this node is not needed any more.
    Dismissed,
}

pub struct Network {
    pub node: usize,
    /// Their names are looked up at each dial, since a node may come back elsewhere.
    pub peers: Vec<String>,
    /// How long a node may be silent.
    pub timeout: Duration,
    pub cluster: OnceLock<Uuid>,
    pub attempt: OnceLock<Uuid>,
    pub runtime: Handle,
    pub traffic: Arc<Traffic>,
    /// What it is waiting for, until it serves.
    status: Mutex<String>,
    credentials: Credentials,
    end: watch::Sender<Option<End>>,
    sockets: Mutex<Vec<Weak<TcpStream>>>,
    arrivals: Mutex<VecDeque<Arrival>>,
    has_arrived: Condvar,
}

/// A connection that another node has made.
pub struct Arrival {
    pub node: usize,
    pub purpose: Purpose,
    attempt: Option<Uuid>,
    pub socket: TcpStream,
}

impl Network {
    /// It lasts as long as the process.
    pub fn start(
        (node, peers): (usize, Vec<String>),
        timeout: Duration,
        credentials: Credentials,
        cluster: Option<Uuid>,
    ) -> anyhow::Result<Arc<Self>> {
        let bind = |own: &String| {
            std::net::TcpListener::bind(own).with_context(|| format!("could not listen on {own}"))
        };
        let listener = peers.get(node).map(bind).transpose()?;
        let mut runtime = Builder::new_multi_thread();
        let runtime = Box::leak(Box::new(runtime.thread_name("cluster").enable_all().build()?));
        let network = Arc::new(Self {
            node,
            peers,
            timeout,
            cluster: cluster.map(OnceLock::from).unwrap_or_default(),
            attempt: OnceLock::new(),
            runtime: runtime.handle().clone(),
            traffic: Arc::default(),
            status: Mutex::new("starting".into()),
            credentials,
            end: watch::Sender::new(None),
            sockets: Mutex::default(),
            arrivals: Mutex::default(),
            has_arrived: Condvar::new(),
        });
        if let Some(listener) = listener {
            if !listener.local_addr()?.ip().is_loopback() && !network.credentials.has_tls() {
                tracing::warn!(
                    "rows and secrets pass between the nodes in the clear: give --tls-cert"
                );
            }
            let _context = runtime.enter();
            listener.set_nonblocking(true)?;
            runtime.spawn(network.clone().listen(TcpListener::from_std(listener)?));
        }
        Ok(network)
    }

    pub fn status(&self) -> String {
        self.status.lock().clone()
    }

    pub fn set_status(&self, status: &str) {
        if std::mem::replace(&mut *self.status.lock(), status.into()) != status {
            tracing::info!("the cluster is {status}");
        }
    }

    /// Only the first end counts. It frees every thread that waits on a link.
    pub fn end(&self, end: End) {
        self.end.send_if_modified(|first| first.is_none() && first.replace(end).is_none());
        for socket in self.sockets.lock().iter().filter_map(Weak::upgrade) {
            drop(socket.shutdown(Shutdown::Both));
        }
    }

    /// Ends the attempt, and gives the error that has.
    pub fn lose(&self, error: Error) -> Error {
        self.end(End::Restart(error.clone()));
        self.check().err().unwrap_or(error)
    }

    pub fn check(&self) -> Result<()> {
        match &*self.end.borrow() {
            Some(End::Restart(error) | End::Failed(error)) => Err(error.clone()),
            Some(End::Dismissed) | None => Ok(()),
        }
    }

    pub async fn ended(&self) -> End {
        let mut ends = self.end.subscribe();
        let end = ends.wait_for(Option::is_some).await.ok().and_then(|end| end.clone());
        end.unwrap_or_else(|| End::Failed(Error::internal("the network has gone")))
    }

    /// A thread without which the attempt cannot go on.
    pub fn spawn_vital(
        self: &Arc<Self>,
        name: &str,
        body: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let network = self.clone();
        let run = move || drop(crate::engine::catch_panic(body).map_err(|it| network.lose(it)));
        let thread = std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES);
        thread.spawn(run).map(drop).map_err(Error::internal)
    }

    fn close_at_end(&self, socket: TcpStream) -> Arc<TcpStream> {
        let (socket, mut all) = (Arc::new(socket), self.sockets.lock());
        all.retain(|socket| socket.strong_count() > 0);
        all.push(Arc::downgrade(&socket));
        socket
    }

    pub async fn dial(self: &Arc<Self>, to: usize, purpose: Purpose) -> Result<TcpStream, Failure> {
        let network = self.clone();
        let dial = async move {
            let (cluster, attempt) =
                (network.cluster.get().copied(), network.attempt.get().copied());
            let (node, size) = (network.node, network.peers.len());
            let hello = Hello { version: version(), node, to, size, cluster, attempt, purpose };
            let tcp = tokio::net::TcpStream::connect(&network.peers[to]).await?;
            Ok(network.credentials.dial(tcp, &hello).await?.into_socket().await?)
        };
        let timeout = self.timeout;
        let dialled = self.runtime.spawn(async move { tokio::time::timeout(timeout, dial).await });
        dialled.await.map_err(io::Error::from)?.map_err(io::Error::from)?
    }

    /// It may be called on any thread, and blocks that.
    pub fn try_link(self: &Arc<Self>, to: usize, purpose: Purpose) -> Result<Link, Failure> {
        let (network, (give, dialled)) = (self.clone(), crossbeam_channel::bounded(1));
        self.runtime.spawn(async move { drop(give.send(network.dial(to, purpose).await)) });
        let socket = dialled.recv().map_err(io::Error::other)??;
        Ok(Link::new(self, to, socket).map_err(io::Error::other)?)
    }

    /// A vital one.
    pub fn link(self: &Arc<Self>, to: usize, purpose: Purpose) -> Result<Link> {
        let link = self.try_link(to, purpose).map_err(|failure| self.lose(node_lost(to, failure)));
        link.map(Link::vital)
    }

    pub async fn line(self: &Arc<Self>, to: usize, purpose: Purpose) -> Result<Line> {
        self.line_on(to, self.dial(to, purpose).await.map_err(|it| node_lost(to, it))?)
    }

    /// It belongs to the runtime that this is called in.
    pub fn line_on(&self, node: usize, socket: TcpStream) -> Result<Line> {
        let stream = tokio::net::TcpStream::from_std(socket).map_err(|it| node_lost(node, it))?;
        Ok(Line::new(node, stream, self.traffic.clone()))
    }

    pub fn link_on(self: &Arc<Self>, arrival: Arrival) -> Result<Link> {
        Link::new(self, arrival.node, arrival.socket)
    }

    /// The first that is `wanted`. Those from another attempt are closed.
    pub fn arrival(&self, wanted: impl Fn(&Arrival) -> bool, within: Duration) -> Option<Arrival> {
        let (deadline, mut arrivals) = (Instant::now() + within, self.arrivals.lock());
        loop {
            arrivals
                .retain(|it| it.attempt.zip(self.attempt.get()).is_none_or(|(it, own)| it == *own));
            if let Some(place) = arrivals.iter().position(&wanted) {
                return arrivals.remove(place);
            } else if self.has_arrived.wait_until(&mut arrivals, deadline).timed_out() {
                return None;
            }
        }
    }

    /// One socket for each of `nodes` but this one. A node dials those below it.
    pub fn meet(
        self: &Arc<Self>,
        nodes: std::ops::Range<usize>,
        purpose: Purpose,
    ) -> Result<Vec<Arrival>> {
        let meet = |node: usize| {
            if node > self.node {
                let arrival =
                    self.arrival(|it| (it.node, it.purpose) == (node, purpose), self.timeout);
                return arrival.ok_or_else(|| self.lose(node_lost(node, "it did not call")));
            }
            let socket = self.runtime.block_on(self.dial(node, purpose));
            let socket = socket.map_err(|failure| self.lose(node_lost(node, failure)))?;
            Ok(Arrival { node, purpose, attempt: None, socket })
        };
        nodes.filter(|&node| node != self.node).map(meet).collect()
    }

    async fn listen(self: Arc<Self>, mut listener: TcpListener) {
        let mut unproved = VecDeque::<JoinHandle<_>>::new();
        loop {
            let (tcp, caller) = axum::serve::Listener::accept(&mut listener).await;
            unproved.retain(|handshake| !handshake.is_finished());
            if unproved.len() == MOST_UNPROVED {
                unproved.pop_front().iter().for_each(JoinHandle::abort);
            }
            let network = self.clone();
            unproved.push_back(tokio::spawn(async move {
                tokio::time::timeout(network.timeout, network.answer(tcp, caller)).await
            }));
        }
    }

    async fn answer(&self, tcp: tokio::net::TcpStream, caller: SocketAddr) {
        match self.credentials.answer(tcp, |hello| self.judge(hello)).await {
            Ok((channel, Hello { node, purpose, attempt, .. })) => {
                let Ok(socket) = channel.into_socket().await else { return };
                self.arrivals.lock().push_back(Arrival { node, purpose, attempt, socket });
                self.has_arrived.notify_all();
            }
            Err(Failure::Refused(why)) => tracing::warn!("refused a node at {caller}: {why}"),
            Err(Failure::Unreachable(_)) => {}
        }
    }

    fn judge(&self, Hello { node, to, size, cluster, .. }: &Hello) -> Option<String> {
        let (own, own_size) = (self.node, self.peers.len());
        match (cluster, self.cluster.get()) {
            (Some(theirs), Some(ours)) if theirs != ours => Some(format!(
                "node {node} belongs to another cluster, {theirs}: node {own} is of {ours}"
            )),
            _ if *size != own_size => Some(format!(
                "node {node} has another size of cluster: its --peers has {size} nodes, and that \
                 of node {own} has {own_size}"
            )),
            _ if *to != own => Some(format!(
                "node {node} looked for node {to} and found node {own}: their --peers differ"
            )),
            _ => None,
        }
    }
}

/// Why a node cannot take part as it is set up.
pub fn unfit(message: impl Into<String>) -> Error {
    Error::new(SqlState::ObjectNotInPrerequisiteState, message)
}
