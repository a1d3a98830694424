//! The command line. A setting comes from its flag, else its variable, else the file of `--config`.

mod file;

use std::net::{SocketAddr, ToSocketAddrs};
use std::num::{NonZeroU16, NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use clap::builder::BoolishValueParser;
use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::backup::{BackupArgs, RestoreArgs};
use crate::demo::DemoArgs;

/// A streaming database that speaks Postgres and keeps Iceberg tables equal to its views.
#[derive(Parser)]
#[command(name = "frazil", version)]
pub struct Cli {
    /// A TOML file of settings, named as their flags are.
    #[arg(long, global = true, value_name = "FILE", env = "FRAZIL_CONFIG")]
    config: Option<PathBuf>,
    /// How log lines are written. FRAZIL_LOG chooses which.
    #[arg(long, global = true, default_value = "text", env = "FRAZIL_LOG_FORMAT")]
    pub log_format: LogFormat,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the server.
    Serve(Box<ServeArgs>),
    /// Run a server with generated orders flowing from Kafka through a view into Iceberg.
    Demo(DemoArgs),
    /// Copy a data directory, whether or not its server runs. Only what is new is copied.
    Backup(BackupArgs),
    /// Make a data directory from a backup.
    Restore(RestoreArgs),
}

#[derive(Args)]
pub struct ServeArgs {
    /// Where the server keeps its state. It is created if it is missing.
    #[arg(long, value_name = "DIR", default_value = "frazil-data", env = "FRAZIL_DATA_DIR")]
    pub data_dir: PathBuf,
    /// The address for Postgres clients.
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:4566", value_parser = address, env = "FRAZIL_LISTEN")]
    pub listen: SocketAddr,
    /// The address for the console, the Iceberg catalog, metrics and health checks.
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:4567", value_parser = address, env = "FRAZIL_HTTP")]
    pub http: SocketAddr,
    /// Where the built-in Iceberg catalog puts tables: a directory or a bucket. [default: DIR/warehouse]
    #[arg(long, value_name = "URL", env = "FRAZIL_WAREHOUSE")]
    pub warehouse: Option<String>,
    /// Keep the built-in Iceberg catalog in this Postgres, where other engines can use it directly.
    #[arg(
        long,
        value_name = "URL",
        env = "FRAZIL_CATALOG_POSTGRES",
        hide_env_values = true,
        hide_default_value = true
    )]
    pub catalog_postgres: Option<String>,
    /// Environment variables that connector options may use as ${NAME}.
    #[arg(long, value_name = "NAMES", value_delimiter = ',', env = "FRAZIL_EXPOSE_ENV")]
    pub expose_env: Vec<String>,
    /// The memory to share between caches, RocksDB and queries.
    #[arg(long, value_name = "SIZE", default_value = "4GiB", env = "FRAZIL_MEMORY_LIMIT")]
    pub memory_limit: ByteSize,
    /// Dataflow worker threads. [default: one for each core]
    #[arg(long, value_name = "N", env = "FRAZIL_WORKERS")]
    pub workers: Option<NonZeroUsize>,
    /// The most sessions at a time. Superusers may have three more.
    #[arg(long, value_name = "N", default_value_t = DEFAULT_CONNECTIONS, env = "FRAZIL_MAX_CONNECTIONS")]
    pub max_connections: u16,
    #[command(flatten)]
    pub security: SecurityArgs,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// This node's place in --peers, from 0.
    #[arg(long, value_name = "I", env = "FRAZIL_NODE")]
    pub node: Option<usize>,
    /// Where each node listens for the others. Every node is given the same list.
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', value_parser = peer, env = "FRAZIL_PEERS")]
    pub peers: Vec<String>,
    /// The key that the nodes share. FRAZIL_CLUSTER_KEY may hold the key itself.
    #[arg(long, value_name = "FILE", env = "FRAZIL_CLUSTER_KEY_FILE")]
    cluster_key_file: Option<PathBuf>,
    /// How long a node may be silent before the others give it up. [default: 5]
    #[arg(long, value_name = "SECONDS", env = "FRAZIL_PEER_TIMEOUT")]
    peer_timeout: Option<NonZeroU32>,
    /// Where the cluster keeps checkpoints, to rebuild a lost disk from: a bucket or a shared folder.
    #[arg(long, value_name = "URL", env = "FRAZIL_CHECKPOINTS")]
    pub checkpoints: Option<String>,
    /// The longest time between two checkpoints. With 0, every commit waits for one. [default: 10]
    #[arg(long, value_name = "SECONDS", env = "FRAZIL_CHECKPOINT_INTERVAL")]
    checkpoint_interval: Option<u32>,
}

