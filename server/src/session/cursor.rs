//! The rows of a statement, computed as the client asks for them.

use frazil_types::{Batch, Column, Result};
use futures::stream::{self, Fuse, StreamExt, TryStreamExt};

use super::Session;
use crate::query::Rows;

pub struct Cursor {
    columns: Vec<Column>,
    rows: Fuse<Rows>,
    /// What a limit left of the last batch.
    rest: Batch,
    is_show: bool,
}

impl Cursor {
    pub(super) fn of_query(columns: &[Column], rows: Rows) -> Self {
        Self {
            columns: columns.to_vec(),
            rows: rows.fuse(),
            rest: Batch::default(),
            is_show: false,
        }
    }

    pub(super) fn of_show(columns: &[Column], rows: Batch) -> Self {
        Self { rest: rows, is_show: true, ..Self::of_query(columns, stream::empty().boxed()) }
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The command tag that follows this many rows.
    pub fn tag(&self, rows: usize) -> String {
        if self.is_show { "SHOW".to_owned() } else { format!("SELECT {rows}") }
    }
}

impl Session {
    /// The next rows, at most `limit` of them, or `None` at the end.
    pub async fn fetch(&mut self, cursor: &mut Cursor, limit: usize) -> Result<Option<Batch>> {
        while cursor.rest.is_empty() {
            let Some(batch) = self.interrupt.guard(cursor.rows.try_next()).await? else {
                return Ok(None);
            };
            cursor.rest = batch;
        }
        let batch = std::mem::take(&mut cursor.rest);
        if batch.len() <= limit {
            return Ok(Some(batch));
        }
        cursor.rest = batch.slice(limit, batch.len() - limit);
        Ok(Some(batch.slice(0, limit)))
    }

    /// Goes on with a cursor that was left open: `statement_timeout` counts afresh.
    pub fn resume(&mut self) -> Result<()> {
        self.refuse_if_failed()?;
        self.start_clock();
        Ok(())
    }
}
