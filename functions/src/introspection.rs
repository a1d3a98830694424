//! Functions that read the catalog or the session.

use crate::scalar::Tables;

/// What these functions need of the server.
pub trait Introspection: std::fmt::Debug + Send + Sync {}

pub(crate) static TABLES: Tables = &[];
