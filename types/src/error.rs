//! Errors and notices as Postgres clients expect them: a SQLSTATE, a message, and what to do next.

use std::fmt;

use arrow::error::ArrowError;

use crate::{SqlState, SqlType};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error that a user can be shown. Boxed, so that a `Result` stays small on hot paths.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Error(Box<Report>);

/// The fields of an [`Error`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Report {
    pub state: SqlState,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    /// Where in the statement the fault is, in characters from 1.
    pub position: Option<usize>,
}

impl Error {
    pub fn new(state: SqlState, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Report { state, message, detail: None, hint: None, position: None }))
    }

    /// Valid SQL that Frazil cannot run: "`construct` is not supported".
    pub fn unsupported(construct: impl fmt::Display) -> Self {
        Self::new(SqlState::FeatureNotSupported, format!("{construct} is not supported"))
    }

    /// A bug in Frazil. No input should lead here.
    pub fn internal(message: impl fmt::Display) -> Self {
        Self::new(SqlState::InternalError, format!("internal error: {message}"))
    }

    /// Stored bytes that do not have the layout that Frazil wrote.
    pub fn corrupt(what: impl fmt::Display) -> Self {
        Self::new(SqlState::DataCorrupted, format!("stored data is damaged: {what}"))
    }

    #[cold]
    pub fn division_by_zero() -> Self {
        Self::new(SqlState::DivisionByZero, "division by zero")
    }

    /// A result that `ty` cannot hold: "integer out of range".
    #[cold]
    pub fn out_of_range(ty: &SqlType) -> Self {
        match ty {
            SqlType::Timestamp | SqlType::TimestampTz => {
                Self::new(SqlState::DatetimeFieldOverflow, "timestamp out of range")
            }
            SqlType::Date | SqlType::Interval => {
                Self::new(SqlState::DatetimeFieldOverflow, format!("{ty} out of range"))
            }
            SqlType::Numeric(_) => {
                Self::new(SqlState::NumericValueOutOfRange, "value overflows numeric format")
            }
            _ => Self::new(SqlState::NumericValueOutOfRange, format!("{ty} out of range")),
        }
    }

    /// Text that does not spell a value of `ty`.
    #[cold]
    pub(crate) fn invalid_input(ty: &SqlType, text: &str) -> Self {
        let state = match ty {
            SqlType::Date | SqlType::Timestamp | SqlType::TimestampTz | SqlType::Interval => {
                SqlState::InvalidDatetimeFormat
            }
            _ => SqlState::InvalidTextRepresentation,
        };
        let name = if *ty == SqlType::Timestamp { "timestamp".into() } else { ty.to_string() };
        Self::new(state, format!("invalid input syntax for type {name}: \"{text}\""))
    }

    #[must_use]
    pub fn with_detail(mut self, detail: impl Into<String>) -> Self {
        self.0.detail = Some(detail.into());
        self
    }

    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// Sets the position, unless a more exact one is there already.
    #[must_use]
    pub fn at(mut self, position: usize) -> Self {
        self.0.position.get_or_insert(position);
        self
    }
}

impl std::ops::Deref for Error {
    type Target = Report;

    fn deref(&self) -> &Report {
        &self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        match &self.detail {
            Some(detail) => write!(f, " ({detail})"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {}

/// Frazil checks users' values itself, so Arrow refuses only an oversized batch or our own mistake.
impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::OffsetOverflowError(_) => {
                Self::new(SqlState::ProgramLimitExceeded, "a column of one batch exceeds 2 GiB")
            }
            other => Self::internal(other),
        }
    }
}

/// Something the user should know about a statement that succeeded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice(pub String);
