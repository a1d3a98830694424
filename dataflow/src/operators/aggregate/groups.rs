//! The groups that an aggregate has in memory, numbered from 0, and how many rows each has.
//!
//! Rows of one group may spell its key differently, as 1.0 and 1.00 do. The group is shown as one
//! of its present rows has it, so each spelling is counted.
//!
//! Saved form: how many spellings (`u32`), then for each its rows (`i64`) and the grouping columns
//! as an encoded row, after its length (`u32`). All little-endian.

use frazil_storage::{ByteRows, add_copies};
use frazil_types::{Error, Result};

use crate::operators::key_set::KeySet;
use crate::operators::sorted::saved::{put_bytes, take_array, take_bytes};
use crate::operators::{ENTRY_OVERHEAD, too_many_rows};

#[derive(Default)]
pub struct Groups {
    keys: KeySet,
    groups: Vec<Group>,
    spelling_bytes: usize,
    /// Set while values are settled in pages, each of which reads what those before it wrote.
    pub is_paging: bool,
}

#[derive(Default)]
pub struct Group {
    shown: Spelling,
    others: Vec<Spelling>,
    /// Whether it had an output row, and so a stored state, before this epoch.
    pub exists: bool,
    pub touched: bool,
    /// Whether it was read from its stored state, and so has rows that no cache has seen.
    pub was_restored: bool,
}

#[derive(Default)]
struct Spelling {
    columns: Box<[u8]>,
    rows: i64,
}

impl Groups {
    pub fn len(&self) -> usize {
        self.groups.len()
    }

    pub fn find_all(&self, keys: &ByteRows) -> Vec<Option<u32>> {
        self.keys.find_all(keys)
    }

    /// Adds a group with no rows, unless it is there. `spelling` is its grouping columns as an encoded
    /// row.
    pub fn insert(&mut self, key: &[u8], spelling: &[u8]) -> u32 {
        let (group, is_new) = self.keys.insert(key);
        if is_new {
            self.spelling_bytes += spelling.len();
            let shown = Spelling { columns: spelling.into(), rows: 0 };
            self.groups.push(Group { shown, ..Group::default() });
        }
        group
    }

    #[inline]
    pub fn key(&self, group: u32) -> &[u8] {
        self.keys.key(group)
    }

    pub fn may_have_values(&self, group: u32) -> bool {
        self[group].exists || self.is_paging
    }

    pub fn memory_size(&self) -> usize {
        self.keys.memory_size()
            + self.spelling_bytes
            + self.groups.len() * (size_of::<Group>() + ENTRY_OVERHEAD / 2)
    }
}

impl std::ops::Index<u32> for Groups {
    type Output = Group;

    fn index(&self, group: u32) -> &Group {
        &self.groups[group as usize]
    }
}

impl std::ops::IndexMut<u32> for Groups {
    fn index_mut(&mut self, group: u32) -> &mut Group {
        &mut self.groups[group as usize]
    }
}

impl Group {
    /// The grouping columns, as an encoded row.
    pub fn shown(&self) -> &[u8] {
        &self.shown.columns
    }

    /// Counts rows. `spelling` is `None` where the types allow only one.
    #[inline]
    pub fn add_rows(&mut self, spelling: Option<&[u8]>, weight: i64) -> Result<()> {
        let rows = match spelling.filter(|&columns| columns != self.shown()) {
            None => &mut self.shown.rows,
            Some(columns) => {
                let known = self.others.iter().position(|other| *other.columns == *columns);
                let index = known.unwrap_or_else(|| {
                    self.others.push(Spelling { columns: columns.into(), rows: 0 });
                    self.others.len() - 1
                });
                &mut self.others[index].rows
            }
        };
        *rows = rows.checked_add(weight).ok_or_else(too_many_rows)?;
        Ok(())
    }

    /// At the end of an epoch, forgets spellings that no row has. Says whether any row is left.
    pub fn settle(&mut self) -> Result<bool> {
        self.spellings().try_for_each(|spelling| add_copies(0, spelling.rows).map(drop))?;
        self.others.retain(|other| other.rows > 0);
        if self.shown.rows == 0
            && let Some(other) = self.others.pop()
        {
            self.shown = other;
        }
        Ok(self.shown.rows > 0)
    }

    fn spellings(&self) -> impl Iterator<Item = &Spelling> {
        std::iter::once(&self.shown).chain(&self.others)
    }

    pub fn save(&self, saved: &mut Vec<u8>) {
        saved.extend_from_slice(&(1 + self.others.len() as u32).to_le_bytes());
        for spelling in self.spellings() {
            saved.extend_from_slice(&spelling.rows.to_le_bytes());
            put_bytes(saved, &spelling.columns);
        }
    }

    pub fn restore(&mut self, saved: &mut &[u8]) -> Result<()> {
        let count = u32::from_le_bytes(take_array(saved)?);
        let mut spellings = (0..count).map(|_| -> Result<_> {
            let rows = i64::from_le_bytes(take_array(saved)?);
            Ok(Spelling { rows, columns: take_bytes(saved)?.into() })
        });
        self.shown = spellings.next().ok_or_else(|| Error::corrupt("a group has no key"))??;
        self.others = spellings.collect::<Result<_>>()?;
        (self.exists, self.was_restored) = (true, true);
        Ok(())
    }
}