impl ClusterArgs {
    /// Refuses settings that would do nothing.
    pub fn is_asked_for(&self) -> anyhow::Result<bool> {
        let has_peers = !self.peers.is_empty();
        ensure!(has_peers || self.node.is_none(), "--node needs --peers");
        ensure!(
            has_peers || self.checkpoints.is_none(),
            "--checkpoints needs --peers, which may be one"
        );
        let has_place = self.checkpoints.is_some() || self.checkpoint_interval.is_none();
        ensure!(has_place, "--checkpoint-interval needs --checkpoints");
        Ok(has_peers)
    }

    pub fn key(&self) -> anyhow::Result<String> {
        const FEWEST_CHARACTERS: usize = 16;
        let key = secret(self.cluster_key_file.as_ref(), "FRAZIL_CLUSTER_KEY")?
            .context("a cluster needs a key: set FRAZIL_CLUSTER_KEY, the same on every node")?;
        if key.trim().len() < FEWEST_CHARACTERS {
            tracing::warn!("a cluster key of under {FEWEST_CHARACTERS} characters can be guessed");
        }
        Ok(key.trim().to_owned())
    }

    pub fn peer_timeout(&self) -> Duration {
        Duration::from_secs(self.peer_timeout.map_or(5, |seconds| seconds.get().into()))
    }

    pub fn checkpoint_interval(&self) -> Duration {
        Duration::from_secs(self.checkpoint_interval.unwrap_or(10).into())
    }
}

pub const DEFAULT_CONNECTIONS: u16 = 1000;

#[derive(Args, Default)]
#[command(next_help_heading = "Security")]
pub struct SecurityArgs {
    /// Sets the password of root at each start. FRAZIL_ROOT_PASSWORD may hold the password itself.
    #[arg(long, value_name = "FILE", env = "FRAZIL_ROOT_PASSWORD_FILE")]
    root_password_file: Option<PathBuf>,
    /// Let users who have no password connect from other machines.
    #[arg(long, value_parser = BoolishValueParser::new(), env = "FRAZIL_INSECURE_NO_PASSWORD")]
    pub insecure_no_password: bool,
    /// The certificate chain for TLS on both ports, in PEM.
    #[arg(long, value_name = "FILE", env = "FRAZIL_TLS_CERT")]
    pub tls_cert: Option<PathBuf>,
    /// Its private key, in PEM.
    #[arg(long, value_name = "FILE", env = "FRAZIL_TLS_KEY")]
    pub tls_key: Option<PathBuf>,
    #[command(flatten)]
    pub key: KeyArgs,
}

#[derive(Args, Default)]
pub struct KeyArgs {
    /// The key that encrypts secrets on disk. FRAZIL_SECRET_KEY may hold the key itself.
    /// [default: DIR/secret.key]
    #[arg(long, value_name = "FILE", env = "FRAZIL_SECRET_KEY_FILE")]
    secret_key_file: Option<PathBuf>,
}

impl SecurityArgs {
    pub fn root_password(&self) -> anyhow::Result<Option<String>> {
        secret(self.root_password_file.as_ref(), "FRAZIL_ROOT_PASSWORD")
    }
}

impl KeyArgs {
    pub fn read(&self) -> anyhow::Result<Option<String>> {
        secret(self.secret_key_file.as_ref(), "FRAZIL_SECRET_KEY")
    }
}

/// No flag takes a secret itself, since other users of the machine can see a command line.
fn secret(file: Option<&PathBuf>, variable: &str) -> anyhow::Result<Option<String>> {
    let Some(file) = file else {
        return Ok(std::env::var(variable).ok().filter(|it| !it.is_empty()));
    };
    let text = std::fs::read_to_string(file)
        .with_context(|| format!("could not read {}", file.display()))?;
    let text = text.trim_end_matches(['\r', '\n']);
    ensure!(!text.is_empty(), "{} is empty", file.display());
    Ok(Some(text.to_owned()))
}

/// The host is not looked up, since it may not exist yet.
fn peer(given: &str) -> Result<String, String> {
    let parts = given.trim().rsplit_once(':');
    let is_whole =
        parts.is_some_and(|(host, port)| !host.is_empty() && port.parse::<NonZeroU16>().is_ok());
    is_whole.then(|| given.trim().to_owned()).ok_or_else(|| "write it as HOST:PORT".into())
}

pub fn address(host_and_port: &str) -> Result<SocketAddr, String> {
    let mut addresses = host_and_port.to_socket_addrs().map_err(|error| error.to_string())?;
    addresses.next().ok_or_else(|| "the host has no address".into())
}
