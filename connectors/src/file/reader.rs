//! Reads ranges of files, one after another.
//!
//! A replay is given its ranges. A follower finds new ones each time it lists the directory, and
//! they always end with a complete line, so a line that is still being written is never split.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use frazil_types::{Error, Result, SqlState};

use super::directory::{Directory, FileEntry, Tail};
use super::lines::{Lines, MAX_LINE_BYTES};
use crate::format::Collector;
use crate::{Offsets, Read, Rejected, SourceReader};

/// An incomplete last line is reported once its file has been left alone for this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(5);

/// How much of a line that was never decoded is kept as evidence.
const SAMPLE_BYTES: usize = 4096;

/// When a follower lists the directory. A new view waits for that, so it is as often as a
/// hundredth of the follower's time allows, and the refresh interval is only the longest pause.
pub struct Watch {
    longest_pause: Duration,
    due: Instant,
}

impl Watch {
    const SHORTEST_PAUSE: Duration = Duration::from_millis(200);

    pub fn new(longest_pause: Duration) -> Self {
        Self { longest_pause, due: Instant::now() }
    }

    fn listed(&mut self, took: Duration) {
        self.due = Instant::now() + (took * 100).max(Self::SHORTEST_PAUSE).min(self.longest_pause);
    }
}

/// Bytes of a file that are yet to be read.
struct Piece {
    name: String,
    range: Range<i64>,
}

pub struct FileReader {
    directory: Directory,
    collector: Collector,
    /// `None` in a replay.
    watch: Option<Watch>,
    /// How far each file has been read, or is queued to be.
    queued: Offsets,
    pieces: VecDeque<Piece>,
    /// The lines of the first piece, once it is open.
    lines: Option<Lines>,
    moved: Offsets,
    reported_tails: HashSet<(String, i64)>,
}

impl FileReader {
    pub fn follow(
        directory: Directory,
        collector: Collector,
        from: &Offsets,
        watch: Watch,
    ) -> Self {
        Self::new(directory, collector, from, Some(watch))
    }

    pub fn replay(
        directory: Directory,
        collector: Collector,
        from: &Offsets,
        until: &Offsets,
    ) -> Self {
        let mut reader = Self::new(directory, collector, from, None);
        until.iter().for_each(|(name, end)| reader.queue(name, *end));
        reader
    }

    fn new(
        directory: Directory,
        collector: Collector,
        from: &Offsets,
        watch: Option<Watch>,
    ) -> Self {
        Self {
            directory,
            collector,
            watch,
            queued: from.clone(),
            pieces: VecDeque::new(),
            lines: None,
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
                self.lines = None;
            } else {
                self.pieces.push_front(piece);
            }
            outcome?;
        }
        Ok(())
    }

    fn discover(&mut self) -> Result<()> {
        for file in self.directory.list()? {
            let read = self.queued_end(&file.name);
            if file.len < read {
                let FileEntry { name, len, .. } = file;
                let message = format!(
                    "file \"{name}\" has {len} bytes, but the source has read {read}: it was truncated or replaced"
                );
                return Err(Error::new(SqlState::ObjectNotInPrerequisiteState, message).with_hint(
                    "Remove the file, or give it a new name to read it from its start.",
                ));
            }
            if file.len > read
                && let Some(tail) = self.directory.tail(&file)?
            {
                self.queue(&file.name, tail.start);
                self.report_abandoned(file, &tail);
            }
        }
        Ok(())
    }

    /// The offset stays before the line, so that it is read after all if it is ever completed.
    fn report_abandoned(&mut self, file: FileEntry, tail: &Tail) {
        let is_whole = tail.start + tail.bytes.len() as i64 == file.len;
        if file.age >= ABANDONED_AFTER
            && !(is_whole && is_blank(&tail.bytes))
            && self.reported_tails.insert((file.name.clone(), tail.start))
        {
            self.collector.report(Rejected {
                is_gap: false,
                partition: file.name,
                offset: tail.start,
                payload: Some(sample(&tail.bytes)),
                reason:
                    "the last line is incomplete: it has no newline and is not a whole JSON object"
                        .to_owned(),
            });
        }
    }

    /// Reads until the batch is full, and takes what it has read off the piece's range.
    fn read_piece(&mut self, Piece { name, range }: &mut Piece) -> Result<()> {
        let explain = |error| self.directory.error(name, &error);
        if self.lines.is_none()
            && let Some(file) = self.directory.open(name)?
        {
            self.lines = Some(Lines::new(file, range).map_err(explain)?);
        }
        while self.collector.has_room() && !range.is_empty() {
            let offset = range.start;
            let rejected = |payload, reason| Rejected {
                partition: name.clone(),
                offset,
                payload,
                reason,
                is_gap: false,
            };
            let line = self.lines.as_mut().map_or(Ok(None), Lines::next).map_err(explain)?;
            let Some(line) = line else {
                if self.watch.is_some() {
                    let last = range.end - 1;
                    let reason =
                        format!("bytes {offset} to {last} were deleted before they were read");
                    self.collector.report(rejected(None, reason));
                }
                range.start = range.end;
                break;
            };
            if line.content.len() > MAX_LINE_BYTES {
                let reason = format!("line is longer than {} MiB", MAX_LINE_BYTES >> 20);
                self.collector.push_bad(rejected(Some(sample(line.content)), reason))?;
            } else if !is_blank(line.content) {
                self.collector.push(&name, offset, Some(line.content))?;
            }
            range.start += line.size as i64;
        }
        Ok(())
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

#[inline]
fn is_blank(line: &[u8]) -> bool {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).iter().all(u8::is_ascii_whitespace)
}

fn sample(line: &[u8]) -> Vec<u8> {
    line[..line.len().min(SAMPLE_BYTES)].to_vec()
}
