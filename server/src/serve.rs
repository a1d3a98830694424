//! Starts and stops a server: the engine, and the two ports in front of it.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use frazil_planner::catalog::{DEFAULT_DATABASE, ROOT};
use frazil_storage::VNODES;
use rustls::ServerConfig;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use crate::access::{Gate, has_root_password};
use crate::cli::ServeArgs;
use crate::door::Doors;
use crate::engine::{Engine, EngineConfig, MemoryBudget};
use crate::query::QueryRunner;
use crate::session::Session;
use crate::{backup, cluster, http, tls, wire};

const LEAST_MEMORY: ByteSize = ByteSize::mib(1);

pub async fn run(args: &ServeArgs) -> anyhow::Result<()> {
    let stopped = stop_signal()?;
    if args.cluster.is_asked_for()? {
        return cluster::run(args, stopped).await;
    }
    let server = Server::start(args).await?;
    server.doors.announce()?;
    stopped.await;
    tracing::info!("stopping");
    server.stop().await.inspect(|()| tracing::info!("stopped"))
}

pub(crate) fn stop_signals() -> [SignalKind; 2] {
    [SignalKind::interrupt(), SignalKind::terminate()]
}

/// Ends at the first SIGINT or SIGTERM after this call.
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let [interrupt, terminate] = stop_signals().map(signal);
    let (mut interrupt, mut terminate) = (interrupt?, terminate?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// The settings, checked and read.
pub(crate) struct Setup {
    pub config: EngineConfig,
    pub tls: Option<Arc<ServerConfig>>,
}

impl Setup {
    pub fn of(args: &ServeArgs) -> anyhow::Result<Self> {
        ensure!(
            args.memory_limit >= LEAST_MEMORY,
            "--memory-limit is {}: give a unit, as in 4GiB",
            args.memory_limit
        );
        crate::introspection::server_start();
        let tls = match (&args.security.tls_cert, &args.security.tls_key) {
            (Some(chain), Some(key)) => Some(tls::load(chain, key)?),
            (None, None) => None,
            _ => bail!("--tls-cert and --tls-key go together"),
        };
        // The usual soft limit of 1,024 is too few for RocksDB's files and the connections.
        rlimit::increase_nofile_limit(1 << 20)
            .context("could not raise the limit on open files")?;
        let workers = args.workers.map_or_else(std::thread::available_parallelism, Ok)?.get();
        let config = EngineConfig {
            data_dir: args.data_dir.clone(),
            warehouse: args.warehouse.clone(),
            catalog_postgres: args.catalog_postgres.clone(),
            exposed_variables: args.expose_env.clone(),
            secret_key: args.security.key.read()?,
            memory: MemoryBudget(usize::try_from(args.memory_limit.as_u64())?),
            // A worker with no vnode would have nothing to do.
            workers: workers.min(VNODES),
        };
        Ok(Self { config, tls })
    }
}

pub(crate) struct Server {
    gate: Gate,
    doors: Doors,
    addresses: [SocketAddr; 2],
    listeners: JoinSet<()>,
}

impl Server {
    pub async fn start(args: &ServeArgs) -> anyhow::Result<Self> {
        let Setup { config, tls } = Setup::of(args)?;
        // The lock on the directory comes first: a second server is told of that, not of a port.
        let engine = Engine::open(config, None).await?;
        let server = Self::listen(engine.clone(), args, tls, None).await;
        if server.is_err() {
            engine.stop().await?;
        }
        server
    }

    /// It binds the ports, unless they are bound.
    pub async fn listen(
        engine: Engine,
        args: &ServeArgs,
        tls: Option<Arc<ServerConfig>>,
        doors: Option<Doors>,
    ) -> anyhow::Result<Self> {
        let gate = Gate {
            runner: QueryRunner::new(engine.memory().queries(), &args.data_dir.join("spill"))?,
            engine: engine.clone(),
            tls,
            is_open_to_all: args.security.insecure_no_password,
            max_connections: args.max_connections.into(),
        };
        if let Some(password) = args.security.root_password()? {
            gate.set_root_password(&password).await?;
        }
        [args.listen, args.http].into_iter().try_for_each(|it| check_exposure(it, &gate))?;
        let doors = match doors {
            Some(doors) => doors,
            None => Doors::bind(args).await?,
        };
        let addresses = [doors.sql.address()?, doors.http.address()?];

        let mut listeners = JoinSet::new();
        listeners.spawn(wire::serve(doors.sql.clone(), gate.clone()));
        listeners.spawn(crate::schema_changes::follow(engine.clone(), gate.runner.clone()));
        listeners.spawn(backup::offer_checkpoints(engine.clone(), args.data_dir.clone()));
        listeners.spawn(http::serve(doors.http.clone(), gate.clone()));
        Ok(Self { gate, doors, addresses, listeners })
    }

    pub fn session(&self) -> frazil_types::Result<Session> {
        self.gate.open_session(ROOT, DEFAULT_DATABASE)
    }

    pub fn sql_address(&self) -> SocketAddr {
        self.addresses[0]
    }

    pub fn http_address(&self) -> SocketAddr {
        self.addresses[1]
    }

    pub async fn stop(mut self) -> anyhow::Result<()> {
        self.listeners.shutdown().await;
        Ok(self.gate.engine.stop().await?)
    }
}

fn check_exposure(address: SocketAddr, gate: &Gate) -> anyhow::Result<()> {
    if !address.ip().to_canonical().is_loopback() {
        ensure!(
            gate.is_open_to_all || has_root_password(&gate.engine.catalog()),
            "{address} is not loopback, and root has no password: set FRAZIL_ROOT_PASSWORD, or \
             let everyone in with --insecure-no-password"
        );
        if gate.is_open_to_all {
            tracing::warn!("whoever reaches {address} can be any user that has no password");
        } else if gate.tls.is_none() {
            tracing::warn!(
                "{address} is not loopback, and has no TLS: give --tls-cert and --tls-key"
            );
        }
    }
    Ok(())
}
