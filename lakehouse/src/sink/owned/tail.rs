//! The outbox of an owned table, as the sink within sees it.

use std::sync::Arc;

use arrow::array::new_null_array;
use async_trait::async_trait;
use frazil_connectors::{Outbox, StateChange, StateEntry};
use frazil_types::{Batch, ChangeBatch, Epoch, Result, SqlType};

use super::Host;

pub struct Tail<'a> {
    pub outbox: &'a dyn Outbox,
    /// The position and type of each of the sink's columns, if the outbox has others too.
    pub columns: Option<Vec<(usize, SqlType)>>,
    pub host: Arc<dyn Host>,
}

impl Tail<'_> {
    /// Rows from before a column was added lack it.
    fn fit(&self, changes: ChangeBatch) -> ChangeBatch {
        let Some(columns) = &self.columns else { return changes };
        let (given, len) = (changes.rows().columns(), changes.len());
        let columns = columns.iter().map(|(position, ty)| {
            given.get(*position).cloned().unwrap_or_else(|| new_null_array(&ty.arrow_type(), len))
        });
        changes.with_rows(Batch::new(columns.collect(), len))
    }
}

#[async_trait]
impl Outbox for Tail<'_> {
    fn through(&self) -> Epoch {
        self.outbox.through()
    }

    fn changes(&self) -> Box<dyn Iterator<Item = Result<(Epoch, ChangeBatch)>> + Send + '_> {
        let changes = self.outbox.changes();
        Box::new(changes.map(|item| item.map(|(epoch, changes)| (epoch, self.fit(changes)))))
    }

    fn state(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.outbox.state(key)
    }

    fn scan_state(&self, prefix: &[u8]) -> Result<Vec<StateEntry>> {
        self.outbox.scan_state(prefix)
    }

    fn pinned(&self) -> Result<Vec<i64>> {
        self.host.pinned()
    }

    async fn save(&self, changes: Vec<StateChange>) -> Result<()> {
        self.outbox.save(changes).await
    }

    async fn secure(&self) -> Result<()> {
        self.outbox.secure().await
    }
}
