//! One client's state between statements: its transaction, settings, prepared statements and portals.
//!
//! A statement is first bound into a [`Prepared`], then run by [`Session::execute`]. The caller
//! marks the end of an implicit transaction with [`Session::sync`], and reports every error to
//! [`Session::fail`]. Nothing here knows the wire protocol.

mod bulk;
mod control;
mod copy;
mod cursor;
mod define;
mod execute;
mod interrupt;
mod jobs;
mod lake;
mod portal;
mod prepared;
mod processes;
mod savepoint;
mod script;
mod scroll;
mod settings;
mod staged;
mod subscription;
mod temporary;
mod transaction;
mod verify;
mod write;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use frazil_planner::catalog::{DEFAULT_DATABASE, Namespace, ObjectId, Privilege, TEMPORARY_SCHEMA};
use frazil_types::{Error, Notice, Result, SqlState, TimeZone};

pub use self::copy::{BINARY_SIGNATURE, CopyIn, ESCAPES};
pub use self::cursor::Cursor;
pub use self::execute::Outcome;
pub use self::interrupt::Canceller;
use self::interrupt::Interrupt;
use self::portal::Portals;
pub use self::portal::{Format, Formats};
pub use self::prepared::Prepared;
use self::processes::Listing;
pub use self::processes::{Activity, Signal, activities, count_sessions, signal};
pub use self::script::Answer;
pub(crate) use self::settings::Settings;
use self::settings::Values;
pub use self::temporary::drop_abandoned;
use self::transaction::Block;
pub use self::transaction::Status;
use crate::engine::Engine;
use crate::introspection::Backend;
use crate::query::QueryRunner;

pub struct Session {
    engine: Engine,
    runner: QueryRunner,
    database: ObjectId,
    temporary_schema: String,
    /// With the settings that it follows from.
    namespace: Option<(Arc<Values>, Arc<Namespace>)>,
    backend: Arc<Backend>,
    settings: Arc<Settings>,
    block: Block,
    /// The unnamed statement is under "".
    statements: HashMap<String, Prepared>,
    portals: Portals,
    interrupt: Interrupt,
    listing: Listing,
    remarks: Vec<Remark>,
}

/// What a statement tells the client without failing.
#[derive(Clone)]
pub enum Remark {
    Notice(Error),
    Warning(Error),
}

impl From<Notice> for Remark {
    fn from(Notice(message): Notice) -> Self {
        Self::Notice(Error::new(SqlState::SuccessfulCompletion, message))
    }
}

impl Session {
    /// `user` has proved who they are.
    pub fn new(
        engine: Engine,
        runner: QueryRunner,
        user: ObjectId,
        database: &str,
    ) -> Result<Self> {
        let catalog = engine.catalog();
        let database = catalog.database(database).ok_or_else(|| {
            Error::new(
                SqlState::InvalidCatalogName,
                format!("database \"{database}\" does not exist"),
            )
            .with_hint(format!("A new server has the database \"{DEFAULT_DATABASE}\"."))
        })?;
        catalog.rights(user).require(Privilege::Connect, database)?;
        let (backend, interrupt) = (Arc::new(Backend::new(user)), Interrupt::new());
        Ok(Self {
            listing: Listing::new(&backend, database.id, interrupt.canceller()),
            database: database.id,
            settings: Arc::new(Settings::of_new_session(user, &engine)?),
            engine,
            runner: runner.for_session(),
            temporary_schema: format!("{TEMPORARY_SCHEMA}_{}", backend.id),
            namespace: None,
            backend,
            block: Block::default(),
            statements: HashMap::new(),
            portals: Portals::default(),
            interrupt,
            remarks: Vec::new(),
        })
    }

    /// Gives a setting the value that it starts with, and that `RESET` goes back to.
    pub fn configure(&mut self, name: &str, value: &str) -> Result<()> {
        self.settings.configure(name, value)?;
        self.check_role()
    }

    /// The settings that clients track and that changed since the last call: at first, all.
    pub fn take_changed_settings(&mut self) -> Vec<(&'static str, String)> {
        self.settings.take_changes()
    }

    pub fn note_encrypted(&self) {
        self.backend.is_encrypted.store(true, Ordering::Relaxed);
    }

    pub fn backend_id(&self) -> i32 {
        self.backend.id
    }

    pub fn time_zone(&self) -> TimeZone {
        self.settings.current().time_zone.clone()
    }

    /// Gives a value to a setting that no statement can change.
    pub fn describe_setting(&self, name: &str, value: &str) -> Result<()> {
        self.settings.describe(name, value)
    }

    fn namespace(&mut self) -> Arc<Namespace> {
        let values = self.settings.current();
        self.namespace.take_if(|(made_for, _)| !Arc::ptr_eq(made_for, &values));
        let (_, namespace) = self.namespace.get_or_insert_with(|| {
            let user = values.role.as_ref().unwrap_or(&values.user);
            let path = values.search_path.iter().map(|it| if it == "$user" { user } else { it });
            let search_path = [&self.temporary_schema].into_iter().chain(path).cloned().collect();
            (values.clone(), Arc::new(Namespace { database: self.database, search_path }))
        });
        namespace.clone()
    }

    /// The role in force. If the user may no longer be that, it is one that has no rights.
    fn role(&self) -> ObjectId {
        const NOBODY: ObjectId = ObjectId(u32::MAX);
        match &self.settings.current().role {
            None => self.backend.user,
            Some(name) => {
                self.catalog().acting_role(self.backend.user, Some(name)).unwrap_or(NOBODY)
            }
        }
    }

    /// How long the client may now stay silent, and what it is told after that.
    pub fn idle_limit(&self) -> Option<(Duration, SqlState, &'static str)> {
        let values = self.settings.current();
        if self.status() == Status::Implicit && self.block.transaction.is_none() {
            Some((values.idle_timeout?, SqlState::IdleSessionTimeout, "idle-session"))
        } else {
            let limit = values.idle_transaction_timeout?;
            Some((limit, SqlState::IdleInTransactionTimeout, "idle-in-transaction"))
        }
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

    fn notify(&mut self, notices: impl IntoIterator<Item = impl Into<Remark>>) {
        if self.settings.current().sends_notices {
            self.remarks.extend(notices.into_iter().map(Into::into));
        }
    }

    fn warn(&mut self, warning: Error) {
        if self.settings.current().sends_warnings {
            self.remarks.push(Remark::Warning(warning));
        }
    }
}
