//! Iceberg's names for the settings of a store, and the OpenDAL client that they describe.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use iceberg::io::{
    ADLS_ACCOUNT_KEY, ADLS_ACCOUNT_NAME, ADLS_SAS_TOKEN, CLIENT_REGION, GCS_CREDENTIALS_JSON,
    GCS_NO_AUTH, GCS_SERVICE_HOST, GCS_TOKEN, S3_ACCESS_KEY_ID, S3_ASSUME_ROLE_ARN,
    S3_DISABLE_CONFIG_LOAD, S3_ENDPOINT, S3_PATH_STYLE_ACCESS, S3_REGION, S3_SECRET_ACCESS_KEY,
    S3_SESSION_TOKEN, S3_SSE_KEY, S3_SSE_MD5, S3_SSE_TYPE,
};
use opendal::services::{AzblobConfig, Fs, GcsConfig, S3Config};
use opendal::{Error, ErrorKind, Operator};

use super::Properties;
use super::location::Bucket;

/// The URL of an Azure account's blob service.
pub const AZURE_ENDPOINT: &str = "adls.endpoint";

/// Options, and settings, by which the server keeps a store from its own files and its own keys,
/// wherever a catalog says that a table is.
pub const NO_FILES: &str = "confine.files";
pub const NO_SERVER_KEYS: &str = "confine.credentials";

/// For each provider, the settings that say who asks. Azure's may end in the account's name.
const IDENTITIES: [&[&str]; 3] = [
    &[S3_ACCESS_KEY_ID, S3_SECRET_ACCESS_KEY, S3_SESSION_TOKEN, S3_ASSUME_ROLE_ARN],
    &[GCS_CREDENTIALS_JSON, GCS_TOKEN],
    &[ADLS_ACCOUNT_KEY, ADLS_SAS_TOKEN],
];
/// Milliseconds since 1970. The last is Polaris's.
const EXPIRIES: [&str; 4] = [
    "s3.session-token-expires-at-ms",
    "gcs.oauth2.token-expires-at",
    "adls.sas-token-expires-at-ms",
    "expiration-time",
];
/// The least that AWS gives a session.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(15 * 60);

fn is_among(name: &str, settings: &[&str]) -> bool {
    let is_suffix = |rest: &str| rest.is_empty() || rest.starts_with('.');
    settings.iter().any(|setting| name.strip_prefix(setting).is_some_and(is_suffix))
}

pub fn has_keys(settings: &Properties) -> bool {
    settings.keys().any(|name| is_among(name, &IDENTITIES.concat()))
}

/// The values that no error may show.
pub fn secrets(settings: &Properties) -> impl Iterator<Item = String> {
    let names = [&IDENTITIES.concat()[..], &[S3_SSE_KEY]].concat();
    let is_secret = move |name: &str| name != S3_ASSUME_ROLE_ARN && is_among(name, &names);
    settings.iter().filter(move |(name, _)| is_secret(name)).map(|(_, value)| value.clone())
}

/// What a catalog says about a table's storage, under what the user has set.
pub fn overlay(mut vended: Properties, own: &Properties) -> Properties {
    for identity in IDENTITIES {
        if own.keys().any(|name| is_among(name, identity)) {
            vended.retain(|name, _| !is_among(name, identity));
        }
    }
    vended.extend(own.clone());
    vended
}

/// How much longer vended keys are good for.
pub fn lifetime(settings: &Properties) -> Duration {
    let expiries = settings.iter().filter(|(name, _)| is_among(name, &EXPIRIES));
    let first = expiries.filter_map(|(_, millis)| millis.parse().ok()).min();
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    first.map_or(ASSUMED_LIFETIME, |millis| Duration::from_millis(millis).saturating_sub(now))
}

pub fn aws_region(settings: &Properties) -> String {
    let given = settings.get(S3_REGION).or_else(|| settings.get(CLIENT_REGION)).cloned();
    let region = given.or_else(|| variable(&["AWS_REGION", "AWS_DEFAULT_REGION"]));
    region.unwrap_or_else(|| "us-east-1".into())
}

/// The first of these environment variables that is set.
pub fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

pub fn connect(bucket: &Bucket, settings: &Properties) -> opendal::Result<Operator> {
    let has = |names: &[&str]| {
        settings.iter().any(|(name, value)| is_among(name, names) && !value.is_empty())
    };
    let is_beyond_reach = match bucket {
        Bucket::Local => has(&[NO_FILES]),
        _ if !has(&[NO_SERVER_KEYS]) => false,
        Bucket::S3(_) => !has(&[S3_ACCESS_KEY_ID]) || !has(&[S3_SECRET_ACCESS_KEY]),
        Bucket::Gcs(_) => !has(&[GCS_TOKEN]) || has(&[GCS_CREDENTIALS_JSON]),
        Bucket::Azure { .. } => !has(&[ADLS_ACCOUNT_KEY, ADLS_SAS_TOKEN]),
    };
    if is_beyond_reach {
        let message = "its creator may not use the server's own files or cloud credentials";
        return Err(Error::new(ErrorKind::PermissionDenied, message));
    }
    match bucket {
        Bucket::Local => Operator::new(Fs::default().root("/")),
        Bucket::S3(bucket) => Operator::from_config(s3(bucket, settings)?),
        Bucket::Gcs(bucket) => Operator::from_config(gcs(bucket, settings)),
        Bucket::Azure { container, host } => {
            Operator::from_config(azure(container, host.as_deref(), settings)?)
        }
    }
}

