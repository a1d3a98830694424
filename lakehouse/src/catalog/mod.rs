//! A catalog maps a table's name to its current metadata, and replaces that atomically.
//!
//! What matters most about a failed commit is whether it may still have happened, so every error
//! has a [`Failure`] that says so.

mod builtin;
mod pointers;
mod rest;
mod server;
mod warehouse;

use async_trait::async_trait;
use frazil_types::{Error, SqlState};
use iceberg::spec::TableMetadata;
use iceberg::{NamespaceIdent, TableIdent, TableRequirement, TableUpdate};
use iceberg_catalog_rest::CreateTableRequest;

pub use builtin::BuiltinCatalog;
pub use pointers::PointerStore;
pub use rest::{RestCatalog, RestOptions};
pub use server::rest_router;

use crate::store::Properties;

/// Joins the levels of a namespace in a URL.
const LEVEL_SEPARATOR: char = '\u{1f}';
const MAX_NAME_BYTES: usize = 255;

#[async_trait]
pub trait Catalog: Send + Sync {
    async fn create_namespace(&self, name: &NamespaceIdent) -> CatalogResult<()>;

    async fn create_table(
        &self,
        namespace: &NamespaceIdent,
        request: CreateTableRequest,
    ) -> CatalogResult<()>;

    async fn load_table(&self, name: &TableIdent) -> CatalogResult<LoadedTable>;

    /// Applies all of the updates if all of the requirements hold, and otherwise none.
    async fn commit(&self, name: &TableIdent, commit: Commit) -> CatalogResult<()>;
}

pub struct LoadedTable {
    pub metadata: TableMetadata,
    /// What the catalog says about reaching the table's files, perhaps with credentials.
    pub storage: Properties,
}

pub struct Commit {
    pub requirements: Vec<TableRequirement>,
    pub updates: Vec<TableUpdate>,
}

pub type CatalogResult<T> = Result<T, CatalogError>;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct CatalogError {
    pub failure: Failure,
    pub message: String,
}

/// Why a request failed. After all but [`Failure::OutcomeUnknown`], it changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    NoSuchNamespace,
    NoSuchTable,
    AlreadyExists,
    NamespaceNotEmpty,
    /// A requirement of a commit no longer holds.
    Conflict,
    Invalid,
    Denied,
    Unsupported,
    /// The catalog or its storage could not be reached, or asked for a pause.
    Unavailable,
    /// The request may have taken effect, or may yet.
    OutcomeUnknown,
}

impl Failure {
    fn because(self, message: impl ToString) -> CatalogError {
        CatalogError { failure: self, message: message.to_string() }
    }
}

impl From<CatalogError> for Error {
    fn from(error: CatalogError) -> Self {
        let state = match error.failure {
            Failure::NoSuchNamespace => SqlState::InvalidSchemaName,
            Failure::NoSuchTable => SqlState::UndefinedTable,
            Failure::AlreadyExists => SqlState::DuplicateObject,
            Failure::NamespaceNotEmpty => SqlState::DependentObjectsStillExist,
            Failure::Conflict => SqlState::SerializationFailure,
            Failure::Invalid => SqlState::InvalidParameterValue,
            Failure::Denied => SqlState::InvalidAuthorization,
            Failure::Unsupported => SqlState::FeatureNotSupported,
            Failure::Unavailable => SqlState::UnableToConnect,
            Failure::OutcomeUnknown => SqlState::ConnectionFailure,
        };
        Self::new(state, error.message)
    }
}

/// Accepts any name of a table, or of one level of a namespace, that a URL can carry.
pub fn check_name(name: &str) -> CatalogResult<()> {
    let fault = match name {
        "" => "it is empty",
        "." | ".." => "a URL cannot hold it",
        _ if name.len() > MAX_NAME_BYTES => "it is longer than 255 bytes",
        _ if name.contains(char::is_control) => "it has a control character",
        _ => return Ok(()),
    };
    Err(Failure::Invalid.because(format_args!("invalid Iceberg name {name:?}: {fault}")))
}

/// A namespace and all that contain it, outermost first.
pub fn with_parents(namespace: &NamespaceIdent) -> Vec<NamespaceIdent> {
    let mut levels: Vec<_> =
        std::iter::successors(Some(namespace.clone()), NamespaceIdent::parent).collect();
    levels.reverse();
    levels
}
