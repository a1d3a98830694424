//! Which inputs of a plan must reach it in the order in which they came.

use super::{AggregateMethod, StreamNode, StreamOperator, StreamPlan};
use crate::catalog::ObjectId;

impl StreamPlan {
    /// The objects whose order within an epoch may show in its state or its changes. The changes
    /// that it gives keep theirs only if they are all inserts, and only if it `shows_order`.
    pub fn ordered_inputs(&self, shows_order: bool) -> Vec<ObjectId> {
        let (mut ordered, mut pending) =
            (Vec::new(), vec![(&self.root, shows_order && self.root.append_only)]);
        while let Some((node, matters)) = pending.pop() {
            ordered.extend(node.scan().filter(|_| matters).map(|scan| scan.object));
            let matters = order_matters_below(node, matters);
            pending.extend(node.inputs().into_iter().map(|input| (input, matters)));
        }
        ordered
    }
}

fn order_matters_below(node: &StreamNode, matters_above: bool) -> bool {
    use AggregateMethod::{Accumulate, Distinct, Extreme, FirstCopies};
    match &node.operator {
        StreamOperator::Aggregate(aggregate) => !aggregate.calls.iter().all(|call| {
            matches!(
                call.method,
                Accumulate | Distinct { .. } | Extreme { .. } | FirstCopies { .. }
            )
        }),
        StreamOperator::TemporalJoin(lookup) if lookup.edge.is_some() => matters_above,
        StreamOperator::DeltaJoin(_)
        | StreamOperator::Expand(_)
        | StreamOperator::Filter(_)
        | StreamOperator::Join(_)
        | StreamOperator::Loaded(_)
        | StreamOperator::Project(_)
        | StreamOperator::Repeat(_)
        | StreamOperator::Union(_) => matters_above,
        _ => true,
    }
}
