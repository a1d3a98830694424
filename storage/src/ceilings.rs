//! The last stored key of each state table and vnode, for those in which reads keep finding nothing.
//!
//! Ids and windows mostly count up, so most keys that are new lie above all that are stored. One seek
//! then spares a snapshot all such reads, which cost microseconds each.

use std::sync::OnceLock;

use parking_lot::Mutex;
use rocksdb::{ReadOptions, Snapshot};

use crate::keyspace::{Prefix, vnode_of};
use crate::{KeyRange, VNODES};

/// A seek costs about as much as this many reads that find nothing.
const MISSES_WORTH_A_SEEK: u8 = 6;
/// A seek gives up once it has passed this many keys that are deleted.
const MOST_DELETED: u64 = 256;

#[derive(Default)]
pub struct Ceilings(OnceLock<Box<[Tables]>>);

/// Of one vnode.
type Tables = Mutex<Vec<(Prefix, Ceiling)>>;

enum Ceiling {
    Unknown {
        misses: u8,
    },
    /// Empty if there is no key.
    At(Box<[u8]>),
}

impl Ceilings {
    /// Whether nothing is stored from `key` to the end of its vnode, as far as is known.
    pub fn are_below(&self, key: &[u8]) -> bool {
        let (Some(vnodes), Some(prefix)) = (self.0.get(), key.first_chunk()) else { return false };
        let tables = vnodes[vnode_of(prefix)].lock();
        let ceiling = tables.iter().find(|(own, _)| own == prefix);
        matches!(ceiling, Some((_, Ceiling::At(last))) if **last < *key)
    }

    pub fn note_miss(&self, key: &[u8], snapshot: &Snapshot) {
        let Some(prefix) = key.first_chunk() else { return };
        let vnodes = self.0.get_or_init(|| (0..VNODES).map(|_| Mutex::default()).collect());
        let mut tables = vnodes[vnode_of(prefix)].lock();
        let Some((_, ceiling)) = tables.iter_mut().find(|(own, _)| own == prefix) else {
            return tables.push((*prefix, Ceiling::Unknown { misses: 1 }));
        };
        let Ceiling::Unknown { misses } = ceiling else { return };
        *misses = misses.saturating_add(1);
        if *misses == MISSES_WORTH_A_SEEK
            && let Some(last) = last_key(prefix, snapshot)
        {
            *ceiling = Ceiling::At(last);
        }
    }
}

/// `None` if it cannot tell.
fn last_key(prefix: &Prefix, snapshot: &Snapshot) -> Option<Box<[u8]>> {
    let (range, mut options) = (KeyRange::with_prefix(prefix), ReadOptions::default());
    options.set_iterate_lower_bound(range.start);
    options.set_iterate_upper_bound(range.end);
    options.set_max_skippable_internal_keys(MOST_DELETED);
    let mut stored = snapshot.raw_iterator_opt(options);
    stored.seek_to_last();
    stored.status().ok().map(|()| stored.key().unwrap_or_default().into())
}
