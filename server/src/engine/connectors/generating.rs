//! A source with generated columns: its connector decodes the others, and these are added.
//!
//! `proctime()` is when a batch is read. A source never retracts a row, and a view stores the value
//! that it was given, so a retraction further on carries the same one.

use std::sync::Arc;
use std::time::Duration;

use frazil_connectors::{Offsets, Read, Share, Sharing, Source, SourceBatch, SourceReader};
use frazil_functions::Environment;
use frazil_planner::catalog::Object;
use frazil_types::{Failures, Result, now_micros};

use crate::engine::rows::{Defaults, complete};

pub struct Generating {
    inner: Arc<dyn Source>,
    object: Arc<Object>,
    /// Its `now` is that of every replay, so that a query which reads twice gets the same rows.
    environment: Environment,
}

impl Generating {
    pub fn new(inner: Arc<dyn Source>, object: &Object) -> Result<Self> {
        let environment = Environment::new(object.time_zone()?);
        Ok(Self { inner, object: Arc::new(object.clone()), environment })
    }

    fn wrap(&self, inner: Box<dyn SourceReader>, is_live: bool) -> Box<dyn SourceReader> {
        let (object, environment) = (self.object.clone(), self.environment.clone());
        Box::new(Reader { inner, object, environment, is_live })
    }
}

impl Source for Generating {
    fn start_offsets(&self) -> Result<Offsets> {
        self.inner.start_offsets()
    }

    fn end_offsets(&self) -> Result<Offsets> {
        self.inner.end_offsets()
    }

    fn can_replay(&self, from: &Offsets, until: &Offsets) -> Result<bool> {
        self.inner.can_replay(from, until)
    }

    fn follow(&self, from: &Offsets) -> Result<Box<dyn SourceReader>> {
        Ok(self.wrap(self.inner.follow(from)?, true))
    }

    fn sharing(&self) -> Sharing {
        self.inner.sharing()
    }

    fn follow_share(&self, from: &Offsets, share: Share) -> Result<Box<dyn SourceReader>> {
        Ok(self.wrap(self.inner.follow_share(from, share)?, true))
    }

    fn replay(&self, from: &Offsets, until: &Offsets) -> Result<Box<dyn SourceReader>> {
        Ok(self.wrap(self.inner.replay(from, until)?, false))
    }
}

struct Reader {
    inner: Box<dyn SourceReader>,
    object: Arc<Object>,
    environment: Environment,
    is_live: bool,
}

impl SourceReader for Reader {
    fn read(&mut self, patience: Duration) -> Result<Read> {
        let mut read = self.inner.read(patience)?;
        if let Read::Batch(batch) = &mut read {
            if self.is_live {
                self.environment.now = self.environment.now.max(now_micros());
            }
            complete_batch(&self.object, batch, &self.environment)?;
        }
        Ok(read)
    }
}

/// Gives decoded rows every column of their source or table. One for which that fails is rejected,
/// unless `on_error` asks for NULL.
pub fn complete_batch(
    object: &Object,
    batch: &mut SourceBatch,
    environment: &Environment,
) -> Result<()> {
    let (given, mut failures) = (object.given_columns(), Failures::collecting());
    batch.rows =
        complete(object, (&given, &batch.rows), Defaults::WhereNull, environment, &mut failures)?;
    let on_error = object.connector().and_then(|(options, _)| options.get("on_error"));
    if on_error.is_some_and(|choice| choice.trim().eq_ignore_ascii_case("null")) {
        return Ok(());
    }
    // A delete has only its key, from which nothing need be computed.
    let mut failures = failures.take();
    failures.retain(|(row, _)| batch.deletes.as_ref().is_none_or(|deletes| !deletes.value(*row)));
    batch.reject(failures)
}
