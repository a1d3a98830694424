//! One value of an upstream row, as it came.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell<'a> {
    Null,
    /// Stored out of line, and not touched by this update.
    Unchanged,
    /// As Postgres writes a value of the column's upstream type.
    Text(&'a [u8]),
    /// As Postgres sends one.
    Binary(&'a [u8]),
}
