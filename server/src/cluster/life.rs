//! The life of a node's process: it forms a cluster with the others, serves, and then stops or starts
//! afresh.

use std::ffi::c_int;
use std::os::unix::process::CommandExt;
use std::pin::pin;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use frazil_connectors::{Trade, copy_mysql_for_first_node, copy_postgres_for_first_node};
use frazil_lakehouse::write_for_first_node;
use frazil_storage::{Store, VNODES};
use frazil_types::{Result, SqlState};
use futures::FutureExt;
use tokio::sync::oneshot;

use super::checkpoints::Histories;
use super::forming::{self, Site};
use super::network::{Arrival, Credentials, End, Network, Purpose};
use super::sources::Parking;
use super::{Leader, Node, Roll, front, member};
use crate::cli::ServeArgs;
use crate::door::Doors;
use crate::engine::{Connectors, Engine, catch_panic, spawn};
use crate::query::QueryRunner;
use crate::serve::{Server, Setup};

/// For clients to be told why their connections end.
const FAREWELL: Duration = Duration::from_millis(100);

pub async fn run(args: &ServeArgs, stopped: impl Future<Output = ()>) -> anyhow::Result<()> {
    // A restart goes through a link of another name.
    drop(std::fs::write("/proc/self/comm", "frazil"));
    let setup = Setup::of(args)?;
    let site = open(args, &setup)?;
    let (network, doors) = (site.network.clone(), Doors::bind(args).await?);
    let (mut server, mut stopped) = (None, pin!(stopped));
    let end = tokio::select! {
        biased;
        () = &mut stopped => None,
        end = network.ended() => Some(end),
        Err(error) = serve(args, setup, site, doors.clone(), &mut server) => match network.ended().now_or_never() {
            None => return Err(error),
            ended => ended,
        },
    };
    match end {
        Some(End::Failed(error)) => return Err(error.into()),
        Some(End::Dismissed) => {
            tracing::info!("the cluster has no state on this node, whose data directory can go")
        }
        Some(End::Restart(why)) => {
            match why.state {
                SqlState::SuccessfulCompletion => tracing::info!("{why}"),
                _ => tracing::warn!("starting afresh: {why}"),
            }
            drop(server);
            // With no handler, a signal from here on ends the process, and so cannot go unheard.
            restore_default_signals();
            std::thread::sleep(FAREWELL);
            if stopped.now_or_never().is_none() {
                return restart(&doors);
            }
        }
        None => {
            tracing::info!("stopping");
            if let Some(server) = server {
                tokio::select! {
                    stopped = server.stop() => stopped?,
                    _ = network.ended() => {}
                }
            }
        }
    }
    tracing::info!("stopped");
    Ok(())
}

fn open(args: &ServeArgs, Setup { config, tls }: &Setup) -> anyhow::Result<Site> {
    let (cluster, key) = (&args.cluster, args.cluster.key()?);
    let node =
        cluster.node.ok_or_else(|| anyhow!("--peers needs --node, this node's place in it"))?;
    ensure!(cluster.peers.len() <= VNODES, "a cluster has at most {VNODES} nodes");
    let distinct = std::collections::BTreeSet::from_iter(&cluster.peers);
    ensure!(distinct.len() == cluster.peers.len(), "--peers has the same address twice");
    // Its pointers would name files that have gone back with the data directory.
    ensure!(
        cluster.checkpoints.is_none()
            || config.catalog_postgres.is_none()
            || config.warehouse.is_some(),
        "with --checkpoints and --catalog-postgres, give a --warehouse outside the data directory"
    );
    let histories = cluster.checkpoints.as_deref().map(Histories::at).transpose()?;

    let store = Store::open(&config.data_dir, config.memory.rocksdb())?;
    let roll = Roll::read(&store)?;
    if let Some(Roll { node: own, .. }) = roll {
        ensure!(own == node, "--node is {node}, but the data directory is that of node {own}");
    }
    let (place, timeout) = ((node, cluster.peers.clone()), cluster.peer_timeout());
    let credentials = Credentials::new(&key, tls.clone())?;
    Ok(Site {
        network: Network::start(place, timeout, credentials, roll.map(|roll| roll.cluster))?,
        store,
        data_dir: config.data_dir.clone(),
        runtime: tokio::runtime::Handle::current(),
        workers: config.workers,
        secret_key: config.secret_key.clone(),
        checkpoints: histories.map(|it| (it, cluster.checkpoint_interval())),
    })
}

