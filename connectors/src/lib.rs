//! Sources, sinks and formats, behind two small traits: start at [`Source`] and [`Sink`].
//!
//! A connector (`kafka`, `file`, `datagen`) finds messages and their offsets. A format (`format`)
//! turns messages into Arrow columns. `registry` picks one of each from a statement's options.
//! A database is no such source, since its changes come in transactions: see `capture`.

mod blackhole;
mod capture;
mod crew;
mod datagen;
mod file;
mod format;
mod generator;
mod kafka;
mod mysql;
mod nexmark;
mod options;
mod postgres;
mod registry;
mod row_changes;
mod sink;
mod source;

pub use capture::{
    Boundary, Capture, Captured, Change, Cursor, Database, Lane, Mirror, SlotHealth, Unchanged,
};
pub use crew::{Crew, Line, Trade, Traffic, decode_message, node_lost};
pub use mysql::copy_for_first_node as copy_mysql_for_first_node;
pub use options::{OptionReader, Options};
pub use postgres::copy_for_first_node as copy_postgres_for_first_node;
pub use registry::{
    Format, Include, SourceSpec, open_sink, open_source, open_source_by, skips_unread_columns,
};
pub use sink::*;
pub use source::{
    EventTimes, Offsets, Origin, Parked, Read, Rejected, Share, Sharing, Source, SourceBatch,
    SourceReader, UNORDERED, is_partition,
};

/// Blocks a reader's thread on a request that `runtime` carries out.
fn wait_for<T: Send + 'static>(
    runtime: &tokio::runtime::Handle,
    request: impl Future<Output = frazil_types::Result<T>> + Send + 'static,
) -> frazil_types::Result<T> {
    futures::executor::block_on(runtime.spawn(request)).map_err(frazil_types::Error::internal)?
}

/// The innermost of a chain of errors, which says the most.
fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.last().unwrap_or(error).to_string()
}
