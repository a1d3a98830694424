//! The data directory: its format version, and the lock that keeps a second server out.
//!
//! The file `FORMAT` holds the version as a line of text, and is also what is locked. It is empty
//! only while the directory is new.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use frazil_types::{Error, Result, SqlState};

/// The version of everything stored: keys, rows, records and plans.
pub const FORMAT_VERSION: u32 = 1;

pub struct DataDirectory {
    path: PathBuf,
    _lock: File,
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
        let mut file =
            File::options().read(true).append(true).create(true).open(format).map_err(failed)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                refused(SqlState::ObjectInUse, "is in use by another server")
            }
            TryLockError::Error(error) => failed(error),
        })?;

        let mut version = String::new();
        file.read_to_string(&mut version).map_err(failed)?;
        if version.is_empty() {
            file.write_all(format!("{FORMAT_VERSION}\n").as_bytes()).map_err(failed)?;
            file.sync_all().map_err(failed)?;
        } else if version.trim().parse() != Ok(FORMAT_VERSION) {
            let found = version.trim();
            let reason =
                format!("has format {found}, and this server reads format {FORMAT_VERSION}");
            return Err(refused(SqlState::ObjectNotInPrerequisiteState, &reason)
                .with_hint("Use the release of Frazil that wrote it, or a newer one."));
        }
        Ok(Self { path: path.to_owned(), _lock: file })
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
