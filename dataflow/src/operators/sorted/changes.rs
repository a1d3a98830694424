//! An epoch's changes, sorted by key, with those to one row summed.
//!
//! All the changes to a partition come to one worker at once, however many they are. So they are
//! sorted in runs, which go to disk if they outgrow memory, and are merged as they are read.
//!
//! On disk a change is five little-endian `u64`s (the lengths of its key and note, the ends of its
//! partition and sort keys, and its weight), then the key and the note.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use frazil_storage::{key_order, scratch_error};
use frazil_types::{Error, Result};

use super::saved::take_array;
use crate::context::Context;
use crate::operators::{ENTRY_OVERHEAD, too_many_rows};

/// How many bytes of sorted changes an operator holds. They are some times the size of their dose.
pub fn most_unspilled(context: &Context) -> usize {
    (context.memory.pending / 8).min(8 * context.memory.dose)
}

/// The key of a stored row.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowKey {
    pub bytes: Vec<u8>,
    /// Where the encoded row starts.
    pub order_end: usize,
}

impl RowKey {
    /// The key of an entry whose `value` goes on with what `save_length` wrote.
    pub fn stored(bytes: Vec<u8>, value: &mut &[u8]) -> Result<Self> {
        let order_end = u32::from_le_bytes(take_array(value)?) as usize;
        let key = (order_end <= bytes.len()).then_some(Self { bytes, order_end });
        key.ok_or_else(|| Error::corrupt("the key of a row is cut short"))
    }

    /// A little-endian `u32`.
    pub fn save_length(&self, value: &mut Vec<u8>) {
        value.extend_from_slice(&(self.order_end as u32).to_le_bytes());
    }

    /// What the keys of the row and of its peers start with.
    pub fn peers(&self) -> &[u8] {
        &self.bytes[..self.order_end]
    }

    pub fn row(&self) -> &[u8] {
        &self.bytes[self.order_end..]
    }
}

#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Change {
    pub key: RowKey,
    pub partition_end: usize,
    /// Anything else that the operator has made from the row.
    pub note: Vec<u8>,
    pub weight: i64,
}

impl Change {
    /// What the keys of its partition start with.
    pub fn partition(&self) -> &[u8] {
        &self.key.bytes[..self.partition_end]
    }

    fn write(&self, file: &mut impl Write) -> io::Result<()> {
        let lengths =
            [self.key.bytes.len(), self.note.len(), self.partition_end, self.key.order_end];
        lengths.iter().try_for_each(|&length| file.write_all(&(length as u64).to_le_bytes()))?;
        file.write_all(&self.weight.to_le_bytes())?;
        file.write_all(&self.key.bytes)?;
        file.write_all(&self.note)
    }

    fn read(file: &mut BufReader<File>) -> io::Result<Option<Self>> {
        if file.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut header = [[0; 8]; 5];
        file.read_exact(header.as_flattened_mut())?;
        let [key, note, partition_end, order_end, _] =
            header.map(|field| u64::from_le_bytes(field) as usize);
        let (mut bytes, mut note) = (vec![0; key], vec![0; note]);
        file.read_exact(&mut bytes)?;
        file.read_exact(&mut note)?;
        let (key, weight) = (RowKey { bytes, order_end }, i64::from_le_bytes(header[4]));
        Ok(Some(Self { key, partition_end, note, weight }))
    }
}

#[derive(Default)]
pub struct Changes {
    /// Once reading has begun, in descending order.
    in_memory: Vec<Change>,
    bytes: usize,
    files: Vec<BufReader<File>>,
    /// The first change of each file, and of `in_memory`, which is numbered after them.
    heads: BinaryHeap<Reverse<(Change, usize)>>,
    next: Option<Change>,
}

impl Changes {
    /// Must not be called between `start_reading` and the last `pop`.
    pub fn extend(
        &mut self,
        changes: impl Iterator<Item = Change>,
        context: &Context,
    ) -> Result<()> {
        for change in changes {
            self.bytes += change.key.bytes.len() + change.note.len() + 2 * ENTRY_OVERHEAD;
            self.in_memory.push(change);
        }
        if self.bytes > most_unspilled(context) { self.spill(context) } else { Ok(()) }
    }

    pub fn spill(&mut self, context: &Context) -> Result<()> {
        self.write_run(context.scratch.file()?).map_err(scratch_error)
    }

    fn write_run(&mut self, file: File) -> io::Result<()> {
        let mut writer = BufWriter::new(file);
        self.sort();
        self.in_memory.drain(..).rev().try_for_each(|change| change.write(&mut writer))?;
        let mut file = writer.into_inner()?;
        file.rewind()?;
        self.files.push(BufReader::new(file));
        self.bytes = 0;
        Ok(())
    }

    /// In descending order.
    fn sort(&mut self) {
        let mut unsorted = std::mem::take(&mut self.in_memory);
        let order = key_order(unsorted.len(), |at| &unsorted[at].key.bytes);
        let take = |at: u32| std::mem::take(&mut unsorted[at as usize]);
        self.in_memory = order.into_iter().rev().map(take).collect();
    }

    pub fn has_spilled(&self) -> bool {
        !self.files.is_empty()
    }

    pub fn memory_size(&self) -> usize {
        self.bytes
    }

    /// Does nothing if reading has begun.
    pub fn start_reading(&mut self) -> Result<()> {
        if self.next.is_some() {
            return Ok(());
        }
        self.sort();
        (0..=self.files.len()).try_for_each(|source| self.refill(source))?;
        self.pop().map(drop)
    }

    pub fn peek(&self) -> Option<&Change> {
        self.next.as_ref()
    }

    /// The next change, if its key starts with `prefix`.
    pub fn peek_in(&self, prefix: &[u8]) -> Option<&Change> {
        self.peek().filter(|change| change.key.bytes.starts_with(prefix))
    }

    pub fn pop(&mut self) -> Result<Option<Change>> {
        let popped = self.next.take();
        while self.next.is_none() {
            let Some(mut sum) = self.pop_head()? else {
                *self = Self::default();
                break;
            };
            while self.heads.peek().is_some_and(|Reverse((head, _))| head.key == sum.key) {
                let weight = self.pop_head()?.map_or(0, |change| change.weight);
                sum.weight = sum.weight.checked_add(weight).ok_or_else(too_many_rows)?;
            }
            self.next = (sum.weight != 0).then_some(sum);
        }
        Ok(popped)
    }

    fn pop_head(&mut self) -> Result<Option<Change>> {
        let Some(Reverse((change, source))) = self.heads.pop() else { return Ok(None) };
        self.refill(source).map(|()| Some(change))
    }

    fn refill(&mut self, source: usize) -> Result<()> {
        let head = match self.files.get_mut(source) {
            Some(file) => Change::read(file).map_err(scratch_error)?,
            None => self.in_memory.pop(),
        };
        self.heads.extend(head.map(|change| Reverse((change, source))));
        Ok(())
    }
}
