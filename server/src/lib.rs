//! The `frazil` server. A statement comes in through `wire`, is bound and run by a `session`, reads
//! with `query`, and writes through the `engine`, which owns the epoch loop. `serve` starts them,
//! or on several machines `cluster`.

mod access;
pub mod backup;
pub mod cli;
mod cluster;
pub mod demo;
mod door;
mod engine;
mod http;
mod introspection;
mod query;
mod schema_changes;
pub mod serve;
mod session;
mod tls;
mod wire;

pub use engine::STACK_BYTES;
