//! Apache Iceberg: catalogs, commits, and the sink that keeps a table equal to a view.
//!
//! - `catalog` finds a table's metadata and swaps it atomically: over REST, or in the built-in
//!   catalog, which is also served over REST.
//! - `table` reads and writes what the metadata points to: Parquet files, manifests, snapshots.
//! - `sink` turns changes into snapshots, exactly once. Start reading at `sink/delivery.rs`.

mod catalog;
mod sink;
mod store;
mod table;

pub use catalog::{BuiltinCatalog, PointerStore, rest_router};
pub use sink::IcebergSink;
