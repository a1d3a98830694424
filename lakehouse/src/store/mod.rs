//! Where a table's files are: a local directory, S3, Google Cloud Storage or Azure.
//!
//! A location is a scheme followed by a literal path. As in other Iceberg engines, nothing in it
//! is percent-decoded. Settings have Iceberg's own names, such as `s3.access-key-id`.

mod buckets;
mod file_io;
mod local;
mod location;
pub mod settings;

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use frazil_types::{Error, Result, SqlState};
use iceberg::io::{FileIO, FileIOBuilder};
use opendal::ErrorKind;

use self::buckets::Buckets;
pub use self::buckets::Renew;
use self::file_io::Files;
pub use self::local::sync_directories;
use self::location::local_path;
pub use self::location::{check_location, is_inside, is_same_location};

pub type Properties = HashMap<String, String>;

#[derive(Clone)]
pub struct Store {
    buckets: Arc<Buckets>,
    io: FileIO,
}

impl Store {
    /// Keys that `settings` leave out come from each provider's usual chain, environment first.
    pub fn new(settings: Properties) -> Self {
        Self::of(Buckets::new(settings, None))
    }

    /// A store whose keys expire. It calls `renew` for new settings well before they do.
    pub fn renewing(settings: Properties, renew: Renew) -> Self {
        Self::of(Buckets::new(settings, Some(renew)))
    }

    fn of(buckets: Buckets) -> Self {
        let buckets = Arc::new(buckets);
        Self { io: FileIOBuilder::new(Arc::new(Files(buckets.clone()))).build(), buckets }
    }

    /// With which another node can write a file. `None` for one on this machine's disk.
    pub(crate) async fn settings_for_other_node(&self, file: &str) -> Result<Option<Properties>> {
        if local_path(file).is_some() {
            return Ok(None);
        }
        // That renews the keys if they are due.
        self.buckets.find(file).await?;
        Ok(Some(self.buckets.settings().await))
    }

    pub fn io(&self) -> &FileIO {
        &self.io
    }

    pub async fn read(&self, location: &str) -> Result<Bytes> {
        let (bucket, path) = self.buckets.find(location).await?;
        Ok(bucket.read(path).await.or_cannot("read", location)?.to_bytes())
    }

    pub async fn read_if_exists(&self, location: &str) -> Result<Option<Bytes>> {
        let (bucket, path) = self.buckets.find(location).await?;
        match bucket.read(path).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => Ok(Some(read.or_cannot("read", location)?.to_bytes())),
        }
    }

    pub async fn exists(&self, location: &str) -> Result<bool> {
        let (bucket, path) = self.buckets.find(location).await?;
        bucket.exists(path).await.or_cannot("read", location)
    }

    /// The names of the files in a directory, which need not exist.
    pub async fn list(&self, directory: &str) -> Result<Vec<String>> {
        let (bucket, path) = self.buckets.find(directory).await?;
        let entries = bucket.list(&format!("{}/", path.trim_end_matches('/'))).await;
        let entries = entries.or_cannot("list", directory)?;
        let files = entries.iter().filter(|entry| entry.metadata().is_file());
        Ok(files.map(|file| file.name().to_owned()).collect())
    }

    pub async fn write(&self, location: &str, contents: Bytes) -> Result<()> {
        let (bucket, path) = self.buckets.find(location).await?;
        bucket.write(path, contents).await.map(drop).or_cannot("write", location)
    }

    /// Writes a file so that a reader sees either all of it or all of the one before.
    pub async fn replace(&self, location: &str, contents: Bytes) -> Result<()> {
        match local_path(location) {
            Some(path) => local::replace(path, contents).await,
            None => self.write(location, contents).await,
        }
    }

    /// Writes a whole file at once, and gives false if another has its name. After an error the
    /// file may be there, or may yet appear.
    pub async fn create(&self, location: &str, contents: Bytes) -> Result<bool> {
        if let Some(path) = local_path(location) {
            return local::create(path, contents).await;
        }
        let (bucket, path) = self.buckets.find(location).await?;
        match bucket.write_with(path, contents.clone()).if_not_exists(true).await {
            // The other file may be from an earlier try of this write, whose reply was lost.
            Err(error) if error.kind() == ErrorKind::ConditionNotMatch => {
                Ok(self.read(location).await? == contents)
            }
            written => written.map(|_| true).or_cannot("write", location),
        }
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

    pub async fn remove_directory(&self, directory: &str) -> Result<()> {
        self.io.delete_prefix(directory).await.or_cannot("remove", directory)
    }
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
