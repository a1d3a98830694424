//! An upstream database of either kind, and a running capture of it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use frazil_types::{Column, Error, Notice, Result};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::runtime::Runtime;
use tokio::sync::{mpsc, watch};

use super::{Captured, Cursor, Mirror, SlotHealth, TableName};
use crate::mysql::Mysql;
use crate::postgres::Postgres;
use crate::{Crew, OptionReader, Options};

pub struct Database(Kind);

enum Kind {
    Postgres(Box<Postgres>),
    Mysql(Mysql),
}

impl Database {
    /// `own_name` tells this capture from any other, where the options do not. It does no I/O.
    pub fn new(given: &Options, own_name: String) -> Result<(Self, Vec<Notice>)> {
        let mut options = OptionReader::new(given);
        let kind = match options.require("connector")?.to_lowercase().as_str() {
            "mysql-cdc" => Kind::Mysql(Mysql::new(&mut options, given, &own_name)?),
            _ => Kind::Postgres(Box::new(Postgres::new(&mut options, given, own_name)?)),
        };
        // The server acts on it.
        options.take_bool("auto.schema.change")?;
        let ignored = given.keys().map(String::as_str).filter(|name| name.starts_with("debezium."));
        let notices = options.ignore(&Vec::from_iter(ignored.chain(["transactional"])));
        options.finish()?;
        Ok((Self(kind), notices))
    }

    /// Lets other nodes share in its loads.
    pub fn with_crew(mut self, crew: Option<Arc<dyn Crew>>) -> Self {
        match &mut self.0 {
            Kind::Postgres(postgres) => postgres.crew = crew,
            Kind::Mysql(mysql) => mysql.crew = crew,
        }
        self
    }

    pub fn table_name(&self, given: &str) -> Result<TableName> {
        TableName::parse(
            given,
            match &self.0 {
                Kind::Postgres(postgres) => &postgres.schema,
                Kind::Mysql(mysql) => &mysql.database,
            },
        )
    }

    /// Checks that the server can be followed, and gives whether its slot is there already.
    pub async fn prepare(&self) -> Result<bool> {
        match &self.0 {
            Kind::Postgres(postgres) => postgres.prepare().await,
            Kind::Mysql(mysql) => mysql.prepare().await.map(|()| false),
        }
    }

    /// The columns of a table, and the names of those in its key.
    pub async fn columns(&self, table: &TableName) -> Result<(Vec<Column>, Vec<String>)> {
        match &self.0 {
            Kind::Postgres(postgres) => postgres.columns(table).await,
            Kind::Mysql(mysql) => mysql.columns(table).await,
        }
    }

    /// Checks that a table can be followed, and has upstream publish it.
    pub async fn prepare_table(&self, mirror: &Mirror) -> Result<()> {
        match &self.0 {
            Kind::Postgres(postgres) => postgres.prepare_table(mirror).await,
            Kind::Mysql(mysql) => mysql.prepare_table(mirror).await,
        }
    }

    /// MySQL keeps nothing for its readers.
    pub async fn drop_slot(&self) -> Result<()> {
        match &self.0 {
            Kind::Postgres(postgres) => postgres.drop_slot().await,
            Kind::Mysql(_) => Ok(()),
        }
    }

    pub fn capture(self, tables: Vec<(Mirror, Cursor)>) -> Result<Capture> {
        /// Changes gather into larger batches while the server is busy with these.
        const AHEAD: usize = 4;
        const THREADS: usize = 2;
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(THREADS).thread_name("capture").enable_all();
        let runtime = runtime.build().map_err(Error::internal)?;
        let ((out, events), (confirm, confirmed)) = (mpsc::channel(AHEAD), watch::channel(0));
        let (report, health) = watch::channel(None);
        let channels = Channels { out: out.clone(), confirmed, health: report };
        let following: BoxFuture<Result<Infallible>> = match self.0 {
            Kind::Postgres(postgres) => postgres.follow(tables, channels).boxed(),
            Kind::Mysql(mysql) => mysql.follow(tables, channels).boxed(),
        };
        runtime.spawn(async move {
            let ended = tokio::spawn(following).await.map_err(Error::internal);
            let Err(error) = ended.flatten();
            out.send(Captured::Failed(error)).await
        });
        Ok(Capture { runtime: Some(runtime), events, confirm, health })
    }
}

/// The other ends of those of a [`Capture`].
pub(crate) struct Channels {
    pub out: mpsc::Sender<Captured>,
    pub confirmed: watch::Receiver<u64>,
    pub health: watch::Sender<Option<SlotHealth>>,
}

/// Runs on threads of its own until it is dropped, which closes all its connections.
pub struct Capture {
    runtime: Option<Runtime>,
    events: mpsc::Receiver<Captured>,
    confirm: watch::Sender<u64>,
    health: watch::Receiver<Option<SlotHealth>>,
}

impl Capture {
    /// Blocks for up to `patience`.
    pub fn next(&mut self, patience: Duration) -> Option<Captured> {
        let next = async { tokio::time::timeout(patience, self.events.recv()).await };
        self.runtime.as_ref()?.block_on(next).ok().flatten()
    }

    /// Takes the `confirm` of a boundary that is durable.
    pub fn confirm(&self, position: u64) {
        self.confirm.send_replace(position);
    }

    /// `None` until upstream has answered.
    pub fn health(&self) -> Option<SlotHealth> {
        *self.health.borrow()
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
