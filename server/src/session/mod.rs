//! One client's state between statements: its transaction, settings, prepared statements and portals.
//!
//! A statement is first bound into a [`Prepared`], then run by [`Session::execute`]. The caller
//! marks the end of an implicit transaction with [`Session::sync`], and reports every error to
//! [`Session::fail`]. Nothing here knows the wire protocol.

mod control;
mod copy;
mod cursor;
mod define;
mod execute;
mod interrupt;
mod portal;
mod prepared;
mod savepoint;
mod settings;
mod transaction;
mod write;

use std::collections::HashMap;
use std::sync::Arc;

use frazil_planner::catalog::{Namespace, ObjectId};
use frazil_types::{Datum, Error, Notice, Result, SqlState, TimeZone};

pub use self::copy::{BINARY_SIGNATURE, CopyIn, ESCAPES};
pub use self::cursor::Cursor;
pub use self::execute::Outcome;
pub use self::interrupt::Canceller;
use self::interrupt::Interrupt;
use self::portal::Portals;
pub use self::portal::{Format, Formats};
pub use self::prepared::Prepared;
use self::settings::Settings;
use self::transaction::Block;
pub use self::transaction::Status;
use crate::engine::Engine;
use crate::introspection::Backend;
use crate::query::QueryRunner;

pub struct Session {
    engine: Engine,
    runner: QueryRunner,
    user: String,
    database: ObjectId,
    backend: Arc<Backend>,
    settings: Arc<Settings>,
    block: Block,
    /// The unnamed statement is under "".
    statements: HashMap<String, Prepared>,
    portals: Portals,
    interrupt: Interrupt,
    remarks: Vec<Remark>,
}

/// What a statement tells the client without failing.
pub enum Remark {
    Notice(Notice),
    Warning(Error),
}

impl Session {
    pub fn new(engine: Engine, runner: QueryRunner, user: &str, database: &str) -> Result<Self> {
        let missing = || {
            Error::new(
                SqlState::InvalidCatalogName,
                format!("database \"{database}\" does not exist"),
            )
        };
        Ok(Self {
            database: engine.catalog().database(database).ok_or_else(missing)?.id,
            engine,
            runner,
            user: user.to_owned(),
            backend: Arc::new(Backend::new(user)),
            settings: Arc::new(Settings::new(user)),
            block: Block::default(),
            statements: HashMap::new(),
            portals: Portals::default(),
            interrupt: Interrupt::new(),
            remarks: Vec::new(),
        })
    }

    /// Runs statements as one implicit transaction, and gives the rows of the last.
    pub async fn run_script(&mut self, sql: &str) -> Result<Vec<Vec<Datum>>> {
        let rows = self.run_statements(sql).await;
        self.remarks.clear();
        rows.inspect_err(|_| self.fail())
    }

    async fn run_statements(&mut self, sql: &str) -> Result<Vec<Vec<Datum>>> {
        let mut rows = Vec::new();
        let mut statements = frazil_planner::parse(sql)?.into_iter().peekable();
        while let Some(statement) = statements.next() {
            rows.clear();
            let prepared = self.prepare_once(statement)?;
            let outcome = self.execute(prepared, Vec::new(), statements.peek().is_none()).await?;
            let mut cursor = match outcome {
                Outcome::Rows(cursor) => cursor,
                Outcome::Empty | Outcome::Done(_) => continue,
                Outcome::CopyIn(_) | Outcome::CopyOut(..) => {
                    return Err(Error::unsupported("COPY with no client"));
                }
            };
            while let Some(batch) = self.fetch(&mut cursor, usize::MAX).await? {
                for row in 0..batch.len() {
                    let cells = batch.columns().iter().zip(cursor.columns());
                    let cells =
                        cells.map(|(array, column)| Datum::from_array(array, row, &column.ty));
                    rows.push(cells.collect::<Result<_>>()?);
                }
            }
        }
        self.sync().await?;
        Ok(rows)
    }

    /// Gives a setting the value that it starts with, and that `RESET` goes back to.
    pub fn configure(&mut self, name: &str, value: &str) -> Result<()> {
        self.settings.configure(name, value)
    }

    /// The settings that clients track and that changed since the last call: at first, all.
    pub fn take_changed_settings(&mut self) -> Vec<(&'static str, String)> {
        self.settings.take_changes()
    }

    pub fn backend_id(&self) -> i32 {
        self.backend.id
    }

    pub fn time_zone(&self) -> TimeZone {
        self.settings.current().time_zone.clone()
    }

    fn namespace(&self) -> Namespace {
        let values = self.settings.current();
        let path = values.search_path.iter();
        let search_path =
            path.map(|name| if name == "$user" { &self.user } else { name }).cloned().collect();
        Namespace { database: self.database, search_path }
    }

    pub fn take_remarks(&mut self) -> Vec<Remark> {
        std::mem::take(&mut self.remarks)
    }

    pub fn canceller(&self) -> Canceller {
        self.interrupt.canceller()
    }

    /// Drops a cancel that came while the session was idle, so that it stops no later statement.
    pub fn forget_cancel(&mut self) {
        self.interrupt.forget_cancel();
    }

    fn notify(&mut self, notices: impl IntoIterator<Item = Notice>) {
        if self.settings.current().sends_notices {
            self.remarks.extend(notices.into_iter().map(Remark::Notice));
        }
    }

    fn warn(&mut self, warning: Error) {
        if self.settings.current().sends_warnings {
            self.remarks.push(Remark::Warning(warning));
        }
    }
}
