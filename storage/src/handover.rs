//! Moves whole vnodes from one store to another, when a cluster changes its size. Object 0 has a
//! node's own records, and stays.

use frazil_types::Result;

use crate::{KeyRange, Placement, Run, StateId, StateView, Store, Visit, WriteSet};

const PAGE_BYTES: usize = 32 << 20;

impl Store {
    /// Shows `take` the keys that it has of another node's vnodes, a page at a time.
    pub fn hand_over(&self, to: Placement, mut take: impl FnMut(Run) -> Result<()>) -> Result<()> {
        let state = self.snapshot();
        for table in tables(&state)? {
            let mut unread = Some(to.part(table));
            while let Some(range) = unread {
                let page;
                (page, unread) = state.page(&range, false, PAGE_BYTES)?;
                if !page.is_empty() {
                    take(page)?;
                }
            }
        }
        Ok(())
    }

    pub fn take_over(&self, page: Run) -> Result<()> {
        let mut writes = WriteSet::default();
        writes.push(page);
        self.commit(&writes)
    }

    /// Deletes the keys of all vnodes but its `own`, and gives their ranges.
    pub fn keep_only(&self, own: Placement) -> Result<Vec<KeyRange>> {
        let (state, mut writes) = (self.snapshot(), WriteSet::default());
        for table in tables(&state)? {
            let (whole, kept) = (table.range(), own.part(table));
            let before = KeyRange { start: whole.start, end: kept.start };
            for range in [before, KeyRange { start: kept.end, end: whole.end }] {
                writes.cleared.extend(first_key(&state, &range)?.map(|_| range));
            }
        }
        self.commit(&writes).map(|()| writes.cleared)
    }
}

/// Those that have a key.
fn tables(state: &StateView) -> Result<Vec<StateId>> {
    let (mut tables, mut unread) = (Vec::new(), KeyRange::of_all_objects());
    while let Some(table) = first_key(state, &unread)?.and_then(|key| StateId::of(&key)) {
        unread.start = table.range().end;
        tables.push(table);
    }
    Ok(tables)
}

fn first_key(state: &StateView, range: &KeyRange) -> Result<Option<Vec<u8>>> {
    let mut first = None;
    state.scan(range, |key, _| {
        first = Some(key.to_vec());
        Ok(Visit::Stop)
    })?;
    Ok(first)
}
