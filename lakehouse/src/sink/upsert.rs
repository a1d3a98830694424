//! Turns changes into new rows and position deletes, through the index.
//!
//! Changes are merged, then applied in key order. For each key the table is made to hold what the
//! [`Rule`] says: a row that is already there stays, others are deleted, and the missing are added.

use std::collections::BTreeMap;
use std::ops::Range;

use frazil_storage::{ByteRows, RowDecoder, encode_keys, encode_rows};
use frazil_types::{BATCH_ROWS, Batch, ChangeBatch, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::columns::Columns;
use super::entry::{Entry, Held};
use super::index::{Index, state_keys};
use super::merge::{Merger, Net, Ranking};
use super::mode::{Keying, Rule};
use crate::table::{Draft, RollingWriter};

pub struct Upserter<'a> {
    keying: &'a Keying,
    columns: &'a Columns,
    pub index: Index<'a>,
    /// How many changes the sink has ever ranked.
    pub ranked: u64,
    merger: Merger,
    /// Positions to delete, by the number of their file.
    deletes: BTreeMap<u64, Vec<Range<u64>>>,
}

/// Rows that have been given their places, and are next to be written.
struct Chunk {
    file: u64,
    next_position: u64,
    /// Which row and how many copies. The rows are those of `revived`, if there is one.
    chosen: Vec<(u32, u64)>,
    /// Where older rows may come back, all rows are taken from the index and not from the changes.
    revived: Option<RowDecoder>,
}

impl<'a> Upserter<'a> {
    pub fn new(keying: &'a Keying, columns: &'a Columns, index: Index<'a>, ranked: u64) -> Self {
        Self { keying, columns, index, ranked, merger: Merger::default(), deletes: BTreeMap::new() }
    }

    /// Takes changes, whose rows are `converted`. With no draft, the table has them already, and
    /// only the index learns of them.
    pub async fn add(
        &mut self,
        changes: &ChangeBatch,
        converted: Batch,
        draft: Option<&mut Draft>,
    ) -> Result<()> {
        let ranking = match (&self.keying.key, self.keying.rule) {
            (Some(key), Rule::Newest { .. }) => {
                let keys =
                    encode_keys(&changes.rows().project(key), &self.columns.input_types(key))?;
                let first = self.ranked + 1;
                self.ranked += changes.len() as u64;
                Some(Ranking { contests: keys.iter().map(xxh3_64).collect(), first })
            }
            _ => None,
        };
        self.merger.add(converted, changes.weights(), ranking)?;
        if self.merger.is_full() {
            self.apply_slice(draft).await?;
        }
        Ok(())
    }

    /// Writes what is left, and the deletes.
    pub async fn finish(&mut self, mut draft: Option<&mut Draft>) -> Result<()> {
        self.apply_slice(draft.as_deref_mut()).await?;
        let Some(draft) = draft else { return Ok(()) };
        for file in draft.data.close().await? {
            self.index.add_file(file.file_path(), file.record_count());
        }
        let mut by_path = BTreeMap::new();
        for (number, ranges) in std::mem::take(&mut self.deletes) {
            let rows = ranges.iter().map(|range| range.end - range.start).sum();
            let file = self.index.count_deletes(number, rows)?;
            let path = file.path.clone();
            if file.live_rows > 0 {
                by_path.insert(path, ranges);
            } else {
                self.index.remove_file(number);
                draft.drop_file(path).await;
            }
        }
        draft.delete_rows(by_path).await
    }

    async fn apply_slice(&mut self, draft: Option<&mut Draft>) -> Result<()> {
        let Some((rows, nets)) = self.merger.take()? else { return Ok(()) };
        let Keying { key, rule } = self.keying;
        let digests = nets.iter().map(|net| net.id.digest);
        let keys = state_keys(key.as_deref(), &rows, &self.columns.types, digests)?;
        let encoded = self.keeps_rows().then(|| encode_rows(&rows)).transpose()?;
        let order = key_order(&keys, &nets);

        let mut output = match draft {
            Some(draft) => Some((self.begin_chunk(&draft.data)?, &mut draft.data)),
            None => None,
        };
        let (mut entry, mut missing) = (Entry::default(), Vec::new());
        let mut rest = order.as_slice();
        while let Some(&(key, _)) = rest.first() {
            let group;
            (group, rest) = rest.split_at(rest.iter().take_while(|(next, _)| *next == key).count());
            let changes = group.iter().map(|&(_, row)| {
                (nets[row], encoded.as_ref().map_or(&[][..], |encoded| encoded.get(row)))
            });
            self.index.read(key, &mut entry)?;
            entry.apply(changes, *rule);

            if let Some((chunk, writer)) = &mut output {
                let delete =
                    |held: Held| self.deletes.entry(held.file).or_default().push(held.positions);
                entry.settle(*rule, &mut missing, delete);
                for shown in &missing {
                    let changed =
                        group.binary_search_by_key(&shown.digest, |&(_, row)| nets[row].id.digest);
                    let row = match (&mut chunk.revived, entry.stored_row(shown.digest), changed) {
                        (Some(revived), Some(stored), _) => {
                            revived.push(stored)?;
                            chunk.chosen.len()
                        }
                        (None, _, Ok(found)) => group[found].1,
                        // Another engine deleted this row, and only its digest is left.
                        _ => continue,
                    };
                    let positions = chunk.place(row, shown.copies);
                    entry.held.push(Held { digest: shown.digest, file: chunk.file, positions });
                }
                if chunk.chosen.len() >= BATCH_ROWS {
                    chunk.write(&rows, writer).await?;
                    *chunk = self.begin_chunk(writer)?;
                }
            }
            self.index.write(key, &entry);
        }
        if let Some((mut chunk, writer)) = output {
            chunk.write(&rows, writer).await?;
        }
        Ok(())
    }

    fn keeps_rows(&self) -> bool {
        self.keying.rule == Rule::Newest { retracts: true }
    }

    fn begin_chunk(&self, writer: &RollingWriter) -> Result<Chunk> {
        let (ordinal, next_position) = writer.next_place();
        Ok(Chunk {
            file: self.index.next_file() + ordinal,
            next_position,
            chosen: Vec::new(),
            revived: self.keeps_rows().then(|| RowDecoder::new(&self.columns.types)).transpose()?,
        })
    }
}

impl Chunk {
    fn place(&mut self, row: usize, copies: u64) -> Range<u64> {
        self.chosen.push((row as u32, copies));
        let start = self.next_position;
        self.next_position = start.saturating_add(copies);
        start..self.next_position
    }

    async fn write(&mut self, changed: &Batch, writer: &mut RollingWriter) -> Result<()> {
        let revived = self.revived.take().map(RowDecoder::finish).transpose()?;
        writer.write_copies(revived.as_ref().unwrap_or(changed), &self.chosen).await
    }
}

/// Each row's key and number, sorted by key and then by id.
fn key_order<'a>(keys: &'a ByteRows, nets: &[Net]) -> Vec<(&'a [u8], usize)> {
    let mut order: Vec<_> = keys.iter().zip(0..).collect();
    order.sort_unstable_by(|a: &(&[u8], usize), b| {
        a.0.cmp(b.0).then_with(|| nets[a.1].id.cmp(&nets[b.1].id))
    });
    order
}
