//! Byte strings, numbered from 0 in the order of their arrival, with no allocation for each.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use frazil_storage::ByteRows;
use frazil_types::are_same_bytes;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

#[derive(Default)]
pub struct KeySet {
    hasher: RandomState,
    /// Each number, with some of its key's hash, so that the table grows with no look at the keys.
    index: HashTable<(u32, u32)>,
    keys: ByteRows,
}

impl KeySet {
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    #[inline]
    pub fn key(&self, number: u32) -> &[u8] {
        self.keys.get(number as usize)
    }

    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<u32> {
        let hash = self.hasher.hash_one(key) as u32;
        let is_same = |&(number, own): &_| own == hash && are_same_bytes(self.key(number), key);
        self.index.find(spread(hash), is_same).map(|&(number, _)| number)
    }

    /// As `find` for each. Every step is taken for all the keys before the next, so that the processor
    /// waits for the memory of many at once.
    pub fn find_all(&self, keys: &ByteRows) -> Vec<Option<u32>> {
        let hashes = Vec::from_iter(keys.iter().map(|key| self.hasher.hash_one(key) as u32));
        let likely = |hash| self.index.find(spread(hash), |&(_, own)| own == hash).map(|it| it.0);
        let mut found = Vec::from_iter(hashes.into_iter().map(likely));
        for (found, key) in found.iter_mut().zip(keys.iter()) {
            if found.is_some_and(|number| !are_same_bytes(self.key(number), key)) {
                *found = self.find(key);
            }
        }
        found
    }

    /// The key's number, and whether it is new.
    #[inline]
    pub fn insert(&mut self, key: &[u8]) -> (u32, bool) {
        let (hash, keys) = (self.hasher.hash_one(key) as u32, &mut self.keys);
        let is_same =
            |&(number, own): &_| own == hash && are_same_bytes(keys.get(number as usize), key);
        match self.index.entry(spread(hash), is_same, |&(_, own)| spread(own)) {
            Entry::Occupied(known) => (known.get().0, false),
            Entry::Vacant(place) => {
                let number = place.insert((keys.len() as u32, hash)).get().0;
                keys.push(&[key]);
                (number, true)
            }
        }
    }

    /// The numbers, in the order of their keys.
    pub fn sorted(&self) -> Vec<u32> {
        self.keys.order()
    }

    pub fn memory_size(&self) -> usize {
        self.keys.memory_size() + self.index.allocation_size()
    }
}

/// The table takes its places from the low bits of a hash, and its tags from the high ones.
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_differ_in_one_byte_or_in_length_are_told_apart() {
        let mut keys = ByteRows::default();
        for length in 0..40 {
            keys.push(&[&vec![0; length]]);
            (0..length).for_each(|at| keys.push(&[&vec![0; at], &[1], &vec![0; length - at - 1]]));
        }
        for (a, b) in keys.iter().flat_map(|a| keys.iter().map(move |b| (a, b))) {
            assert_eq!(are_same_bytes(a, b), a == b);
        }
        let mut set = KeySet::default();
        keys.iter().step_by(2).for_each(|key| _ = set.insert(key));
        let numbers = (0..keys.len() as u32).map(|at| (at % 2 == 0).then_some(at / 2));
        assert_eq!(set.find_all(&keys), Vec::from_iter(numbers));
    }
}
