//! One database on several machines.
//!
//! Every node has workers in one timely computation, and a RocksDB with the keys of its vnodes. The
//! first node, the [`Leader`], also has the engine: the catalog, the sessions, the writer and the epoch
//! loop. The others are members, which do as it says and pass their clients on to it.
//!
//! Timely cannot outlive a peer. So any loss ends the *attempt*: each process starts afresh, and they
//! meet again at the last epoch that the leader has decided. That is the only way to recover, and also
//! how a cluster starts.
//!
//! Read `life.rs`, `forming/`, then `leader.rs` beside `member.rs`.

mod checkpoints;
mod figures;
mod forming;
mod front;
mod leader;
mod life;
mod member;
mod network;
mod node;
mod protocol;
mod requests;
mod roll;
mod shelf;
mod sources;
mod watch;

pub use self::checkpoints::Checkpoints;
pub use self::figures::{NodeFigures, resident_bytes};
pub use self::leader::{Cut, Leader};
pub use self::life::run;
pub use self::node::Node;
pub use self::requests::Pin;
pub use self::roll::Roll;
pub use self::sources::spread;
