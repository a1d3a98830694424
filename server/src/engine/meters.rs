//! How long things take, since the server started.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use frazil_types::Epoch;
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

pub struct Meters {
    /// From an epoch's start until it is computed.
    pub epochs: Histogram,
    pub commits: Histogram,
    /// From when an epoch's oldest input was read or sent until queries can see it.
    pub to_view: Histogram,
    /// From when a sink first saw a change until it had delivered that.
    pub to_sink: Histogram,
    /// The epochs that are not yet committed, each with the time of its oldest input.
    open: Mutex<VecDeque<(Epoch, Instant)>>,
}

impl Default for Meters {
    fn default() -> Self {
        let seconds = || Histogram::new(exponential_buckets(0.001, 2.0, 18));
        let [epochs, commits, to_view, to_sink] = [(); 4].map(|()| seconds());
        Self { epochs, commits, to_view, to_sink, open: Mutex::default() }
    }
}

impl Meters {
    pub(super) fn note_input(&self, epoch: Epoch, since: Instant) {
        let mut open = self.open.lock();
        match open.back_mut().filter(|(last, _)| *last == epoch) {
            Some((_, oldest)) => *oldest = since.min(*oldest),
            None => open.push_back((epoch, since)),
        }
    }

    pub(super) fn note_commit(&self, epoch: Epoch, took: Duration) {
        self.commits.observe(took.as_secs_f64());
        if let Some((_, oldest)) = self.open.lock().pop_front_if(|(first, _)| *first == epoch) {
            self.to_view.observe(oldest.elapsed().as_secs_f64());
        }
    }

    /// The age of the oldest input that has been taken in, and that views do not show yet.
    pub fn staleness(&self) -> Duration {
        self.open.lock().front().map_or(Duration::ZERO, |(_, oldest)| oldest.elapsed())
    }
}
