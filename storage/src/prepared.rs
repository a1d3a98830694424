//! A commit in two steps, for a node that does not decide it.
//!
//! The first step stores the writes where no read finds them, and the second applies them. So there is
//! nothing to undo, and no old value to read. Large writes wait as the table files that they would
//! have become anyway, and are written only once.
//!
//! Stored in slot 5 of object 0: `prepared` to a [`Prepared`] in MessagePack, and `applied` to the
//! last mark that was, big-endian. Its files lie in the folder `prepared`.

use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use frazil_types::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::spill::RunFile;
use crate::store::Durability;
use crate::{KeyRange, Run, RunBuilder, StateId, Store, WriteSet, scratch_error};

const RECORDS: StateId = StateId { object: 0, slot: 5 };
const PREPARED: &[u8] = b"prepared";
const APPLIED: &[u8] = b"applied";
/// More would be flushed and compacted for nothing, and slow the reads of its neighbours.
const MOST_BYTES_IN_RECORD: usize = 64 << 10;

/// A store has one at most: the next takes its place.
#[derive(Clone, Serialize, Deserialize)]
pub struct Prepared {
    /// What the deciding node knows it by.
    pub mark: u64,
    runs: Vec<Arc<Run>>,
    /// The file that has the runs, if the record has not.
    run_file: Option<String>,
    cleared: Vec<KeyRange>,
    /// Table files, in the place of all the rest.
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
        let is_apart = closing.bytes() > MOST_BYTES_IN_RECORD && files.is_empty();
        let run_file = is_apart.then(|| self.keep_runs(&closing.runs)).transpose();
        let (run_file, runs, cleared) =
            (run_file.map_err(scratch_error)?, closing.runs, closing.cleared);
        let prepared = Prepared { mark, runs, run_file, cleared, files };

        let (mut stored, mut record) = (prepared.clone(), RunBuilder::default());
        stored.runs.retain(|_| !is_apart);
        record.put(
            &[&RECORDS.key(PREPARED)],
            &rmp_serde::to_vec_named(&stored).map_err(Error::internal)?,
        );
        self.write(&record.into(), Durability::Synced)?;
        self.prepares.fetch_add(1, Ordering::Relaxed);
        Ok(prepared)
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
        let Some(record) = self.snapshot().get(&RECORDS.key(PREPARED))? else { return Ok(None) };
        let mut prepared: Prepared = rmp_serde::from_slice(&record).map_err(Error::corrupt)?;
        if let Some(name) = &prepared.run_file {
            let file =
                BufReader::new(File::open(self.folder().join(name)).map_err(Error::corrupt)?);
            prepared.runs = rmp_serde::from_read(file).map_err(Error::corrupt)?;
        }
        Ok(Some(prepared))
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

    /// Two names take turns: the last writes are safe only once the record of these is synced.
    fn keep_runs(&self, runs: &[Arc<Run>]) -> io::Result<String> {
        let name = format!("runs-{}", self.prepares.load(Ordering::Relaxed) % 2);
        fs::create_dir_all(self.folder())?;
        let mut file = File::create(self.folder().join(&name))?;
        file.write_all(&rmp_serde::to_vec(runs).map_err(io::Error::other)?)?;
        file.sync_data()?;
        self.sync_folder().map(|()| name)
    }

    fn sync_folder(&self) -> io::Result<()> {
        File::open(self.folder())?.sync_all()?;
        File::open(&self.directory.path)?.sync_all()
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
        self.sync_folder().map(|()| names)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prepared_writes_outlast_a_restart_and_count_only_if_decided() {
        let key = StateId { object: 1, slot: 0 }.key(b"key");
        let sizes = [(5, false), (2 * MOST_BYTES_IN_RECORD, false), (5, true)];
        for ((bytes, is_large), decided) in sizes.into_iter().flat_map(|it| [(it, 7), (it, 6)]) {
            let directory = tempfile::tempdir().unwrap();
            let store = Store::open(directory.path(), 64 << 20).unwrap();
            let mut run = RunBuilder::default();
            run.put(&[&key], &vec![1; bytes]);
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
