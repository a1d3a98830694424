//! All that Frazil keeps on disk: one RocksDB, written in one atomic, synced commit an epoch.
//!
//! Writers build sorted [`Run`]s and never touch RocksDB. A [`StateView`] reads runs that are not
//! yet committed over a snapshot, which lets the next epoch compute while [`Store::commit`] syncs
//! the last. Start with `keyspace.rs` for where things are, then `relation.rs` for how rows lie.
//! In a cluster each node has a store, and `placement.rs` says with which keys.
//!
//! Every byte layout in this crate is a stored format, covered by [`FORMAT_VERSION`].

#[cfg(target_endian = "big")]
compile_error!("the stored formats copy Arrow's buffers, and are little-endian");

mod byte_rows;
mod ceilings;
mod cells;
mod directory;
mod disk_run;
mod elsewhere;
mod handover;
mod key;
mod key_order;
mod keyspace;
mod layer;
mod log;
mod placement;
mod prepared;
mod relation;
mod row;
mod row_cache;
mod run;
mod scratch;
mod spill;
mod store;
mod view;
mod write_set;

pub use byte_rows::ByteRows;
pub use directory::{FORMAT_VERSION, Space, is_readable_format};
pub use elsewhere::{Elsewhere, KeyPage};
pub use frazil_types::{decode_chunk, encode_chunk};
pub use key::{SortOrder, VNODES, encode_keys, encode_sort_keys, vnode};
pub use key_order::key_order;
pub use keyspace::{KeyRange, StateId};
pub use layer::RunStack;
pub use log::{Log, LogWriter};
pub use placement::Placement;
pub use prepared::Prepared;
pub use relation::{Layout, Page, StoredRelation, add_copies, decode_count};
pub use row::{RowDecoder, encode_rows};
pub use run::{Run, RunBuilder, head_of};
pub use scratch::{Scratch, scratch_error};
pub use store::Store;
pub use view::{StateView, Visit};
pub use write_set::{Ticket, WriteSet};

/// A moment between two durable steps. Tests name it in `FAILPOINTS` to kill the process there.
pub fn crash_point(name: &str) {
    fail::fail_point!(name, |_| {
        eprintln!("crashing at failpoint {name}");
        std::process::abort()
    });
}
