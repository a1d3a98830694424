//! Asks Iceberg catalogs and other outside systems for what a statement needs, before it takes the writer.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use frazil_planner::catalog::{
    Catalog, LakeAddress, LakePart, LakeSchemas, Object, UpstreamSchemas,
};
use frazil_planner::relation::Relation;
use frazil_types::{Column, Result, SqlState};
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use super::Session;
use super::interrupt::Interrupt;
use crate::engine::Engine;
use crate::query::LakeTables;

/// The binder is not async, so this waits on its thread, which the runtime gives up meanwhile.
pub(super) struct Schemas<'a> {
    pub engine: &'a Engine,
    pub tables: &'a LakeTables,
    pub catalog: &'a Catalog,
    pub interrupt: RefCell<&'a mut Interrupt>,
    pub timeout: Option<Duration>,
}

impl Schemas<'_> {
    fn wait_for<T>(&self, answer: impl Future<Output = Result<T>>) -> Result<T> {
        let mut interrupt = self.interrupt.borrow_mut();
        interrupt.start_clock(self.timeout);
        block_in_place(|| Handle::current().block_on(interrupt.guard(answer)))
    }
}

impl LakeSchemas for Schemas<'_> {
    fn columns(&self, table: &LakeAddress, part: LakePart) -> Result<Vec<Column>> {
        self.wait_for(self.tables.columns(self.engine, table, part, self.catalog))
    }

    fn check(&self, table: &LakeAddress, columns: &[Column]) -> Result<()> {
        self.wait_for(self.tables.load(self.engine, table, self.catalog))?.check_columns(columns)
    }
}

impl UpstreamSchemas for Schemas<'_> {
    fn describe(&self, capture: &Object, table: &str) -> Result<(Vec<Column>, Vec<String>)> {
        self.wait_for(self.engine.describe(capture, table))
    }

    fn of_source(&self, source: &Object) -> Result<Vec<Column>> {
        self.wait_for(self.engine.source_schema(source)).map_err(|error| source.redact(error))
    }
}

impl Session {
    /// Loads the Iceberg tables that a query joins, so that it can be planned by their sizes.
    pub(super) fn learn_sizes(&mut self, relation: &Relation) -> Result<()> {
        let (mut tables, mut has_join, mut pending) = (Vec::new(), false, vec![relation]);
        while let Some(node) = pending.pop() {
            has_join |= matches!(node, Relation::Join { .. });
            if let Relation::Scan { object, .. } = node
                && object.is_read_from_lake()
            {
                tables.push(object.clone());
            }
            pending.extend(node.inputs());
        }
        if has_join && !tables.is_empty() {
            self.start_clock();
            block_in_place(|| Handle::current().block_on(self.load_lake_tables(&tables)))?;
        }
        Ok(())
    }

    /// Loads the Iceberg tables among `reads`. Tells whether there is nothing else among them, so
    /// that a write of their rows need not keep other writers waiting for the lake.
    pub(super) async fn load_lake_tables(&mut self, reads: &[Arc<Object>]) -> Result<bool> {
        let catalog = self.catalog();
        for object in reads.iter().filter(|object| object.is_read_from_lake()) {
            let Some(address) = catalog.lake_address(object) else { continue };
            let load = self.runner.lake().load(&self.engine, &address, &catalog);
            match self.interrupt.guard(load).await {
                // A table of our own may have nothing in Iceberg yet. If it has, its read will fail.
                Err(error)
                    if object.lives_in_iceberg() && error.state != SqlState::QueryCanceled => {}
                loaded => drop(loaded?),
            }
        }
        Ok(!reads.is_empty() && reads.iter().all(|object| object.is_outside_in_lake()))
    }
}
