//! `NOT NULL`, `CHECK` and `PRIMARY KEY`, checked for a whole statement at once.

use std::collections::HashSet;

use arrow::array::AsArray;
use frazil_functions::Environment;
use frazil_planner::catalog::{Object, PrimaryKey};
use frazil_storage::{ByteRows, StateView};
use frazil_types::{Batch, Datum, Error, Failures, Result, SqlState};

/// Rows that are about to be in a table.
pub struct NewRows<'a> {
    pub table: &'a Object,
    pub rows: &'a Batch,
    pub environment: &'a Environment,
}

impl NewRows<'_> {
    /// The constraints that each row meets or breaks on its own.
    pub fn check_each(&self) -> Result<()> {
        let (Some(table), name) = (self.table.as_table(), &self.table.name) else { return Ok(()) };
        let first_null = |&column: &usize| {
            let row = self.rows.column(column).nulls()?.iter().position(|is_valid| !is_valid)?;
            Some((row, column))
        };
        if let Some((row, column)) = table.not_null.iter().filter_map(first_null).min() {
            let column = &self.table.columns[column].name;
            let message = format!(
                "null value in column \"{column}\" of relation \"{name}\" violates not-null constraint"
            );
            return self
                .refuse(row, Error::new(SqlState::NotNullViolation, message).with_column(column));
        }
        let mut broken = Vec::new();
        for check in &table.checks {
            let holds = check.condition.expr.evaluate(
                self.rows,
                self.environment,
                &mut Failures::raising(),
            )?;
            broken.extend(
                holds
                    .as_boolean()
                    .iter()
                    .position(|holds| holds == Some(false))
                    .map(|row| (row, &check.name)),
            );
        }
        let Some((row, check)) = broken.into_iter().min() else { return Ok(()) };
        let message =
            format!("new row for relation \"{name}\" violates check constraint \"{check}\"");
        self.refuse(row, Error::new(SqlState::CheckViolation, message).with_constraint(check))
    }

    /// `keys` is where each row goes, and `freed` where the statement deletes rows.
    pub fn check_unique(
        &self,
        key: &PrimaryKey,
        keys: &ByteRows,
        freed: &ByteRows,
        state: &StateView,
    ) -> Result<()> {
        let freed: HashSet<_> = freed.iter().collect();
        let mut taken = HashSet::with_capacity(keys.len());
        for (row, stored_key) in keys.iter().enumerate() {
            if taken.insert(stored_key)
                && (freed.contains(stored_key) || state.get(stored_key)?.is_none())
            {
                continue;
            }
            let names: Vec<_> = key
                .columns
                .iter()
                .map(|&column| self.table.columns[column].name.as_str())
                .collect();
            let values = self.describe(row, key.columns.iter().copied())?;
            let message =
                format!("duplicate key value violates unique constraint \"{}\"", key.name);
            return Err(Error::new(SqlState::UniqueViolation, message)
                .with_table(&self.table.schema, &self.table.name)
                .with_constraint(&key.name)
                .with_detail(format!("Key ({})=({values}) already exists.", names.join(", ")))
                .with_hint("To overwrite the row, use INSERT ... ON CONFLICT."));
        }
        Ok(())
    }

    fn refuse(&self, row: usize, error: Error) -> Result<()> {
        let values = self.describe(row, 0..self.table.columns.len())?;
        Err(error
            .with_table(&self.table.schema, &self.table.name)
            .with_detail(format!("Failing row contains ({values}).")))
    }

    fn describe(&self, row: usize, columns: impl Iterator<Item = usize>) -> Result<String> {
        let cell = |column: usize| {
            let value =
                Datum::from_array(self.rows.column(column), row, &self.table.columns[column].ty)?;
            Ok(value.to_text(&self.environment.time_zone).unwrap_or_else(|| "null".into()))
        };
        Ok(columns.map(cell).collect::<Result<Vec<_>>>()?.join(", "))
    }
}
