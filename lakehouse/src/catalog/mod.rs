//! A catalog maps a table's name to its current metadata, and replaces that atomically.
//!
//! What matters most about a failed commit is whether it may still have happened, so every error
//! has a [`Failure`] that says so.
//!
//! A REST catalog is sent a commit's updates. For the others, Frazil writes the next metadata file
//! itself, and then swaps a pointer (`builtin`, `metastore`) or races for a file name (`storage`).

mod builtin;
mod glue;
mod hive;
mod hive_types;
mod http;
mod jdbc;
mod metadata;
mod metastore;
mod postgres;
mod rest;
mod signing;
mod storage;

use async_trait::async_trait;
use frazil_types::{Error, SqlState};
use iceberg::spec::TableMetadata;
use iceberg::{NamespaceIdent, TableIdent, TableRequirement, TableUpdate};
use iceberg_catalog_rest::CreateTableRequest;

pub use builtin::{BuiltinCatalog, Permit, PointerStore, rest_router};
pub use glue::Glue;
pub use hive::Hive;
pub use http::{bearer, secret_header};
pub use jdbc::{DEFAULT_CATALOG_NAME, Jdbc};
pub use metastore::MetastoreCatalog;
pub use rest::{Login, RestCatalog, RestOptions};
pub use signing::{AwsIdentity, Signer};
pub use storage::StorageCatalog;

use crate::store::Properties;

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

    /// Also finishes what a commit that was cut short has left undone.
    async fn load_to_write(&self, name: &TableIdent) -> CatalogResult<LoadedTable> {
        self.load_table(name).await
    }

    /// Applies all of the updates if all of the requirements hold, and otherwise none.
    async fn commit(&self, name: &TableIdent, commit: Commit) -> CatalogResult<()>;

    /// Removes the table and its files.
    async fn drop_table(&self, name: &TableIdent) -> CatalogResult<()>;
}

pub struct LoadedTable {
    pub metadata: TableMetadata,
    /// What the catalog says about reaching the table's files, perhaps with credentials.
    pub storage: Properties,
}

impl From<TableMetadata> for LoadedTable {
    fn from(metadata: TableMetadata) -> Self {
        Self { metadata, storage: Properties::new() }
    }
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
    /// The catalog could not be reached, or asked for a pause.
    Unavailable,
    /// A metadata file could not be read or written.
    Storage,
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
            Failure::Storage => SqlState::IoError,
            Failure::OutcomeUnknown => SqlState::ConnectionFailure,
        };
        Self::new(state, error.message)
    }
}

/// For the errors of a store.
impl From<Error> for CatalogError {
    fn from(error: Error) -> Self {
        let failure = match error.state {
            SqlState::FeatureNotSupported => Failure::Unsupported,
            SqlState::InvalidParameterValue => Failure::Invalid,
            _ => Failure::Storage,
        };
        failure.because(&error.message)
    }
}

fn invalid(error: impl ToString) -> CatalogError {
    Failure::Invalid.because(error)
}

fn no_such_table(name: &TableIdent) -> CatalogError {
    Failure::NoSuchTable.because(format_args!("Iceberg table \"{name}\" does not exist"))
}

fn table_exists(name: &TableIdent) -> CatalogError {
    Failure::AlreadyExists.because(format_args!("Iceberg table \"{name}\" already exists"))
}

fn lost_race() -> CatalogError {
    Failure::Conflict.because("another commit came first")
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
