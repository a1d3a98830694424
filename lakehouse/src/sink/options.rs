//! The `WITH` options of an Iceberg sink.

use std::num::NonZeroU32;
use std::time::Duration;

use frazil_connectors::{OptionReader, Options};
use frazil_types::{Error, Notice, Result, SqlState};
use iceberg::io::{
    S3_ACCESS_KEY_ID, S3_DISABLE_CONFIG_LOAD, S3_ENDPOINT, S3_PATH_STYLE_ACCESS, S3_REGION,
    S3_SECRET_ACCESS_KEY,
};
use iceberg::{NamespaceIdent, TableIdent};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::secrets::Secrets;
use crate::catalog::{RestOptions, check_name};
use crate::store::Properties;

const DEFAULT_INTERVAL_SECONDS: u32 = 10;
const DEFAULT_RETRIES: u32 = 8;

/// Options of the dialect for which Frazil has one behaviour, and the value that names it.
const FIXED: [(&str, &str); 11] = [
    ("auto.schema.change", "false"),
    ("catalog.rest.sigv4_enabled", "false"),
    ("catalog.security", "none"),
    ("compaction.write_parquet_compression", "zstd"),
    ("enable_compaction", "false"),
    ("enable_manifest_rewrite", "false"),
    ("enable_snapshot_expiration", "false"),
    ("format_version", "2"),
    ("hosted_catalog", "false"),
    ("is_exactly_once", "true"),
    ("write_mode", "merge-on-read"),
];

