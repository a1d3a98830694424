//! The outboxes of sinks: how full they are, and their trim after a delivery.

use std::collections::HashSet;

use frazil_connectors::Delivery;
use frazil_dataflow::layout;
use frazil_planner::catalog::{Catalog, ObjectId};
use frazil_storage::RunBuilder;
use frazil_types::{Result, now_micros};

use super::{View, Views};
use crate::engine::draft::Draft;
use crate::engine::records::{OutboxProgress, ViewState};
use crate::engine::upstream;

impl Views {
    /// For a change, which is saved with the epoch.
    pub(super) fn outbox(&mut self, sink: ObjectId) -> Option<&mut OutboxProgress> {
        self.unsaved.insert(sink);
        self.views.get_mut(&sink)?.progress.outbox.as_mut()
    }

    /// Clears what the sinks have delivered, unless a view is still to load it.
    pub(super) fn close_outboxes(&mut self, draft: &mut Draft) {
        for id in std::mem::take(&mut self.refitted) {
            self.outbox(id).into_iter().for_each(|outbox| outbox.altered_in = draft.epoch);
        }
        for &id in &self.sinks {
            if let Some(view) = self.views.get_mut(&id)
                && let Some(outbox) =
                    view.progress.outbox.as_mut().filter(|it| it.kept_from.is_some())
                && !self.loaders.values().any(|loader| loader.reads_outbox(id))
                && let Some(first) = outbox.kept_from.take()
            {
                draft
                    .writes
                    .cleared
                    .push(layout::outbox(id).epochs(first..outbox.first_undelivered()));
                self.unsaved.insert(id);
            }
        }
    }

    /// Forgets what a sink has delivered, and saves its state, in one commit.
    pub fn trim_outbox(
        &mut self,
        sink: ObjectId,
        delivery: Delivery,
        bytes: u64,
        draft: &mut Draft,
    ) -> Result<()> {
        let Some(outbox) = self.outbox(sink) else { return Ok(()) };
        let delivered = outbox.first_undelivered()..delivery.through + 1;
        if !delivered.is_empty() {
            outbox.kept_from.get_or_insert(delivered.start);
            outbox.delivered = Some((delivery.through, now_micros()));
        }
        outbox.pending_bytes = outbox.pending_bytes.saturating_sub(bytes);
        if self.views.get(&sink).is_some_and(|view| view.object.holds_only_copy()) {
            self.shared.lake_tables.note_delivered(sink, bytes);
        }

        let (mut state, prefix) = (RunBuilder::default(), layout::sink_state(sink).prefix(0));
        delivery
            .state
            .iter()
            .for_each(|(key, value)| state.write(&[&prefix, key], value.as_deref()));
        draft.writes.push(state.finish());
        draft.log_errors(sink, delivery.errors.into_iter().map(|error| (error, None, 1)))
    }

    /// Every object that leads to a running sink whose outbox is full.
    pub fn held_back(&self, catalog: &Catalog) -> HashSet<ObjectId> {
        let is_full = |view: &&View| {
            matches!(view.progress.state, ViewState::Running)
                && view.progress.outbox.as_ref().is_some_and(|outbox| {
                    outbox.pending_bytes >= self.shared.sinks.outbox_limit(view.object.id)
                })
        };
        let sinks = self.sinks.iter().filter_map(|id| self.views.get(id));
        upstream(catalog, sinks.filter(is_full).map(|view| view.object.id))
    }
}
