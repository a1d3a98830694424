//! A commit in two steps, for a node that does not decide it.
//!
//! The first step stores the writes where no read finds them, and the second applies them. So there is
//! nothing to undo, and no old value to read. Large writes wait as the table files that they would
//! have become anyway, and are written only once.
//!
//! Stored in slot 5 of object 0: `prepared` to a [`Prepared`] in MessagePack, and `applied` to the
//! last mark that was, big-endian. The files lie in the folder `prepared`.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use frazil_types::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::spill::RunFile;
use crate::store::Durability;
use crate::{KeyRange, Run, RunBuilder, StateId, Store, WriteSet, scratch_error};

const RECORDS: StateId = StateId { object: 0, slot: 5 };
const PREPARED: &[u8] = b"prepared";
const APPLIED: &[u8] = b"applied";

/// A store has one at most: the next takes its place.
#[derive(Serialize, Deserialize)]
pub struct Prepared {
    /// What the deciding node knows it by.
    pub mark: u64,
    runs: Vec<Arc<Run>>,
    cleared: Vec<KeyRange>,
    files: Vec<String>,
}

impl Store {
    /// Returns once the writes can be applied after any crash.
    pub fn prepare(&self, mark: u64, writes: &WriteSet) -> Result<Prepared> {
        let mut closing = RunBuilder::default();
        closing.delete(&[&RECORDS.key(PREPARED)]);
        closing.put(&[&RECORDS.key(APPLIED)], &mark.to_be_bytes());
        let (mut closing, mut files) = (WriteSet::from(closing), Vec::new());
        if let Some(rest) = self.files_for_rest(writes)? {
            closing.spill(self.scratch())?;
            let all = writes.files.iter().chain(&rest).chain(&closing.files);
            files = self.keep_files(all).map_err(scratch_error)?;
        } else {
            closing.runs.extend(writes.runs.iter().cloned());
            closing.cleared.clone_from(&writes.cleared);
        }
        let prepared = Prepared { mark, runs: closing.runs, cleared: closing.cleared, files };
        let mut record = RunBuilder::default();
        let encoded = rmp_serde::to_vec_named(&prepared).map_err(Error::internal)?;
        record.put(&[&RECORDS.key(PREPARED)], &encoded);
        self.write(&record.into(), Durability::Synced).map(|()| prepared)
    }

    /// It needs no sync: if it is lost, the writes are still prepared.
    pub fn apply(&self, prepared: &Prepared) -> Result<()> {
        let files = Vec::from_iter(prepared.files.iter().map(|name| self.folder().join(name)));
        if !files.is_empty() {
            return self.ingest(files.iter().map(PathBuf::as_path).collect());
        }
        let mut writes = WriteSet::default();
        (writes.runs, writes.cleared) = (prepared.runs.clone(), prepared.cleared.clone());
        self.write(&writes, Durability::WithNextSync)
    }

    pub fn prepared(&self) -> Result<Option<Prepared>> {
        let record = self.snapshot().get(&RECORDS.key(PREPARED))?;
        record.map(|record| rmp_serde::from_slice(&record).map_err(Error::corrupt)).transpose()
    }

    /// Zero if nothing has been.
    pub fn applied(&self) -> Result<u64> {
        let mark = self.snapshot().get(&RECORDS.key(APPLIED))?.map_or(Ok([0; 8]), Vec::try_into);
        mark.map(u64::from_be_bytes).map_err(|_| Error::corrupt("a mark is cut short"))
    }

    /// After a restart: applies what is prepared if it has the mark that was `decided`, or else drops it.
    pub fn settle(&self, decided: u64) -> Result<()> {
        if let Some(prepared) = self.prepared()?.filter(|prepared| prepared.mark == decided) {
            self.apply(&prepared)?;
        }
        let mut record = RunBuilder::default();
        record.delete(&[&RECORDS.key(PREPARED)]);
        self.write(&record.into(), Durability::Synced)?;
        fs::create_dir_all(self.folder()).map_err(scratch_error)?;
        fs::remove_dir_all(self.folder()).map_err(scratch_error)
    }

    fn folder(&self) -> PathBuf {
        self.directory.path.join("prepared")
    }

    fn keep_files<'a>(&self, files: impl Iterator<Item = &'a RunFile>) -> io::Result<Vec<String>> {
        let (folder, mut names) = (self.folder(), Vec::new());
        fs::create_dir_all(&folder)?;
        for file in files {
            let name = file.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            // An attempt that met a full disk may have made it.
            if !folder.join(&name).try_exists()? {
                fs::hard_link(&file.path, folder.join(&name))?;
            }
            names.push(name);
        }
        File::open(folder)?.sync_all()?;
        File::open(&self.directory.path)?.sync_all().map(|()| names)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prepared_writes_outlast_a_restart_and_count_only_if_decided() {
        let key = StateId { object: 1, slot: 0 }.key(b"key");
        for (is_large, decided) in [(false, 7), (false, 6), (true, 7), (true, 6)] {
            let directory = tempfile::tempdir().unwrap();
            let store = Store::open(directory.path(), 64 << 20).unwrap();
            let mut run = RunBuilder::default();
            run.put(&[&key], b"value");
            let mut writes = WriteSet::from(run);
            if is_large {
                writes.spill(store.scratch()).unwrap();
            }
            store.prepare(7, &writes).unwrap();
            assert_eq!(store.snapshot().get(&key).unwrap(), None);
            drop((writes, store));

            let store = Store::open(directory.path(), 64 << 20).unwrap();
            store.settle(decided).unwrap();
            assert_eq!(store.snapshot().get(&key).unwrap().is_some(), decided == 7);
            assert_eq!(store.applied().unwrap(), if decided == 7 { 7 } else { 0 });
            assert!(store.prepared().unwrap().is_none());
        }
    }
}
