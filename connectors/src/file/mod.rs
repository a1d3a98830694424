//! Sources of files: under a directory of the server's machine, or in a bucket of S3 or GCS.
//!
//! A partition is a file, named by its path. An offset is a position in its uncompressed bytes, or
//! for Parquet the number of a row. A local file of text may grow, but what it holds must not
//! change. Any other file is read once, as a whole, and is then at [`WHOLE`].

mod bucket;
mod directory;
mod lines;
mod listing;
mod parquet;
mod reader;
mod text;

use std::num::NonZeroU32;
use std::time::Duration;

use frazil_types::{Column, Error, Result, SqlState};

use self::listing::Listing;
pub(crate) use self::listing::Store;
use self::reader::{FileReader, Watch};
use crate::format::{Carrier, Decoding, Encoding};
use crate::{Offsets, OptionReader, Share, Sharing, Source, SourceReader, SourceSpec};

/// Beyond the end of any file, whose true end is only known once it has been read.
const WHOLE: i64 = 1 << 50;

pub(crate) struct FileSource {
    files: Listing,
    decoding: Decoding,
    refresh_interval: Duration,
}

impl FileSource {
    pub fn new(store: Store, spec: &SourceSpec, options: &mut OptionReader) -> Result<Self> {
        let decoding = Decoding::new(spec, Carrier::Files, options)?;
        let seconds = options.take_parsed::<NonZeroU32>("refresh.interval.sec")?;
        Ok(Self {
            files: Listing::new(store, &decoding.encoding, options)?,
            decoding,
            refresh_interval: Duration::from_secs(seconds.map_or(60, |s| s.get().into())),
        })
    }
}

impl Source for FileSource {
    fn start_offsets(&self) -> Result<Offsets> {
        self.files.list()?;
        Ok(Offsets::new())
    }

    /// Those of the last file by name, which is most often the newest.
    fn schema(&self) -> Result<Vec<Column>> {
        let Encoding::Parquet = self.decoding.encoding else { return self.decoding.schema() };
        let last = self.files.list()?.pop().map(|file| file.name).unwrap_or_default();
        let file = if last.is_empty() { None } else { self.files.open(&last)? };
        let none =
            || Error::new(SqlState::UndefinedFile, "there is no file to take the columns from");
        parquet::columns(file.ok_or_else(none)?)
            .map_err(|it| it.with_context(format!("file {last}")))
    }

    fn end_offsets(&self) -> Result<Offsets> {
        let mut offsets = Offsets::new();
        for file in self.files.list()? {
            let end = self.files.extent(&file)?.eventual;
            offsets.extend((end > 0).then_some((file.name, end)));
        }
        Ok(offsets)
    }

    fn follow(&self, from: &Offsets) -> Result<Box<dyn SourceReader>> {
        self.follow_share(from, Share::ALL)
    }

    /// Other nodes may not see this machine's directories.
    fn sharing(&self) -> Sharing {
        if self.files.is_in_bucket() { Sharing::OutOfOrder } else { Sharing::Never }
    }

    fn follow_share(&self, from: &Offsets, share: Share) -> Result<Box<dyn SourceReader>> {
        let watch = Watch::new(self.refresh_interval, share);
        Ok(Box::new(FileReader::follow(self.files.clone(), self.decoding.collector(), from, watch)))
    }

    fn can_replay(&self, _: &Offsets, until: &Offsets) -> Result<bool> {
        let files = self.files.list()?.into_iter();
        let present: std::collections::HashSet<_> = files.map(|file| file.name).collect();
        Ok(until.keys().all(|name| present.contains(name)))
    }

    fn replay(&self, from: &Offsets, until: &Offsets) -> Result<Box<dyn SourceReader>> {
        Ok(Box::new(FileReader::replay(self.files.clone(), self.decoding.collector(), from, until)))
    }
}
