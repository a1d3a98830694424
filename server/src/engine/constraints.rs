//! `NOT NULL` and `PRIMARY KEY`, checked for a whole statement at once.

use std::collections::HashSet;

use frazil_planner::catalog::{Object, Table};
use frazil_storage::{ByteRows, StateView};
use frazil_types::{Batch, Datum, Error, Result, SqlState, TimeZone};

pub fn check_not_null(object: &Object, table: &Table, rows: &Batch) -> Result<()> {
    let first_null = |&column: &usize| {
        let row = rows.column(column).nulls()?.iter().position(|is_valid| !is_valid)?;
        Some((row, column))
    };
    let required = table.not_null.iter().chain(table.primary_key.iter().flatten());
    let Some((row, column)) = required.filter_map(first_null).min() else { return Ok(()) };
    let (column, table) = (&object.columns[column].name, &object.name);
    let message = format!(
        "null value in column \"{column}\" of relation \"{table}\" violates not-null constraint"
    );
    let values = describe(object, rows, row, 0..object.columns.len())?;
    Err(Error::new(SqlState::NotNullViolation, message)
        .with_detail(format!("Failing row contains ({values}).")))
}

/// `keys` is where each of `rows` goes, and `freed` where the statement deletes rows.
pub fn check_unique(
    object: &Object,
    key: &[usize],
    rows: &Batch,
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
        let names: Vec<_> =
            key.iter().map(|&column| object.columns[column].name.as_str()).collect();
        let values = describe(object, rows, row, key.iter().copied())?;
        let message =
            format!("duplicate key value violates unique constraint \"{}_pkey\"", object.name);
        return Err(Error::new(SqlState::UniqueViolation, message)
            .with_detail(format!("Key ({})=({values}) already exists.", names.join(", ")))
            .with_hint("An INSERT does not overwrite: UPDATE the row instead."));
    }
    Ok(())
}

fn describe(
    object: &Object,
    rows: &Batch,
    row: usize,
    columns: impl Iterator<Item = usize>,
) -> Result<String> {
    let cell = |column: usize| {
        let value = Datum::from_array(rows.column(column), row, &object.columns[column].ty)?;
        Ok(value.to_text(&TimeZone::utc()).unwrap_or_else(|| "null".into()))
    };
    Ok(columns.map(cell).collect::<Result<Vec<_>>>()?.join(", "))
}