/// It ends only with an error.
async fn serve(
    args: &ServeArgs,
    Setup { config, tls }: Setup,
    site: Site,
    doors: Doors,
    server: &mut Option<Server>,
) -> anyhow::Result<()> {
    let network = site.network.clone();
    let mut refusing = Box::pin(front::refuse_clients(&doors, &tls, &network));
    if network.node == 0 {
        let start = async {
            let leader = on_own_thread(|| forming::lead(site)).await?;
            attend_to_members(&leader, doors.clone())?;
            let engine = Engine::open(config, Some(leader)).await?;
            start_checkpoints(&engine).await.map(|()| engine)
        };
        let engine = beside(start, &mut refusing).await?;
        drop(refusing);
        *server = Some(Server::listen(engine, args, tls.clone(), Some(doors.clone())).await?);
        doors.announce()?;
        return std::future::pending().await;
    }

    let joined = beside(on_own_thread(|| forming::join(site)), &mut refusing).await?;
    let (node, parking) = (joined.node.clone(), Arc::new(Parking::new(network.node)));
    member::start(joined, parking.clone(), config.memory)?;
    let runner = QueryRunner::new(config.memory.queries(), &config.data_dir.join("spill"))?;
    attend_to_leader(&node, parking, Connectors::of_member(config, &node)?, runner)?;
    drop(refusing);
    doors.announce()?;
    // Tasks of their own, which pass on the leader's last words.
    tokio::spawn(front::pass_on(doors.sql.clone(), network.clone(), Purpose::SqlClient));
    tokio::spawn(front::pass_on(doors.http.clone(), network.clone(), Purpose::HttpClient));
    std::future::pending().await
}

async fn start_checkpoints(engine: &Engine) -> Result<()> {
    let (Some(leader), Some(checkpoints)) = (engine.cluster(), engine.checkpoints()) else {
        return Ok(());
    };
    if checkpoints.follow_every_commit() {
        // The last epoch may have been decided and not stored, and nothing may be shown that can be lost.
        leader.node.network.set_status("storing a checkpoint");
        engine.flush().await?;
    }
    let (engine, runtime) = (engine.clone(), leader.node.runtime.clone());
    leader.node.network.spawn_vital("checkpoints", move || {
        engine.checkpoints().map_or(Ok(()), |it| it.keep_taking(&engine, &runtime))
    })
}

/// Runs `work`, and for as long something that does not end.
async fn beside<T>(work: impl Future<Output = T>, endless: impl Future) -> T {
    let endless = endless.then(|_| std::future::pending());
    tokio::select! {
        outcome = work => outcome,
        never = endless => never,
    }
}

async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (give, outcome) = oneshot::channel();
    spawn("forming", move || drop(give.send(catch_panic(work))))?;
    outcome.await.map_err(frazil_types::Error::internal)?
}

fn attend_to_members(leader: &Leader, doors: Doors) -> Result<()> {
    attend(&leader.node, move |node, arrival| match arrival.purpose {
        Purpose::SqlClient(address) => doors.sql.let_in(arrival.socket, address),
        Purpose::HttpClient(address) => doors.http.let_in(arrival.socket, address),
        Purpose::Join => drop(forming::turn_back(&node.network, arrival)),
        _ => {}
    })
}

fn attend_to_leader(
    node: &Arc<Node>,
    parking: Arc<Parking>,
    connectors: Connectors,
    runner: QueryRunner,
) -> Result<()> {
    let connectors = Arc::new(connectors);
    attend(node, move |node, arrival| {
        let (node, runner, purpose) = (node.clone(), runner.clone(), arrival.purpose);
        if purpose == Purpose::Source {
            let (parking, connectors) = (parking.clone(), connectors.clone());
            let read =
                move || node.network.link_on(arrival).and_then(|it| parking.serve(it, &connectors));
            return drop(spawn("source", || drop(read())));
        }
        node.runtime.clone().spawn(async move {
            let line = node.network.line_on(arrival.node, arrival.socket)?;
            match purpose {
                Purpose::Fragments => runner.run_fragments(line, &node).await,
                Purpose::Hire(Trade::PostgresCopy) => copy_postgres_for_first_node(line).await,
                Purpose::Hire(Trade::MysqlCopy) => copy_mysql_for_first_node(line).await,
                Purpose::Hire(Trade::DataFile) => write_for_first_node(line).await,
                _ => Ok(()),
            }
        });
    })
}

/// Answers other nodes' requests, and gives `handle` their other connections.
fn attend(node: &Arc<Node>, handle: impl Fn(&Arc<Node>, Arrival) + Send + 'static) -> Result<()> {
    const LONG: Duration = Duration::from_secs(3600);
    let node = node.clone();
    node.network.clone().spawn_vital("arrivals", move || {
        loop {
            match node.network.arrival(|_| true, LONG) {
                Some(arrival) if arrival.purpose == Purpose::Requests => {
                    let (node, link) = (node.clone(), node.network.link_on(arrival)?);
                    spawn("requests", move || drop(node.answer_requests(link)))?;
                }
                Some(arrival) => handle(&node, arrival),
                None => {}
            }
        }
    })
}

#[expect(unsafe_code, reason = "tokio cannot take its handlers back")]
fn restore_default_signals() {
    const DEFAULT: usize = 0;
    unsafe extern "C" {
        fn signal(number: c_int, handler: usize) -> usize;
    }
    for kind in crate::serve::stop_signals() {
        // SAFETY: the default action runs no code of ours.
        unsafe { signal(kind.as_raw_value(), DEFAULT) };
    }
}

/// The same program takes this process over, even if its file has been replaced. It keeps the process id,
/// and to the store that is a crash like any other.
fn restart(doors: &Doors) -> anyhow::Result<()> {
    let (mut words, mut command) = (std::env::args_os(), Command::new("/proc/self/exe"));
    doors.bequeath(command.arg0(words.next().unwrap_or_default()).args(words))?;
    Err(anyhow!(command.exec()).context("could not restart"))
}
