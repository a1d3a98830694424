//! Postgres: a sink (`sink`), and change data capture through one logical replication slot for many tables.
//!
//! A table is first read from a snapshot (`load`), while the slot keeps the log from before it.
//! The stream (`follow`) then gives the table each transaction that the snapshot did not see.
//! Each table has a [`Cursor`] of its own, so one can join later, or stop, without the others.
//!
//! Values travel as text, in forms that the session's settings pin.

mod follow;
mod load;
mod pgoutput;
mod place;
mod publication;
mod reader;
mod remote_reader;
mod server;
mod shape;
mod sink;
mod slot;
mod tracked;

use std::convert::Infallible;
use std::sync::Arc;

use frazil_types::{Column, Error, Result, SqlState};
use tokio_postgres::Client;

use self::follow::Follower;
pub(crate) use self::place::Place;
pub use self::remote_reader::copy_for_first_node;
use self::server::{Server, cause, quoted};
use self::shape::Description;
pub(crate) use self::sink::PostgresSink;
use crate::capture::{Channels, TableName};
use crate::{Crew, Cursor, Mirror, OptionReader, Options};

const SETTINGS: &str = "-c DateStyle=ISO -c IntervalStyle=postgres -c TimeZone=UTC \
    -c extra_float_digits=3 -c bytea_output=hex -c search_path=pg_catalog -c row_security=off \
    -c statement_timeout=0 -c lock_timeout=0 -c idle_in_transaction_session_timeout=0 \
    -c synchronous_commit=local";

/// An upstream database, with the slot and the publication that it is read through.
#[derive(Clone)]
pub(crate) struct Postgres {
    server: Server,
    /// For table names that have none.
    pub schema: String,
    slot: String,
    publication: String,
    may_publish: bool,
    /// As they were given, for another node to connect with.
    options: Options,
    pub crew: Option<Arc<dyn Crew>>,
}

impl Postgres {
    /// `own_slot` is the slot's name if the options give none.
    pub fn new(options: &mut OptionReader, given: &Options, own_slot: String) -> Result<Self> {
        Ok(Self {
            server: Server::new(options, ["hostname", "username", "database.name", "ssl.mode"])?,
            schema: options.take("schema.name").unwrap_or_else(|| "public".into()),
            slot: options.take("slot.name").map_or(Ok(own_slot), slot::checked_name)?,
            publication: options.take("publication.name").unwrap_or("rw_publication".into()),
            may_publish: options.take_bool("publication.create.enable")?.unwrap_or(true),
            options: given.clone(),
            crew: None,
        })
    }

    pub async fn prepare(&self) -> Result<bool> {
        let client = self.connect().await?;
        slot::check_server(&client, self).await?;
        let has_slot = slot::check_free(&client, self).await?;
        publication::create(&client, self).await?;
        Ok(has_slot)
    }

    pub async fn columns(&self, table: &TableName) -> Result<(Vec<Column>, Vec<String>)> {
        let client = self.connect().await?;
        slot::check_server(&client, self).await?;
        let description = Description::read(&client, table).await?;
        Ok((description.columns(), description.key))
    }

    pub async fn prepare_table(&self, mirror: &Mirror) -> Result<()> {
        let client = self.connect().await?;
        // First, since upstream would refuse updates to a published table with no identity.
        Description::read(&client, &mirror.upstream).await?.fit(mirror)?;
        publication::add(&client, self, mirror).await
    }

    pub async fn drop_slot(&self) -> Result<()> {
        let left = |error: Error| error.with_hint(slot::how_to_drop(self));
        slot::remove(&self.connect().await.map_err(left)?, self).await.map_err(left)
    }

    pub async fn follow(
        self,
        tables: Vec<(Mirror, Cursor)>,
        channels: Channels,
    ) -> Result<Infallible> {
        Follower::run(self, tables, channels).await
    }

    async fn connect(&self) -> Result<Client> {
        self.server.connect(Some(SETTINGS)).await
    }
}

fn qualified(table: &TableName) -> String {
    format!("{}.{}", quoted(&table.schema), quoted(&table.name))
}

/// A refusal stops the table that it is about. All else is taken for an outage, and tried again.
fn upstream_error(error: tokio_postgres::Error) -> Error {
    let state = match error.code().map(|state| state.code()) {
        Some("42501") => SqlState::InsufficientPrivilege,
        Some("22021" | "22P05") => SqlState::CharacterNotInRepertoire,
        _ => SqlState::ConnectionFailure,
    };
    Error::new(state, format!("upstream: {}", cause(&error)))
}
