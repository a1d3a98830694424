//! The server's handle on the worker threads.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::Thread;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender, bounded};
use frazil_planner::catalog::ObjectId;
use frazil_storage::Scratch;
use frazil_types::{Batch, ChangeBatch, Error, Result};
use timely::WorkerConfig;
use timely::worker::ProgressMode;

use crate::cluster::connections;
use crate::lineage::Lineage;
use crate::protocol::{Command, Memory, Opening, Outcomes, ScanId};
use crate::worker::Worker;
use crate::{Joint, OtherNodes, Pressure, ViewOutcome, panic_error};

/// Batches that may wait for each worker. When they are full, feeding blocks.
const QUEUED_BATCHES: usize = 4;
/// For so small a batch, most of the cost is that of having one. So many of them are made into one.
const SMALL_BATCH_BYTES: usize = 16 << 10;
const SMALL_BATCH_ROWS: usize = 512;
const MOST_GATHERED: usize = 64;

pub struct Workers {
    commands: Vec<Sender<Command>>,
    outcomes: Receiver<Result<Outcomes>>,
    /// Each ends when its commands close.
    threads: Vec<Thread>,
    /// What each running view or sink reads.
    inputs: BTreeMap<ObjectId, Vec<ObjectId>>,
    lineage: Lineage,
    /// For each view, the inputs that it needs in order; and all of those.
    ordered_inputs: HashMap<ObjectId, Vec<ObjectId>>,
    ordered: HashSet<ObjectId>,
    /// Objects that have changed in this epoch, and views that have had input of their own.
    stirred: HashSet<ObjectId>,
    /// The small batches that were fed last, and have yet to be sent.
    gathered: Option<(ObjectId, Vec<ChangeBatch>)>,
    pressure: Pressure,
    others: Option<Box<dyn OtherNodes>>,
}

impl Workers {
    pub fn start(
        count: usize,
        memory: Memory,
        scratch: &Scratch,
        stack_bytes: usize,
        joint: Option<Joint>,
    ) -> Result<Self> {
        let share = Memory { caches: memory.caches / count, dose: memory.dose / count, ..memory };
        let alone = || Joint { ducts: Vec::new(), pressure: Pressure::new(0, 1), others: None };
        let Joint { ducts, pressure, others } = joint.unwrap_or_else(alone);
        let (report, outcomes) = bounded(count);
        let (mut commands, mut threads) = (Vec::new(), Vec::new());
        // Timely would start the threads itself, but with too little stack for a deep expression.
        for (index, connect) in connections(count, ducts)?.into_iter().enumerate() {
            let ((send, inbox), report) = (bounded(QUEUED_BATCHES), report.clone());
            let thread =
                std::thread::Builder::new().name(format!("worker-{index}")).stack_size(stack_bytes);
            let (scratch, pressure) = (scratch.clone(), pressure.clone());
            let thread = thread.spawn(move || {
                // A worker stops stepping once its own part of an epoch is done, so it must hold
                // back nothing that its peers are waiting to hear.
                let config = WorkerConfig::default().progress_mode(ProgressMode::Eager);
                let timely = timely::worker::Worker::new(config, connect(), Some(Instant::now()));
                let run = || Worker::new(timely, share, scratch, pressure).run(&inbox, &report);
                if let Err(panic) = catch_unwind(AssertUnwindSafe(run)) {
                    // The server may have gone.
                    let _ = report.send(Err(panic_error(&*panic)));
                }
            });
            threads.push(thread.map_err(Error::internal)?.thread().clone());
            commands.push(send);
        }
        Ok(Self {
            commands,
            outcomes,
            threads,
            inputs: BTreeMap::new(),
            lineage: Lineage::default(),
            ordered_inputs: HashMap::new(),
            ordered: HashSet::new(),
            stirred: HashSet::new(),
            gathered: None,
            pressure,
            others,
        })
    }

    pub fn open(&mut self, opening: Opening) -> Result<()> {
        for view in &opening.stop {
            self.inputs.remove(view);
            self.ordered_inputs.remove(view);
        }
        for object in opening.create.iter().chain(&opening.resume) {
            self.inputs.insert(object.id, object.inputs());
            let ordered = object.stream_plan().map(|it| it.ordered_inputs(!object.is_blackhole()));
            self.ordered_inputs.insert(object.id, ordered.unwrap_or_default());
            self.stirred.insert(object.id);
        }
        if !(opening.create.is_empty() && opening.resume.is_empty() && opening.stop.is_empty()) {
            self.lineage = Lineage::new(&self.inputs);
            self.ordered = self.ordered_inputs.values().flatten().copied().collect();
        }
        self.pressure.set_crowded(false);
        self.others.iter_mut().try_for_each(|others| others.open(&opening))?;
        // Rows from another node wake a worker only if none were waiting for it.
        let pass = if self.pressure.nodes() > 1 { Self::send } else { Self::queue };
        let opening = Arc::new(opening);
        (0..self.commands.len()).try_for_each(|it| pass(self, it, Command::Open(opening.clone())))
    }

