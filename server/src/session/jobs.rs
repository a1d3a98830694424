//! Jobs: the loads of new views, sinks and indexes. A job has its object's id, and to cancel it is
//! to drop that object.

use std::sync::Arc;

use frazil_planner::catalog::{Object, ObjectId};
use frazil_types::{Datum, Error, Notice, Result, SqlState};
use futures::FutureExt;

use super::Session;

pub(super) const HEADINGS: &[&str] = &["Id", "Statement", "Progress"];
pub(super) const CANCELLED_HEADINGS: &[&str] = &["Id"];

impl Session {
    pub(super) fn job_rows(&self) -> Result<Vec<Vec<Datum>>> {
        let catalog = self.engine.catalog();
        let (rights, jobs) = (catalog.rights(self.role()), self.engine.jobs()?.into_iter());
        let rows = jobs.filter(|job| rights.owns(&job.object)).map(|job| {
            let progress = format!("{:.2}% ({} rows)", job.fraction * 100.0, job.rows);
            [job.object.id.0.to_string(), job.object.definition.clone(), progress]
                .map(Datum::Text)
                .into()
        });
        Ok(rows.collect())
    }

    /// `WAIT`, for one object and any rebuild of it, or else for the jobs of this database.
    pub(super) async fn wait(&mut self, target: Option<&Arc<Object>>) -> Result<()> {
        self.commit_implicit_writes().await?;
        let catalog = self.engine.catalog();
        let objects = match target {
            Some(target)
                if catalog.get(target.id).is_none() && self.block.transaction.is_some() =>
            {
                let message = format!("{target} starts to load when this transaction commits");
                return Err(Error::new(SqlState::ActiveSqlTransaction, message));
            }
            Some(target) => {
                let object = catalog.replacement_of(target.id).or(catalog.get(target.id));
                object.filter(|object| object.has_load()).cloned().into_iter().collect()
            }
            None => {
                let is_here = |object: &Arc<Object>| {
                    catalog.get(object.parent).is_some_and(|schema| schema.parent == self.database)
                };
                self.engine.jobs()?.into_iter().map(|job| job.object).filter(is_here).collect()
            }
        };
        self.interrupt.guard(self.engine.wait_for(objects)).await
    }

    /// `CANCEL JOBS`. Gives the rows of those that it cancelled.
    pub(super) async fn cancel_jobs(&mut self, ids: &[ObjectId]) -> Result<Vec<Vec<Datum>>> {
        self.refuse_if_read_only("CANCEL JOBS")?;
        self.commit_implicit_writes().await?;
        let catalog = self.engine.catalog();
        let (rights, mut named) =
            (catalog.rights(self.role()), ids.iter().filter_map(|id| catalog.get(*id)));
        named.try_for_each(|object| rights.require_owner(object))?;
        let cancelled = self.drop_loading(ids).await?;
        let others = ids.iter().filter(|id| !cancelled.contains(id));
        self.notify(others.map(|id| Notice(format!("job {} is not running, skipping", id.0))));
        Ok(cancelled.iter().map(|id| vec![Datum::Text(id.0.to_string())]).collect())
    }

    /// Waits for what a commit has created. The commit has happened, so an interruption undoes it by
    /// dropping those of `created` that are still loading.
    pub(super) async fn await_load(
        &mut self,
        load: impl Future<Output = Result<()>>,
        created: &[ObjectId],
    ) -> Result<()> {
        let interruption = match self.interrupt.guard(load.map(Ok)).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => {
                // A view that has failed stays, to be refreshed. Such a table was never there.
                let catalog = self.engine.catalog();
                let is_mirror = |id: &_| catalog.get(*id).is_some_and(|it| it.mirror().is_some());
                let mirrors = Vec::from_iter(created.iter().copied().filter(is_mirror));
                return self.drop_loading(&mirrors).await.and(Err(error));
            }
            Err(interruption) => interruption,
        };
        Err(interruption.with_detail(match self.drop_loading(created).await?.is_empty() {
            true => "The transaction has committed.",
            false => "What was still loading has been dropped. Any other changes are committed.",
        }))
    }

    /// In a transaction of its own. What needs one of the objects goes with it.
    async fn drop_loading(&mut self, ids: &[ObjectId]) -> Result<Vec<ObjectId>> {
        let mut transaction = self.engine.begin_exclusive(&[]).await?;
        let catalog = transaction.catalog().clone();
        // An engine table cannot do without its sink.
        let jobs = self.engine.jobs()?.into_iter().filter(|job| job.object.owner.is_none());
        let loading = jobs.map(|job| job.object.id);
        let cancelled: Vec<_> =
            loading.filter(|id| ids.contains(id) && catalog.get(*id).is_some()).collect();
        for id in catalog.in_drop_order(cancelled.iter().copied()) {
            transaction.drop_object(id)?;
            let cascaded = catalog.get(id).filter(|_| !cancelled.contains(&id));
            self.notify(cascaded.map(|object| Notice(format!("drop cascades to {object}"))));
        }
        self.commit(transaction).await?;
        Ok(cancelled)
    }
}
