//! The options of the stores, under the names that Iceberg gives them.

use frazil_connectors::OptionReader;
use frazil_types::Result;
use iceberg::io::{
    ADLS_ACCOUNT_KEY, ADLS_ACCOUNT_NAME, GCS_CREDENTIALS_JSON, GCS_SERVICE_HOST, S3_ACCESS_KEY_ID,
    S3_ASSUME_ROLE_ARN, S3_DISABLE_CONFIG_LOAD, S3_ENDPOINT, S3_PATH_STYLE_ACCESS, S3_REGION,
    S3_SECRET_ACCESS_KEY,
};
use reqsign_core::hash::base64_decode;
use serde_json::Value;

use super::{invalid, take_endpoint, take_label, take_pair};
use crate::store::Properties;
use crate::store::settings::{AZURE_ENDPOINT, NO_FILES, NO_SERVER_KEYS};

pub fn read(reader: &mut OptionReader) -> Result<Properties> {
    let (key, secret) = take_pair(reader, "s3.access.key", "s3.secret.key")?.unzip();
    let path_style = reader.take_bool("s3.path.style.access")?;
    let use_environment = reader.take_bool("enable_config_load")?;
    let mut settings = vec![
        (S3_ACCESS_KEY_ID, key),
        (S3_SECRET_ACCESS_KEY, secret),
        (S3_ASSUME_ROLE_ARN, reader.take("s3.iam_role_arn")),
        (S3_REGION, take_label(reader, "s3.region")?),
        (S3_PATH_STYLE_ACCESS, path_style.map(|on| on.to_string())),
        (S3_DISABLE_CONFIG_LOAD, use_environment.map(|on| (!on).to_string())),
        (GCS_CREDENTIALS_JSON, take_google_key(reader)?),
        (ADLS_ACCOUNT_NAME, take_label(reader, "azblob.account_name")?),
        (ADLS_ACCOUNT_KEY, take_azure_key(reader)?),
        (NO_FILES, reader.take(NO_FILES)),
        (NO_SERVER_KEYS, reader.take(NO_SERVER_KEYS)),
    ];
    for (setting, option) in [
        (S3_ENDPOINT, "s3.endpoint"),
        (GCS_SERVICE_HOST, "gcs.endpoint"),
        (AZURE_ENDPOINT, "azblob.endpoint_url"),
    ] {
        let url = take_endpoint(reader, option)?;
        settings.push((setting, url.map(|url| url.as_str().trim_end_matches('/').to_owned())));
    }
    Ok(settings.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect())
}

/// OpenDAL would pass over a key that it cannot decode.
fn take_google_key(reader: &mut OptionReader) -> Result<Option<String>> {
    let Some(key) = reader.take("gcs.credential") else { return Ok(None) };
    // The `base64` program breaks lines.
    let key: String = key.split_whitespace().collect();
    let json =
        base64_decode(&key).ok().and_then(|json| serde_json::from_slice::<Value>(&json).ok());
    match json.is_some_and(|json| json["type"].is_string()) {
        true => Ok(Some(key)),
        false => Err(invalid("option \"gcs.credential\" must be a JSON key file, in base64")),
    }
}

fn take_azure_key(reader: &mut OptionReader) -> Result<Option<String>> {
    match reader.take("azblob.account_key") {
        Some(key) if key.is_empty() || base64_decode(&key).is_err() => {
            Err(invalid("option \"azblob.account_key\" must be a key in base64"))
        }
        key => Ok(key),
    }
}
