//! `CREATE SINK ... INTO`. Its rows meet the table's columns as those of an `INSERT` do.

use frazil_types::Result;
use sqlparser::ast::{Ident, ObjectName};

use crate::binder::Binder;
use crate::binder::names::Name;
use crate::binder::rows::{Output, Rows};
use crate::binder::write::{fit_positions, positions_of, refuse_generated};
use crate::catalog::Privilege::{Delete, Insert, Update};
use crate::catalog::SinkTarget;

impl Binder<'_> {
    /// Fits a sink's rows to the table that it writes into.
    pub(super) fn sink_into(
        &mut self,
        table: &ObjectName,
        names: &[Ident],
        rows: Rows,
    ) -> Result<(Rows, SinkTarget)> {
        let appends = self.object(&Name::new(table)?)?.is_append_only();
        let needed = if appends { &[Insert][..] } else { &[Insert, Update, Delete] };
        let table = self.writable(table, needed)?;
        table
            .as_table()
            .map_or(Ok(()), |table| table.refuse_unique_keys("that a sink writes to"))?;
        crate::binder::refuse(&[(table.is_temporary(), "a sink into a temporary table")])?;
        let mut columns = positions_of(table, names)?;
        fit_positions(&mut columns, rows.outputs.len(), table, "sink")?;
        let mut outputs = Vec::new();
        for (&at, output) in columns.iter().zip(rows.outputs) {
            refuse_generated(table, at)?;
            let column = &table.columns[at];
            let value = self.assign(output.value, column, "expression")?;
            outputs.push(Output { name: column.name.clone(), value: value.into() });
        }
        Ok((Rows { relation: rows.relation, outputs }, SinkTarget { table: table.id, columns }))
    }
}
