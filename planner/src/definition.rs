//! What a statement that defines objects does: edits of the catalog, and of the rows behind it.

use std::sync::Arc;

use frazil_types::Result;

use crate::catalog::{Controls, Object, ObjectId};
use crate::query::QueryPlan;
use crate::statement::Query;

/// The settings that decide what a new object is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DefinitionSettings {
    /// Those that it starts with.
    pub controls: Controls,
    /// Whether a table with no `ON CONFLICT` clause overwrites the row of a key that is inserted again.
    pub overwrites_by_default: bool,
    pub allows_history_loss: bool,
    pub avoids_delta_joins: bool,
    pub iceberg_engine_connection: Option<String>,
}

/// `Q` is the form of its queries: bound, or planned.
#[derive(Clone, Debug)]
pub struct Definition<Q = Query> {
    pub tag: String,
    /// In order. There are none if `IF EXISTS` or the like found nothing to do.
    pub edits: Vec<Edit<Q>>,
    pub errands: Vec<Errand>,
}

/// Work that may wait for another system, and so is done while the statement holds up no writer.
#[derive(Clone, Debug)]
pub enum Errand {
    /// Before the edits: fails if this view or sink could not be built from all that its inputs had.
    CheckHistory(Arc<Object>),
    /// Before the edits: has a sink deliver all that is pending.
    Drain(Arc<Object>),
    /// Before the edits: checks that the connector of this new version takes its options.
    CheckOptions(Arc<Object>),
    /// Before the edits: checks that this new version of a CDC table fits its upstream table.
    CheckMirror(Arc<Object>),
    /// Before the edits: checks that the Iceberg table of this sink's new table could be made.
    TryOut(Arc<Object>),
    Vacuum {
        sink: Arc<Object>,
        is_full: bool,
    },
    /// After the commit: waits for a new sink's first delivery.
    Deliver(Arc<Object>),
}

#[derive(Clone, Debug)]
pub enum Edit<Q = Query> {
    Create(Arc<Object>),
    /// A new version of an object, whose stored rows stay as they are.
    Replace(Arc<Object>),
    /// The same, and its connector goes on where the new version's options say that one begins.
    Reset(Arc<Object>),
    Drop(ObjectId),
    /// A new version of a table with other columns or another key. `rows` gives each stored row of
    /// the present version, then its visible columns in the new one.
    Rewrite {
        table: Arc<Object>,
        rows: Q,
    },
    /// Fails unless `rows`, the table's own, meet its constraints.
    Validate {
        table: Arc<Object>,
        rows: Q,
    },
    /// Inserts the first rows of a new table.
    Fill {
        table: Arc<Object>,
        rows: Q,
    },
    /// Deletes `rows`, which are all that the table stores.
    Empty {
        table: Arc<Object>,
        rows: Q,
    },
}

impl Definition {
    pub fn plan(self) -> Result<Definition<QueryPlan>> {
        let edits = self.edits.into_iter().map(|edit| {
            Ok(match edit {
                Edit::Create(object) => Edit::Create(object),
                Edit::Replace(object) => Edit::Replace(object),
                Edit::Reset(object) => Edit::Reset(object),
                Edit::Drop(id) => Edit::Drop(id),
                Edit::Rewrite { table, rows } => {
                    Edit::Rewrite { table, rows: QueryPlan::new(rows)? }
                }
                Edit::Validate { table, rows } => {
                    Edit::Validate { table, rows: QueryPlan::new(rows)? }
                }
                Edit::Fill { table, rows } => Edit::Fill { table, rows: QueryPlan::new(rows)? },
                Edit::Empty { table, rows } => Edit::Empty { table, rows: QueryPlan::new(rows)? },
            })
        });
        Ok(Definition {
            tag: self.tag,
            errands: self.errands,
            edits: edits.collect::<Result<_>>()?,
        })
    }
}

impl Definition<QueryPlan> {
    /// The objects whose rows it reads.
    pub fn scans(&self) -> Vec<Arc<Object>> {
        let scans = |edit: &Edit<QueryPlan>| match edit {
            Edit::Create(_) | Edit::Replace(_) | Edit::Reset(_) | Edit::Drop(_) => Vec::new(),
            Edit::Rewrite { rows, .. }
            | Edit::Validate { rows, .. }
            | Edit::Fill { rows, .. }
            | Edit::Empty { rows, .. } => rows.scans(),
        };
        self.edits.iter().flat_map(scans).collect()
    }
}
