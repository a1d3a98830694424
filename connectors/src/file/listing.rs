//! Which files a source has, and how much of each is ready to be read.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use frazil_types::{Error, Result, SqlState};
use tokio::runtime::Handle;

use super::WHOLE;
use super::bucket::Bucket;
use super::directory::Directory;
use super::lines::MAX_LINE_BYTES;
use crate::OptionReader;
use crate::format::{Encoding, is_whole_message};

/// A local file that has been left alone for this long is taken to be complete.
const SETTLED_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) enum Store {
    Local(Directory),
    Bucket(Bucket),
}

impl Store {
    pub fn local(options: &mut OptionReader) -> Result<Self> {
        Directory::new(options).map(Self::Local)
    }

    pub fn s3(options: &mut OptionReader, runtime: &Handle) -> Result<Self> {
        Bucket::s3(options, runtime).map(Self::Bucket)
    }

    pub fn gcs(options: &mut OptionReader, runtime: &Handle) -> Result<Self> {
        Bucket::gcs(options, runtime).map(Self::Bucket)
    }
}

#[derive(Clone)]
pub struct Listing {
    store: Store,
    pattern: Vec<char>,
    kind: Kind,
    all_gzipped: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Json,
    Csv,
    Parquet,
}

pub struct FileEntry {
    /// The path below the root.
    pub name: String,
    pub len: i64,
    /// How long ago it was last written.
    pub age: Duration,
}

pub struct Extent {
    /// The offset up to which a file can be read now.
    pub ready: i64,
    /// The same, once it has been left alone.
    pub eventual: i64,
    /// A last line of JSON that is not complete. Left empty if it is longer than a line may be.
    pub tail: Option<Vec<u8>>,
}

impl Listing {
    pub fn new(store: Store, encoding: &Encoding, options: &mut OptionReader) -> Result<Self> {
        let pattern = options.take("match_pattern").unwrap_or_else(|| "*".to_owned());
        if pattern.contains(['[', '{']) {
            return Err(Error::unsupported("a match_pattern with [...] or {...}"));
        }
        let formats = [("gzip", true), ("gz", true), ("none", false)];
        Ok(Self {
            store,
            pattern: pattern.replace("**/", "*").chars().collect(),
            kind: match encoding {
                Encoding::Csv(_) => Kind::Csv,
                Encoding::Parquet => Kind::Parquet,
                _ => Kind::Json,
            },
            all_gzipped: options.take_choice("compression_format", &formats)?.unwrap_or(false),
        })
    }

    /// The matching files at any depth, by name. Hidden ones are passed over.
    pub fn list(&self) -> Result<Vec<FileEntry>> {
        let is_wanted = |name: &str| matches(&self.pattern, name);
        let mut files = match &self.store {
            Store::Local(directory) => directory.list(&is_wanted)?,
            Store::Bucket(bucket) => {
                let fixed =
                    String::from_iter(self.pattern.iter().take_while(|c| !"*?".contains(**c)));
                bucket.list(&fixed[..fixed.rfind('/').map_or(0, |slash| slash + 1)], &is_wanted)?
            }
        };
        // Such as Spark's `_SUCCESS`.
        files.retain(|file| file.len > 0 || !self.is_read_whole(&file.name));
        files.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(files)
    }

    /// `None` if the file is gone.
    pub fn open(&self, name: &str) -> Result<Option<File>> {
        match &self.store {
            Store::Local(directory) => directory.open(name),
            Store::Bucket(bucket) => bucket.download(name),
        }
    }

    pub fn is_gzipped(&self, name: &str) -> bool {
        let has_suffix = [".gz", ".gzip"].iter().any(|it| name.to_ascii_lowercase().ends_with(it));
        self.kind != Kind::Parquet && (self.all_gzipped || has_suffix)
    }

    pub fn is_in_bucket(&self) -> bool {
        matches!(self.store, Store::Bucket(_))
    }

    pub fn is_read_whole(&self, name: &str) -> bool {
        self.is_in_bucket() || self.kind == Kind::Parquet || self.is_gzipped(name)
    }

    /// A last line with no newline counts once it is a whole JSON object, or in CSV once settled.
    pub fn extent(&self, file: &FileEntry) -> Result<Extent> {
        let is_settled = file.age >= SETTLED_AFTER;
        let up_to = |ready, eventual| Ok(Extent { ready, eventual, tail: None });
        if self.is_read_whole(&file.name) {
            return up_to(if is_settled { WHOLE } else { 0 }, WHOLE);
        }
        let Some(open) = self.open(&file.name)? else { return up_to(0, 0) };
        let (start, tail) = last_line(&open, file.len).map_err(|it| unreadable(&file.name, &it))?;
        match self.kind {
            Kind::Csv => up_to(if is_settled { file.len } else { start }, file.len),
            _ if start == file.len || is_whole_message(&tail) => up_to(file.len, file.len),
            _ => Ok(Extent { ready: start, eventual: start, tail: Some(tail) }),
        }
    }
}

pub fn unreadable(name: &str, error: &io::Error) -> Error {
    let state = match error.kind() {
        io::ErrorKind::NotFound => SqlState::UndefinedFile,
        _ => SqlState::IoError,
    };
    Error::new(state, format!("could not read \"{name}\": {error}"))
}

/// What follows the last newline, and where that begins.
fn last_line(file: &File, len: i64) -> io::Result<(i64, Vec<u8>)> {
    let mut block = [0; 8192];
    let mut start = len;
    while start > 0 {
        let size = start.min(block.len() as i64);
        let block = &mut block[..size as usize];
        start -= size;
        file.read_exact_at(block, start as u64)?;
        if let Some(newline) = memchr::memrchr(b'\n', block) {
            start += newline as i64 + 1;
            break;
        }
    }
    let mut bytes = Vec::new();
    if len - start <= MAX_LINE_BYTES as i64 {
        bytes.resize((len - start) as usize, 0);
        file.read_exact_at(&mut bytes, start as u64)?;
    }
    Ok((start, bytes))
}

/// Whether `name` fits a pattern in which `?` is any character and `*` any run, slashes included.
fn matches(pattern: &[char], name: &str) -> bool {
    let name: Vec<char> = name.chars().collect();
    let (mut p, mut n) = (0, 0);
    // Where to resume if the last star has to take one more character.
    let mut retry = None;
    while n < name.len() {
        match (pattern.get(p), retry) {
            (Some('*'), _) => {
                p += 1;
                retry = Some((p, n + 1));
            }
            (Some(&c), _) if c == '?' || c == name[n] => (p, n) = (p + 1, n + 1),
            (_, Some(resume)) => {
                (p, n) = resume;
                retry = Some((p, n + 1));
            }
            (_, None) => return false,
        }
    }
    pattern[p..].iter().all(|c| *c == '*')
}