    /// Gives changes of a table or source to every view that reads it.
    pub fn feed(&mut self, object: ObjectId, changes: ChangeBatch) -> Result<()> {
        self.stirred.insert(object);
        if changes.len() > SMALL_BATCH_ROWS || changes.rows().memory_size() > SMALL_BATCH_BYTES {
            self.queue_gathered()?;
            return self.send(self.entrance(object), Command::Feed(object, changes));
        }
        match &mut self.gathered {
            Some((of, batches))
                if *of == object
                    && batches.len() < MOST_GATHERED
                    && are_alike(&batches[0], &changes) =>
            {
                batches.push(changes)
            }
            _ => {
                self.queue_gathered()?;
                self.gathered = Some((object, vec![changes]));
            }
        }
        Ok(())
    }

    fn queue_gathered(&mut self) -> Result<()> {
        let Some((object, batches)) = self.gathered.take() else { return Ok(()) };
        let rows = Batch::concat(&Vec::from_iter(batches.iter().map(ChangeBatch::to_weighted)))?;
        ChangeBatch::from_weighted(rows)?.chunks().try_for_each(|changes| {
            self.queue(self.entrance(object), Command::Feed(object, changes))
        })
    }

    /// If a view needs an object's changes in order, they all enter at one worker. Otherwise each batch
    /// goes to the least busy.
    fn entrance(&self, object: ObjectId) -> usize {
        let (count, home) = (self.commands.len(), object.0 as usize);
        let choices = if self.ordered.contains(&object) { 1 } else { count };
        let workers = (home..home + choices).map(|worker| worker % count);
        workers.min_by_key(|&worker| self.commands[worker].len()).unwrap_or_default()
    }

    /// As `feed`, for the deletes of expired rows. Views and sinks keep those rows.
    pub fn expire(&mut self, table: ObjectId, deletes: ChangeBatch) -> Result<()> {
        self.stirred.insert(table);
        self.queue_gathered()?;
        self.send(table.0 as usize % self.commands.len(), Command::Expire(table, deletes))
    }

    /// Gives one scan of a new view rows that were there before it. They enter at the first worker,
    /// whose part of an epoch comes first in a log.
    pub fn load(&mut self, scan: ScanId, rows: ChangeBatch) -> Result<()> {
        self.stirred.insert(scan.view);
        self.queue_gathered()?;
        self.send(0, Command::Load(scan, rows))
    }

    /// Whether the epoch had better end now, while its operators hold its input in memory.
    pub fn are_crowded(&self) -> bool {
        self.pressure.is_crowded()
    }

    /// Has a view advanced in this epoch, or all that read a source, though it gives them no input.
    pub fn wake(&mut self, view: ObjectId) {
        self.stirred.insert(view);
    }

    /// Ends the epoch. Only views downstream of its input are advanced, and they are returned,
    /// each after those that it reads.
    pub fn seal(&mut self) -> Result<Vec<(ObjectId, ViewOutcome)>> {
        self.seal_stages(self.lineage.stages(&self.stirred).into())
    }

    /// The same, where another node has chosen the views.
    pub fn seal_stages(
        &mut self,
        stages: Arc<[Vec<ObjectId>]>,
    ) -> Result<Vec<(ObjectId, ViewOutcome)>> {
        self.stirred.clear();
        self.others.iter_mut().try_for_each(|others| others.seal(&stages))?;
        self.queue_gathered()?;
        (0..self.commands.len()).try_for_each(|it| self.send(it, Command::Seal(stages.clone())))?;
        let mut merged = Outcomes::new();
        for _ in &self.commands {
            for (view, outcome) in self.outcomes.recv().map_err(|_| worker_lost())?? {
                merged.entry(view).or_default().absorb(outcome);
            }
        }
        for (view, outcome) in self.others.as_mut().map_or(Ok(Vec::new()), |it| it.outcomes())? {
            merged.entry(view).or_default().absorb(outcome);
        }
        Ok(stages.iter().flatten().filter_map(|view| merged.remove_entry(view)).collect())
    }

    /// Lets the worker sleep on if it can, so that a small epoch wakes it only for the seal.
    fn queue(&self, worker: usize, command: Command) -> Result<()> {
        if self.commands[worker].is_full() {
            self.threads[worker].unpark();
        }
        self.commands[worker].send(command).map_err(|_| worker_lost())
    }

    fn send(&self, worker: usize, command: Command) -> Result<()> {
        self.queue(worker, command)?;
        self.threads[worker].unpark();
        Ok(())
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.commands.clear();
        self.threads.iter().for_each(Thread::unpark);
    }
}

fn are_alike(a: &ChangeBatch, b: &ChangeBatch) -> bool {
    let [a, b] = [a, b].map(|changes| changes.rows().columns().iter().map(|it| it.data_type()));
    a.eq(b)
}

fn worker_lost() -> Error {
    Error::internal("a dataflow worker has stopped")
}
