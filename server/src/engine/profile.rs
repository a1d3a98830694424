//! `EXPLAIN ANALYZE` of a view: what each operator has done since the server started, and what it
//! holds.

use std::sync::Arc;

use bytesize::ByteSize;
use frazil_dataflow::{Effort, layout};
use frazil_planner::catalog::Object;
use frazil_planner::stream::{StreamNode, StreamOperator};
use frazil_storage::{KeyRange, StateView, Visit};
use frazil_types::Result;

use super::{Engine, blocking};

impl Engine {
    /// It reads all of the object's state.
    pub async fn profile(&self, object: Arc<Object>) -> Result<Vec<String>> {
        let (snapshot, efforts) =
            (self.shared.snapshot(), self.shared.tallies.get(object.id).efforts);
        blocking(move || {
            let Some(plan) = object.stream_plan() else { return Ok(Vec::new()) };
            let (nodes, metered) = (plan.nodes(), metered(&plan.root));
            let effort = |at: usize| efforts.get(at).copied().unwrap_or_default();
            let mut notes = Vec::new();
            for (at, &node) in nodes.iter().enumerate() {
                let is_metered = metered.iter().any(|&it| std::ptr::eq(it, node));
                let slots = node.slots().into_iter();
                let tables = slots.map(|slot| layout::operator_state(object.id, slot).range());
                let effort = is_metered.then(|| effort(at));
                notes.push(note(effort, &Vec::from_iter(tables), &snapshot.state)?);
            }
            let storing = effort(nodes.len());
            let (entries, bytes) =
                measure(&[layout::rows(&object).state.range()], &snapshot.state)?;
            notes.push(format!("Actual: {} {}", time(storing), stored(entries, bytes)));
            Ok(object.explain(&snapshot.catalog, &notes))
        })
        .await
    }
}

/// The nodes that run as operators of their own. A union is none, even of a delta join's paths, nor
/// is the step of a recursion.
fn metered(root: &StreamNode) -> Vec<&StreamNode> {
    let (mut nodes, mut pending) = (Vec::new(), vec![root]);
    while let Some(node) = pending.pop() {
        pending.extend(node.ports());
        if !matches!(node.operator, StreamOperator::Union(_) | StreamOperator::DeltaJoin(_)) {
            nodes.push(node);
        }
    }
    nodes
}

/// Empty if there is nothing to tell.
fn note(effort: Option<Effort>, tables: &[KeyRange], state: &StateView) -> Result<String> {
    let mut facts = Vec::from_iter(effort.map(|it| format!("rows={} {}", it.rows, time(it))));
    if !tables.is_empty() {
        let (entries, bytes) = measure(tables, state)?;
        facts.push(stored(entries, bytes));
        facts.extend(effort.map(|it| format!("cached={}", ByteSize(it.cached as u64))));
    }
    Ok(if facts.is_empty() { String::new() } else { format!("Actual: {}", facts.join(" ")) })
}

fn time(effort: Effort) -> String {
    format!("time={:.1} ms", effort.time.as_secs_f64() * 1e3)
}

fn stored(entries: u64, bytes: u64) -> String {
    format!("entries={entries} stored={}", ByteSize(bytes))
}

/// The number of entries, and the size of their keys and values before compression.
pub(super) fn measure(ranges: &[KeyRange], state: &StateView) -> Result<(u64, u64)> {
    let (mut entries, mut bytes) = (0, 0);
    for range in ranges {
        state.scan(range, |key, value| {
            (entries, bytes) = (entries + 1, bytes + (key.len() + value.len()) as u64);
            Ok(Visit::Next)
        })?;
    }
    Ok((entries, bytes))
}
