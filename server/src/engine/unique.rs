//! The entries behind `UNIQUE` keys. A transaction writes them with its rows, and notes those that
//! it looks for, so of two that take one value the second fails to commit.
//!
//! Entry: the key's id (u32, big-endian) ++ its encoded columns -> where the row is stored.
//! A row with a NULL among those columns has none, unless the key says that NULLs are equal.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::UInt32Array;
use frazil_dataflow::layout;
use frazil_planner::catalog::{KeyKind, Object, UniqueKey};
use frazil_storage::{ByteRows, RunBuilder, encode_keys};
use frazil_types::{Batch, Error, Result};

use super::Transaction;
use super::constraints::NewRows;

/// What stands in the way of some proposed rows, under one key.
pub struct Conflicts {
    /// For each row, bytes that are equal where two conflict. Empty if it can conflict with none.
    pub values: ByteRows,
    pub stored: Batch,
    /// For each row, the one of `stored` that has its value.
    pub matches: UInt32Array,
}

impl Transaction {
    pub fn conflicts(
        &mut self,
        table: &Arc<Object>,
        key: &UniqueKey,
        proposed: &Batch,
    ) -> Result<Conflicts> {
        let values = locate(table, key, proposed)?;
        let stored = match key.kind {
            KeyKind::Primary => self.lookup(table, &proposed.project(&key.columns))?,
            KeyKind::Constraint | KeyKind::Index => self.rows_of_entries(table, &values)?,
        };
        let stored_values = locate(table, key, &stored)?;
        let places: HashMap<_, u32> = stored_values.iter().zip(0..).collect();
        let matches = values.iter().map(|value| places.get(value).copied()).collect();
        Ok(Conflicts { values, stored, matches })
    }

    fn rows_of_entries(&mut self, table: &Object, entries: &ByteRows) -> Result<Batch> {
        let (mut rows, mut places) = (layout::rows(table).decoder()?, ByteRows::default());
        let state = self.state().having(entries)?;
        for entry in entries.iter().filter(|entry| !entry.is_empty()) {
            state.get(entry)?.into_iter().for_each(|place| places.push(&[&place]));
        }
        let state = self.state().having(&places)?;
        for place in places.iter() {
            rows.push(
                &state.get(place)?.ok_or_else(|| Error::corrupt("a unique key names no row"))?,
            )?;
        }
        self.note_keys(table.id, entries);
        self.note_keys(table.id, &places);
        rows.finish()
    }

    /// The writes that take out the entries of `deletes` and put in those of `inserts`, unless one
    /// of those is taken.
    pub(super) fn exchange_entries(
        &mut self,
        (old, deletes): (&Object, &Batch),
        inserts: &NewRows,
    ) -> Result<RunBuilder> {
        let (mut run, mut freed) = (RunBuilder::default(), ByteRows::default());
        for key in old.unique_keys() {
            for entry in locate(old, key, deletes)?.iter().filter(|entry| !entry.is_empty()) {
                run.delete(&[entry]);
                freed.push(&[entry]);
            }
        }
        let NewRows { table, rows, .. } = *inserts;
        for key in table.unique_keys() {
            let entries = locate(table, key, rows)?;
            self.note_keys(table.id, &entries);
            inserts.check_unique(key, &entries, &freed, self.state())?;
            let places = layout::rows(table).locate_rows(rows)?;
            let pairs = entries.iter().zip(places.iter()).filter(|(entry, _)| !entry.is_empty());
            pairs.for_each(|(entry, place)| run.put(&[entry], place));
        }
        Ok(run)
    }
}

/// Where each row's value of the key is, or would be, stored. Empty for one that has no entry.
fn locate(table: &Object, key: &UniqueKey, rows: &Batch) -> Result<ByteRows> {
    let columns = rows.project(&key.columns);
    if key.kind == KeyKind::Primary {
        return layout::rows(table).locate_keys(&columns);
    }
    let types = Vec::from_iter(key.columns.iter().map(|&at| table.columns[at].ty.clone()));
    let (state, id) = (layout::unique_entries(table.id), key.id.0.to_be_bytes());
    let mut entries = ByteRows::default();
    for (row, value) in encode_keys(&columns, &types)?.iter().enumerate() {
        match key.nulls_are_equal || columns.columns().iter().all(|column| column.is_valid(row)) {
            true => entries.push(&[&state.prefix_for(value), &id, value]),
            false => entries.push(&[]),
        }
    }
    Ok(entries)
}
