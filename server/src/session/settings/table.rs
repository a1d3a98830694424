//! Every setting, with its default and the values that it takes.
//!
//! A value that Postgres takes but that would have no effect here is refused with 0A000.

use frazil_types::{Error, Result, SqlState, TimeZone};

use super::Values;
use super::parse::{Given, show_bool, show_duration};

/// Checks a value, records its meaning, and gives the text that `SHOW` prints.
type Apply = fn(Given, &mut Values) -> Result<String>;

pub struct Setting {
    pub name: &'static str,
    /// `None` for the user's name.
    pub default: Option<&'static str>,
    pub description: &'static str,
    /// Whether the client is told of each change.
    pub is_reported: bool,
    apply: Apply,
}

impl Setting {
    pub fn apply(&self, text: &str, values: &mut Values) -> Result<String> {
        (self.apply)(Given { name: self.name, text }, values)
    }

    const fn new(
        name: &'static str,
        default: &'static str,
        apply: Apply,
        description: &'static str,
    ) -> Self {
        Self { name, default: Some(default), description, is_reported: false, apply }
    }

    const fn reported(self) -> Self {
        Self { is_reported: true, ..self }
    }
}

#[rustfmt::skip]
pub static SETTINGS: &[Setting] = &[
    Setting::new("application_name", "", application_name, "The name that the client gives itself.").reported(),
    Setting::new("background_ddl", "off", only_off, "Whether CREATE returns before a view is loaded."),
    Setting::new("bytea_output", "hex", bytea_output, "How bytea is written as text."),
    Setting::new("client_encoding", "UTF8", client_encoding, "The encoding of text to and from the client.").reported(),
    Setting::new("client_min_messages", "notice", min_messages, "The least severe message that is sent."),
    Setting::new("DateStyle", "ISO, MDY", date_style, "How dates are written and read.").reported(),
    Setting::new("default_transaction_deferrable", "off", any_bool, "A read-only transaction never has a conflict, whether on or off."),
    Setting::new("default_transaction_isolation", "serializable", isolation, "Every transaction is serializable."),
    Setting::new("default_transaction_read_only", "off", default_read_only, "Whether new transactions refuse writes.").reported(),
    Setting::new("extra_float_digits", "1", float_digits, "Floats are written in their shortest exact form."),
    Setting::new("idle_in_transaction_session_timeout", "0", no_timeout, "An idle transaction is never ended."),
    Setting::new("in_hot_standby", "off", fixed, "Whether this server is a standby.").reported(),
    Setting::new("integer_datetimes", "on", fixed, "Timestamps are whole microseconds.").reported(),
    Setting::new("IntervalStyle", "postgres", interval_style, "How intervals are written.").reported(),
    Setting::new("is_superuser", "on", fixed, "Whether the user may do everything.").reported(),
    Setting::new("lock_timeout", "0", no_timeout, "Only statement_timeout bounds a wait."),
    Setting::new("max_identifier_length", "63", fixed, "The most bytes in a name."),
    Setting::new("rw_implicit_flush", "on", any_bool, "A client reads its own writes, whether on or off."),
    Setting::new("search_path", "\"$user\", public", search_path, "The schemas searched for a name.").reported(),
    Setting::new("server_encoding", "UTF8", fixed, "The encoding of stored text.").reported(),
    Setting::new("server_version", "18.0", fixed, "The version of Postgres that Frazil follows.").reported(),
    Setting::new("server_version_num", "180000", fixed, "That version, as a number."),
    Setting { default: None, ..Setting::new("session_authorization", "", fixed, "The user's name.").reported() },
    Setting::new("standard_conforming_strings", "on", only_on, "A backslash in '...' is an ordinary character.").reported(),
    Setting::new("statement_timeout", "0", statement_timeout, "How long a statement may run; 0 for no limit."),
    Setting::new("TimeZone", "UTC", time_zone, "The zone in which timestamps are written and read.").reported(),
    Setting::new("transaction_deferrable", "off", any_bool, "As default_transaction_deferrable, for this transaction."),
    Setting::new("transaction_isolation", "serializable", isolation, "This transaction is serializable."),
    Setting::new("transaction_read_only", "off", read_only, "Whether this transaction refuses writes."),
];

fn fixed(given: Given, _: &mut Values) -> Result<String> {
    let message = format!("parameter \"{}\" cannot be changed", given.name);
    Err(Error::new(SqlState::CantChangeRuntimeParam, message))
}

fn any_bool(given: Given, _: &mut Values) -> Result<String> {
    given.boolean().map(show_bool)
}

