//! Change data capture from MySQL, through its binary log of rows.
//!
//! A table is first read from a snapshot whose set of transactions is known exactly (`load`). The
//! stream (`follow`) then gives it each transaction that is not in its set. The log has no names
//! for columns, so a table keeps their places (`shape`), and is loaded again after any statement
//! that may have moved them (`statement`).

mod follow;
mod gtid;
mod load;
mod ranges;
mod reader;
mod server;
mod shape;
mod statement;
mod team;
mod tracked;
mod value;

use std::convert::Infallible;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use frazil_types::{Column, Error, Result, SqlState};
use mysql_async::{Conn, DriverError, OptsBuilder, SslOpts};
use serde::{Deserialize, Serialize};

use self::follow::Follower;
use self::gtid::GtidSet;
pub use self::reader::copy_for_first_node;
use self::shape::{Description, Shape};
use crate::capture::{Channels, TableName};
use crate::options::invalid_value;
use crate::{Crew, Cursor, Mirror, OptionReader, Options, root_cause};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Text comes in each column's own character set, as it does in the log. A reader may be held back
/// for long.
const SETTINGS: &str = "SET NAMES utf8mb4, character_set_results = NULL, time_zone = '+00:00', \
    sql_mode = '', max_execution_time = 0, net_write_timeout = 86400, wait_timeout = 86400, \
    autocommit = 1";

#[derive(Clone)]
pub(crate) struct Mysql {
    host: String,
    port: u16,
    user: String,
    password: String,
    /// For table names that have none.
    pub database: String,
    server_id: u32,
    tls: Tls,
    ignores_cascades: bool,
    /// As they were given, for another node to connect with.
    options: Options,
    pub crew: Option<Arc<dyn Crew>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Tls {
    Disabled,
    Preferred,
    Required,
}

/// How far one table has come. The serde form is stored in the data directory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// The transactions that it has.
    executed: GtidSet,
    shape: Shape,
    /// It takes no changes until it has all its rows.
    pub copying: Option<Copying>,
    /// It equals upstream once it has these transactions too.
    pub catch_up: Option<GtidSet>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Copying {
    /// If its key begins with an integer, it has the rows where that is lower than this.
    reached: Option<String>,
    pub fraction: f64,
}

impl Mysql {
    pub fn new(options: &mut OptionReader, given: &Options, own_name: &str) -> Result<Self> {
        let (host, port) = (options.require("hostname")?, options.require("port")?);
        let modes = [
            ("disabled", Tls::Disabled),
            ("preferred", Tls::Preferred),
            ("required", Tls::Required),
        ];
        // People give their servers small numbers.
        let own_id = crc32fast::hash(own_name.as_bytes()) | 1 << 31;
        Ok(Self {
            host,
            port: port.trim().parse().map_err(|_| invalid_value("port", &port))?,
            user: options.require("username")?,
            password: options.take("password").unwrap_or_default(),
            database: options.require("database.name")?,
            server_id: options.take_parsed("server.id")?.map_or(own_id, NonZeroU32::get),
            tls: options.take_choice("ssl.mode", &modes)?.unwrap_or(Tls::Disabled),
            ignores_cascades: options.take_bool("ignore.cascades")?.unwrap_or(false),
            options: given.clone(),
            crew: None,
        })
    }

    pub async fn prepare(&self) -> Result<()> {
        server::check(self.connect().await?, self).await
    }

    pub async fn columns(&self, table: &TableName) -> Result<(Vec<Column>, Vec<String>)> {
        let description = Description::read(&mut self.connect().await?, table).await?;
        Ok((description.columns(), description.key))
    }

    pub async fn prepare_table(&self, mirror: &Mirror) -> Result<()> {
        Description::read(&mut self.connect().await?, &mirror.upstream)
            .await?
            .fit(mirror, self)
            .map(drop)
    }

    pub async fn follow(
        self,
        tables: Vec<(Mirror, Cursor)>,
        channels: Channels,
    ) -> Result<Infallible> {
        Follower::run(self, tables, channels).await
    }

    async fn connect(&self) -> Result<Conn> {
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, async {
            match self.start(self.tls != Tls::Disabled).await {
                Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
                    if self.tls == Tls::Preferred =>
                {
                    self.start(false).await
                }
                started => started,
            }
        });
        let connected = connected.await.map_err(|_| "it did not answer".to_owned());
        connected.and_then(|it| it.map_err(|error| cause(&error))).map_err(|cause| {
            let message = format!("could not connect to {}:{}: {cause}", self.host, self.port);
            Error::new(SqlState::UnableToConnect, message)
        })
    }

    /// As in MySQL's own client, these modes encrypt, and do not check who answers.
    async fn start(&self, encrypts: bool) -> mysql_async::Result<Conn> {
        // Two are linked in, so rustls cannot choose. It fails only if one was chosen already.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let tls = SslOpts::default()
            .with_danger_accept_invalid_certs(true)
            .with_danger_skip_domain_validation(true);
        let options = OptsBuilder::default()
            .ip_or_hostname(&self.host)
            .tcp_port(self.port)
            .user(Some(&self.user))
            .pass(Some(&self.password))
            .prefer_socket(false)
            .tcp_keepalive(Some(CONNECT_TIMEOUT))
            .max_allowed_packet(Some(1 << 30))
            .ssl_opts(encrypts.then_some(tls))
            .init(vec![SETTINGS]);
        Conn::new(options).await
    }
}

fn quoted(identifier: &str) -> String {
    format!("`{}`", identifier.replace('`', "``"))
}

fn qualified(table: &TableName) -> String {
    format!("{}.{}", quoted(&table.schema), quoted(&table.name))
}

fn cause(error: &mysql_async::Error) -> String {
    match error {
        mysql_async::Error::Server(reported) => reported.message.clone(),
        other => root_cause(other),
    }
}

/// A refusal stops the table that it is about. All else is taken for an outage.
fn upstream_error(error: mysql_async::Error) -> Error {
    let state = match &error {
        mysql_async::Error::Server(reported) => match reported.code {
            1044 | 1142 | 1143 | 1227 => SqlState::InsufficientPrivilege,
            1049 | 1146 => SqlState::UndefinedTable,
            _ => SqlState::ConnectionFailure,
        },
        _ => SqlState::ConnectionFailure,
    };
    Error::new(state, format!("upstream: {}", cause(&error)))
}
