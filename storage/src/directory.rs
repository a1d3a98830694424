//! The data directory: its format version, and the lock that keeps a second server out.
//!
//! The file `FORMAT` holds the version as a line of text, and is also what is locked. It is empty
//! only while the directory is new.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use frazil_types::{Error, Result, SqlState};

/// The version of everything stored: keys, rows, records and plans.
pub const FORMAT_VERSION: u32 = 2;
/// The engine brings what an older one stored up to date as it reads it.
const OLDEST_FORMAT: u32 = 1;

pub fn is_readable_format(version: u32) -> bool {
    (OLDEST_FORMAT..=FORMAT_VERSION).contains(&version)
}

/// Of the file system that holds a data directory, in bytes.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Space {
    pub free: u64,
    pub total: u64,
}

pub struct DataDirectory {
    pub path: PathBuf,
    lock: File,
}

impl DataDirectory {
    /// Changes nothing in a directory that it refuses.
    pub fn lock(path: &Path) -> Result<Self> {
        let failed = |error| io_error(path, &error);
        let refused = |state, reason: &str| {
            Error::new(state, format!("data directory \"{}\" {reason}", path.display()))
        };

        fs::create_dir_all(path).map_err(failed)?;
        let format = path.join("FORMAT");
        if !format.try_exists().map_err(failed)? && holds_files(path).map_err(failed)? {
            let reason = "is not empty, and was not made by Frazil";
            return Err(refused(SqlState::ObjectNotInPrerequisiteState, reason));
        }
        let mut options = File::options();
        let mut file = options.read(true).write(true).create(true).open(format).map_err(failed)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                refused(SqlState::ObjectInUse, "is in use by another server")
            }
            TryLockError::Error(error) => failed(error),
        })?;

        let mut version = String::new();
        file.read_to_string(&mut version).map_err(failed)?;
        let found = version.trim().parse().ok();
        if !version.is_empty() && !found.is_some_and(is_readable_format) {
            let found = version.trim();
            let reason =
                format!("has format {found}, and this server reads format {FORMAT_VERSION}");
            return Err(refused(SqlState::ObjectNotInPrerequisiteState, &reason)
                .with_hint("Use the release of Frazil that wrote it, or a newer one."));
        } else if found != Some(FORMAT_VERSION) {
            file.write_all_at(format!("{FORMAT_VERSION}\n").as_bytes(), 0).map_err(failed)?;
            file.sync_all().map_err(failed)?;
        }
        Ok(Self { path: path.to_owned(), lock: file })
    }

    pub fn space(&self) -> Result<Space> {
        let found = rustix::fs::fstatvfs(&self.lock);
        let found = found.map_err(|error| io_error(&self.path, &error.into()))?;
        Ok(Space { free: found.f_bavail * found.f_frsize, total: found.f_blocks * found.f_frsize })
    }

    /// Makes the directory's own entries, and its name, survive a power cut.
    pub fn sync(&self) -> Result<()> {
        let sync = |directory: &Path| File::open(directory)?.sync_all();
        let both = sync(&self.path).and_then(|()| sync(&self.path.join("..")));
        both.map_err(|error| io_error(&self.path, &error))
    }
}

/// The root of a fresh volume, with its `lost+found`, counts as empty.
fn holds_files(path: &Path) -> io::Result<bool> {
    for entry in fs::read_dir(path)? {
        if entry?.file_name() != "lost+found" {
            return Ok(true);
        }
    }
    Ok(false)
}

fn io_error(path: &Path, error: &io::Error) -> Error {
    let message = format!("could not open data directory \"{}\": {error}", path.display());
    Error::new(SqlState::IoError, message)
}
