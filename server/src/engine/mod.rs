//! The database behind the sessions: snapshots to read, one line of writes, and the epoch loop.
//!
//! ```text
//! transactions ──► writer ──┐
//! source feeds ─────────────┼──► epoch loop ◄──► workers
//! sink tasks ◄───────┐ ─────┘        │
//!                    └─ snapshot ◄── committer
//! ```
//!
//! The epoch loop decides what each epoch holds, and the committer makes it durable and publishes
//! the next snapshot. Everything else reads a snapshot, and changes state only by a request to the
//! loop. Start with `epoch_loop.rs`, then `transaction.rs`.

mod clustered;
mod committer;
mod connectors;
mod constraints;
mod disk;
mod draft;
mod epoch_loop;
mod feed;
mod filling;
mod history;
mod jobs;
mod lake_tables;
mod loading;
mod memory;
mod meters;
mod mirrors;
mod moving;
mod pipeline;
mod pointers;
mod profile;
mod rebuild;
mod reclaim;
pub mod records;
mod request;
mod rows;
mod secret_key;
mod sequences;
mod sink_task;
mod snapshot;
mod sources;
mod spool;
mod status;
mod stored_catalog;
mod subscriptions;
mod system_settings;
mod system_tables;
mod throttle;
mod time;
mod transaction;
mod unique;
mod views;
mod writer;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::thread::JoinHandle;
use std::time::Duration;

use frazil_dataflow::{Doomed, panic_error};
use frazil_lakehouse::BuiltinCatalog;
use frazil_planner::catalog::{Catalog, Object, ObjectId};
use frazil_storage::{Scratch, Store};
use frazil_types::{Error, Result, SqlState};
use parking_lot::Mutex;
use tokio::sync::watch;

pub use self::connectors::Connectors;
use self::disk::Disk;
pub use self::disk::until_there_is_room;
use self::epoch_loop::EpochLoop;
pub use self::feed::READ_PATIENCE;
pub use self::jobs::Job;
pub use self::memory::MemoryBudget;
pub use self::meters::Meters;
pub use self::moving::{Moved, settle_restored};
pub use self::pipeline::{Stage, StageKind};
use self::rebuild::FailedRebuilds;
use self::request::{Mailbox, Work};
pub use self::rows::RowSource;
pub use self::secret_key::KEY_FILE;
use self::secret_key::SecretKey;
pub use self::sequences::Sequences;
use self::snapshot::Snapshot;
pub use self::spool::{Held, Spool, size_of_rows};
use self::status::{Tallies, Troubles};
pub use self::stored_catalog::open as update_stored_catalog;
pub use self::subscriptions::ChangeReader;
pub use self::time::{LateRow, take_late_rows};
pub use self::transaction::{NewViews, Savepoint, Transaction};
use self::writer::Writer;
use crate::cluster::{Leader, Roll};

/// The stack of every thread that may walk a plan or an expression.
pub const STACK_BYTES: usize = 16 << 20;

pub struct EngineConfig {
    pub data_dir: PathBuf,
    /// Where the built-in catalog keeps its tables. By default, inside the data directory.
    pub warehouse: Option<String>,
    /// The URL of a Postgres that holds the built-in catalog's names.
    pub catalog_postgres: Option<String>,
    /// The environment variables that `${NAME}` in an option may read.
    pub exposed_variables: Vec<String>,
    /// Without one, the data directory has its own.
    pub secret_key: Option<String>,
    pub memory: MemoryBudget,
    pub workers: usize,
}

#[derive(Clone)]
pub struct Engine {
    shared: Arc<Shared>,
    writer: Arc<tokio::sync::Mutex<Writer>>,
    epoch_loop: Arc<Mutex<Option<JoinHandle<()>>>>,
}

