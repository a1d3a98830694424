//! What a capture of an upstream database tells the server.
//!
//! It reports changes to tables, and boundaries between them. All that lies between two boundaries
//! is committed at once, with the cursors of the second. So an upstream transaction is never half
//! visible, and a capture that starts from those cursors leaves no gap and makes no double.

mod cell;
mod cursor;
mod database;
mod load;
mod mirror;
mod rows;
mod turns;

use frazil_types::{ChangeBatch, Error, Result, SqlState};
use tokio::sync::mpsc;

pub(crate) use self::cell::Cell;
pub use self::cursor::Cursor;
pub(crate) use self::cursor::Stage;
pub(crate) use self::database::Channels;
pub use self::database::{Capture, Database};
pub(crate) use self::load::Load;
pub use self::mirror::{Mirror, TableName};
pub(crate) use self::rows::Rows;
pub(crate) use self::turns::{Copied, Turns, send_copied, warn_of_idle_node};

/// In bytes of upstream's log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SlotHealth {
    /// How far the stream is behind.
    pub lag: u64,
    /// How much upstream keeps.
    pub retained: u64,
}

/// A load runs beside the stream, and the boundaries of one say nothing of the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    Stream,
    Load,
}

pub enum Captured {
    /// With the id of its table.
    Change(Lane, u32, Change),
    Boundary(Lane, Boundary),
    /// The capture has ended. Another may start from the cursors that are committed.
    Failed(Error),
}

#[derive(serde::Serialize, serde::Deserialize)]
pub enum Change {
    /// In their order. Where there is a key, an insert replaces the row that has it, and a delete
    /// has no other values.
    Rows {
        changes: ChangeBatch,
        unchanged: Vec<Unchanged>,
    },
    Truncate,
}

/// A large value that an update did not touch, and so did not carry. It is that of the row which
/// the change before `row` deletes.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Unchanged {
    pub row: u32,
    pub column: u16,
}

#[derive(Default)]
pub struct Boundary {
    /// The changes to a table are void unless its cursor [stands](Cursor::stands).
    pub cursors: Vec<(u32, Cursor)>,
    /// Once this boundary is durable, upstream may forget its log up to here.
    pub confirm: Option<u64>,
}

pub(crate) async fn send(out: &mpsc::Sender<Captured>, captured: Captured) -> Result<()> {
    let closed = |_| Error::new(SqlState::ConnectionFailure, "the capture was closed");
    out.send(captured).await.map_err(closed)
}

/// An outage is tried again. Any other error stops the table that it is about.
pub(crate) fn is_outage(error: &Error) -> bool {
    use SqlState::{ConnectionFailure, CrashShutdown, UnableToConnect};
    matches!(error.state, UnableToConnect | ConnectionFailure | CrashShutdown)
}

pub(crate) fn not_ready(message: impl Into<String>, fix: impl Into<String>) -> Error {
    Error::new(SqlState::ObjectNotInPrerequisiteState, message).with_hint(fix)
}
