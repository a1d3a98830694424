//! Where a table's files are: a local directory or an S3 bucket.
//!
//! A location is a scheme followed by a literal path. As in other Iceberg engines, nothing in it
//! is percent-decoded.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use frazil_types::{Error, Result, SqlState};
use iceberg::io::{FileIO, FileIOBuilder, S3_ENDPOINT, S3_PATH_STYLE_ACCESS, S3_REGION};
use iceberg_storage_opendal::OpenDalStorageFactory;

pub type Properties = HashMap<String, String>;

#[derive(Clone)]
pub struct Store {
    io: FileIO,
}

impl Store {
    /// The store that holds `location`. `settings` has Iceberg's `s3.*` names; what it leaves out
    /// comes from AWS's usual chain, which begins with the environment.
    pub fn open(location: &str, mut settings: Properties) -> Result<Self> {
        let factory = if local_path(location).is_some() {
            OpenDalStorageFactory::Fs
        } else if ["s3://", "s3a://", "s3n://"].iter().any(|scheme| location.starts_with(scheme)) {
            add_s3_defaults(&mut settings);
            OpenDalStorageFactory::S3 { customized_credential_load: None }
        } else {
            return Err(Error::unsupported(format_args!("the storage of \"{location}\""))
                .with_hint("Use a file:// or an s3:// location."));
        };
        Ok(Self { io: FileIOBuilder::new(Arc::new(factory)).with_props(settings).build() })
    }

    pub fn io(&self) -> &FileIO {
        &self.io
    }

    pub async fn read(&self, location: &str) -> Result<Bytes> {
        let file = self.io.new_input(location).or_cannot("read", location)?;
        file.read().await.or_cannot("read", location)
    }

    pub async fn write(&self, location: &str, contents: Bytes) -> Result<()> {
        let file = self.io.new_output(location).or_cannot("write", location)?;
        file.write(contents).await.or_cannot("write", location)
    }

    /// Removes files that nothing refers to. One that stays behind does no harm.
    pub async fn discard(&self, locations: &[String]) {
        for location in locations {
            if let Err(error) = self.io.delete(location).await {
                tracing::warn!("could not remove the unused file {location}: {}", cause(&error));
                return;
            }
        }
    }
}

/// Makes closed files survive a power cut. Closing synced their contents, but on a local disk their
/// names are in directories, any of which may be new as well.
pub async fn sync_directories(locations: &[String]) -> Result<()> {
    let files = locations.iter().filter_map(|location| local_path(location));
    let directories: BTreeSet<PathBuf> =
        files.flat_map(|file| file.ancestors().skip(1)).map(Path::to_owned).collect();
    let sync = move || {
        for directory in directories.iter().rev() {
            match File::open(directory).and_then(|handle| handle.sync_all()) {
                // A directory that cannot be opened or synced is above those that Frazil made.
                Err(error) if is_not_ours(error.kind()) => {}
                synced => synced.or_cannot("sync", &directory.to_string_lossy())?,
            }
        }
        Ok(())
    };
    tokio::task::spawn_blocking(sync).await.map_err(Error::internal)?
}

fn is_not_ours(kind: ErrorKind) -> bool {
    use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
    matches!(kind, PermissionDenied | InvalidInput | ReadOnlyFilesystem)
}

fn local_path(location: &str) -> Option<&Path> {
    let path = location.strip_prefix("file:").unwrap_or(location);
    path.starts_with('/').then(|| Path::new(path))
}

fn add_s3_defaults(settings: &mut Properties) {
    let in_environment = |names: &[&str]| names.iter().find_map(|name| std::env::var(name).ok());
    if let Some(endpoint) = in_environment(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]) {
        settings.entry(S3_ENDPOINT.into()).or_insert(endpoint);
    }
    // Servers other than Amazon's seldom have a host name for each bucket.
    if settings.contains_key(S3_ENDPOINT) {
        settings.entry(S3_PATH_STYLE_ACCESS.into()).or_insert_with(|| "true".into());
    }
    let region = in_environment(&["AWS_REGION", "AWS_DEFAULT_REGION"]);
    settings.entry(S3_REGION.into()).or_insert(region.unwrap_or_else(|| "us-east-1".into()));
}

/// Names the file and the action in an error of the libraries below.
pub trait OrCannot<T> {
    fn or_cannot(self, verb: &str, location: &str) -> Result<T>;
}

impl<T, E: std::error::Error> OrCannot<T> for Result<T, E> {
    fn or_cannot(self, verb: &str, location: &str) -> Result<T> {
        self.map_err(|error| {
            let message = format!("could not {verb} \"{location}\": {}", cause(&error));
            Error::new(SqlState::IoError, message)
        })
    }
}

/// The innermost reason for an error, without the URLs and headers that OpenDAL puts before it.
pub fn cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    let text = error.to_string();
    match text.split_once(" => ") {
        Some((context, reason)) => {
            format!("{}: {reason}", context.split([' ', ',']).next().unwrap_or_default())
        }
        None => text,
    }
}
