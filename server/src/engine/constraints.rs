//! `NOT NULL`, `CHECK` and keys, checked for a whole statement at once.

use std::collections::HashSet;

use arrow::array::AsArray;
use frazil_functions::Environment;
use frazil_planner::catalog::{KeyKind, Object, UniqueKey};
use frazil_storage::{ByteRows, StateView};
use frazil_types::{Batch, Datum, Error, Failures, Result, SqlState};

const OVERWRITE_HINT: &str = "To overwrite the row, use INSERT ... ON CONFLICT, or create the table with ON CONFLICT OVERWRITE.";

/// Rows that are about to be in a table.
pub struct NewRows<'a> {
    pub table: &'a Object,
    pub rows: &'a Batch,
    pub environment: &'a Environment,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Violation<'a> {
    Null(usize),
    Check(&'a str),
}

impl NewRows<'_> {
    /// The constraints that each row meets or breaks on its own.
    pub fn check_each(&self) -> Result<()> {
        self.check_with(self.table.as_table().map_or(&[], |table| &table.not_null))
    }

    /// As [`Self::check_each`], where only these columns must have a value.
    pub fn check_with(&self, not_null: &[usize]) -> Result<()> {
        let null = self.nulls(not_null).min();
        let first = match null {
            Some(null) => Some(null),
            None => self.broken_checks(&mut Failures::raising())?.into_iter().min(),
        };
        first.map_or(Ok(()), |(row, violation)| Err(self.error(row, violation)?))
    }

    /// Each row that [`Self::check_with`] would refuse, once and in order.
    pub fn refusals(&self, not_null: &[usize]) -> Result<Vec<(usize, Error)>> {
        let mut failures = Failures::collecting();
        let violations = self.nulls(not_null).chain(self.broken_checks(&mut failures)?);
        let errors = violations.map(|(row, violation)| Ok((row, self.error(row, violation)?)));
        let mut refusals = errors.collect::<Result<Vec<_>>>()?;
        refusals.extend(failures.take());
        refusals.sort_by_key(|(row, _)| *row);
        refusals.dedup_by_key(|(row, _)| *row);
        Ok(refusals)
    }

    fn nulls(&self, columns: &[usize]) -> impl Iterator<Item = (usize, Violation<'_>)> {
        let with_nulls =
            columns.iter().filter(|&&column| self.rows.column(column).null_count() > 0);
        with_nulls.flat_map(move |&column| {
            let rows =
                (0..self.rows.len()).filter(move |&row| self.rows.column(column).is_null(row));
            rows.map(move |row| (row, Violation::Null(column)))
        })
    }

    fn broken_checks(&self, failures: &mut Failures) -> Result<Vec<(usize, Violation<'_>)>> {
        let mut broken = Vec::new();
        for check in self.table.as_table().into_iter().flat_map(|table| &table.checks) {
            let holds = check.condition.expr.evaluate(self.rows, self.environment, failures)?;
            let rows =
                holds.as_boolean().iter().enumerate().filter(|(_, holds)| *holds == Some(false));
            broken.extend(rows.map(|(row, _)| (row, Violation::Check(&check.name))));
        }
        Ok(broken)
    }

    fn error(&self, row: usize, violation: Violation) -> Result<Error> {
        let name = &self.table.name;
        let error = match violation {
            Violation::Null(column) => {
                let column = &self.table.columns[column].name;
                let message = format!(
                    "null value in column \"{column}\" of relation \"{name}\" violates not-null constraint"
                );
                Error::new(SqlState::NotNullViolation, message).with_column(column)
            }
            Violation::Check(check) => {
                let message = format!(
                    "new row for relation \"{name}\" violates check constraint \"{check}\""
                );
                Error::new(SqlState::CheckViolation, message).with_constraint(check)
            }
        };
        let values = self.describe(row, self.table.live_columns().map(|(at, _)| at))?;
        Ok(error
            .with_table(&self.table.schema, name)
            .with_detail(format!("Failing row contains ({values}).")))
    }

    /// `keys` is where each row goes, or empty if it has no value of the key, and `freed` where the statement deletes rows.
    pub fn check_unique(
        &self,
        key: &UniqueKey,
        keys: &ByteRows,
        freed: &ByteRows,
        state: &StateView,
    ) -> Result<()> {
        let (freed, state) = (HashSet::<_>::from_iter(freed.iter()), state.having(keys)?);
        let mut taken = HashSet::with_capacity(keys.len());
        for (row, stored_key) in keys.iter().enumerate().filter(|(_, key)| !key.is_empty()) {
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
            let error = Error::new(SqlState::UniqueViolation, message)
                .with_table(&self.table.schema, &self.table.name)
                .with_constraint(&key.name)
                .with_detail(format!("Key ({})=({values}) already exists.", names.join(", ")));
            return Err(match key.kind {
                KeyKind::Primary => error.with_hint(OVERWRITE_HINT),
                KeyKind::Constraint | KeyKind::Index => error,
            });
        }
        Ok(())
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
