//! The end of temporary objects: at a commit, at `DISCARD`, and with the session or the server.

use frazil_planner::catalog::{Catalog, Object, ObjectId, ObjectKind};
use frazil_types::Result;

use super::Session;
use super::execute::entered;
use crate::engine::{Engine, Transaction};

impl Session {
    /// Drops, as part of the present block, those of the session's temporary objects that are doomed.
    pub(super) async fn drop_temporary(&mut self, is_doomed: fn(&Object) -> bool) -> Result<()> {
        let (database, schema) = (self.database, &self.temporary_schema);
        let doomed = |catalog: &Catalog| {
            let Some(schema) = catalog.schema(database, schema) else { return Vec::new() };
            let objects = catalog.dependants(schema.id).filter(|object| is_doomed(object));
            objects.map(|object| object.id).collect()
        };
        let doomed = doomed(&self.catalog());
        if doomed.is_empty() {
            return Ok(());
        } else if self.block.transaction.is_none() {
            self.open_transaction(&[], false).await?;
        }
        drop_all(entered(&mut self.block.transaction)?, doomed)
    }

    /// Rolls back what is open, and drops what was temporary.
    pub async fn close(self) -> Result<()> {
        let (engine, database, name) =
            (self.engine.clone(), self.database, self.temporary_schema.clone());
        drop(self);
        let schema = engine.catalog().schema(database, &name).map(|schema| schema.id);
        drop_schemas(&engine, schema.into_iter().collect()).await
    }
}

/// Drops what the sessions of an earlier run have left. No session may have begun yet.
pub async fn drop_abandoned(engine: &Engine) -> Result<()> {
    let catalog = engine.catalog();
    let schemas = catalog.objects().filter(|object| object.kind == ObjectKind::Schema);
    let abandoned = schemas.filter(|schema| schema.is_temporary()).map(|schema| schema.id);
    drop_schemas(engine, abandoned.collect()).await
}

async fn drop_schemas(engine: &Engine, schemas: Vec<ObjectId>) -> Result<()> {
    if !schemas.is_empty() {
        let mut transaction = engine.begin_exclusive(&[]).await?;
        drop_all(&mut transaction, schemas)?;
        transaction.commit().await?;
    }
    Ok(())
}

fn drop_all(transaction: &mut Transaction, objects: Vec<ObjectId>) -> Result<()> {
    let catalog = transaction.catalog().clone();
    let parts = objects.iter().flat_map(|&whole| catalog.parts_of(whole)).map(|part| part.id);
    let order = catalog.in_drop_order(parts.chain(objects.iter().copied()));
    order.into_iter().try_for_each(|id| transaction.drop_object(id))
}
