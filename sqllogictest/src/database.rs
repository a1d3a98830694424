//! The database that one file runs in, and its removal afterwards.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail};
use sqllogictest::AsyncDB;
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio_postgres::Config;

use crate::client::Client;

const START_LIMIT: Duration = Duration::from_secs(60);
const LOG_FILE: &str = "server.log";

pub struct Database {
    config: Config,
    owner: Owner,
}

enum Owner {
    Caller,
    Server { process: Child, directory: TempDir },
    Postgres { admin: Client, name: String },
}

impl Database {
    /// An existing database, used as it is.
    pub fn at(config: Config) -> Self {
        Self { config, owner: Owner::Caller }
    }

    /// A new database that, like Frazil, sorts text by bytes and changes the case of ASCII alone.
    pub async fn in_postgres(mut config: Config) -> Result<Self> {
        let mut admin = Client::connect(&config).await.context("cannot connect to Postgres")?;
        let name = format!("slt_{}", SystemTime::UNIX_EPOCH.elapsed()?.as_nanos());
        let locale = "ENCODING 'UTF8' LOCALE_PROVIDER libc LOCALE 'C'";
        admin.run(&format!("CREATE DATABASE {name} TEMPLATE template0 {locale}")).await?;
        config.dbname(&name);
        Ok(Self { config, owner: Owner::Postgres { admin, name } })
    }

    pub async fn in_new_server(binary: &Path) -> Result<Self> {
        let directory = TempDir::new()?;
        let log = File::create(directory.path().join(LOG_FILE))?;
        let (sql, http) = free_addresses()?;
        let mut process = Command::new(binary)
            .args(["serve", "--data-dir"])
            .arg(directory.path().join("data"))
            .args(["--listen", &sql.to_string(), "--http", &http.to_string(), "--workers", "2"])
            .stdout(log.try_clone()?)
            .stderr(log)
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot start {}", binary.display()))?;

        let mut config = Config::new();
        config.hostaddr(sql.ip()).port(sql.port()).user("root").dbname("dev");
        let started = Instant::now();
        while let Err(error) = Client::connect(&config).await {
            if process.try_wait()?.is_some() || started.elapsed() > START_LIMIT {
                bail!("the server did not start: {error}\n{}", read_log(&directory));
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(Self { config, owner: Owner::Server { process, directory } })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// What the server has printed, if it is ours.
    pub fn log(&self) -> String {
        match &self.owner {
            Owner::Server { directory, .. } => read_log(directory),
            Owner::Caller | Owner::Postgres { .. } => String::new(),
        }
    }

    pub async fn close(mut self) -> Result<()> {
        match &mut self.owner {
            Owner::Caller => {}
            Owner::Server { process, .. } => match process.try_wait()? {
                Some(status) => bail!("the server ended early, with {status}"),
                None => process.kill().await?,
            },
            Owner::Postgres { admin, name } => {
                admin.run(&format!("DROP DATABASE {name} WITH (FORCE)")).await?;
            }
        }
        Ok(())
    }
}

fn free_addresses() -> Result<(SocketAddr, SocketAddr)> {
    let any_port = (Ipv4Addr::LOCALHOST, 0);
    let (first, second) = (TcpListener::bind(any_port)?, TcpListener::bind(any_port)?);
    Ok((first.local_addr()?, second.local_addr()?))
}

fn read_log(directory: &TempDir) -> String {
    fs::read_to_string(directory.path().join(LOG_FILE)).unwrap_or_default()
}
