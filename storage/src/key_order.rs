//! Sorts byte strings as numbers, sixteen bytes at a time. Keys that start alike, as those of one
//! group do, would otherwise cost a call of `memcmp` and two cache misses for each comparison.

use crate::run::head_of;

const HEAD_BYTES: usize = size_of::<u128>();
/// So few are compared whole. So are those that agree this far, or differ only in closing zeros.
pub(crate) const FEW: usize = 8;
const MOST_DEPTH: usize = 4 * HEAD_BYTES;

/// The numbers below `count` in the order of their keys, or in their own where those are equal.
pub fn key_order<'a>(count: usize, key: impl Fn(usize) -> &'a [u8]) -> Vec<u32> {
    let mut heads = Vec::from_iter((0..count as u32).map(|place| (0, place)));
    sort_from(0, &mut heads, &key);
    heads.into_iter().map(|(_, place)| place).collect()
}

/// The keys agree on their first `depth` bytes.
fn sort_from<'a>(depth: usize, heads: &mut [(u128, u32)], key: &impl Fn(usize) -> &'a [u8]) {
    if heads.len() <= FEW || depth >= MOST_DEPTH {
        return heads.sort_unstable_by_key(|&(_, place)| (key(place as usize), place));
    }
    for (head, place) in heads.iter_mut() {
        *head = head_of(key(*place as usize).get(depth..).unwrap_or_default());
    }
    heads.sort_unstable_by_key(|&(head, _)| head);
    for alike in heads.chunk_by_mut(|a, b| a.0 == b.0).filter(|alike| alike.len() > 1) {
        sort_from(depth + HEAD_BYTES, alike, key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_equals_a_stable_sort() {
        let mut keys = Vec::new();
        for step in 0..4000_usize {
            let mut key = vec![0; step * 7 % 90];
            key.iter_mut().skip(step * 13 % 100).step_by(11).for_each(|it| *it = step as u8 % 3);
            keys.push(key);
        }
        let mut wanted = Vec::from_iter(0..keys.len() as u32);
        wanted.sort_by_key(|&place| &keys[place as usize]);
        assert_eq!(key_order(keys.len(), |place| &keys[place]), wanted);
    }
}