/// What the engine's threads have in common.
struct Shared {
    snapshots: watch::Receiver<Arc<Snapshot>>,
    store: Arc<Store>,
    cluster: Option<Arc<Leader>>,
    workers: usize,
    disk: Disk,
    key: SecretKey,
    meters: Meters,
    topic_ends: pipeline::TopicEnds,
    mailbox: Mailbox,
    connectors: Connectors,
    troubles: Troubles,
    sinks: sink_task::Sinks,
    lake_tables: lake_tables::LakeTables,
    captures: mirrors::Captures,
    tallies: Tallies,
    sweeps: time::Sweeps,
    /// Every object that leads to a sink whose outbox is full, or all if the disk is.
    held_back: Mutex<HashSet<ObjectId>>,
    failed_rebuilds: FailedRebuilds,
    doomed: Doomed,
    watermarks: frazil_dataflow::time::SharedWatermarks,
    memory: MemoryBudget,
    scratch: Scratch,
    runtime: tokio::runtime::Handle,
    sequences: Arc<Sequences>,
    /// Saved with every epoch, so no id that was committed is given out again.
    next_row_id: AtomicI64,
}

impl Shared {
    fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshots.borrow().clone()
    }

    /// That of a capture, or of the one that feeds a table.
    fn slot_of(&self, object: &Object) -> Option<frazil_connectors::SlotHealth> {
        let capture = object.mirror().map_or(object.id, |mirror| mirror.capture);
        self.captures.lock().get(&capture).copied().flatten()
    }
}

impl Engine {
    pub async fn open(config: EngineConfig, cluster: Option<Arc<Leader>>) -> Result<Self> {
        blocking(move || Self::recover(&config, cluster)).await
    }

    /// Recovery is no more than this: open RocksDB, and build the stored plans.
    fn recover(config: &EngineConfig, cluster: Option<Arc<Leader>>) -> Result<Self> {
        let node = cluster.as_ref().map(|leader| leader.node.clone());
        let store = match &node {
            Some(node) => node.store.clone(),
            None => {
                let store = Store::open(&config.data_dir, config.memory.rocksdb())?;
                Roll::check_whole(&store).map(|()| Arc::new(store))?
            }
        };
        let stored_catalog::Opened { catalog, counters, key } =
            stored_catalog::open(&store, &config.data_dir, config.secret_key.as_deref())?;
        let pin = cluster.as_ref().map(|leader| leader.pin(counters.epoch));
        let (catalog, state) = (Arc::new(catalog), snapshot::whole(&store, pin.as_ref()));
        let sequences = Arc::new(Sequences::recover(&catalog, &state)?);
        let writer = Writer::new(catalog.clone());
        let snapshot = Snapshot {
            epoch: counters.epoch,
            clock: counters.clock,
            last_commit: 0,
            catalog,
            state,
            pin,
            current: Arc::default(),
        };

        let (publisher, snapshots) = watch::channel(Arc::new(snapshot));
        let (mailbox, inbox) = Mailbox::new();
        let shared = Arc::new(Shared {
            snapshots,
            store: store.clone(),
            disk: Disk::new(store.clone(), cluster.clone()),
            workers: node.as_ref().map_or(config.workers, |node| node.workers),
            key,
            meters: Meters::default(),
            topic_ends: pipeline::TopicEnds::default(),
            mailbox,
            connectors: Connectors::new(config, store.clone(), cluster.clone())?,
            troubles: Troubles::default(),
            sinks: sink_task::Sinks::default(),
            lake_tables: lake_tables::LakeTables::default(),
            captures: mirrors::Captures::default(),
            tallies: Tallies::default(),
            sweeps: time::Sweeps::default(),
            held_back: Mutex::default(),
            failed_rebuilds: FailedRebuilds::default(),
            doomed: node.map(|node| node.doomed.clone()).unwrap_or_default(),
            watermarks: Arc::default(),
            memory: config.memory,
            scratch: store.scratch().clone(),
            runtime: tokio::runtime::Handle::current(),
            sequences,
            next_row_id: counters.next_row_id.into(),
            cluster,
        });
        let committer = committer::Committer::start(shared.clone(), publisher)?;
        let epoch_loop = EpochLoop::recover(shared.clone(), inbox, committer)?;
        let epoch_loop = spawn("epoch-loop", move || epoch_loop.run())?;
        let engine = Self {
            shared,
            writer: Arc::new(writer.into()),
            epoch_loop: Arc::new(Some(epoch_loop).into()),
        };
        engine.catalog().objects().for_each(|object| engine.tend_rebuild(object));
        for tombstone in
            lake_tables::tombstones(&engine.shared.snapshot().state, &engine.shared.key)?
        {
            drop(lake_tables::bury(&engine, tombstone));
        }
        engine.shared.runtime.spawn(lake_tables::free_space(engine.clone()));
        engine.shared.runtime.spawn(time::sweep(engine.clone()));
        engine.shared.runtime.spawn(filling::supervise(engine.clone()));
        engine.shared.runtime.spawn(reclaim::run(engine.clone()));
        engine.shared.runtime.spawn(disk::watch(engine.clone()));
        Ok(engine)
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.shared.snapshots.borrow().catalog.clone()
    }

