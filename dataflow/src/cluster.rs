//! What the workers need when they are spread over processes. Timely carries their rows and their
//! progress, over connections that the server has made.

use std::io;
use std::net::Shutdown;
use std::sync::Arc;

use frazil_planner::catalog::ObjectId;
use frazil_types::{Error, Result};
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::allocator::zero_copy::stream::Stream;
use timely::communication::{Allocator, Hooks};

use crate::{Opening, Pressure, ViewOutcome};

/// A connection to another node, which one thread reads while another writes.
pub trait Duct: Send + Sync {
    fn read(&self, buffer: &mut [u8]) -> Result<usize>;

    fn write(&self, bytes: &[u8]) -> Result<usize>;
}

/// This process's place among the others. All have the same number of workers.
pub struct Joint {
    /// By node, with none for this one.
    pub ducts: Vec<Option<Arc<dyn Duct>>>,
    pub pressure: Pressure,
    /// On the node that leads the epochs.
    pub others: Option<Box<dyn OtherNodes>>,
}

/// Each passes these calls on to its own [`crate::Workers`].
pub trait OtherNodes: Send {
    fn open(&mut self, opening: &Opening) -> Result<()>;

    fn seal(&mut self, stages: &[Vec<ObjectId>]) -> Result<()>;

    /// Waits for what the seal has given.
    fn outcomes(&mut self) -> Result<Vec<(ObjectId, ViewOutcome)>>;
}

/// To be called on the worker's own thread.
pub(crate) type Connect = Box<dyn FnOnce() -> Allocator + Send>;

/// One for each of this process's workers.
pub(crate) fn connections(count: usize, ducts: Vec<Option<Arc<dyn Duct>>>) -> Result<Vec<Connect>> {
    let hooks = Hooks::default();
    let local = ProcessBuilder::new_typed_vector(count, hooks.refill.clone(), None);
    let Some(node) = ducts.iter().position(Option::is_none).filter(|_| ducts.len() > 1) else {
        let connect = |it: ProcessBuilder| Box::new(|| Allocator::Process(it.build())) as Connect;
        return Ok(local.into_iter().map(connect).collect());
    };
    let pipes = ducts.into_iter().map(|duct| duct.map(Pipe)).collect();
    let (all, threads) = initialize_networking_from_sockets(local, pipes, node, count, hooks)
        .map_err(Error::internal)?;
    // To drop them would wait for the other nodes.
    std::mem::forget(threads);
    Ok(all.into_iter().map(|it| Box::new(|| Allocator::Tcp(it.build())) as Connect).collect())
}

/// Timely meets a lost peer with a panic on every thread. The server has heard of the loss from the
/// duct, and will start again, so timely is left to wait instead.
#[derive(Clone)]
struct Pipe(Arc<dyn Duct>);

fn wait_for_ever() -> ! {
    loop {
        std::thread::park();
    }
}

impl io::Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(self.0.read(buffer).unwrap_or_else(|_| wait_for_ever()))
    }
}

impl io::Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(self.0.write(bytes).unwrap_or_else(|_| wait_for_ever()))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream for Pipe {
    fn try_clone(&self) -> io::Result<Self> {
        Ok(self.clone())
    }

    fn set_nonblocking(&self, _: bool) -> io::Result<()> {
        Ok(())
    }

    /// The connection ends with the process.
    fn shutdown(&self, _: Shutdown) -> io::Result<()> {
        Ok(())
    }
}
