//! The sink of a table with `ENGINE = iceberg`, which owns its Iceberg table: it creates it, gives it
//! the table's columns, and in the end drops it. Rows are written by an [`IcebergSink`] within.
//!
//! Where the Iceberg table is the only copy, the sink also keeps a [`Pin`] for readers.

mod lifecycle;
mod pin;
mod reshape;
mod tail;
mod values;

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use frazil_connectors::{Delivery, FileCounts, Outbox, Sink, SinkCheck, SinkSpec, Vacuum};
use frazil_types::{Notice, Result};

pub use self::pin::Pin;
use self::tail::Tail;
pub use self::values::unfit_values;
use super::IcebergSink;
use super::progress::Progress;
use crate::catalog::BuiltinCatalog;

/// What the sink knows of its table.
pub struct Ownership {
    /// Marks the Iceberg table. One without it is never written or dropped.
    pub token: String,
    /// The table's column for each of the sink's.
    pub positions: Vec<usize>,
    /// If so, the outbox has every column of the table, dropped ones too.
    pub is_only_copy: bool,
    /// How often the user has accepted what the only copy holds.
    pub resyncs: u32,
}

/// What the sink asks the server about its table.
#[async_trait]
pub trait Host: Send + Sync {
    /// Waits until the Iceberg table with this token is gone, if it is being dropped. Says if it was.
    async fn await_drop(&self, token: &str) -> Result<bool>;

    /// The snapshots that readers may be using.
    fn pinned(&self) -> Result<Vec<i64>>;

    /// What messages call a view that relies on hearing of every change, if there is one.
    fn follower(&self) -> Option<String>;
}

pub struct OwnedSink {
    inner: IcebergSink,
    incarnation: String,
    ownership: Ownership,
    host: Arc<dyn Host>,
    /// When the Iceberg table was last found fit to write.
    settled_at: Option<Instant>,
}

impl OwnedSink {
    /// Checks the options and the columns' types, with no I/O.
    pub fn new(
        mut spec: SinkSpec,
        builtin: Arc<BuiltinCatalog>,
        ownership: Ownership,
        host: Arc<dyn Host>,
    ) -> Result<(Self, Vec<Notice>)> {
        spec.options.insert("auto.schema.change".into(), "false".into());
        if spec.key.is_some() {
            // Even with no updates, it takes an index to notice those of another engine.
            spec.options.insert("type".into(), "upsert".into());
        }
        let incarnation = spec.incarnation.clone();
        let (inner, notices) = IcebergSink::new(spec, builtin)?;
        let inner = inner.owning_table();
        Ok((Self { inner, incarnation, ownership, host, settled_at: None }, notices))
    }

    /// Makes sure that the Iceberg table is there and has the right columns, and moves the pin.
    async fn settle(&mut self, outbox: &dyn Outbox) -> Result<()> {
        if self.settled_at.is_some() && !self.ownership.is_only_copy {
            return Ok(());
        }
        self.settled_at = None;
        let settled = self.look_at_table(outbox).await;
        settled.map_err(|error| self.hide_secrets(error))?;
        self.settled_at = Some(Instant::now());
        Ok(())
    }

    async fn look_at_table(&mut self, outbox: &dyn Outbox) -> Result<()> {
        let pin = Pin::decode(outbox.state(Pin::KEY)?)?;
        let is_resync = pin.resyncs != self.ownership.resyncs;
        let starts_over = is_resync || Progress::load(outbox)?.epoch == 0;
        let mut table = self.claim(starts_over).await?;
        let field_ids = self.reshape(&mut table, starts_over).await?;
        if !self.ownership.is_only_copy {
            return Ok(());
        }
        let (moved, mut state) = match is_resync {
            true => self.accept(&table, outbox).await?,
            false => (self.follow(&pin, &table, self.delivered(&table, outbox)?)?, Vec::new()),
        };
        let moved = Pin { field_ids, ..moved };
        if moved == pin {
            return Ok(());
        }
        state.push(moved.encode()?);
        outbox.save(state).await
    }

    fn tail<'a>(&self, outbox: &'a dyn Outbox) -> Tail<'a> {
        let columns = self.ownership.positions.iter().copied().zip(&self.inner.columns.input);
        let columns = columns.map(|(position, column)| (position, column.ty.clone())).collect();
        let columns = self.ownership.is_only_copy.then_some(columns);
        Tail { outbox, columns, host: self.host.clone() }
    }

    fn hide_secrets(&self, error: frazil_types::Error) -> frazil_types::Error {
        self.inner.target.connection.secrets.hide_in(error)
    }
}

#[async_trait]
impl Sink for OwnedSink {
    fn interval(&self) -> Duration {
        self.inner.interval()
    }

    fn outbox_limit(&self) -> Option<u64> {
        self.inner.outbox_limit()
    }

    async fn deliver(&mut self, outbox: &dyn Outbox) -> Result<Delivery> {
        self.settle(outbox).await?;
        let tail = self.tail(outbox);
        let mut delivery = self.inner.deliver(&tail).await?;
        if self.ownership.is_only_copy {
            let table = self.inner.target.load().await.map_err(|error| self.hide_secrets(error))?;
            let pin = Pin::decode(outbox.state(Pin::KEY)?)?;
            delivery.state.push(self.follow(&pin, &table, delivery.through)?.encode()?);
        }
        Ok(delivery)
    }

    /// Readers of the only copy see other engines' commits once the pin has moved past them.
    fn needs_upkeep(&self) -> bool {
        let is_stale = |at: Instant| self.ownership.is_only_copy && at.elapsed() >= self.interval();
        self.inner.needs_upkeep() || self.settled_at.is_none_or(is_stale)
    }

    fn needs_fence(&self) -> bool {
        self.inner.needs_fence()
    }

    fn begin_vacuum(&mut self, vacuum: Vacuum) -> Result<()> {
        self.inner.begin_vacuum(vacuum)
    }

    async fn upkeep(&mut self, outbox: &dyn Outbox) -> Result<bool> {
        self.settle(outbox).await.inspect_err(|_| self.inner.upkeep.end_vacuum())?;
        if !self.inner.needs_upkeep() {
            return Ok(false);
        }
        let tail = self.tail(outbox);
        self.inner.upkeep(&tail).await
    }

    fn changes_taken(&self) -> Option<u64> {
        self.inner.changes_taken()
    }

    fn files(&self) -> Option<FileCounts> {
        self.inner.files()
    }

    async fn check(&mut self, outbox: &dyn Outbox) -> Result<Box<dyn SinkCheck>> {
        self.inner.check(outbox).await
    }
}
