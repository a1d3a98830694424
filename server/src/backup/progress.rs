//! Tells how far a copy has come: in place on a terminal, and otherwise a line now and then.

use std::io::{IsTerminal, stderr};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use parking_lot::Mutex;

pub struct Progress {
    total: u64,
    /// The bytes so far, and when those were last shown.
    done: Mutex<(u64, Option<Instant>)>,
}

impl Progress {
    pub fn new(total: u64) -> Self {
        Self { total, done: Mutex::default() }
    }

    pub fn add(&self, bytes: u64) {
        let (done, shown_at) = &mut *self.done.lock();
        *done += bytes;
        let is_last = *done == self.total && bytes > 0;
        let (pause, end) = if stderr().is_terminal() { (200, "  \r") } else { (5000, "\n") };
        if is_last || shown_at.is_none_or(|at| at.elapsed() >= Duration::from_millis(pause)) {
            *shown_at = Some(Instant::now());
            let (percent, end) =
                (*done * 100 / self.total.max(1), if is_last { "  \n" } else { end });
            eprint!("{percent:3}%  {} of {}{end}", ByteSize(*done), ByteSize(self.total));
        }
    }
}
