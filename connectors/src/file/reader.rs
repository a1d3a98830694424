//! Reads ranges of files, one after another.
//!
//! A replay is given its ranges. A follower finds new ones each time it lists the files, and
//! they always end with a complete line, so a line that is still being written is never split.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use frazil_types::{Error, Result, SqlState};

use super::lines::Lines;
use super::listing::{Extent, FileEntry, Listing};
use super::{WHOLE, parquet, text};
use crate::format::{Collector, Encoding};
use crate::{Offsets, Read, Rejected, Share, SourceReader};

/// An incomplete last line is reported once its file has been left alone for this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(5);

/// When a follower lists the files. A new view waits for that, so it is as often as a
/// hundredth of the follower's time allows, and the refresh interval is only the longest pause.
pub struct Watch {
    longest_pause: Duration,
    due: Instant,
    share: Share,
}

impl Watch {
    const SHORTEST_PAUSE: Duration = Duration::from_millis(200);

    pub fn new(longest_pause: Duration, share: Share) -> Self {
        Self { longest_pause, due: Instant::now(), share }
    }

    fn listed(&mut self, took: Duration) {
        self.due = Instant::now() + (took * 100).max(Self::SHORTEST_PAUSE).min(self.longest_pause);
    }
}

/// Offsets of a file that are yet to be read.
pub struct Piece {
    pub name: String,
    pub range: Range<i64>,
}

impl Piece {
    /// For what is at its start.
    pub fn rejected(&self, payload: Option<&[u8]>, reason: String) -> Rejected {
        let (partition, payload) = (self.name.clone(), payload.map(<[u8]>::to_vec));
        Rejected { partition, offset: self.range.start, payload, reason, is_gap: false }
    }
}

enum Open {
    Text(Lines),
    Parquet(::parquet::arrow::arrow_reader::ParquetRecordBatchReader),
}

pub struct FileReader {
    files: Listing,
    collector: Collector,
    /// `None` in a replay.
    watch: Option<Watch>,
    /// How far each file has been read, or is queued to be.
    queued: Offsets,
    pieces: VecDeque<Piece>,
    /// The file of the first piece.
    open: Option<Open>,
    moved: Offsets,
    reported_tails: HashSet<(String, i64)>,
}

impl FileReader {
    pub fn follow(files: Listing, collector: Collector, from: &Offsets, watch: Watch) -> Self {
        Self::new(files, collector, from, Some(watch))
    }

    pub fn replay(files: Listing, collector: Collector, from: &Offsets, until: &Offsets) -> Self {
        let mut reader = Self::new(files, collector, from, None);
        until.iter().for_each(|(name, end)| reader.queue(name, *end));
        reader
    }

    fn new(files: Listing, collector: Collector, from: &Offsets, watch: Option<Watch>) -> Self {
        Self {
            files,
            collector,
            watch,
            queued: from.clone(),
            pieces: VecDeque::new(),
            open: None,
            moved: Offsets::new(),
            reported_tails: HashSet::new(),
        }
    }

    fn queued_end(&self, name: &str) -> i64 {
        self.queued.get(name).copied().unwrap_or(0)
    }

    fn queue(&mut self, name: &str, end: i64) {
        let range = self.queued_end(name)..end;
        if !range.is_empty() {
            self.queued.insert(name.to_owned(), end);
            self.pieces.push_back(Piece { name: name.to_owned(), range });
        }
    }

    fn gather(&mut self) -> Result<()> {
        let now = Instant::now();
        if self.pieces.is_empty() && self.watch.as_ref().is_some_and(|watch| watch.due <= now) {
            self.discover()?;
            if let Some(watch) = &mut self.watch {
                watch.listed(now.elapsed());
            }
        }
        while self.collector.has_room()
            && let Some(mut piece) = self.pieces.pop_front()
        {
            let start = piece.range.start;
            let outcome = self.read_piece(&mut piece);
            if piece.range.start > start {
                self.moved.insert(piece.name.clone(), piece.range.start);
            }
            if piece.range.is_empty() {
                self.open = None;
            } else {
                self.pieces.push_front(piece);
            }
            outcome?;
        }
        Ok(())
    }

