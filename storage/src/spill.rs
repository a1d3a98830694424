//! Writes that are too many for memory. They wait for their commit as RocksDB table files, which
//! it takes in all at once or not at all.

use frazil_types::Result;
use rocksdb::{Options, SstFileWriter};
use tempfile::TempPath;

use crate::layer::{Layer, Merge};
use crate::store::{file_options, storage_error};
use crate::{KeyRange, Scratch};

/// A run on disk, with keys of one node. It cannot be read until it is committed.
#[derive(Debug)]
pub struct RunFile {
    pub(crate) path: TempPath,
    pub(crate) node: usize,
}

struct OpenFile<'a>(SstFileWriter<'a>, RunFile);

impl RunFile {
    /// `layers` are oldest first. The files share no key, and RocksDB can compact each alone.
    pub(crate) fn of_layers(layers: &[Layer], scratch: &Scratch) -> Result<Vec<Self>> {
        const FILE_BYTES: u64 = 64 << 20;
        const KEYS_AT_ONCE: usize = 256;
        let (mut merge, mut files) = (Merge::new(layers, None, false)?, Vec::new());
        let (options, placement) = (file_options(), scratch.placement);
        let mut open = Vec::from_iter((0..placement.nodes).map(|_| None));
        while !merge.is_empty() {
            merge.take_stretch(KEYS_AT_ONCE, |key, value| {
                let node = placement.owner(key);
                let OpenFile(file, _) = match &mut open[node] {
                    Some(file) => file,
                    none => none.insert(OpenFile::new(&options, scratch, node)?),
                };
                match value {
                    Some(value) => file.put(key, value),
                    None => file.delete(key),
                }
                .map_err(storage_error)
            })?;
            let has_ended =
                |file: &mut OpenFile| merge.is_empty() || file.0.file_size() >= FILE_BYTES;
            for file in open.iter_mut().filter_map(|file| file.take_if(has_ended)) {
                files.push(file.finish()?);
            }
        }
        Ok(files)
    }

    pub(crate) fn clearing(ranges: &[KeyRange], scratch: &Scratch) -> Result<Self> {
        let options = file_options();
        let mut file = OpenFile::new(&options, scratch, scratch.placement.node)?;
        for range in ranges {
            file.0.delete_range(&range.start, &range.end).map_err(storage_error)?;
        }
        file.finish()
    }
}

impl<'a> OpenFile<'a> {
    fn new(options: &'a Options, scratch: &Scratch, node: usize) -> Result<Self> {
        let (file, path) = (SstFileWriter::create(options), scratch.path()?);
        file.open(&path).map_err(storage_error)?;
        Ok(Self(file, RunFile { path, node }))
    }

    fn finish(mut self) -> Result<RunFile> {
        self.0.finish().map_err(storage_error).map(|()| self.1)
    }
}
