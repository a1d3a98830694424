//! How RocksDB's one key space is divided.
//!
//! A key is `object (u32) ++ slot (u16) ++ vnode (u8) ++ the rest`, big-endian. All the state of a
//! catalog object is one range, so dropping it is one range delete; and within a state table, so
//! is each vnode.

use serde::{Deserialize, Serialize};

/// The start of a key, which names its state table and its vnode.
pub(crate) type Prefix = [u8; StateId::PREFIX_BYTES];

pub(crate) fn vnode_of(prefix: &Prefix) -> usize {
    prefix[StateId::PREFIX_BYTES - 1].into()
}

/// Names a state table: an object, and which of its tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateId {
    pub object: u32,
    pub slot: u16,
}

impl StateId {
    pub const PREFIX_BYTES: usize = 7;

    /// The table that a key is in.
    pub(crate) fn of(key: &[u8]) -> Option<Self> {
        let &[a, b, c, d, e, f] = key.first_chunk()?;
        Some(Self { object: u32::from_be_bytes([a, b, c, d]), slot: u16::from_be_bytes([e, f]) })
    }

    /// What every key of this table and vnode starts with.
    #[inline]
    pub fn prefix(self, vnode: u8) -> [u8; Self::PREFIX_BYTES] {
        let ([a, b, c, d], [e, f]) = (self.object.to_be_bytes(), self.slot.to_be_bytes());
        [a, b, c, d, e, f, vnode]
    }

    /// The prefix for the vnode of `key`, a key from [`crate::encode_keys`].
    #[inline]
    pub fn prefix_for(self, key: &[u8]) -> [u8; Self::PREFIX_BYTES] {
        self.prefix(crate::vnode(key))
    }

    /// A key in a table that is not spread over vnodes.
    pub fn key(self, rest: &[u8]) -> Vec<u8> {
        [&self.prefix(0), rest].concat()
    }

    pub fn range(self) -> KeyRange {
        KeyRange::with_prefix(&self.prefix(0)[..Self::PREFIX_BYTES - 1])
    }
}

/// The keys from `start` up to, and not including, `end`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRange {
    #[serde(with = "serde_bytes")]
    pub start: Vec<u8>,
    #[serde(with = "serde_bytes")]
    pub end: Vec<u8>,
}

impl KeyRange {
    /// Every state table of an object. The largest `u32` is not an object.
    pub fn of_object(object: u32) -> Self {
        Self::with_prefix(&object.to_be_bytes())
    }

    pub fn of_all_objects() -> Self {
        Self { start: Self::of_object(1).start, end: u32::MAX.to_be_bytes().into() }
    }

    pub fn with_prefix(prefix: &[u8]) -> Self {
        let mut end = prefix.to_vec();
        while end.pop_if(|byte| *byte == u8::MAX).is_some() {}
        if let Some(last) = end.last_mut() {
            *last += 1;
        }
        Self { start: prefix.to_vec(), end }
    }

    /// Its vnode, if it lies within one of one state table.
    pub(crate) fn only_vnode(&self) -> Option<usize> {
        self.start
            .first_chunk()
            .filter(|prefix: &&Prefix| self.end.starts_with(*prefix))
            .map(vnode_of)
    }

    /// What is left of this range from `key` on.
    pub fn starting_at(&self, key: &[u8]) -> Self {
        Self { start: key.to_vec(), end: self.end.clone() }
    }

    /// What is left of it for a scan that goes on at `key`, forward or `backward`.
    pub fn resuming_at(&self, key: &[u8], backward: bool) -> Self {
        match backward {
            true => Self { start: self.start.clone(), end: [key, &[0]].concat() },
            false => self.starting_at(key),
        }
    }
}
