//! The writes of a commit as they gather, and how they are shared out between nodes.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Arc;

use frazil_types::Result;
use serde::{Deserialize, Serialize};

use crate::layer::Layer;
use crate::spill::RunFile;
use crate::{KeyRange, Placement, Run, RunBuilder, Scratch};

/// What one commit writes, or a part of that.
#[derive(Debug, Default)]
pub struct WriteSet {
    /// Oldest first, and older than `runs`.
    pub(crate) files: Vec<RunFile>,
    spilled_bytes: usize,
    /// Oldest first.
    pub runs: Vec<Arc<Run>>,
    /// Deleted after the runs are written.
    pub cleared: Vec<KeyRange>,
    pub tickets: Vec<Ticket>,
}

/// Stands for writes that another node has made to keys of its own. It holds them until the commit,
/// and forgets those whose ticket is not in that.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ticket {
    pub node: usize,
    pub number: usize,
    pub bytes: usize,
    pub has_spilled: bool,
}

impl WriteSet {
    pub fn push(&mut self, run: Run) {
        if !run.is_empty() {
            self.runs.push(Arc::new(run));
        }
    }

    /// Takes writes to other keys than its own.
    pub fn absorb(&mut self, other: Self) {
        self.files.extend(other.files);
        self.spilled_bytes += other.spilled_bytes;
        self.runs.extend(other.runs);
        self.cleared.extend(other.cleared);
        self.tickets.extend(other.tickets);
    }

    /// The size of its keys and values.
    pub fn bytes(&self) -> usize {
        let elsewhere: usize = self.tickets.iter().map(|ticket| ticket.bytes).sum();
        self.spilled_bytes + self.bytes_in_memory() + elsewhere
    }

    pub fn bytes_in_memory(&self) -> usize {
        self.runs.iter().map(|run| run.bytes()).sum()
    }

    /// Moves the runs to disk.
    pub fn spill(&mut self, scratch: &Scratch) -> Result<()> {
        self.spill_layers(&Vec::from_iter(self.runs.iter().cloned().map(Layer::Memory)), scratch)?;
        self.spilled_bytes += self.bytes_in_memory();
        self.runs.clear();
        Ok(())
    }

    pub(crate) fn spill_layers(&mut self, layers: &[Layer], scratch: &Scratch) -> Result<()> {
        self.files.extend(RunFile::of_layers(layers, scratch)?);
        Ok(())
    }

    /// Whether `runs` is only a part of it, so that it cannot be read before its commit.
    pub fn has_spilled(&self) -> bool {
        !self.files.is_empty() || self.tickets.iter().any(|ticket| ticket.has_spilled)
    }

    pub fn is_empty(&self) -> bool {
        self.runs.iter().all(|run| run.is_empty())
            && self.files.is_empty()
            && self.cleared.is_empty()
            && self.tickets.is_empty()
    }

    /// The part of each node.
    pub fn split(self, placement: Placement) -> Vec<Self> {
        let mut parts = Vec::from_iter((0..placement.nodes).map(|_| Self::default()));
        parts[self.files.first().map_or(0, |file| file.node)].spilled_bytes = self.spilled_bytes;
        self.files.into_iter().for_each(|file| parts[file.node].files.push(file));
        self.tickets.into_iter().for_each(|ticket| parts[ticket.node].tickets.push(ticket));
        for (node, run) in self.runs.iter().flat_map(|run| run.split(placement)) {
            parts[node].runs.push(run);
        }
        for (range, nodes) in self.cleared.iter().flat_map(|range| placement.split(range)) {
            parts[nodes].iter_mut().for_each(|part| part.cleared.push(range.clone()));
        }
        parts
    }

    pub fn ship(self, to: &mut impl Write) -> io::Result<()> {
        let Self { files, spilled_bytes, runs, cleared, tickets } = self;
        let sizes = files.iter().map(|file| Ok((file.node, file.path.metadata()?.len())));
        let sizes = sizes.collect::<io::Result<_>>()?;
        let manifest = Manifest { files: sizes, spilled_bytes, runs, cleared, tickets };
        rmp_serde::encode::write(to, &manifest).map_err(io::Error::other)?;
        files.iter().try_for_each(|file| io::copy(&mut File::open(&file.path)?, to).map(drop))
    }

    pub fn receive(from: &mut impl Read, scratch: &Scratch) -> io::Result<Self> {
        let Manifest { files: sizes, spilled_bytes, runs, cleared, tickets } =
            rmp_serde::from_read(&mut *from).map_err(io::Error::other)?;
        let mut files = Vec::new();
        for (node, size) in sizes {
            let path = scratch.path().map_err(io::Error::other)?;
            let mut file = File::create(&path)?;
            if io::copy(&mut from.by_ref().take(size), &mut file)? < size {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            file.sync_all()?;
            files.push(RunFile { path, node });
        }
        Ok(Self { files, spilled_bytes, runs, cleared, tickets })
    }
}

impl From<RunBuilder> for WriteSet {
    fn from(run: RunBuilder) -> Self {
        let mut writes = Self::default();
        writes.push(run.finish());
        writes
    }
}

/// A write set on its way to another node. The contents of the files follow it.
#[derive(Serialize, Deserialize)]
struct Manifest {
    /// The node and the size of each.
    files: Vec<(usize, u64)>,
    spilled_bytes: usize,
    runs: Vec<Arc<Run>>,
    cleared: Vec<KeyRange>,
    tickets: Vec<Ticket>,
}
