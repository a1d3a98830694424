//! Which files a source has, and how much of each is ready to be read.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use frazil_types::{Error, Result, SqlState};

use super::lines::MAX_LINE_BYTES;
use crate::OptionReader;
use crate::format::is_whole_message;
use crate::options::invalid_value;

#[derive(Clone)]
pub struct Directory {
    root: PathBuf,
    pattern: Vec<char>,
}

pub struct FileEntry {
    /// The path below the root.
    pub name: String,
    pub len: i64,
    /// How long ago it was last written.
    pub age: Duration,
}

/// What follows a file's last complete line: perhaps nothing, or a line still being written.
pub struct Tail {
    pub start: i64,
    /// Left empty if there are more than a line may have.
    pub bytes: Vec<u8>,
}

impl Directory {
    pub fn new(options: &mut OptionReader) -> Result<Self> {
        let root = options.require("posix_fs.root")?;
        if !Path::new(&root).is_absolute() {
            return Err(invalid_value("posix_fs.root", &root)
                .with_hint("Give the absolute path of a directory on the server's machine."));
        }
        let pattern = options.take("match_pattern").unwrap_or_else(|| "*".to_owned());
        if pattern.contains(['[', '{']) {
            return Err(Error::unsupported("a match_pattern with [...] or {...}"));
        }
        Ok(Self { root: root.into(), pattern: pattern.replace("**/", "*").chars().collect() })
    }

    /// The matching files at any depth, by name. Hidden files and links to directories are passed
    /// over, as is whatever vanishes meanwhile.
    pub fn list(&self) -> Result<Vec<FileEntry>> {
        let mut files = Vec::new();
        let mut folders = vec![String::new()];
        while let Some(folder) = folders.pop() {
            match self.list_folder(&folder, &mut folders, &mut files) {
                Err(error) if error.kind() == ErrorKind::NotFound && !folder.is_empty() => {}
                outcome => outcome.map_err(|error| self.error(&folder, &error))?,
            }
        }
        files.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(files)
    }

    fn list_folder(
        &self,
        folder: &str,
        folders: &mut Vec<String>,
        files: &mut Vec<FileEntry>,
    ) -> io::Result<()> {
        for entry in fs::read_dir(self.root.join(folder))? {
            let entry = entry?;
            let file_name = entry.file_name();
            let name = format!("{folder}{}", file_name.display());
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            let is_hidden = file_name.as_encoded_bytes().starts_with(b".");
            if is_hidden || !(is_folder || matches(&self.pattern, &name)) {
                continue;
            }
            if file_name.to_str().is_none() {
                return Err(io::Error::other(format!("the name {file_name:?} is not UTF-8")));
            }
            if is_folder {
                folders.push(name + "/");
            } else if let Some(metadata) = unless_gone(fs::metadata(entry.path()))?
                && metadata.is_file()
            {
                let len = i64::try_from(metadata.len()).map_err(io::Error::other)?;
                let age = metadata.modified()?.elapsed().unwrap_or_default();
                files.push(FileEntry { name, len, age });
            }
        }
        Ok(())
    }

    /// `None` if the file is gone.
    pub fn open(&self, name: &str) -> Result<Option<File>> {
        unless_gone(File::open(self.root.join(name))).map_err(|error| self.error(name, &error))
    }

    /// A last line without a newline counts as complete if it is a whole message.
    pub fn tail(&self, entry: &FileEntry) -> Result<Option<Tail>> {
        let tail = self.open(&entry.name)?.map(|file| read_tail(&file, entry.len));
        tail.transpose().map_err(|error| self.error(&entry.name, &error))
    }

    pub fn error(&self, name: &str, error: &io::Error) -> Error {
        let state = match error.kind() {
            ErrorKind::NotFound => SqlState::UndefinedFile,
            _ => SqlState::IoError,
        };
        Error::new(state, format!("could not read \"{}\": {error}", self.root.join(name).display()))
    }
}

fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn read_tail(file: &File, len: i64) -> io::Result<Tail> {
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
    Ok(if is_whole_message(&bytes) {
        Tail { start: len, bytes: Vec::new() }
    } else {
        Tail { start, bytes }
    })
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
