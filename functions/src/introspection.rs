//! Functions that read the catalog or the session.

use frazil_types::{Batch, Result};

use crate::scalar::Tables;

/// What these functions need of the server.
pub trait Introspection: std::fmt::Debug + Send + Sync {
    /// The rows of the `pg_catalog` or `information_schema` relation with this oid.
    fn rows(&self, relation: u32) -> Result<Batch>;
}

pub(crate) static TABLES: Tables = &[];