    pub fn builtin_catalog(&self) -> Arc<BuiltinCatalog> {
        self.shared.connectors.builtin_catalog()
    }

    pub fn sequences(&self) -> &Arc<Sequences> {
        &self.shared.sequences
    }

    pub fn memory(&self) -> MemoryBudget {
        self.shared.memory
    }

    pub fn new_spool(&self) -> Spool {
        Spool::new(&self.shared.scratch)
    }

    pub fn meters(&self) -> &Meters {
        &self.shared.meters
    }

    pub fn disk(&self) -> &Disk {
        &self.shared.disk
    }

    /// A key of this data directory's, for one purpose.
    pub fn signing_key(&self, purpose: &str) -> aws_lc_rs::hmac::Key {
        self.shared.key.derive(purpose)
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.shared.store
    }

    /// Why the engine takes no more writes, if it does not.
    pub fn failure(&self) -> Option<Error> {
        self.shared.mailbox.failure()
    }

    /// Starts a transaction on the newest snapshot. Its commit fails if what it read has changed.
    pub fn begin(&self) -> Transaction {
        Transaction::new(self.clone(), None, self.shared.snapshot())
    }

    /// Starts a transaction that cannot conflict, for one statement that reads `reads`. It sees
    /// every earlier write, committed or not, and holds back later ones until it ends.
    pub async fn begin_exclusive(&self, reads: &[Arc<Object>]) -> Result<Transaction> {
        let mut turn = self.writer.clone().lock_owned().await;
        // Writes in flight can be read from tables, but have not reached views or outboxes yet.
        if reads.iter().any(|object| object.follows_commits() || object.lives_in_iceberg())
            && turn.has_uncommitted(&self.shared.snapshot())
        {
            self.flush().await?;
        }
        let snapshot = turn.newest(&self.shared.snapshot());
        Ok(Transaction::new(self.clone(), Some(turn), Arc::new(snapshot)))
    }

    /// Waits until every write made so far is committed.
    pub async fn flush(&self) -> Result<()> {
        self.shared.mailbox.send(Work::Nothing).await
    }

    /// Commits what is in flight, and ends the engine's threads.
    pub async fn stop(&self) -> Result<()> {
        // An epoch that is not committed has acknowledged nothing, so a slow one can be left.
        const PATIENCE: Duration = Duration::from_secs(10);
        drop(tokio::time::timeout(PATIENCE, self.shared.secure_all()).await);
        let stopped = tokio::time::timeout(PATIENCE, self.shared.mailbox.send(Work::Stop)).await;
        let epoch_loop = self.epoch_loop.lock().take().filter(|_| stopped.is_ok());
        let stopped = stopped.unwrap_or(Ok(()));
        if let Some(epoch_loop) = epoch_loop {
            blocking(|| epoch_loop.join().map_err(|panic| panic_error(&*panic))).await?;
        }
        let store = self.store().clone();
        blocking(move || {
            store.stop_compacting();
            stopped
        })
        .await
    }
}

async fn blocking<T: Send + 'static>(
    call: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(call).await.map_err(Error::internal)?
}

pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let thread = std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(body);
    thread.map_err(|error| {
        Error::new(SqlState::SystemError, format!("could not start a thread: {error}"))
    })
}

/// Runs `step`, and reports a panic in it as an error.
pub fn catch_panic<T>(step: impl FnOnce() -> Result<T>) -> Result<T> {
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(step));
    result.unwrap_or_else(|panic| Err(panic_error(&*panic)))
}

/// These objects, and all that they read, directly or not.
fn upstream(catalog: &Catalog, objects: impl IntoIterator<Item = ObjectId>) -> HashSet<ObjectId> {
    let (mut found, mut pending) = (HashSet::new(), Vec::from_iter(objects));
    while let Some(id) = pending.pop() {
        if found.insert(id) {
            pending.extend(catalog.get(id).into_iter().flat_map(|object| object.inputs()));
        }
    }
    found
}
