//! The rows of a statement, computed as the client asks for them.

use std::sync::Arc;

use frazil_types::{Batch, Column, Datum, Error, Result, SqlState};
use futures::stream::{self, Fuse, StreamExt, TryStreamExt};
use tokio::sync::Mutex;

use super::{Format, Session};
use crate::query::Rows;

/// Clones share one position in the rows.
#[derive(Clone)]
pub struct Cursor {
    columns: Arc<[Column]>,
    source: Arc<Mutex<Source>>,
    /// How many more rows this clone may give.
    allowance: usize,
    verb: &'static str,
    /// How the simple protocol sends its values.
    pub format: Format,
}

struct Source {
    rows: Fuse<Rows>,
    /// What a limit left of the last batch.
    rest: Batch,
    position: usize,
    /// Rows may be missing after an error, so none follow one.
    has_failed: bool,
}

impl Cursor {
    /// `verb` is the start of the command tag.
    pub(super) fn new(verb: &'static str, columns: &[Column], rows: Rows) -> Self {
        let source =
            Source { rows: rows.fuse(), rest: Batch::default(), position: 0, has_failed: false };
        Self {
            columns: columns.into(),
            source: Arc::new(Mutex::new(source)),
            allowance: usize::MAX,
            verb,
            format: Format::Text,
        }
    }

    pub(super) fn of_batch(verb: &'static str, columns: &[Column], rows: Batch) -> Self {
        Self::new(verb, columns, stream::iter([Ok(rows)]).boxed())
    }

    pub(super) fn of_rows(
        verb: &'static str,
        columns: &[Column],
        rows: Vec<Vec<Datum>>,
    ) -> Result<Self> {
        let types: Vec<_> = columns.iter().map(|column| column.ty.clone()).collect();
        Ok(Self::of_batch(verb, columns, Batch::from_rows(&types, rows)?))
    }

    /// The next `count` rows, as the result of `FETCH`.
    pub(super) fn next_rows(&self, count: usize) -> Self {
        Self { allowance: count, verb: "FETCH", ..self.clone() }
    }

    /// How many rows have been passed.
    pub(super) async fn position(&self) -> usize {
        self.source.lock().await.position
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The command tag that follows this many rows.
    pub fn tag(&self, rows: usize) -> String {
        match self.verb {
            "SHOW" | "EXPLAIN" | "CANCEL JOBS" => self.verb.to_owned(),
            verb => format!("{verb} {rows}"),
        }
    }
}

impl Session {
    /// The next rows, at most `limit` of them, or `None` at the end.
    pub async fn fetch(&mut self, cursor: &mut Cursor, limit: usize) -> Result<Option<Batch>> {
        let limit = limit.min(cursor.allowance);
        let mut source = cursor.source.lock().await;
        if source.has_failed {
            let message = "a cursor cannot be run after its query has failed";
            return Err(Error::new(SqlState::ObjectNotInPrerequisiteState, message));
        }
        if limit == 0 {
            return Ok(None);
        }
        while source.rest.is_empty() {
            let next = self.interrupt.guard(source.rows.try_next()).await;
            source.has_failed = next.is_err();
            let Some(batch) = next? else { return Ok(None) };
            source.rest = batch;
        }
        let mut batch = std::mem::take(&mut source.rest);
        if batch.len() > limit {
            source.rest = batch.slice(limit, batch.len() - limit);
            batch = batch.slice(0, limit);
        }
        source.position += batch.len();
        cursor.allowance -= batch.len();
        Ok(Some(batch))
    }
}
