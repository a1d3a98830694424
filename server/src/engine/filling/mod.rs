//! What fills tables besides statements: a table's own connector, a capture, and sinks `INTO` it.
//!
//! Each is a thread that writes as a single statement does. It takes the writer, settles its rows
//! against the newest state, and hands over one commit that also holds its own progress, which
//! makes it exactly once. It prepares the next without waiting for that to be durable.
//!
//! A thread goes by the catalog that comes with the writer, so no `ALTER` or `DROP` can slip in
//! between its rows and their table. It ends when it finds its object gone.

mod capture;
mod connector;
mod ledger;
mod outbox;
mod sink;
mod waiting;
mod writing;

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use frazil_functions::Environment;
use frazil_planner::catalog::{Catalog, DEFAULT_SCHEMA, Namespace, Object, ROOT, ROOT_NAME};
use frazil_types::Result;
use futures::FutureExt;
use futures::future::BoxFuture;

pub(super) use self::sink::SinkOptions;
pub(super) use self::waiting::{
    filled_dimensions, wait_for_backlog, wait_for_backlogs, wait_for_sinks,
};
use super::feed::retry_delays;
use super::request::Receipt;
use super::{Engine, Shared, Transaction, catch_panic};
use crate::introspection::{Backend, SessionInfo};
use crate::session::Settings;

/// How long a thread that has nothing to do waits before it looks at the catalog again.
const PATIENCE: Duration = Duration::from_millis(200);

/// Starts a thread for each such table and sink, now and as they are created.
pub(super) async fn supervise(engine: Engine) {
    let (mut snapshots, mut started) = (engine.shared.snapshots.clone(), HashSet::new());
    let mut seen: Option<Arc<Catalog>> = None;
    loop {
        let catalog = snapshots.borrow_and_update().catalog.clone();
        if !seen.is_some_and(|seen| Arc::ptr_eq(&seen, &catalog)) {
            started.retain(|id| catalog.get(*id).is_some());
            for object in
                catalog.objects().filter(|object| fills(object) && started.insert(object.id))
            {
                let filler = Filler::new(engine.clone(), object.clone());
                if let Err(error) = super::spawn("filler", move || filler.run()) {
                    engine.shared.troubles.report(object.id, &object.name, error);
                }
            }
        }
        seen = Some(catalog);
        if snapshots.changed().await.is_err() {
            return;
        }
    }
}

fn fills(object: &Object) -> bool {
    object.sink_target().is_some()
        || object.is_capture()
        || object.as_table().is_some_and(|table| table.connector.is_some())
}

/// Whether a table's connector, or a sink into a table, is to write nothing for now.
fn is_stopped(shared: &Shared, object: &Object) -> bool {
    let (table, rate) = match object.sink_target() {
        Some(target) => (target.table, object.controls.sink_rate_limit),
        None => (object.id, object.controls.source_rate_limit),
    };
    object.controls.is_paused || rate == Some(0) || shared.held_back.lock().contains(&table)
}

/// What the kinds of thread have in common.
struct Filler {
    engine: Engine,
    /// The table that has the connector, the capture or the sink, as last seen.
    object: Arc<Object>,
    backend: Arc<Backend>,
    /// Commits that may not be durable yet, each with its size.
    in_flight: VecDeque<(usize, BoxFuture<'static, Result<()>>)>,
}

impl Filler {
    fn new(engine: Engine, object: Arc<Object>) -> Self {
        Self { engine, object, backend: Arc::new(Backend::new(ROOT)), in_flight: VecDeque::new() }
    }

    /// After an error it starts again from what is committed.
    fn run(mut self) {
        let (shared, mut delays) = (self.engine.shared.clone(), retry_delays());
        while let Err(error) = catch_panic(|| match self.object.sink_target() {
            Some(_) => sink::run(&mut self),
            None if self.object.is_capture() => capture::run(&mut self),
            None => connector::run(&mut self),
        }) {
            if self.land(0).is_err() || !self.refresh(&self.engine.catalog()) {
                break;
            }
            shared.troubles.report(self.object.id, &self.object.name, error);
            std::thread::sleep(delays.next().unwrap_or(PATIENCE));
        }
        shared.troubles.clear(self.object.id);
    }

    /// Takes the object's definition from a catalog. False if there is nothing more to do, for good.
    fn refresh(&mut self, catalog: &Catalog) -> bool {
        let is_running = self.engine.shared.snapshots.has_changed().is_ok();
        let current = catalog.get(self.object.id).filter(|object| is_running && fills(object));
        current.map(|current| self.object = current.clone()).is_some()
    }

    fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.engine.shared.runtime.block_on(future)
    }

    fn take_turn(&self) -> Result<Transaction> {
        self.block_on(self.engine.begin_exclusive(&[]))
    }

    /// Hands over a commit. Waiting here, once an epoch's worth is in flight, is the
    /// backpressure.
    fn submit(&mut self, transaction: Transaction, receipt: Receipt) -> Result<()> {
        let (bytes, durable) = transaction.submit(receipt)?;
        self.in_flight.push_back((bytes, durable.boxed()));
        self.land(self.engine.memory().epoch_input())
    }

    /// Forgets the commits that are durable, and waits until fewer than `most` bytes are not.
    fn land(&mut self, most: usize) -> Result<()> {
        let mut bytes: usize = self.in_flight.iter().map(|(bytes, _)| bytes).sum();
        while let Some((size, mut durable)) = self.in_flight.pop_front() {
            match (&mut durable).now_or_never() {
                Some(outcome) => outcome?,
                None if bytes >= most => self.block_on(durable)?,
                None => {
                    self.in_flight.push_front((size, durable));
                    break;
                }
            }
            bytes -= size;
        }
        Ok(())
    }

    /// For the defaults, generated columns and checks of `table`. They see a session that has only
    /// the table's schema and the default one in its path.
    fn environment(&self, table: &Object, catalog: &Arc<Catalog>) -> Result<Environment> {
        let database = catalog.get(table.parent).map_or(table.parent, |schema| schema.parent);
        let search_path = vec![table.schema.clone(), DEFAULT_SCHEMA.into()];
        let session = Arc::new(SessionInfo {
            catalog: catalog.clone(),
            namespace: Namespace { database, search_path }.into(),
            role: catalog.owner_of(table),
            backend: self.backend.clone(),
            settings: Arc::new(Settings::new(ROOT_NAME)),
            sequences: self.engine.sequences().clone(),
        });
        Ok(Environment { session: Some(session), ..Environment::new(table.time_zone()?) })
    }
}
