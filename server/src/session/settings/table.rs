//! Every setting, with its default and the values that it takes.
//!
//! A value that Postgres takes is taken here if Frazil does all that it promises, and is otherwise
//! refused with 0A000.

use frazil_types::{Error, Result, SqlState, TimeZone};

use super::Values;
use super::parse::{Given, show_bool, show_duration, show_kilobytes};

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

const NO_PARALLELISM: &str = "All the workers run every view, whatever this says.";

#[rustfmt::skip]
pub static SETTINGS: &[Setting] = &[
    Setting::new("allow_history_loss", "off", allow_history_loss, "Whether a view may be rebuilt from inputs that no longer hold all that it has seen."),
    Setting::new("application_name", "", application_name, "The name that the client gives itself.").reported(),
    Setting::new("array_nulls", "on", only_on, "NULL in an array's text is a null element."),
    Setting::new("backfill_rate_limit", "-1", rate_limit, "The most rows a second that a new view loads; -1 for no limit."),
    Setting::new("background_ddl", "off", background_ddl, "Whether CREATE returns before a view is loaded."),
    Setting::new("backslash_quote", "safe_encoding", fixed, "\\' is a quote in an E'...' string."),
    Setting::new("block_size", "8192", fixed, "The page size that sizes in the catalogs assume."),
    Setting::new("bytea_output", "hex", bytea_output, "How bytea is written as text."),
    Setting::new("check_function_bodies", "on", any_bool, "A function's body is checked when it is created, whether on or off."),
    Setting::new("client_encoding", "UTF8", client_encoding, "The encoding of text to and from the client.").reported(),
    Setting::new("client_min_messages", "notice", min_messages, "The least severe message that is sent."),
    Setting::new("DateStyle", "ISO, MDY", date_style, "How dates are written and read.").reported(),
    Setting::new("default_on_conflict", "error", default_on_conflict, "What a new table with no ON CONFLICT clause does with a duplicate key."),
    Setting::new("default_table_access_method", "heap", only_heap, "The one way in which tables are stored."),
    Setting::new("default_tablespace", "", no_tablespace, "There are no tablespaces."),
    Setting::new("default_transaction_deferrable", "off", any_bool, "A read-only transaction never has a conflict, whether on or off."),
    Setting::new("default_transaction_isolation", "serializable", isolation, "Every transaction is serializable."),
    Setting::new("default_transaction_read_only", "off", default_read_only, "Whether new transactions refuse writes.").reported(),
    Setting::new("enable_bitmapscan", "on", any_bool, "A hint to Postgres's planner, which changes no result."),
    Setting::new("enable_delta_join", "on", enable_delta_join, "Whether a new view may join tables through their indexes, and store nothing for it."),
    Setting::new("enable_hashagg", "on", any_bool, "A hint to Postgres's planner, which changes no result."),
    Setting::new("enable_hashjoin", "on", any_bool, "A hint to Postgres's planner, which changes no result."),
    Setting::new("enable_index_selection", "on", any_bool, "A hint to RisingWave's planner, which changes no result."),
    Setting::new("enable_indexscan", "on", any_bool, "A hint to Postgres's planner, which changes no result."),
    Setting::new("enable_mergejoin", "on", any_bool, "A hint to Postgres's planner, which changes no result."),
    Setting::new("enable_nestloop", "on", any_bool, "A hint to Postgres's planner, which changes no result."),
    Setting::new("enable_seqscan", "on", any_bool, "A hint to Postgres's planner, which changes no result."),
    Setting::new("enable_serverless_backfill", "off", any_bool, NO_PARALLELISM),
    Setting::new("enable_sort", "on", any_bool, "A hint to Postgres's planner, which changes no result."),
    Setting::new("escape_string_warning", "on", any_bool, "A backslash in '...' is no escape, so it is never warned of."),
    Setting::new("extra_float_digits", "1", float_digits, "Floats are written in their shortest exact form."),
    Setting::new("iceberg_engine_connection", "", iceberg_engine_connection, "The catalog of a new ENGINE = iceberg table; empty for the built-in one."),
    Setting::new("idle_in_transaction_session_timeout", "1d", idle_timeout, "How long a client may be silent in a transaction; 0 for no limit."),
    Setting::new("idle_session_timeout", "0", idle_timeout, "How long a client may be silent outside a transaction; 0 for no limit."),
    Setting::new("in_hot_standby", "off", fixed, "Whether this server is a standby.").reported(),
    Setting::new("integer_datetimes", "on", fixed, "Timestamps are whole microseconds.").reported(),
    Setting::new("IntervalStyle", "postgres", interval_style, "How intervals are written.").reported(),
    Setting::new("is_superuser", "on", fixed, "Whether the user may do everything.").reported(),
    Setting::new("jit", "off", any_bool, "A hint to Postgres's planner, which changes no result."),
    Setting::new("lc_collate", "C", fixed, "Text sorts by its bytes."),
    Setting::new("lc_ctype", "C.UTF-8", fixed, "Letters have Unicode's cases."),
    Setting::new("lc_messages", "C", english, "Messages are in English."),
    Setting::new("lc_monetary", "C", c_locale, "The locale of money in to_char."),
    Setting::new("lc_numeric", "C", c_locale, "The locale of numbers in to_char."),
    Setting::new("lc_time", "C", english, "The locale of days and months in to_char."),
    Setting::new("lock_timeout", "0", lock_timeout, "How long a write may wait for its turn; 0 for no limit."),
    Setting::new("maintenance_work_mem", "64MB", any_memory, "Queries share --memory-limit, whatever this says."),
    Setting::new("max_connections", "100", fixed, "The most sessions at a time: --max-connections."),
    Setting::new("max_function_args", "100", fixed, "The most arguments of a function."),
    Setting::new("max_identifier_length", "63", fixed, "The most bytes in a name."),
    Setting::new("max_index_keys", "32", fixed, "The most columns in a key, as clients reckon it."),
    Setting::new("max_parallel_workers_per_gather", "2", any_workers, "A hint to Postgres's planner, which changes no result."),
    Setting::new("max_prepared_transactions", "0", fixed, "There is no two-phase commit."),
    Setting::new("plan_cache_mode", "auto", plan_cache_mode, "A hint to Postgres's planner, which changes no result."),
    Setting::new("role", "none", role, "The role in force: the user, or one that it is a member of."),
    Setting::new("row_security", "on", any_bool, "No table has a policy, whether on or off."),
    Setting::new("rw_implicit_flush", "on", any_bool, "A client reads its own writes, whether on or off."),
    Setting::new("search_path", "\"$user\", public", search_path, "The schemas searched for a name.").reported(),
    Setting::new("server_encoding", "UTF8", fixed, "The encoding of stored text.").reported(),
    Setting::new("server_version", "18.0", fixed, "The version of Postgres that Frazil follows.").reported(),
    Setting::new("server_version_num", "180000", fixed, "That version, as a number."),
    Setting { default: None, ..Setting::new("session_authorization", "", own_user, "The user's name.").reported() },
    Setting::new("session_replication_role", "origin", replication_role, "There are no triggers or rules for it to turn off."),
    Setting::new("sink_rate_limit", "-1", rate_limit, "The most rows a second that a new sink delivers; -1 for no limit."),
    Setting::new("source_rate_limit", "-1", rate_limit, "The most rows a second that a new source reads; -1 for no limit."),
    Setting::new("ssl", "off", fixed, "Whether the server offers TLS."),
    Setting::new("standard_conforming_strings", "on", only_on, "A backslash in '...' is an ordinary character.").reported(),
    Setting::new("statement_timeout", "0", statement_timeout, "How long a statement may run; 0 for no limit."),
    Setting::new("streaming_cache_refill_policy", "default", any_text, "Caches fill as they are read, whatever this says."),
    Setting::new("streaming_max_parallelism", "default", any_text, NO_PARALLELISM),
    Setting::new("streaming_parallelism", "default", any_text, NO_PARALLELISM),
    Setting::new("streaming_parallelism_for_backfill", "default", any_text, NO_PARALLELISM),
    Setting::new("streaming_parallelism_for_index", "default", any_text, NO_PARALLELISM),
    Setting::new("streaming_parallelism_for_materialized_view", "default", any_text, NO_PARALLELISM),
    Setting::new("streaming_parallelism_for_sink", "default", any_text, NO_PARALLELISM),
    Setting::new("streaming_parallelism_for_source", "default", any_text, NO_PARALLELISM),
    Setting::new("streaming_parallelism_for_table", "default", any_text, NO_PARALLELISM),
    Setting::new("synchronize_seqscans", "on", any_bool, "A hint to Postgres's planner, which changes no result."),
    Setting::new("synchronous_commit", "on", synchronous_commit, "A commit is durable when it returns, whatever this says."),
    Setting::new("TimeZone", "UTC", time_zone, "The zone in which timestamps are written and read.").reported(),
    Setting::new("transaction_deferrable", "off", any_bool, "As default_transaction_deferrable, for this transaction."),
    Setting::new("transaction_isolation", "serializable", isolation, "This transaction is serializable."),
    Setting::new("transaction_read_only", "off", read_only, "Whether this transaction refuses writes."),
    Setting::new("transaction_timeout", "0", no_timeout, "A transaction may last any time."),
    Setting::new("work_mem", "4MB", any_memory, "Queries share --memory-limit, whatever this says."),
    Setting::new("xmloption", "content", xml_option, "There is no xml type for it to affect."),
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

fn any_text(given: Given, _: &mut Values) -> Result<String> {
    Ok(given.text.to_owned())
}

fn no_timeout(given: Given, _: &mut Values) -> Result<String> {
    given.honour_if(given.duration()?.is_zero(), "0")
}

fn idle_timeout(given: Given, values: &mut Values) -> Result<String> {
    let limit = given.duration()?;
    *match given.name {
        "idle_session_timeout" => &mut values.idle_timeout,
        _ => &mut values.idle_transaction_timeout,
    } = Some(limit).filter(|limit| !limit.is_zero());
    Ok(show_duration(limit))
}

fn only_heap(given: Given, _: &mut Values) -> Result<String> {
    given.honour_if(given.text == "heap", "heap")
}

fn no_tablespace(given: Given, _: &mut Values) -> Result<String> {
    given.honour_if(given.text.is_empty(), "")
}

fn any_memory(given: Given, _: &mut Values) -> Result<String> {
    given.kilobytes().map(show_kilobytes)
}

fn any_workers(given: Given, _: &mut Values) -> Result<String> {
    Ok(given.integer(0..=1024)?.to_string())
}

fn plan_cache_mode(given: Given, _: &mut Values) -> Result<String> {
    given.choice(&["auto", "force_generic_plan", "force_custom_plan"]).map(str::to_owned)
}

fn replication_role(given: Given, _: &mut Values) -> Result<String> {
    given.choice(&["origin", "replica", "local"]).map(str::to_owned)
}

fn xml_option(given: Given, _: &mut Values) -> Result<String> {
    given.choice(&["content", "document"]).map(str::to_owned)
}

fn synchronous_commit(given: Given, _: &mut Values) -> Result<String> {
    let level = || given.choice(&["local", "remote_write", "remote_apply", "on", "off"]);
    given.boolean().map(show_bool).or_else(|_| level().map(str::to_owned))
}

fn c_locale(given: Given, _: &mut Values) -> Result<String> {
    let is_c = matches!(given.text.split('.').next(), Some("C" | "POSIX"));
    if is_c { Ok(given.text.to_owned()) } else { Err(given.unsupported("C")) }
}

fn english(given: Given, values: &mut Values) -> Result<String> {
    if given.text.starts_with("en_") { Ok(given.text.to_owned()) } else { c_locale(given, values) }
}

fn own_user(given: Given, values: &mut Values) -> Result<String> {
    if given.text != values.user {
        return Err(Error::unsupported("changing the session's user").with_hint("Use SET ROLE."));
    }
    Ok(given.text.to_owned())
}

/// Whether the user may be that role is checked at each use.
fn role(given: Given, values: &mut Values) -> Result<String> {
    values.role = (given.text != "none").then(|| given.text.to_owned());
    Ok(given.text.to_owned())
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
    values.search_path = given.names()?;
    Ok(given.text.to_owned())
}

fn lock_timeout(given: Given, values: &mut Values) -> Result<String> {
    let timeout = given.duration()?;
    values.lock_timeout = (!timeout.is_zero()).then_some(timeout);
    Ok(show_duration(timeout))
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

fn background_ddl(given: Given, values: &mut Values) -> Result<String> {
    values.background_ddl = given.boolean()?;
    Ok(show_bool(values.background_ddl))
}

fn allow_history_loss(given: Given, values: &mut Values) -> Result<String> {
    values.definitions.allows_history_loss = given.boolean()?;
    Ok(show_bool(values.definitions.allows_history_loss))
}

fn enable_delta_join(given: Given, values: &mut Values) -> Result<String> {
    values.definitions.avoids_delta_joins = !given.boolean()?;
    Ok(show_bool(!values.definitions.avoids_delta_joins))
}

fn rate_limit(given: Given, values: &mut Values) -> Result<String> {
    let (limit, controls) = (given.integer(-1..=i32::MAX)?, &mut values.definitions.controls);
    *controls.rate_limit_mut(given.name) = u32::try_from(limit).ok();
    Ok(limit.to_string())
}

fn default_on_conflict(given: Given, values: &mut Values) -> Result<String> {
    let action = given.choice(&["error", "overwrite"])?;
    values.definitions.overwrites_by_default = action == "overwrite";
    Ok(action.to_owned())
}

fn iceberg_engine_connection(given: Given, values: &mut Values) -> Result<String> {
    values.definitions.iceberg_engine_connection =
        (!given.text.is_empty()).then(|| given.text.to_owned());
    Ok(given.text.to_owned())
}
