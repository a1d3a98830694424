//! Runs stream plans on timely workers. Each view or sink is its own dataflow.
//!
//! The server drives [`Workers`] an epoch at a time: it opens the epoch, feeds it changes, and
//! seals it. Back come the writes of each view, for the server to commit; nothing here writes to
//! RocksDB. Start with `workers.rs`, then `worker.rs` for one thread's side of an epoch,
//! `render.rs` for how a plan becomes a dataflow, and `operators/`.
//!
//! Within an epoch, changes have no order: a retraction may overtake its insert. Operators sum
//! them, and require a count to be positive only once the epoch is sealed.

mod chain;
mod cluster;
mod context;
mod error_log;
mod exchange;
mod expiry;
mod host;
pub mod layout;
mod lineage;
mod operators;
mod pacer;
mod pressure;
mod protocol;
mod render;
mod spool;
pub mod time;
mod worker;
mod workers;

pub use cluster::{Duct, Joint, OtherNodes};
pub use error_log::ErrorLog;
pub use pressure::{Pressure, PressureReport};
pub use protocol::{Doomed, Effort, Gate, Memory, Opening, ScanId, ViewOutcome};
pub use workers::Workers;

/// The message of a caught panic, as the error that it is reported with.
pub fn panic_error(panic: &(dyn std::any::Any + Send)) -> frazil_types::Error {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    frazil_types::Error::internal(
        owned.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic"),
    )
}
