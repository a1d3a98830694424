//! Makes the Iceberg catalog follow `CREATE TABLE` and `DROP TABLE`, with which it shares no commit.
//!
//! - The Iceberg table is created by the sink, after the commit, so a rollback leaves nothing. To
//!   find a wrong key or a missing bucket before that, `CREATE` makes and drops a trial table.
//! - `DROP` commits a [`Tombstone`]. A task then drops the Iceberg table and removes the tombstone,
//!   and starts again after a crash.

use std::sync::Arc;
use std::time::Duration;

use frazil_planner::catalog::{Object, ObjectKind};
use frazil_storage::{RunBuilder, StateView, crash_point};
use frazil_types::{Error, Result, SqlState};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::owned_sink;
use crate::engine::feed::retry_delays;
use crate::engine::records::{self, TOMBSTONES};
use crate::engine::secret_key::SecretKey;
use crate::engine::{Engine, Shared};

/// How long one step may wait for the catalog and the storage.
const PATIENCE: Duration = Duration::from_secs(15);
/// A table's files are removed one by one.
const PURGE_PATIENCE: Duration = Duration::from_secs(3600);
const POLL: Duration = Duration::from_millis(10);

/// The sink of an Iceberg table that is to be dropped. It is stored under the table's token.
#[derive(Clone)]
pub struct Tombstone(pub Arc<Object>);

impl Tombstone {
    fn token(&self) -> &str {
        self.0.owner.as_ref().map_or("", |owner| &owner.token)
    }

    /// Sealed like the catalog's records, since a sink's options hold keys.
    pub fn write(&self, run: &mut RunBuilder, secret: &SecretKey) -> Result<()> {
        run.put(&[&key(self.token())], &secret.seal(records::encode(&*self.0)?)?);
        Ok(())
    }
}

fn key(token: &str) -> Vec<u8> {
    TOMBSTONES.key(token.as_bytes())
}

pub fn tombstones(state: &StateView, secret: &SecretKey) -> Result<Vec<Tombstone>> {
    let decode = |(_, sealed): (_, Vec<u8>)| {
        let record =
            secret.open(&sealed).ok_or_else(|| Error::corrupt("a dropped table's record"))?;
        Ok(Tombstone(Arc::new(records::decode(&record)?)))
    };
    state.entries(TOMBSTONES.range()).map(|entry| decode(entry?)).collect()
}

/// Drops the Iceberg table, however many tries that takes. The future ends with the first, or when a
/// client has waited long enough.
pub fn bury(engine: &Engine, tombstone: Tombstone) -> impl Future<Output = ()> + use<> {
    let (engine, (tried, first_try)) = (engine.clone(), oneshot::channel::<()>());
    engine.shared.runtime.clone().spawn(async move {
        let (mut tried, mut last_error) = (Some(tried), None);
        for delay in retry_delays() {
            let Err(error) = drop_table(&engine, &tombstone).await else { return };
            let error = tombstone.0.redact(error);
            if last_error.replace(error.clone()).as_ref() != Some(&error) {
                tracing::warn!("could not drop {}, and will retry: {error}", tombstone.0);
            }
            tried.take();
            sleep(delay).await;
        }
    });
    async move { drop(timeout(PATIENCE, first_try).await) }
}

async fn drop_table(engine: &Engine, tombstone: &Tombstone) -> Result<()> {
    // Its commit may be in flight, and its sink in the middle of a write.
    engine.flush().await?;
    engine.shared.secure_all().await?;
    while engine.shared.lake_tables.has_writer(tombstone.token()) {
        sleep(POLL).await;
    }
    crash_point("before-iceberg-drop");
    let (mut sink, _) = owned_sink(&engine.shared, &tombstone.0, "")?;
    within(PURGE_PATIENCE, sink.drop_table()).await?;
    let mut run = RunBuilder::default();
    run.delete(&[&key(tombstone.token())]);
    engine.save(run).await
}

pub(super) async fn await_drop(shared: &Shared, token: &str) -> Result<bool> {
    let gone = async {
        let mut was_doomed = false;
        while shared.snapshot().state.get(&key(token))?.is_some() {
            was_doomed = true;
            sleep(POLL).await;
        }
        Ok(was_doomed)
    };
    timeout(PATIENCE, gone).await.unwrap_or_else(|_| {
        let message = "an earlier Iceberg table of this name is still being dropped";
        Err(Error::new(SqlState::ObjectInUse, message).with_hint("The server's log says why."))
    })
}

async fn within<T>(limit: Duration, step: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, step).await.unwrap_or_else(|_| {
        let seconds = limit.as_secs();
        let message =
            format!("the Iceberg catalog or its storage did not answer within {seconds} s");
        Err(Error::new(SqlState::UnableToConnect, message))
    })
}

impl Engine {
    /// Checks that the Iceberg table of a new table's sink could be created and written.
    pub async fn try_out(&self, sink: &Object) -> Result<()> {
        // If a table has the name, the transaction that creates this one has dropped it.
        let catalog = self.catalog();
        let leaving = catalog.relation_in(sink.parent, &sink.name);
        let leaving = leaving.and_then(|table| catalog.engine_sink(table.id)?.owner.as_ref());
        let (mut real, _) = owned_sink(&self.shared, sink, "")?;
        within(2 * PATIENCE, real.check_vacant(leaving.map(|owner| owner.token.as_str()))).await?;

        let (engine, trial) = (self.clone(), Tombstone(Arc::new(trial_of(sink))));
        // A task of its own, so that a statement that is cancelled still clears up.
        let trial = self.shared.runtime.spawn(async move {
            let mut run = RunBuilder::default();
            trial.write(&mut run, &engine.shared.key)?;
            engine.save(run).await?;
            let created = async { owned_sink(&engine.shared, &trial.0, "")?.0.create().await };
            let created = within(PATIENCE, created).await;
            crash_point("after-iceberg-trial");
            bury(&engine, trial).await;
            created
        });
        trial.await.map_err(Error::internal)?
    }
}

fn trial_of(sink: &Object) -> Object {
    let (mut trial, mark) = (sink.clone(), format!("trial_{:08x}", rand::random::<u32>()));
    if let (ObjectKind::Sink(sink), Some(owner)) = (&mut trial.kind, &mut trial.owner) {
        sink.options.insert("table.name".into(), format!("{}_{mark}", trial.name));
        owner.token = format!("{}-{mark}", owner.token);
    }
    trial
}
