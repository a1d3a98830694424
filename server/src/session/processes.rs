//! The sessions of this process, and what each is running: for `SHOW PROCESSLIST`, `pg_stat_activity`
//! and `KILL`.

use std::collections::BTreeMap;
use std::sync::Arc;

use frazil_planner::Statement;
use frazil_planner::catalog::{Catalog, ObjectId, Power, Rights, denied};
use frazil_types::{Datum, Result, now_micros};
use parking_lot::Mutex;

use super::Canceller;
use crate::introspection::Backend;

/// By backend id, which is also unique in the process.
static PROCESSES: Mutex<BTreeMap<i32, Arc<Process>>> = Mutex::new(BTreeMap::new());

struct Process {
    backend: Arc<Backend>,
    database: ObjectId,
    canceller: Canceller,
    running: Mutex<Option<(Statement, i64)>>,
}

/// Keeps a session listed until it is dropped.
pub(super) struct Listing(Arc<Process>);

impl Listing {
    pub fn new(backend: &Arc<Backend>, database: ObjectId, canceller: Canceller) -> Self {
        let process =
            Process { backend: backend.clone(), database, canceller, running: Mutex::default() };
        let process = Arc::new(process);
        PROCESSES.lock().insert(backend.id, process.clone());
        Self(process)
    }

    pub fn show(&self, running: Option<&Statement>) {
        *self.0.running.lock() = running.map(|statement| (statement.clone(), now_micros()));
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        PROCESSES.lock().remove(&self.0.backend.id);
    }
}

/// Those of one user, or of all.
pub fn count_sessions(user: Option<ObjectId>) -> usize {
    PROCESSES.lock().values().filter(|it| user.is_none_or(|user| it.backend.user == user)).count()
}

/// A session, as another may see it.
pub struct Activity {
    pub backend: Arc<Backend>,
    pub database: ObjectId,
    /// Its statement, and when that began.
    pub running: Option<(String, i64)>,
}

pub fn activities(rights: &Rights) -> Vec<Activity> {
    let activity = |process: &Arc<Process>| {
        let is_shown = rights.acts_as(process.backend.user) || rights.has(Power::Monitor);
        let running = process.running.lock().as_ref().map(|(statement, since)| {
            let text = if is_shown { statement.public_text() } else { "<insufficient privilege>" };
            (text.to_owned(), *since)
        });
        Activity { backend: process.backend.clone(), database: process.database, running }
    };
    PROCESSES.lock().values().map(activity).collect()
}

pub(super) const HEADINGS: &[&str] = &["Id", "User", "Database", "Time", "Info"];

pub(super) fn rows(catalog: &Catalog, role: ObjectId) -> Vec<Vec<Datum>> {
    let row = |Activity { backend, database, running }| {
        let cells = [
            Some(backend.id.to_string()),
            Some(catalog.role_name(backend.user)),
            catalog.get(database).map(|database| database.name.clone()),
            running
                .as_ref()
                .map(|(_, since)| format!("{}ms", (now_micros() - since).max(0) / 1000)),
            running.map(|(text, _)| text),
        ];
        cells.map(|cell| cell.map_or(Datum::Null, Datum::Text)).into()
    };
    activities(&catalog.rights(role)).into_iter().map(row).collect()
}

#[derive(Clone, Copy)]
pub enum Signal {
    /// The statement that a session is running ends, if there is one. The session goes on.
    Cancel,
    Terminate,
}

/// Tells whether there is such a session.
pub fn signal(id: i32, signal: Signal, rights: &Rights) -> Result<bool> {
    let Some(process) = PROCESSES.lock().get(&id).cloned() else { return Ok(false) };
    if !rights.may_signal(process.backend.user) {
        return Err(denied("permission denied to stop another role's session").with_detail(
            "It takes the privileges of that role or of pg_signal_backend, and for a superuser's \
             session a superuser.",
        ));
    }
    match signal {
        Signal::Cancel => process.canceller.cancel(),
        Signal::Terminate => process.canceller.terminate(),
    }
    Ok(true)
}
