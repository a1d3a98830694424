//! Settles rows against those that have their keys, by a table's `ON CONFLICT` rule.
//!
//! The rows take effect in order, as if each were a statement of its own: under `OVERWRITE`,
//! (1, a), (2, b), (1, c) leave (1, c) and (2, b). Each key is read once, and written at most once.

use std::collections::HashMap;

use arrow::array::{Array, UInt32Array};
use arrow::compute::interleave;
use frazil_planner::catalog::{ConflictAction, ConflictRule};
use frazil_storage::{ByteRows, SortOrder, StateView, StoredRelation, encode_sort_keys};
use frazil_types::{Batch, ChangeBatch, Result};

/// A row of the stored ones, or of the proposed.
type Pick = (usize, usize);
const STORED: usize = 0;
const PROPOSED: usize = 1;

/// The net effect on a table.
pub struct Settled {
    /// The stored rows that are replaced or deleted.
    pub deletes: Batch,
    pub inserts: Batch,
    /// For each of `inserts`, the place in `deletes` of the row that it replaces, if any.
    pub replaced: UInt32Array,
    /// For each of `inserts`, a proposed row that has its key.
    pub keys: Vec<usize>,
    /// How many proposed rows took effect, if only until a later one.
    pub accepted: usize,
}

struct Key {
    stored: Option<usize>,
    /// The last row to have won it.
    current: Option<Pick>,
}

/// A change with a negative weight deletes the row with its key. `keys` is where each goes.
pub fn settle(
    relation: &StoredRelation,
    rule: &ConflictRule,
    (changes, keys): (&ChangeBatch, &ByteRows),
    state: &StateView,
) -> Result<Settled> {
    let (stored, mut distinct, key_of_row) = read_distinct(relation, keys, state)?;
    let sides = [&stored, changes.rows()];
    let versions = [versions(relation, rule, &stored)?, versions(relation, rule, changes.rows())?];
    let has_version =
        |row| rule.versions.iter().all(|&at| sides[PROPOSED].column(at).is_valid(row));
    let wins = |row, (side, other): Pick| match rule.action {
        ConflictAction::Ignore => false,
        _ if rule.versions.is_empty() => true,
        _ => has_version(row) && versions[PROPOSED].get(row) >= versions[side].get(other),
    };

    // For each column and key, the last row to have given it a value.
    let mut donors = Vec::new();
    if rule.action == ConflictAction::UpdateIfNotNull {
        let first = Vec::from_iter(distinct.iter().map(|key| key.current.unwrap_or_default()));
        donors = vec![first; relation.types.len()];
    }
    let mut accepted = 0;
    for (row, (&at, &weight)) in key_of_row.iter().zip(changes.weights()).enumerate() {
        let current = &mut distinct[at].current;
        if weight < 0 {
            *current = None;
        } else if current.is_none_or(|current| wins(row, current)) {
            for (donors, column) in donors.iter_mut().zip(sides[PROPOSED].columns()) {
                if current.is_none() || column.is_valid(row) {
                    donors[at] = (PROPOSED, row);
                }
            }
            *current = Some((PROPOSED, row));
            accepted += 1;
        }
    }

    let (mut deleted, mut replaced) = (Vec::new(), Vec::new());
    let (mut written, mut winners) = (Vec::new(), Vec::new());
    for (at, key) in distinct.iter().enumerate() {
        if let Some(winner @ (PROPOSED, _)) = key.current {
            replaced.push(key.stored.map(|_| deleted.len() as u32));
            written.push(at);
            winners.push(winner);
        }
        if !matches!(key.current, Some((STORED, _))) {
            deleted.extend(key.stored.map(|row| row as u32));
        }
    }
    let columns = (0..relation.types.len()).map(|at| {
        let arrays = sides.map(|side| side.column(at).as_ref());
        Ok(match donors.get(at) {
            Some(donors) => {
                interleave(&arrays, &Vec::from_iter(written.iter().map(|&key| donors[key])))?
            }
            None => interleave(&arrays, &winners)?,
        })
    });
    Ok(Settled {
        deletes: stored.take(&deleted.into())?,
        inserts: Batch::new(columns.collect::<Result<_>>()?, winners.len()),
        replaced: replaced.into(),
        keys: winners.iter().map(|(_, row)| *row).collect(),
        accepted,
    })
}

/// The rows stored under `keys`, each distinct key in order of appearance, and which each one is.
fn read_distinct(
    relation: &StoredRelation,
    keys: &ByteRows,
    state: &StateView,
) -> Result<(Batch, Vec<Key>, Vec<usize>)> {
    let (mut stored, mut found) = (relation.decoder()?, 0);
    let (mut places, mut distinct) = (HashMap::with_capacity(keys.len()), Vec::new());
    let (mut key_of_row, state) = (Vec::with_capacity(keys.len()), state.having(keys)?);
    for key in keys.iter() {
        let place = *places.entry(key).or_insert(distinct.len());
        key_of_row.push(place);
        if place == distinct.len() {
            let row = state.get(key)?.map(|row| stored.push(&row).map(|()| found)).transpose()?;
            found += usize::from(row.is_some());
            distinct.push(Key { stored: row, current: row.map(|row| (STORED, row)) });
        }
    }
    Ok((stored.finish()?, distinct, key_of_row))
}

/// Each row's version, as bytes that compare as it does. NULL is the lowest.
fn versions(relation: &StoredRelation, rule: &ConflictRule, rows: &Batch) -> Result<ByteRows> {
    let types = Vec::from_iter(rule.versions.iter().map(|&at| relation.types[at].clone()));
    let order = vec![SortOrder { descending: false, nulls_first: true }; types.len()];
    encode_sort_keys(&rows.project(&rule.versions), &types, &order)
}
