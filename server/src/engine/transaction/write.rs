//! A transaction's writes to tables. A call that fails changes nothing.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::Int64Array;
use frazil_dataflow::layout;
use frazil_functions::Environment;
use frazil_planner::catalog::Object;
use frazil_storage::{ByteRows, RunBuilder};
use frazil_types::{Batch, ChangeBatch, Error, Result, SqlState};

use super::Transaction;
use crate::engine::constraints::NewRows;

impl Transaction {
    /// Applies one statement. `deletes` are stored rows. `inserts` may lack the hidden id.
    pub fn write(
        &mut self,
        table: &Arc<Object>,
        deletes: Option<Batch>,
        inserts: Option<Batch>,
        environment: &Environment,
    ) -> Result<()> {
        self.check_readable(table)?;
        let changes = self.exchange_rows((table, deletes), (table, inserts), environment)?;
        self.changes
            .extend(changes.iter().flat_map(ChangeBatch::chunks).map(|chunk| (table.id, chunk)));
        Ok(())
    }

    /// Gives a table a new definition, and `new_rows` for `old_rows`, which are all that it stores.
    /// Views hear nothing: the columns that they read are the same in both.
    pub fn rewrite(
        &mut self,
        table: &Arc<Object>,
        old_rows: Option<Batch>,
        new_rows: Option<Batch>,
        environment: &Environment,
    ) -> Result<()> {
        let old = self
            .catalog
            .get(table.id)
            .cloned()
            .ok_or_else(|| Error::internal("no table to rewrite"))?;
        // A load's cursor is a key of the old layout.
        for view in
            self.catalog.dependants(table.id).filter(|object| object.stream_plan().is_some())
        {
            if self.snapshot.view_state(view)?.is_none_or(|state| state.is_loading()) {
                let message = format!("cannot alter {table} while {view} is loading from it");
                return Err(Error::new(SqlState::ObjectInUse, message));
            }
        }
        let before = self.savepoint();
        self.exchange_rows((&old, old_rows), (table, new_rows), environment)?;
        self.replace(table.clone()).inspect_err(|_| self.roll_back_to(&before))
    }

    /// Checks rows that a table has already against its `NOT NULL` and `CHECK` constraints.
    pub fn validate(&self, table: &Object, rows: &Batch, environment: &Environment) -> Result<()> {
        NewRows { table, rows, environment }.check_each()
    }

    /// Takes rows out of a table as `old` lays it out, and puts rows in as `new` does.
    fn exchange_rows(
        &mut self,
        (old, deletes): (&Object, Option<Batch>),
        (new, inserts): (&Object, Option<Batch>),
        environment: &Environment,
    ) -> Result<[ChangeBatch; 2]> {
        let (from, to) = (layout::rows(old), layout::rows(new));
        let deletes = deletes.unwrap_or_else(|| Batch::empty(&from.types));
        let inserts = inserts.map_or_else(
            || Batch::empty(&to.types),
            |rows| self.with_row_ids(rows, to.types.len()),
        );

        let rows = NewRows { table: new, rows: &inserts, environment };
        rows.check_each()?;
        let mut keys = ByteRows::default();
        if let Some(key) = new.as_table().and_then(|table| table.primary_key.as_ref()) {
            keys = to.locate_rows(&inserts)?;
            rows.check_unique(key, &keys, &from.locate_rows(&deletes)?, &self.state)?;
        }

        let (deletes, inserts) = (ChangeBatch::deletes(deletes), ChangeBatch::inserts(inserts));
        let mut run = RunBuilder::default();
        from.apply(&deletes, &self.state, &mut run)?;
        to.apply(&inserts, &self.state, &mut run)?;
        let run = run.finish();
        self.engine.memory().check_transaction(self.written_bytes + run.bytes())?;

        self.written_bytes += run.bytes();
        self.note_keys(new.id, &keys);
        self.runs.push(run);
        self.state = self.snapshot.state.with_runs(self.runs.runs());
        Ok([deletes, inserts])
    }

    fn with_row_ids(&self, rows: Batch, stored_columns: usize) -> Batch {
        if rows.columns().len() == stored_columns {
            return rows;
        }
        let count = rows.len();
        let first = self.engine.shared.next_row_id.fetch_add(count as i64, Ordering::Relaxed);
        let mut columns = rows.into_columns();
        columns.push(Arc::new(Int64Array::from_iter_values(first..first + count as i64)));
        Batch::new(columns, count)
    }
}
