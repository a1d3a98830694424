//! Which node of a cluster keeps which keys: each has a run of neighbouring vnodes of every state
//! table. Records, logs and indexes lie in vnode 0, and so on the first node.

use std::ops::Range;

use crate::{KeyRange, StateId, VNODES};

const TABLE_BYTES: usize = StateId::PREFIX_BYTES - 1;

/// Which node this is, of how many. One that is not among them owns nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    pub node: usize,
    pub nodes: usize,
}

impl Placement {
    pub const ALONE: Self = Self { node: 0, nodes: 1 };

    pub fn owner(self, key: &[u8]) -> usize {
        key.get(TABLE_BYTES).map_or(0, |&vnode| usize::from(vnode) * self.nodes / VNODES)
    }

    /// The place of another node of the same cluster.
    pub fn of(self, node: usize) -> Self {
        Self { node, ..self }
    }

    pub fn vnodes(self) -> Range<usize> {
        let first = |node: usize| (node * VNODES).div_ceil(self.nodes).min(VNODES);
        first(self.node)..first(self.node + 1)
    }

    pub fn overlaps(self, other: Self) -> bool {
        let (own, other) = (self.vnodes(), other.vnodes());
        own.start.max(other.start) < own.end.min(other.end)
    }

    /// This node's keys of a state table.
    pub fn part(self, table: StateId) -> KeyRange {
        let (whole, vnodes) = (table.range(), self.vnodes());
        let edge = |vnode: usize| match u8::try_from(vnode) {
            Ok(0) => whole.start.clone(),
            Ok(vnode) => table.prefix(vnode).to_vec(),
            Err(_) => whole.end.clone(),
        };
        KeyRange { start: edge(vnodes.start), end: edge(vnodes.end) }
    }

    /// A range in pieces, in order, each with the nodes that may have keys of it.
    pub(crate) fn split(self, range: &KeyRange) -> Vec<(KeyRange, Range<usize>)> {
        let table = StateId::of(&range.start).filter(|table| range.end <= table.range().end);
        let Some(table) = table else { return vec![(range.clone(), 0..self.nodes)] };
        if table.object == 0 {
            return vec![(range.clone(), 0..1)];
        }
        let piece = |node| {
            let KeyRange { start, end } = self.of(node).part(table);
            let (start, end) = (start.max(range.start.clone()), end.min(range.end.clone()));
            (start < end).then_some((KeyRange { start, end }, node..node + 1))
        };
        (0..self.nodes).filter_map(piece).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_lies_in_the_part_of_its_owner_alone() {
        let table = StateId { object: 7, slot: u16::MAX };
        for nodes in [1, 2, 3, 7, VNODES] {
            let cluster = Placement { node: 0, nodes };
            let pieces = cluster.split(&table.range());
            for key in (0..=u8::MAX).map(|vnode| [&table.prefix(vnode)[..], b"key"].concat()) {
                let holds = |(range, _): &&(KeyRange, _)| range.start <= key && key < range.end;
                let holders = pieces.iter().filter(holds).flat_map(|(_, nodes)| nodes.clone());
                assert_eq!(Vec::from_iter(holders), [cluster.owner(&key)]);
            }
            assert!(cluster.of(nodes).vnodes().is_empty());
        }
    }
}
