//! One input of a join: its rows by join key, and its changes in the open epoch.
//!
//! State, after the prefix for the join key's vnode:
//!
//! | Input | Key | Value |
//! |---|---|---|
//! | append-only | join key ++ epoch (big-endian `u64`) | the epoch's rows, as a [`Bucket`] |
//! | updating | join key ++ row | how many copies (little-endian `i64`, above zero) |

use std::rc::Rc;

use arrow::buffer::NullBuffer;
use foldhash::HashMap;
use frazil_planner::stream::StreamNode;
use frazil_storage::{KeyRange, RunBuilder, StateId, Visit, add_copies, decode_count, encode_rows};
use frazil_types::{ChangeBatch, Result, SqlType};

use super::bucket::Bucket;
use crate::context::Context;
use crate::exchange::KeyColumns;
use crate::operators::ENTRY_OVERHEAD;

pub(crate) struct Side {
    state: StateId,
    key: KeyColumns,
    types: Vec<SqlType>,
    append_only: bool,
    /// Whether no row occurs twice, so that a change needs no read of its count.
    unique: bool,
    changes: hashbrown::HashMap<Vec<u8>, Bucket>,
    pub(super) changes_size: usize,
    cache: HashMap<Box<[u8]>, Rc<Bucket>>,
    cache_size: usize,
    /// Whether a key that is not cached is known to have no rows.
    complete: bool,
}

impl Side {
    pub fn new(state: StateId, key: KeyColumns, input: &StreamNode, is_new: bool) -> Self {
        Self {
            state,
            key,
            types: input.types.clone(),
            append_only: input.append_only,
            unique: input.key.is_some(),
            changes: Default::default(),
            changes_size: 0,
            cache: HashMap::default(),
            cache_size: 0,
            complete: is_new,
        }
    }

    pub(super) fn types(&self) -> &[SqlType] {
        &self.types
    }

    pub(super) fn push(&mut self, changes: &ChangeBatch) -> Result<()> {
        let key_columns = self.key.columns.iter().map(|&column| changes.rows().column(column));
        let null_keys = key_columns
            .fold(None, |nulls, column| NullBuffer::union(nulls.as_ref(), column.nulls()));
        let (keys, rows) = (self.key.encode(changes.rows())?, encode_rows(changes.rows())?);
        for (index, &weight) in changes.weights().iter().enumerate() {
            if null_keys.as_ref().is_none_or(|nulls| nulls.is_valid(index)) {
                self.changes_size += rows.get(index).len() + ENTRY_OVERHEAD;
                self.changes.entry_ref(keys.get(index)).or_default().push(rows.get(index), weight);
            }
        }
        Ok(())
    }

    pub(super) fn changed_keys(&self) -> impl Iterator<Item = &[u8]> {
        self.changes.keys().map(|key| &**key)
    }

    /// Removes the epoch's changes to one key.
    pub(super) fn take_changes(&mut self, key: &[u8]) -> Result<Option<Rc<Bucket>>> {
        let Some(mut changes) = self.changes.remove(key) else { return Ok(None) };
        if self.changes.is_empty() {
            self.changes.shrink_to_fit();
            self.changes_size = 0;
        }
        if !self.append_only {
            changes.sum()?;
        }
        Ok((!changes.is_empty()).then(|| Rc::new(changes)))
    }

    /// The rows with this key before the epoch.
    pub(super) fn rows(&mut self, key: &[u8], context: &Context) -> Result<Option<Rc<Bucket>>> {
        if !self.complete && !self.cache.contains_key(key) {
            let stored = self.read(key, context)?;
            self.remember(key, Rc::new(stored));
        }
        let Some(rows) = self.cache.get_mut(key) else { return Ok(None) };
        if rows.has_retractions() {
            self.cache_size -= rows.memory_size();
            Rc::make_mut(rows).sum()?;
            self.cache_size += rows.memory_size();
        }
        Ok((!rows.is_empty()).then(|| rows.clone()))
    }

    fn read(&self, key: &[u8], context: &Context) -> Result<Bucket> {
        let prefix = [&self.state.prefix_for(key), key].concat();
        let mut rows = Bucket::default();
        context.state.scan(&KeyRange::with_prefix(&prefix), |stored_key, value| {
            if self.append_only {
                rows.extend_from_bytes(value);
            } else {
                rows.push(&stored_key[prefix.len()..], decode_count(value)?);
            }
            Ok(Visit::Next)
        })?;
        Ok(rows)
    }

    /// Writes the epoch's changes to one key, and brings the cache up to date.
    pub(super) fn apply(
        &mut self,
        key: &[u8],
        changes: Rc<Bucket>,
        context: &Context,
        run: &mut RunBuilder,
    ) -> Result<()> {
        let prefix = self.state.prefix_for(key);
        let is_new_key = self.cache.get(key).map_or(self.complete, |rows| rows.is_empty());
        if self.append_only {
            run.put(&[&prefix, key, &context.epoch.to_be_bytes()], changes.as_bytes());
        } else {
            changes.for_each(|row, weight| {
                let stored = if is_new_key {
                    0
                } else if self.unique {
                    i64::from(weight < 0)
                } else {
                    let count = context.state.get(&[&prefix, key, row].concat())?;
                    count.map_or(Ok(0), |count| decode_count(&count))?
                };
                let count = add_copies(stored, weight)?;
                run.write(&[&prefix, key, row], (count > 0).then_some(&count.to_le_bytes()[..]));
                Ok(())
            })?;
        }

        if let Some(rows) = self.cache.get_mut(key) {
            self.cache_size -= rows.memory_size();
            Rc::make_mut(rows).append(&changes)?;
            self.cache_size += rows.memory_size();
        } else if self.complete {
            self.remember(key, changes);
        }
        Ok(())
    }

    fn remember(&mut self, key: &[u8], rows: Rc<Bucket>) {
        self.cache_size += key.len() + rows.memory_size() + 2 * ENTRY_OVERHEAD;
        self.cache.insert(key.into(), rows);
    }

    pub(super) fn cache_size(&self) -> usize {
        self.cache_size
    }

    pub(super) fn evict(&mut self) {
        (self.cache, self.cache_size, self.complete) = (HashMap::default(), 0, false);
    }
}