fn only_on(given: Given, _: &mut Values) -> Result<String> {
    given.honour_if(given.boolean()?, "on")
}

fn only_off(given: Given, _: &mut Values) -> Result<String> {
    given.honour_if(!given.boolean()?, "off")
}

fn no_timeout(given: Given, _: &mut Values) -> Result<String> {
    given.honour_if(given.duration()?.is_zero(), "0")
}

/// As in Postgres: printable ASCII with other bytes escaped, and no longer than a name.
fn application_name(given: Given, _: &mut Values) -> Result<String> {
    let escaped = given.text.bytes().take(63).map(|byte| match byte {
        b' '..=b'~' => char::from(byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    });
    Ok(escaped.collect())
}

fn bytea_output(given: Given, _: &mut Values) -> Result<String> {
    given.honour_if(given.choice(&["escape", "hex"])? == "hex", "hex")
}

/// `SQL_ASCII` asks for no conversion, which is what UTF-8 gets too.
fn client_encoding(given: Given, _: &mut Values) -> Result<String> {
    let letters = given.text.replace(|letter: char| !letter.is_ascii_alphanumeric(), "");
    match letters.to_ascii_lowercase().as_str() {
        "sqlascii" => Ok("SQL_ASCII".to_owned()),
        other => given.honour_if(matches!(other, "utf8" | "unicode"), "UTF8"),
    }
}

fn min_messages(given: Given, values: &mut Values) -> Result<String> {
    let level = given.choice(&[
        "debug5", "debug4", "debug3", "debug2", "debug1", "log", "notice", "warning", "error",
    ])?;
    values.sends_warnings = level != "error";
    values.sends_notices = level != "error" && level != "warning";
    Ok(level.to_owned())
}

fn date_style(given: Given, _: &mut Values) -> Result<String> {
    let mut is_ours = true;
    for word in given.list() {
        match word.to_ascii_lowercase().as_str() {
            "iso" | "mdy" | "us" | "noneuro" | "noneuropean" | "default" => {}
            "sql" | "postgres" | "german" | "dmy" | "ymd" | "euro" | "european" => is_ours = false,
            _ => {
                return Err(given
                    .invalid()
                    .with_detail(format!("Unrecognized key word: \"{word}\".")));
            }
        }
    }
    given.honour_if(is_ours, "ISO, MDY")
}

fn interval_style(given: Given, _: &mut Values) -> Result<String> {
    let style = given.choice(&["postgres", "postgres_verbose", "sql_standard", "iso_8601"])?;
    given.honour_if(style == "postgres", "postgres")
}

/// Any value above 0 means the shortest exact form.
fn float_digits(given: Given, _: &mut Values) -> Result<String> {
    match given.integer(-15..=3)? {
        digits @ 1.. => Ok(digits.to_string()),
        _ => Err(given.unsupported("1")),
    }
}

/// Serializable gives all that a weaker level promises.
fn isolation(given: Given, _: &mut Values) -> Result<String> {
    given.choice(&["serializable", "repeatable read", "read committed", "read uncommitted"])?;
    Ok("serializable".to_owned())
}

fn read_only(given: Given, values: &mut Values) -> Result<String> {
    values.read_only = given.boolean()?;
    Ok(show_bool(values.read_only))
}

fn default_read_only(given: Given, values: &mut Values) -> Result<String> {
    values.default_read_only = given.boolean()?;
    Ok(show_bool(values.default_read_only))
}

fn search_path(given: Given, values: &mut Values) -> Result<String> {
    let unquoted = |word: &str| match word.strip_prefix('"').and_then(|word| word.strip_suffix('"'))
    {
        Some(quoted) => quoted.replace("\"\"", "\""),
        None => word.to_ascii_lowercase(),
    };
    values.search_path = given.list().filter(|word| !word.is_empty()).map(unquoted).collect();
    let shown: Vec<_> =
        values.search_path.iter().map(|name| frazil_planner::quote_identifier(name)).collect();
    Ok(shown.join(", "))
}

fn statement_timeout(given: Given, values: &mut Values) -> Result<String> {
    let timeout = given.duration()?;
    values.statement_timeout = (!timeout.is_zero()).then_some(timeout);
    Ok(show_duration(timeout))
}

fn time_zone(given: Given, values: &mut Values) -> Result<String> {
    values.time_zone = TimeZone::parse(given.text).map_err(|error| match error.state {
        SqlState::FeatureNotSupported => error,
        _ => given.invalid(),
    })?;
    Ok(values.time_zone.name().to_owned())
}
