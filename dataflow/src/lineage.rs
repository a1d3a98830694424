//! Which views an epoch must advance, and in which order. The cost follows the views that it reaches,
//! however many others there are.

use std::collections::{BTreeMap, HashSet};

use foldhash::HashMap;
use frazil_planner::catalog::ObjectId;

#[derive(Default)]
pub(crate) struct Lineage {
    /// The views, each after all that it reads.
    order: Vec<ObjectId>,
    /// Places in that: of each view, and of the views that read each object.
    places: HashMap<ObjectId, usize>,
    readers: HashMap<ObjectId, Vec<usize>>,
}

impl Lineage {
    /// `inputs` has what each view reads.
    pub fn new(inputs: &BTreeMap<ObjectId, Vec<ObjectId>>) -> Self {
        let order = inputs_first(inputs);
        let mut readers = HashMap::<_, Vec<_>>::default();
        for (place, view) in order.iter().enumerate() {
            for &input in inputs.get(view).into_iter().flatten() {
                readers.entry(input).or_default().push(place);
            }
        }
        Self { places: order.iter().copied().zip(0..).collect(), order, readers }
    }

    /// The views among `stirred` and all downstream of it, each in a later stage than any of them that
    /// it reads.
    pub fn stages(&self, stirred: &HashSet<ObjectId>) -> Vec<Vec<ObjectId>> {
        let readers = |object| self.readers.get(object).into_iter().flatten();
        let first = stirred.iter().flat_map(|it| readers(it).chain(self.places.get(it)));
        let mut stage_at = BTreeMap::from_iter(first.map(|&place| (place, 0)));
        let mut stages = Vec::<Vec<_>>::new();
        while let Some((place, stage)) = stage_at.pop_first() {
            stages.resize_with(stages.len().max(stage + 1), Vec::new);
            stages[stage].push(self.order[place]);
            for &reader in readers(&self.order[place]).filter(|&&reader| reader > place) {
                let earliest = stage_at.entry(reader).or_default();
                *earliest = (stage + 1).max(*earliest);
            }
        }
        stages
    }
}

/// A rebuilt view is newer than its readers, so ids do not give this order.
fn inputs_first(inputs: &BTreeMap<ObjectId, Vec<ObjectId>>) -> Vec<ObjectId> {
    let (mut order, mut entered) = (Vec::new(), HashSet::new());
    let mut pending: Vec<_> = inputs.keys().rev().map(|&view| (view, false)).collect();
    while let Some((view, inputs_are_placed)) = pending.pop() {
        if inputs_are_placed {
            order.push(view);
        } else if let Some(read) = inputs.get(&view).filter(|_| entered.insert(view)) {
            pending.push((view, true));
            pending.extend(read.iter().map(|&input| (input, false)));
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_view_waits_only_for_inputs_that_the_epoch_reaches() {
        // 1 and 2 are tables. 9 has been rebuilt, so it is newer than its reader.
        let views = [(3, &[9][..]), (4, &[1, 3]), (5, &[2, 2]), (6, &[4, 5]), (9, &[1])];
        let ids = |ids: &[u32]| Vec::from_iter(ids.iter().copied().map(ObjectId));
        let lineage = Lineage::new(&views.map(|(view, read)| (ObjectId(view), ids(read))).into());
        let stages = |stirred: &[u32]| lineage.stages(&ids(stirred).into_iter().collect());
        assert_eq!(stages(&[1]), [ids(&[9]), ids(&[3]), ids(&[4]), ids(&[6])]);
        assert_eq!(stages(&[2]), [ids(&[5]), ids(&[6])]);
        assert_eq!(stages(&[2, 4]), [ids(&[4, 5]), ids(&[6])]);
        assert_eq!(stages(&[6]), [ids(&[6])]);
        assert!(stages(&[7]).is_empty());
    }
}