const UNSUPPORTED: &[&str] = &[
    "azblob.account_key",
    "azblob.account_name",
    "azblob.endpoint_url",
    "catalog.credential",
    "catalog.jdbc.password",
    "catalog.jdbc.user",
    "catalog.oauth2_server_uri",
    "catalog.rest.signing_name",
    "catalog.rest.signing_region",
    "catalog.scope",
    "compaction.delete_files_count_threshold",
    "compaction.max_snapshots_num",
    "compaction.small_files_threshold_mb",
    "compaction.target_file_size_mb",
    "compaction.trigger_snapshot_count",
    "compaction.type",
    "compaction_interval_sec",
    "connection",
    "gcs.credential",
    "glue.access.key",
    "glue.endpoint",
    "glue.iam_role_arn",
    "glue.id",
    "glue.region",
    "glue.secret.key",
    "keep_daily",
    "order_key",
    "partition_by",
    "s3.iam_role_arn",
    "snapshot_expiration_clear_expired_files",
    "snapshot_expiration_clear_expired_meta_data",
    "snapshot_expiration_keep_daily",
    "snapshot_expiration_max_age_millis",
    "snapshot_expiration_retain_last",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SinkType {
    AppendOnly,
    Upsert,
}

pub struct SinkOptions {
    pub table: TableIdent,
    pub create_table: bool,
    /// `None` for the built-in catalog.
    pub rest: Option<RestOptions>,
    /// Under Iceberg's own names, which differ from the options'.
    pub storage: Properties,
    pub sink_type: Option<SinkType>,
    pub primary_key: Option<String>,
    pub force_append_only: bool,
    pub snapshot: Option<bool>,
    pub interval: Duration,
    pub retries: u32,
    pub secrets: Secrets,
}

impl SinkOptions {
    /// In the built-in catalog, the namespace defaults to the sink's `schema`.
    pub fn parse(options: &Options, schema: &str) -> Result<(Self, Vec<Notice>)> {
        let mut reader = OptionReader::new(options);
        let mut secrets = Secrets::default();
        reader.take("connector");
        // Only a label, in engines that attach several catalogs.
        reader.take("catalog.name");
        let notices = reader.ignore(&["commit_checkpoint_size_threshold_mb", "sink_decouple"]);

        let is_rest = read_catalog_type(&mut reader)?;
        reader.refuse(UNSUPPORTED)?;
        refuse_other_values(&mut reader)?;
        let storage = read_storage(&mut reader)?;
        let rest = read_rest(&mut reader, is_rest, &storage, &mut secrets)?;
        let namespace = match rest {
            Some(_) => reader.require("database.name")?,
            None => reader.take("database.name").unwrap_or_else(|| schema.into()),
        };
        let types = [("append-only", SinkType::AppendOnly), ("upsert", SinkType::Upsert)];
        let seconds = reader.take_parsed("commit_checkpoint_interval")?;
        let seconds = seconds.map_or(DEFAULT_INTERVAL_SECONDS, NonZeroU32::get);
        let options = Self {
            table: table_name(&namespace, reader.require("table.name")?)?,
            create_table: reader.take_bool("create_table_if_not_exists")?.unwrap_or(true),
            rest,
            storage,
            sink_type: reader.take_choice("type", &types)?,
            primary_key: reader.take("primary_key"),
            force_append_only: reader.take_bool("force_append_only")?.unwrap_or(false),
            snapshot: reader.take_bool("snapshot")?,
            interval: Duration::from_secs(seconds.into()),
            retries: reader.take_parsed("commit_retry_num")?.unwrap_or(DEFAULT_RETRIES),
            secrets,
        };
        reader.finish()?;
        Ok((options, notices))
    }
}

pub fn invalid(message: impl Into<String>) -> Error {
    Error::new(SqlState::InvalidParameterValue, message)
}

fn refuse_other_values(reader: &mut OptionReader) -> Result<()> {
    for (name, only) in FIXED {
        if let Some(value) = reader.take(name)
            && !value.trim().eq_ignore_ascii_case(only)
        {
            return Err(Error::unsupported(format_args!("option {name} = '{value}'"))
                .with_hint(format!("Leave it out, or set it to '{only}'.")));
        }
    }
    Ok(())
}

fn read_catalog_type(reader: &mut OptionReader) -> Result<bool> {
    let types = ["rest", "storage", "glue", "hive", "jdbc"].map(|name| (name, name));
    match reader.take_choice("catalog.type", &types)? {
        None => Ok(false),
        Some("rest") => Ok(true),
        Some(other) => Err(unsupported_catalog(&format!("option catalog.type = '{other}'"))),
    }
}

fn unsupported_catalog(construct: &str) -> Error {
    Error::unsupported(construct).with_hint(
        "Use catalog.type = 'rest', or leave out catalog.type, catalog.uri and warehouse.path to \
         use the built-in catalog.",
    )
}

/// A dot in `database.name` separates the levels of a nested namespace.
fn table_name(namespace: &str, table: String) -> Result<TableIdent> {
    namespace.split('.').chain([table.as_str()]).try_for_each(check_name)?;
    let namespace = NamespaceIdent::from_strs(namespace.split('.')).map_err(Error::internal)?;
    Ok(TableIdent::new(namespace, table))
}

fn read_storage(reader: &mut OptionReader) -> Result<Properties> {
    let (key, secret) = (reader.take("s3.access.key"), reader.take("s3.secret.key"));
    if key.is_some() != secret.is_some() {
        return Err(invalid("options \"s3.access.key\" and \"s3.secret.key\" go together"));
    }
    let endpoint = reader.take("s3.endpoint");
    if let Some(endpoint) = &endpoint
        && !http_url("s3.endpoint", endpoint)?.username().is_empty()
    {
        return Err(invalid("option \"s3.endpoint\" must not hold a user name or a password"));
    }
    let path_style = reader.take_bool("s3.path.style.access")?;
    let use_environment = reader.take_bool("enable_config_load")?;
    let settings = [
        (S3_ACCESS_KEY_ID, key),
        (S3_SECRET_ACCESS_KEY, secret),
        (S3_ENDPOINT, endpoint),
        (S3_REGION, reader.take("s3.region")),
        (S3_PATH_STYLE_ACCESS, path_style.map(|on| on.to_string())),
        (S3_DISABLE_CONFIG_LOAD, use_environment.map(|on| (!on).to_string())),
    ];
    Ok(settings.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect())
}

fn read_rest(
    reader: &mut OptionReader,
    is_rest: bool,
    storage: &Properties,
    secrets: &mut Secrets,
) -> Result<Option<RestOptions>> {
    if !is_rest {
        if reader.take("catalog.uri").or(reader.take("warehouse.path")).is_some() {
            return Err(unsupported_catalog("the default option catalog.type = 'storage'"));
        }
        let mut rest_only = ["catalog.token", "catalog.header", "vended_credentials"].into_iter();
        return match rest_only.find(|name| reader.take(name).is_some()) {
            Some(name) => Err(invalid(format!("option \"{name}\" needs catalog.type = 'rest'"))),
            None => Ok(None),
        };
    }
    let uri = http_url("catalog.uri", &reader.require("catalog.uri")?)?;
    secrets.add(uri.password().unwrap_or_default());

    // No message here may quote a value.
    let mut headers = HeaderMap::new();
    let listed = reader.take("catalog.header").unwrap_or_default();
    for pair in listed.split(';').filter(|pair| !pair.trim().is_empty()) {
        let header = pair.split_once('=').and_then(|(name, value)| {
            secrets.add(value.trim());
            Some((HeaderName::try_from(name.trim()).ok()?, secret_header(value.trim())?))
        });
        let (name, value) = header.ok_or_else(|| {
            invalid("invalid value for option \"catalog.header\"")
                .with_hint("Write 'name=value;name=value'.")
        })?;
        headers.try_append(name, value).map_err(|_| invalid("too many catalog headers"))?;
    }
    if let Some(token) = reader.take("catalog.token") {
        secrets.add(&token);
        let value = secret_header(&format!("Bearer {token}"));
        let value = value.ok_or_else(|| invalid("invalid value for option \"catalog.token\""))?;
        headers
            .try_insert(AUTHORIZATION, value)
            .map_err(|_| invalid("too many catalog headers"))?;
    }
    let has_keys = storage.contains_key(S3_ACCESS_KEY_ID);
    let vended_credentials = reader.take_bool("vended_credentials")?.unwrap_or(!has_keys);
    let warehouse = reader.take("warehouse.path");
    Ok(Some(RestOptions { uri, warehouse, headers, vended_credentials }))
}

fn secret_header(value: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(value).ok()?;
    value.set_sensitive(true);
    Some(value)
}

fn http_url(option: &str, value: &str) -> Result<Url> {
    let is_plain_http = |url: &Url| {
        matches!(url.scheme(), "http" | "https") && url.query().or(url.fragment()).is_none()
    };
    Url::parse(value).ok().filter(is_plain_http).ok_or_else(|| {
        invalid(format!("option \"{option}\" must be an http:// or https:// URL with no query"))
    })
}
