//! The `posix_fs` source: files of JSON lines under a directory of the server's machine.
//!
//! A partition is a file, named by its path below the root, and an offset is a byte position.
//! Files may appear and grow, but what they already hold must not change.

mod directory;
mod lines;
mod reader;

use std::num::NonZeroU32;
use std::time::Duration;

use frazil_types::Result;

use crate::format::Decoding;
use crate::{Offsets, OptionReader, Source, SourceReader};
use directory::Directory;
use reader::{FileReader, Watch};

pub(crate) struct FileSource {
    directory: Directory,
    decoding: Decoding,
    refresh_interval: Duration,
}

impl FileSource {
    pub fn new(decoding: Decoding, options: &mut OptionReader) -> Result<Self> {
        options.refuse(&["compression_format"])?;
        let seconds = options.take_parsed::<NonZeroU32>("refresh.interval.sec")?;
        Ok(Self {
            directory: Directory::new(options)?,
            decoding,
            refresh_interval: Duration::from_secs(seconds.map_or(60, |s| s.get().into())),
        })
    }
}

impl Source for FileSource {
    fn start_offsets(&self) -> Result<Offsets> {
        self.directory.list()?;
        Ok(Offsets::new())
    }

    fn end_offsets(&self) -> Result<Offsets> {
        let mut offsets = Offsets::new();
        for file in self.directory.list()? {
            if let Some(tail) = self.directory.tail(&file)?
                && tail.start > 0
            {
                offsets.insert(file.name, tail.start);
            }
        }
        Ok(offsets)
    }

    fn follow(&self, from: &Offsets) -> Result<Box<dyn SourceReader>> {
        let watch = Watch::new(self.refresh_interval);
        let collector = self.decoding.collector();
        Ok(Box::new(FileReader::follow(self.directory.clone(), collector, from, watch)))
    }

    fn replay(&self, from: &Offsets, until: &Offsets) -> Result<Box<dyn SourceReader>> {
        let collector = self.decoding.collector();
        Ok(Box::new(FileReader::replay(self.directory.clone(), collector, from, until)))
    }
}