    fn discover(&mut self) -> Result<()> {
        let share = self.watch.as_ref().map_or(Share::ALL, |watch| watch.share);
        let is_own = |file: &FileEntry| share.has(crc32fast::hash(file.name.as_bytes()));
        for file in self.files.list()?.into_iter().filter(is_own) {
            let (read, is_whole) =
                (self.queued_end(&file.name), self.files.is_read_whole(&file.name));
            if file.len < read && !is_whole {
                let FileEntry { name, len, .. } = file;
                let message = format!(
                    "file \"{name}\" has {len} bytes, but the source has read {read}: it was truncated or replaced"
                );
                return Err(Error::new(SqlState::ObjectNotInPrerequisiteState, message).with_hint(
                    "Remove the file, or give it a new name to read it from its start.",
                ));
            }
            if file.len > read || is_whole {
                let extent = self.files.extent(&file)?;
                self.queue(&file.name, extent.ready);
                self.report_abandoned(file, extent);
            }
        }
        Ok(())
    }

    /// The offset stays before the line, so that it is read after all if it is ever completed.
    fn report_abandoned(&mut self, file: FileEntry, Extent { ready, tail, .. }: Extent) {
        let Some(tail) = tail else { return };
        let is_whole = ready + tail.len() as i64 == file.len;
        if file.age >= ABANDONED_AFTER
            && !(is_whole && text::is_blank(&tail))
            && self.reported_tails.insert((file.name.clone(), ready))
        {
            let reason =
                "the last line is incomplete: it has no newline and is not a whole JSON object";
            let rest = Piece { name: file.name, range: ready..file.len };
            self.collector.report(rest.rejected(Some(text::sample(&tail)), reason.into()));
        }
    }

    /// Reads until the batch is full, and takes what it has read off the piece's range.
    fn read_piece(&mut self, piece: &mut Piece) -> Result<()> {
        match self.read_on(piece) {
            Ok(true) => return Ok(()),
            Ok(false)
                if self.watch.is_none() || (piece.range.end == WHOLE && self.open.is_some()) => {}
            Ok(false) => {
                let reason = match (piece.range.start, piece.range.end) {
                    (_, WHOLE) => "the file was deleted before it was read".into(),
                    (first, end) => {
                        format!("bytes {first} to {} were deleted before they were read", end - 1)
                    }
                };
                self.collector.report(piece.rejected(None, reason));
            }
            Err(error) if error.state == SqlState::BadCopyFileFormat => {
                let reason = format!("the rest of the file is left out: {}", error.message);
                self.collector.push_bad(piece.rejected(None, reason))?;
            }
            Err(error) => return Err(error),
        }
        piece.range.start = piece.range.end;
        Ok(())
    }

    /// False if the file has ended, or is gone.
    fn read_on(&mut self, piece: &mut Piece) -> Result<bool> {
        let Self { files, collector, open, .. } = self;
        if open.is_none()
            && let Some(file) = files.open(&piece.name)?
        {
            *open = Some(match collector.decoding().encoding {
                Encoding::Parquet => Open::Parquet(parquet::open(file, piece, collector)?),
                _ => Open::Text(text::open(file, files.is_gzipped(&piece.name), piece, collector)?),
            });
        }
        match open {
            Some(Open::Text(lines)) => text::read(lines, piece, collector),
            Some(Open::Parquet(batches)) => parquet::read(batches, piece, collector),
            None => Ok(false),
        }
    }
}

impl SourceReader for FileReader {
    fn read(&mut self, patience: Duration) -> Result<Read> {
        if self.collector.has_room()
            && let Err(error) = self.gather()
        {
            self.collector.fail(error);
        }
        Ok(match self.collector.finish(std::mem::take(&mut self.moved))? {
            Some(batch) => Read::Batch(batch),
            None if self.watch.is_none() => Read::End,
            None => {
                std::thread::sleep(patience);
                Read::Idle
            }
        })
    }
}
