//! Which state tables a catalog object has. The slot numbers are a stored format.

use frazil_planner::catalog::{Object, ObjectId, ObjectKind};
use frazil_planner::stream::StateSlot;
use frazil_storage::{Layout, Log, StateId, StoredRelation};

const ROWS: u16 = 0;
const PROGRESS: u16 = 1;
const ERRORS: u16 = 2;
const SINK_STATE: u16 = 3;
const FIRST_OPERATOR: u16 = 16;

fn state(object: ObjectId, slot: u16) -> StateId {
    StateId { object: object.0, slot }
}

/// The rows of a table or view, or the outbox of a sink.
pub fn rows(object: &Object) -> StoredRelation {
    let layout = match (&object.kind, object.key()) {
        (ObjectKind::Sink(_), _) => Layout::Log,
        (ObjectKind::Table(table), _) if table.primary_key.is_none() => {
            Layout::Numbered(object.columns.len())
        }
        (_, Some(key)) => Layout::Keyed(key),
        (_, None) if object.is_append_only() => Layout::Log,
        (_, None) => Layout::Multiset,
    };
    StoredRelation { state: state(object.id, ROWS), types: object.stored_types().into(), layout }
}

pub fn outbox(sink: ObjectId) -> Log {
    Log(state(sink, ROWS))
}

/// How far a source, view or sink has come.
pub fn progress(object: ObjectId) -> StateId {
    state(object, PROGRESS)
}

/// A source's rejected messages, or the expression errors of a view or sink.
pub fn errors(object: ObjectId) -> Log {
    Log(state(object, ERRORS))
}

/// What a sink's connector keeps, such as an index of its files.
pub fn sink_state(sink: ObjectId) -> StateId {
    state(sink, SINK_STATE)
}

pub(crate) fn operator_state(view: ObjectId, slot: StateSlot) -> StateId {
    state(view, FIRST_OPERATOR + slot)
}
