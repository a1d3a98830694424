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

mod committer;
mod connectors;
mod constraints;
mod draft;
mod epoch_loop;
mod feed;
mod loading;
mod pointers;
mod records;
mod request;
mod rows;
mod sequences;
mod sink_task;
mod snapshot;
mod sources;
mod status;
mod system_tables;
mod transaction;
mod views;
mod writer;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::thread::JoinHandle;
use std::time::Duration;

use bytesize::ByteSize;
use frazil_dataflow::{Doomed, Memory, panic_error};
use frazil_lakehouse::BuiltinCatalog;
use frazil_planner::catalog::{Catalog, Object, ObjectId};
use frazil_storage::Store;
use frazil_types::{Error, Result, SqlState};
use parking_lot::Mutex;
use tokio::sync::watch;

use self::connectors::Connectors;
use self::epoch_loop::EpochLoop;
use self::request::{Mailbox, Work};
pub use self::rows::RowSource;
pub use self::sequences::Sequences;
use self::snapshot::Snapshot;
use self::status::Troubles;
pub use self::status::{Health, Status};
pub use self::transaction::{Savepoint, Transaction};
use self::writer::Writer;

/// The stack of every thread that may walk a plan or an expression.
pub const STACK_BYTES: usize = 16 << 20;

pub struct EngineConfig {
    pub data_dir: PathBuf,
    /// Where the built-in catalog keeps its tables. By default, inside the data directory.
    pub warehouse: Option<String>,
    /// The environment variables that `${NAME}` in an option may read.
    pub exposed_variables: Vec<String>,
    pub memory: MemoryBudget,
    pub workers: usize,
}

/// How the one memory limit is shared out. The rest is headroom: for epochs in flight, which hold
/// their input in several forms, and for sinks and connections.
#[derive(Clone, Copy, Debug)]
pub struct MemoryBudget(pub usize);

impl MemoryBudget {
    pub fn queries(self) -> usize {
        self.0 / 4
    }

    /// Refuses a transaction that writes this many bytes, if that is too many to hold in memory.
    pub fn check_transaction(self, bytes: usize) -> Result<()> {
        let most = self.0 / 8;
        if bytes <= most {
            return Ok(());
        }
        let message = format!("a transaction may write at most {}", ByteSize(most as u64));
        Err(Error::new(SqlState::OutOfMemory, message)
            .with_hint("Write in several transactions, or raise --memory-limit: this limit is an eighth of it."))
    }

    fn dataflows(self) -> Memory {
        // To exceed this fails a view for good, so a small limit must not make that likely.
        const LEAST_PENDING: usize = 256 << 20;
        Memory { caches: self.0 / 4, pending: (self.0 / 4).max(LEAST_PENDING) }
    }

    fn rocksdb(self) -> usize {
        self.0 / 8
    }

    fn epoch_input(self) -> usize {
        self.0 / 32
    }
}

#[derive(Clone)]
pub struct Engine {
    shared: Arc<Shared>,
    writer: Arc<tokio::sync::Mutex<Writer>>,
    store: Arc<Store>,
    epoch_loop: Arc<Mutex<Option<JoinHandle<()>>>>,
}

/// What the engine's threads have in common.
struct Shared {
    snapshots: watch::Receiver<Arc<Snapshot>>,
    mailbox: Mailbox,
    connectors: Connectors,
    troubles: Troubles,
    doomed: Doomed,
    memory: MemoryBudget,
    runtime: tokio::runtime::Handle,
    sequences: Arc<Sequences>,
    /// Saved with every epoch, so no id that was committed is given out again.
    next_row_id: AtomicI64,
}

impl Shared {
    fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshots.borrow().clone()
    }
}

impl Engine {
    pub async fn open(config: EngineConfig) -> Result<Self> {
        blocking(move || Self::recover(&config)).await
    }

    /// Recovery is no more than this: open RocksDB, and build the stored plans.
    fn recover(config: &EngineConfig) -> Result<Self> {
        let store = Arc::new(Store::open(&config.data_dir, config.memory.rocksdb())?);
        let counters = records::read_counters(&store.snapshot())?;
        let counters = counters.map_or_else(|| records::initialize(&store), Ok)?;
        let state = store.snapshot();
        let catalog = Arc::new(records::read_catalog(&state, counters.next_object_id)?);
        let sequences = Arc::new(Sequences::recover(&catalog, &state)?);
        let writer = Writer::new(catalog.clone());
        let snapshot = Snapshot { epoch: counters.epoch, last_commit: 0, catalog, state };

        let (publisher, snapshots) = watch::channel(Arc::new(snapshot));
        let (mailbox, inbox) = Mailbox::new();
        let shared = Arc::new(Shared {
            snapshots,
            mailbox,
            connectors: Connectors::new(config, store.clone())?,
            troubles: Troubles::default(),
            doomed: Doomed::default(),
            memory: config.memory,
            runtime: tokio::runtime::Handle::current(),
            sequences,
            next_row_id: counters.next_row_id.into(),
        });
        let committer = committer::Committer::start(shared.clone(), store.clone(), publisher)?;
        let epoch_loop = EpochLoop::recover(shared.clone(), inbox, committer, config.workers)?;
        let epoch_loop = spawn("epoch-loop", move || epoch_loop.run())?;
        Ok(Self {
            shared,
            writer: Arc::new(writer.into()),
            store,
            epoch_loop: Arc::new(Some(epoch_loop).into()),
        })
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.shared.snapshot().catalog.clone()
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

    pub fn status(&self) -> Result<Status> {
        Status::at(&self.shared.snapshot(), &self.shared.troubles)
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
        // Writes in flight can be read from tables, but have not reached the views yet.
        if reads.iter().any(|object| object.follows_commits())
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
        let stopped = tokio::time::timeout(PATIENCE, self.shared.mailbox.send(Work::Stop)).await;
        let epoch_loop = self.epoch_loop.lock().take().filter(|_| stopped.is_ok());
        let stopped = stopped.unwrap_or(Ok(()));
        if let Some(epoch_loop) = epoch_loop {
            blocking(|| epoch_loop.join().map_err(|panic| panic_error(&*panic))).await?;
        }
        let store = self.store.clone();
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

fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let thread = std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(body);
    thread.map_err(|error| {
        Error::new(SqlState::SystemError, format!("could not start a thread: {error}"))
    })
}

/// Runs `step`, and reports a panic in it as an error.
fn catch_panic<T>(step: impl FnOnce() -> Result<T>) -> Result<T> {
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
