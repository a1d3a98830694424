//! `pg_catalog` and `information_schema`, computed from the catalog.

mod backend;

use std::fmt;
use std::sync::Arc;

use frazil_functions::Introspection;
use frazil_planner::catalog::{Catalog, Namespace};
use frazil_types::{Batch, Error, Result};

pub use self::backend::{Backend, ListedSetting, SharedSettings};
use crate::engine::Sequences;

/// What one statement sees of the catalog and of its session.
pub struct SessionInfo {
    pub catalog: Arc<Catalog>,
    pub namespace: Namespace,
    pub backend: Arc<Backend>,
    pub settings: Arc<dyn SharedSettings>,
    pub sequences: Arc<Sequences>,
}

impl fmt::Debug for SessionInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "session {}", self.backend.id)
    }
}

impl Introspection for SessionInfo {
    fn rows(&self, relation: u32) -> Result<Batch> {
        Err(Error::internal(format_args!("no catalog relation has oid {relation}")))
    }
}
