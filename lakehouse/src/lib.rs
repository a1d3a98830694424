//! Apache Iceberg: catalogs, commits, and the sink that keeps a table equal to a view.
//!
//! - `connection` reads the options that lead to a `catalog`, which finds a table's metadata and
//!   swaps it atomically, and to a `store`, which holds its files.
//! - `table` reads and writes what the metadata points to: Parquet files, manifests, snapshots.
//! - `scan` reads a table for a query, or follows it as a source.
//! - `upkeep` decides which files to merge and which snapshots to expire.
//! - `relocation` moves a warehouse's tables to another folder, for a restore.
//! - `sink` turns changes into snapshots, exactly once. Start reading at `sink/delivery.rs`.

#![allow(unexpected_cfgs, reason = "typetag's macro names a system that Rust does not know")]

mod catalog;
mod connection;
mod relocation;
mod scan;
mod secrets;
mod sink;
mod store;
mod table;
mod upkeep;

pub use catalog::{BuiltinCatalog, Permit, PointerStore, rest_router};
pub use relocation::{Relocation, newest_metadata};
pub use scan::{
    Filter, IcebergSource, LakeTable, Loaded, MetadataTable, Operator, Page, Scan, Version,
};
pub use sink::{IcebergSink, owned};
pub use store::settings::{NO_FILES, NO_SERVER_KEYS};
pub use store::{OrCannot, Store as FileStore, check_location, sync_directories};
pub use table::write_for_first_node;
