//! What a sink's thread does between deliveries: upkeep, and the commands of sessions.

use std::sync::Arc;
use std::time::{Duration, Instant};

use frazil_connectors::{Sink, SinkCheck};
use frazil_types::Result;

use super::Drain;
use super::control::{Command, is_not_running};
use super::offer::Offer;
use crate::engine::snapshot::Snapshot;

const UPKEEP_RETRY_DELAY: Duration = Duration::from_secs(5);

impl Drain {
    /// Gives the sink a turn of upkeep, if it or a `VACUUM` wants one.
    pub(super) async fn keep_up(&mut self) -> Result<()> {
        let Some((epoch, progress)) = self.look()? else { return Ok(()) };
        self.vacuum.take_if(|(_, reply)| reply.is_closed());
        let sink = self.open(&progress)?;
        let (is_needed, needs_fence) = (sink.needs_upkeep(), sink.needs_fence());
        let is_wanted = match &self.failed_upkeep {
            _ if self.vacuum.is_some() => is_needed,
            _ if self.is_paused() && !needs_fence => false,
            Some((_, retry)) => Instant::now() >= *retry,
            None => is_needed,
        };
        if !is_wanted {
            return Ok(());
        }
        let offer = Offer::new(&self.shared, self.object.id, &progress, epoch)?;
        let sink = self.open(&progress)?;
        let outcome = sink.upkeep(&offer).await;
        let files = sink.files();
        self.figures.lock().files = files;
        if let Some((_, reply)) = self.vacuum.take_if(|_| !matches!(outcome, Ok(false))) {
            self.failed_upkeep.take_if(|_| outcome.is_ok());
            drop(reply.send(outcome.map(drop)));
            return Ok(());
        }
        self.failed_upkeep = outcome.err().map(|error| {
            self.note_error(&error);
            (error, Instant::now() + UPKEEP_RETRY_DELAY)
        });
        Ok(())
    }

    pub(super) async fn obey(&mut self, command: Command) -> Result<()> {
        let flushed = match command {
            Command::Vacuum(..) if self.is_paused() => Ok(self.shared.snapshot()),
            _ => self.flush().await,
        };
        let failure = flushed.as_ref().err().filter(|_| !self.is_paused()).cloned();
        match (command, flushed) {
            (Command::Vacuum(vacuum, reply), Ok(_)) => {
                match self.opened().and_then(|(sink, _)| sink.begin_vacuum(vacuum)) {
                    Ok(()) => self.vacuum = Some((vacuum, reply)),
                    Err(error) => drop(reply.send(Err(error))),
                }
            }
            (Command::Flush(reply) | Command::Vacuum(_, reply), flushed) => {
                drop(reply.send(flushed.map(drop)));
            }
            (Command::Verify(reply), Ok(snapshot)) => {
                drop(reply.send(self.check().await.map(|check| (snapshot, check))));
            }
            (Command::Verify(reply), Err(error)) => drop(reply.send(Err(error))),
        }
        failure.map_or(Ok(()), Err)
    }

    /// Delivers up to the newest snapshot and no further, and returns that snapshot.
    async fn flush(&mut self) -> Result<Arc<Snapshot>> {
        let snapshot = self.shared.snapshot();
        while let Some((_, progress)) = self.look()?
            && progress.first_undelivered() <= snapshot.epoch
            && progress.wants_delivery()
        {
            if self.is_paused() {
                let hint = "It is paused, and has changes to deliver. Use ALTER SINK ... RESUME.";
                return Err(is_not_running(&self.object).with_hint(hint));
            }
            self.deliver(&progress, snapshot.epoch).await?;
        }
        Ok(snapshot)
    }

    async fn check(&mut self) -> Result<Box<dyn SinkCheck>> {
        let (sink, offer) = self.opened()?;
        sink.check(&offer).await
    }

    /// The sink, and its state as of the newest commit.
    fn opened(&mut self) -> Result<(&mut Box<dyn Sink>, Offer)> {
        let (epoch, progress) = self.look()?.ok_or_else(|| is_not_running(&self.object))?;
        let offer = Offer::new(&self.shared, self.object.id, &progress, epoch)?;
        Ok((self.open(&progress)?, offer))
    }
}
