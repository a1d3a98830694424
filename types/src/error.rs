//! Errors and notices as Postgres clients expect them: a SQLSTATE, a message, and what to do next.

use std::fmt;

use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

use crate::{SqlState, SqlType};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error that a user can be shown. Boxed, so that a `Result` stays small on hot paths.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Error(Box<Report>);

/// The fields of an [`Error`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Report {
    pub state: SqlState,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    /// Where in the statement the fault is, in characters from 1.
    pub position: Option<usize>,
    /// What was being done, innermost first, a line for each: `COPY t, line 2`.
    pub context: Option<String>,
    /// The objects that a violated constraint is about.
    pub schema: Option<String>,
    pub table: Option<String>,
    pub column: Option<String>,
    pub constraint: Option<String>,
}

impl Error {
    pub fn new(state: SqlState, message: impl Into<String>) -> Self {
        Self(Box::new(Report {
            state,
            message: message.into(),
            detail: None,
            hint: None,
            position: None,
            context: None,
            schema: None,
            table: None,
            column: None,
            constraint: None,
        }))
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
            SqlType::Date | SqlType::Time | SqlType::Interval => {
                let message = format!("{} out of range", ty.internal_name());
                Self::new(SqlState::DatetimeFieldOverflow, message)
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
        let state = match ty.category() {
            'D' | 'T' => SqlState::InvalidDatetimeFormat,
            _ => SqlState::InvalidTextRepresentation,
        };
        let name = match ty {
            SqlType::Time | SqlType::Timestamp => ty.internal_name().into(),
            _ => ty.to_string(),
        };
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

    /// Adds a line to the context, after those of the steps within this one.
    #[must_use]
    pub fn with_context(mut self, context: impl Into<String>) -> Self {
        let line = context.into();
        self.0.context = Some(match self.0.context.take() {
            Some(inner) => format!("{inner}\n{line}"),
            None => line,
        });
        self
    }

    #[must_use]
    pub fn with_table(mut self, schema: impl Into<String>, table: impl Into<String>) -> Self {
        (self.0.schema, self.0.table) = (Some(schema.into()), Some(table.into()));
        self
    }

    #[must_use]
    pub fn with_column(mut self, column: impl Into<String>) -> Self {
        self.0.column = Some(column.into());
        self
    }

    #[must_use]
    pub fn with_constraint(mut self, constraint: impl Into<String>) -> Self {
        self.0.constraint = Some(constraint.into());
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