fn flag(settings: &Properties, name: &str) -> Option<bool> {
    settings.get(name).map(|value| value.eq_ignore_ascii_case("true"))
}

fn s3(bucket: &str, settings: &Properties) -> opendal::Result<S3Config> {
    let get = |name: &str| settings.get(name).cloned();
    let mut config = S3Config::default();
    config.bucket = bucket.to_owned();
    config.region = Some(aws_region(settings));
    config.endpoint =
        get(S3_ENDPOINT).or_else(|| variable(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]));
    // Servers other than Amazon's seldom have a host name for each bucket, and Amazon's
    // certificate does not cover one with a dot.
    let path_style = config.endpoint.is_some() || bucket.contains('.');
    config.enable_virtual_host_style = !flag(settings, S3_PATH_STYLE_ACCESS).unwrap_or(path_style);
    config.access_key_id = get(S3_ACCESS_KEY_ID);
    config.secret_access_key = get(S3_SECRET_ACCESS_KEY);
    config.session_token = get(S3_SESSION_TOKEN);
    config.role_arn = get(S3_ASSUME_ROLE_ARN);
    config.disable_config_load = flag(settings, S3_DISABLE_CONFIG_LOAD).unwrap_or(false);
    match get(S3_SSE_TYPE).map(|kind| kind.to_lowercase()).as_deref() {
        None | Some("none") => {}
        Some("s3") => config.server_side_encryption = Some("AES256".into()),
        Some(kind @ ("kms" | "dsse-kms")) => {
            let algorithm = if kind == "kms" { "aws:kms" } else { "aws:kms:dsse" };
            config.server_side_encryption = Some(algorithm.into());
            config.server_side_encryption_aws_kms_key_id = get(S3_SSE_KEY);
        }
        Some("custom") => {
            config.server_side_encryption_customer_algorithm = Some("AES256".into());
            config.server_side_encryption_customer_key = get(S3_SSE_KEY);
            config.server_side_encryption_customer_key_md5 = get(S3_SSE_MD5);
        }
        Some(other) => {
            let message = format!("the catalog asks for an unknown encryption, \"{other}\"");
            return Err(Error::new(ErrorKind::ConfigInvalid, message));
        }
    }
    Ok(config)
}

fn gcs(bucket: &str, settings: &Properties) -> GcsConfig {
    let mut config = GcsConfig::default();
    config.bucket = bucket.to_owned();
    config.endpoint = settings.get(GCS_SERVICE_HOST).map(|url| url.trim_end_matches('/').into());
    config.credential = settings.get(GCS_CREDENTIALS_JSON).cloned();
    config.token = settings.get(GCS_TOKEN).cloned();
    config.skip_signature = flag(settings, GCS_NO_AUTH).unwrap_or(false);
    // A key that fails must not give way to the machine's own identity.
    let has_identity = config.credential.is_some() || config.token.is_some();
    (config.disable_config_load, config.disable_vm_metadata) = (has_identity, has_identity);
    config
}

/// Data Lake accounts answer at their blob endpoint too, so one client serves every scheme.
fn azure(
    container: &str,
    host: Option<&str>,
    settings: &Properties,
) -> opendal::Result<AzblobConfig> {
    let get = |name: &str| settings.get(name).cloned();
    let account = (host.and_then(|host| host.split('.').next()).map(str::to_owned))
        .or_else(|| get(ADLS_ACCOUNT_NAME))
        .or_else(|| variable(&["AZURE_STORAGE_ACCOUNT_NAME"]))
        .ok_or_else(|| {
            Error::new(ErrorKind::ConfigInvalid, "option \"azblob.account_name\" is required")
        })?;
    let host = host.map_or_else(|| format!("{account}.blob.core.windows.net"), str::to_owned);
    let sas_token = [format!(".{host}"), format!(".{account}"), String::new()]
        .iter()
        .find_map(|suffix| get(&format!("{ADLS_SAS_TOKEN}{suffix}")));
    let endpoint = get(AZURE_ENDPOINT).map(|url| url.trim_end_matches('/').to_owned());
    Ok(AzblobConfig {
        container: container.to_owned(),
        endpoint: endpoint
            .or_else(|| Some(format!("https://{}", host.replacen(".dfs.", ".blob.", 1)))),
        account_name: Some(account),
        account_key: get(ADLS_ACCOUNT_KEY),
        sas_token,
        ..AzblobConfig::default()
    })
}
