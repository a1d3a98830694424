//! Files that hold what an epoch cannot keep in memory. None is needed after a restart.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use frazil_types::{Error, Result, SqlState};
use tempfile::{NamedTempFile, TempPath};

use crate::Placement;

/// A folder beside the state, so that RocksDB can take a file from it by a link.
#[derive(Clone, Debug)]
pub struct Scratch {
    folder: Arc<PathBuf>,
    /// Says which writes may share a file.
    pub(crate) placement: Placement,
}

impl Scratch {
    pub(crate) fn emptied(path: PathBuf) -> Result<Self> {
        fs::create_dir_all(&path)
            .and_then(|()| fs::remove_dir_all(&path))
            .and_then(|()| fs::create_dir(&path))
            .map_err(scratch_error)?;
        Ok(Self { folder: Arc::new(path), placement: Placement::ALONE })
    }

    /// A file with no name, which goes when it is closed.
    pub fn file(&self) -> Result<File> {
        tempfile::tempfile_in(self.folder()).map_err(scratch_error)
    }

    /// Only the server's user can read it.
    pub fn path(&self) -> Result<TempPath> {
        Ok(NamedTempFile::new_in(self.folder()).map_err(scratch_error)?.into_temp_path())
    }

    fn folder(&self) -> &Path {
        &self.folder
    }
}

pub fn scratch_error(error: io::Error) -> Error {
    let is_full = error.kind() == io::ErrorKind::StorageFull;
    let state = if is_full { SqlState::DiskFull } else { SqlState::IoError };
    Error::new(state, format!("could not use a temporary file: {error}"))
}
