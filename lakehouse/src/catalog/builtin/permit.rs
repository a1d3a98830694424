//! What the client of a request may do. The server decides that, and puts its answer in the request.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use iceberg::{NamespaceIdent, TableIdent};

use crate::catalog::{CatalogError, CatalogResult, Failure};

/// The levels of a namespace have dots between them.
pub trait Permit: Send + Sync {
    fn may_use_table(&self, namespace: &str, name: &str, writes: bool) -> bool;

    fn may_change_namespace(&self, namespace: &str) -> bool;
}

pub struct Client(Arc<dyn Permit>);

impl Client {
    pub fn reads(&self, table: &TableIdent) -> CatalogResult<()> {
        self.uses(table, false)
    }

    pub fn writes(&self, table: &TableIdent) -> CatalogResult<()> {
        self.uses(table, true)
    }

    fn uses(&self, table: &TableIdent, writes: bool) -> CatalogResult<()> {
        let is_allowed = self.0.may_use_table(&table.namespace.join("."), &table.name, writes);
        is_allowed.then_some(()).ok_or_else(|| denied(format_args!("table \"{table}\"")))
    }

    pub fn changes(&self, namespace: &NamespaceIdent) -> CatalogResult<()> {
        let is_allowed = self.0.may_change_namespace(&namespace.join("."));
        is_allowed.then_some(()).ok_or_else(|| denied(format_args!("namespace \"{namespace}\"")))
    }
}

fn denied(what: std::fmt::Arguments) -> CatalogError {
    Failure::Denied.because(format!("permission denied for Iceberg {what}"))
}

impl<S: Send + Sync> FromRequestParts<S> for Client {
    type Rejection = CatalogError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> CatalogResult<Self> {
        parts.extensions.get().cloned().map(Self).ok_or_else(|| denied(format_args!("catalog")))
    }
}
