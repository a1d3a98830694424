//! `pg_catalog` and `information_schema`, computed from the catalog, and the functions that read it.
//!
//! The planner lists these relations and their columns, and plans queries over them as over any
//! table. A scan computes its rows from the statement's own version of the catalog, so a
//! transaction sees its own DDL. Start at `class.rs`, which maps Frazil's objects to Postgres's.

mod access;
mod answers;
mod backend;
mod class;
mod deparse;
mod locks;
mod names;
mod relations;
mod risingwave;
mod routines;
mod row;
mod server;
mod standard;
mod types;

use std::fmt;
use std::sync::Arc;

use frazil_functions::{Introspection, Question, Seeded};
use frazil_planner::catalog::{Catalog, Namespace, ObjectId, system};
use frazil_types::{Batch, Datum, Error, Result};

pub use self::backend::{
    Backend, ListedCursor, ListedSetting, ListedStatement, SharedSettings, server_start,
};
use crate::engine::Sequences;

/// What one statement sees of the catalog and of its session.
pub struct SessionInfo {
    pub catalog: Arc<Catalog>,
    pub namespace: Arc<Namespace>,
    /// The role in force.
    pub role: ObjectId,
    pub backend: Arc<Backend>,
    pub settings: Arc<dyn SharedSettings>,
    pub sequences: Arc<Sequences>,
}

impl SessionInfo {
    fn temporary_schema(&self) -> Option<ObjectId> {
        self.catalog.temporary_schema(&self.namespace).map(|schema| schema.id)
    }

    fn is_others_temporary(&self, schema: u32) -> bool {
        self.object(schema).is_some_and(|schema| {
            schema.is_temporary() && Some(schema.id) != self.temporary_schema()
        })
    }

    fn database_name(&self) -> &str {
        self.catalog.get(self.namespace.database).map_or("", |database| &database.name)
    }
}

impl fmt::Debug for SessionInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "session {}", self.backend.id)
    }
}

impl Introspection for SessionInfo {
    fn rows(&self, oid: u32) -> Result<Batch> {
        let relation = system::relation(ObjectId(oid))
            .ok_or_else(|| Error::internal(format_args!("no catalog relation has oid {oid}")))?;
        let name = relation.name;
        // The rest list things that Frazil does not have.
        let rows = (self.access_rows(name))
            .or_else(|| self.relation_rows(name))
            .or_else(|| self.routine_rows(name))
            .or_else(|| self.server_rows(name))
            .or_else(|| self.standard_rows(name))
            .or_else(|| self.risingwave_rows(name))
            .or_else(|| types::rows(name));
        let user = self.catalog.role_name(self.role);
        row::batch(relation, rows.unwrap_or_default(), &user, self.database_name())
    }

    fn answer(&self, question: Question, args: &[Datum]) -> Result<Datum> {
        self.answer_question(question, args)
    }

    fn seeded_bits(&self) -> Option<u64> {
        self.backend.seeded.lock().as_mut().map(Seeded::draw)
    }
}
