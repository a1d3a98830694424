//! Writes that are not committed, in layers: where two have the same key, the newer one counts.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use frazil_types::Result;

use crate::disk_run::DiskRun;
use crate::elsewhere::Pages;
use crate::{KeyRange, Run, Scratch, WriteSet};

#[derive(Clone, Debug)]
pub(crate) enum Layer {
    Memory(Arc<Run>),
    Disk(Arc<DiskRun>),
}

impl Layer {
    pub fn keys(&self) -> usize {
        match self {
            Self::Memory(run) => run.len(),
            Self::Disk(run) => run.keys(),
        }
    }

    /// The layer's write to `key`, if it has one.
    pub fn get(&self, key: &[u8]) -> Result<Option<Option<Vec<u8>>>> {
        match self {
            Self::Memory(run) => Ok(run.get(key).map(|value| value.map(<[u8]>::to_vec))),
            Self::Disk(run) => run.get(key),
        }
    }
}

/// Goes through the keys of several layers in order, or `backward`.
pub(crate) struct Merge<'a> {
    /// Newest first, and none at its end.
    cursors: Vec<Cursor<'a>>,
    range: Option<&'a KeyRange>,
    backward: bool,
}

struct Cursor<'a> {
    block: Cow<'a, Run>,
    unread: Range<usize>,
    further: Further<'a>,
}

