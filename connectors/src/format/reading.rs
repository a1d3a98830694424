//! What the readers of every encoding have in common.

use frazil_types::Error;

/// Where messages come from.
#[derive(Clone, Copy)]
pub(crate) enum Carrier<'a> {
    Topic(&'a str),
    Files,
}

/// Why a message gave no row.
pub(crate) enum Fault {
    Bad(String),
    /// Its schema could not be fetched, so it must be read again later.
    Outage(Error),
}

impl<T: Into<String>> From<T> for Fault {
    fn from(reason: T) -> Self {
        Self::Bad(reason.into())
    }
}
