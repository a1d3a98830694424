//! Secrets and connections, and the options of other objects that refer to them.
//!
//! Options are stored as written, with `SECRET x` as `${secret x}`. An object carries a copy of each
//! secret and connection that it refers to, so a change to one is a new version of all who use it,
//! and their connectors start again.

use std::collections::BTreeMap;
use std::fmt;

use frazil_types::{Error, Result};
use serde::{Deserialize, Serialize};

use super::{Connector, Format, Object, ObjectKind, Options, Sink, Source, Table};

/// The option that names a connection.
pub(crate) const CONNECTION_OPTION: &str = "connection";
/// What comes before a secret's name inside `${}`, for `SECRET x` and for `SECRET x AS FILE`.
pub(crate) const SECRET: &str = "secret ";
pub(crate) const SECRET_FILE: &str = "secret-file ";
/// What is shown for a secret's value.
pub(crate) const REDACTED: &str = "[REDACTED]";

/// By what an option calls each: the text inside `${}`, or "connection" and its name.
pub type References = BTreeMap<String, Object>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Secret {
    value: String,
}

impl Secret {
    pub(crate) fn new(value: String) -> Self {
        Self { value }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(REDACTED)
    }
}

/// Options that sources and sinks share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Connection {
    /// Its `type` option, which is not among the others.
    pub system: String,
    pub options: Options,
}

/// What options may stand for, outside the catalog.
pub trait Surroundings {
    /// The value of a name that is no secret's, in this option.
    fn variable(&self, option: &str, name: &str) -> Result<String>;

    /// The path of a file that holds this.
    fn file_of(&self, content: &str) -> Result<String>;
}

impl Object {
    /// Those of its `WITH` clause, and its format.
    pub fn options(&self) -> Option<(&Options, Option<&Format>)> {
        match &self.kind {
            ObjectKind::Sink(Sink { options, format, .. }) => Some((options, format.as_ref())),
            ObjectKind::Connection(Connection { options, .. }) => Some((options, None)),
            _ => self.connector(),
        }
    }

    pub(crate) fn options_mut(&mut self) -> Option<(&mut Options, Option<&mut Format>)> {
        match &mut self.kind {
            ObjectKind::Source(Source { options, format, .. })
            | ObjectKind::Sink(Sink { options, format, .. })
            | ObjectKind::Table(Table {
                connector: Some(Connector { options, format, .. }), ..
            }) => Some((options, format.as_mut())),
            ObjectKind::Connection(Connection { options, .. }) => Some((options, None)),
            _ => None,
        }
    }

    /// Some of its options as a connector takes them: over those of their connection, and with each
    /// `${NAME}` replaced.
    pub fn resolve(&self, options: &Options, around: &dyn Surroundings) -> Result<Options> {
        let mut resolved = Options::new();
        for (option, value) in options {
            if option == CONNECTION_OPTION
                && let Some(shared) = self.references.get(&connection_reference(value))
                && let ObjectKind::Connection(connection) = &shared.kind
            {
                for (option, value) in shared.resolve(&connection.options, around)? {
                    resolved.entry(option).or_insert(value);
                }
                continue;
            }
            let value =
                substitute(value, |name| match self.references.get(name).map(|used| &used.kind) {
                    Some(ObjectKind::Secret(secret)) if name.starts_with(SECRET_FILE) => {
                        around.file_of(&secret.value)
                    }
                    Some(ObjectKind::Secret(secret)) => Ok(secret.value.clone()),
                    _ => around.variable(option, name),
                });
            resolved.insert(option.clone(), value?);
        }
        Ok(resolved)
    }

    /// Takes the values of its secrets out of an error, since a connector may quote any option.
    pub fn redact(&self, mut error: Error) -> Error {
        if let ObjectKind::Secret(Secret { value }) = &self.kind
            && !value.is_empty()
        {
            let hide = |text: &str| text.replace(value, REDACTED);
            let mut hidden = Error::new(error.state, hide(&error.message));
            if let Some(detail) = &error.detail {
                hidden = hidden.with_detail(hide(detail));
            }
            if let Some(hint) = &error.hint {
                hidden = hidden.with_hint(hide(hint));
            }
            error = hidden;
        }
        self.references.values().fold(error, |error, used| used.redact(error))
    }
}

pub(crate) fn connection_reference(name: &str) -> String {
    format!("{CONNECTION_OPTION} {name}")
}

/// Replaces each `${NAME}`. What takes its place is not searched again.
pub(crate) fn substitute(
    mut text: &str,
    mut value: impl FnMut(&str) -> Result<String>,
) -> Result<String> {
    let mut replaced = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((name, after)) = rest.split_once('}')
    {
        replaced = replaced + before + &value(name)?;
        text = after;
    }
    Ok(replaced + text)
}