/// Where a cursor's next blocks come from.
enum Further<'a> {
    Nowhere,
    Disk(&'a DiskRun, Range<usize>),
    Node(Pages<'a>),
}

impl<'a> Merge<'a> {
    /// `layers` are oldest first.
    pub fn new(layers: &'a [Layer], range: Option<&'a KeyRange>, backward: bool) -> Result<Self> {
        let mut merge = Self { cursors: Vec::new(), range, backward };
        for layer in layers.iter().rev() {
            merge.add(match layer {
                Layer::Memory(run) => Cursor {
                    block: Cow::Borrowed(run),
                    unread: run.places(range),
                    further: Further::Nowhere,
                },
                Layer::Disk(run) => Cursor::before(Further::Disk(run, run.blocks(range))),
            })?;
        }
        Ok(merge)
    }

    /// Lays another node's keys under all that it has.
    pub fn add_node(&mut self, pages: Pages<'a>) -> Result<()> {
        self.add(Cursor::before(Further::Node(pages)))
    }

    fn add(&mut self, mut cursor: Cursor<'a>) -> Result<()> {
        cursor.refill(self.range, self.backward)?;
        self.cursors.extend(Some(cursor).filter(|cursor| !cursor.unread.is_empty()));
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.cursors.is_empty()
    }

    /// The next key, and its newest write.
    pub fn head(&self) -> Option<(&[u8], Option<&[u8]>)> {
        // Of equal keys, `min_by` keeps the first.
        let heads = self.cursors.iter().map(|cursor| cursor.head(self.backward));
        heads.min_by(|(a, _), (b, _)| if self.backward { b.cmp(a) } else { a.cmp(b) })
    }

    /// Shows `visit` the next keys with their newest writes, and moves past them. It takes one key, or
    /// up to `most` if they are of one layer, which then needs no comparing with each of the others.
    pub fn take_stretch(
        &mut self,
        most: usize,
        mut visit: impl FnMut(&[u8], Option<&[u8]>) -> Result<()>,
    ) -> Result<()> {
        let head = |at: &usize| self.cursors[*at].head(false).0;
        let Some(first) = (0..self.cursors.len()).min_by_key(head) else { return Ok(()) };
        let next = (0..self.cursors.len()).filter(|at| *at != first).map(|at| head(&at)).min();
        let Cursor { block, unread, .. } = &self.cursors[first];
        let end = unread.end.min(unread.start + most);
        let end = next.map_or(end, |next| block.rank_within(unread.start..end, next));
        if end == unread.start {
            let (key, value) = block.entry(end);
            visit(key, value)?;
            return self.pass(&Vec::from(key));
        }
        block.prefetch(unread.start..end);
        (unread.start..end).map(|at| block.entry(at)).try_for_each(|(key, it)| visit(key, it))?;
        self.cursors[first].unread.start = end;
        self.cursors[first].refill(self.range, false)?;
        self.cursors.retain(|cursor| !cursor.unread.is_empty());
        Ok(())
    }

    /// Moves past `key`, which is not beyond the head.
    pub fn pass(&mut self, key: &[u8]) -> Result<()> {
        for cursor in self.cursors.iter_mut().filter(|cursor| cursor.head(self.backward).0 == key) {
            next(&mut cursor.unread, self.backward);
            cursor.refill(self.range, self.backward)?;
        }
        self.cursors.retain(|cursor| !cursor.unread.is_empty());
        Ok(())
    }
}

impl<'a> Cursor<'a> {
    fn before(further: Further<'a>) -> Self {
        Self { block: Cow::Owned(Run::default()), unread: 0..0, further }
    }

    fn head(&self, backward: bool) -> (&[u8], Option<&[u8]>) {
        self.block.entry(if backward { self.unread.end - 1 } else { self.unread.start })
    }

    fn refill(&mut self, range: Option<&KeyRange>, backward: bool) -> Result<()> {
        while self.unread.is_empty() {
            let block = match &mut self.further {
                Further::Nowhere => None,
                Further::Disk(run, blocks) => {
                    next(blocks, backward).map(|block| run.block(block)).transpose()?
                }
                Further::Node(pages) => pages.next(backward)?,
            };
            let Some(block) = block else { break };
            self.block = Cow::Owned(block);
            self.unread = self.block.places(range);
        }
        Ok(())
    }
}

fn next(range: &mut Range<usize>, backward: bool) -> Option<usize> {
    if backward { range.next_back() } else { range.next() }
}

/// Runs in the order written, merged as they come so that there are only logarithmically many.
/// A clone is cheap, and keeps what was written until then.
#[derive(Clone, Debug, Default)]
pub struct RunStack {
    /// Oldest first, and older than `runs`.
    spilled: Vec<Arc<DiskRun>>,
    runs: Vec<Arc<Run>>,
}

impl RunStack {
    pub fn push(&mut self, mut newest: Run) {
        while let Some(older) = self.runs.pop_if(|older| older.bytes() <= 2 * newest.bytes()) {
            newest = older.merged(&newest);
        }
        self.runs.push(Arc::new(newest));
    }

    /// Those in memory, oldest first.
    pub fn runs(&self) -> &[Arc<Run>] {
        &self.runs
    }

    pub fn bytes_in_memory(&self) -> usize {
        self.runs.iter().map(|run| run.bytes()).sum()
    }

    pub fn has_spilled(&self) -> bool {
        !self.spilled.is_empty()
    }

    /// Moves the runs to disk. Files are merged several at a time, since each merge writes them again.
    pub fn spill(&mut self, scratch: &Scratch) -> Result<()> {
        const MERGED_AT_ONCE: usize = 6;
        let (mut kept, mut bytes) = (self.spilled.len(), self.bytes_in_memory());
        while let Some(peers) = self.spilled[..kept].last_chunk::<{ MERGED_AT_ONCE - 1 }>()
            && peers[0].bytes() <= 3 * bytes
        {
            bytes += peers.iter().map(|peer| peer.bytes()).sum::<usize>();
            kept -= peers.len();
        }
        let merged = DiskRun::merged(&Vec::from_iter(self.layers().skip(kept)), scratch)?;
        self.spilled.truncate(kept);
        self.spilled.push(Arc::new(merged));
        self.runs.clear();
        Ok(())
    }

    /// What a commit takes. If any has spilled, all of it is written out as table files.
    pub fn to_writes(&self, scratch: &Scratch) -> Result<WriteSet> {
        let mut writes = WriteSet::default();
        if self.has_spilled() {
            writes.spill_layers(&Vec::from_iter(self.layers()), scratch)?;
        } else {
            writes.runs.clone_from(&self.runs);
        }
        Ok(writes)
    }

    pub(crate) fn layers(&self) -> impl Iterator<Item = Layer> {
        let spilled = self.spilled.iter().cloned().map(Layer::Disk);
        spilled.chain(self.runs.iter().cloned().map(Layer::Memory))
    }
}
