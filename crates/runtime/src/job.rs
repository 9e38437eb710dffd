//! What a job can do, apart from launching.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::backend::{Executor, Raw, Route};
use crate::launch::constants::Constants;
use crate::memory::storage::{Place, Storage};
use crate::schedule::engine::Engine;
use crate::schedule::label::Label;
use crate::schedule::lane::{Fence, LaneKind};
use crate::schedule::ticket::Ticket;
use crate::schedule::worker;
use crate::{Buffer, Device, Error, Memory, Pod, Progress, Result};

/// Jobs that let others in run them on their own stack, so there has to be an end.
const MAX_NESTING: usize = 8;

/// A running job's access to its device.
///
/// Launches and copies are queued, and return at once. They are ordered by the buffers that they
/// use, and otherwise copies overlap with kernels. The job ends when all of them have.
///
/// If a method fails, the job fails, whatever its closure returns. To recover from an error, call
/// [`take_error`](Self::take_error).
pub struct Job {
    device: Device,
    engine: Rc<Engine>,
    ticket: Arc<Ticket>,
    error: RefCell<Option<Error>>,
    pub(crate) constants: RefCell<Constants>,
}

impl Job {
    pub(crate) fn new(device: Device, engine: Rc<Engine>, ticket: Arc<Ticket>) -> Self {
        Self {
            device,
            engine,
            ticket,
            error: RefCell::default(),
            constants: RefCell::new(Constants::new()),
        }
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Remembers the first error, so that ignoring it does not hide it.
    pub(crate) fn noting<T>(&self, action: impl FnOnce() -> Result<T>) -> Result<T> {
        action().inspect_err(|error| {
            self.error.borrow_mut().get_or_insert_with(|| error.clone());
        })
    }

    /// The device that runs this job.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Takes the first error of this job's calls, which then no longer fails the job. A miss or a
    /// fault fails it all the same.
    pub fn take_error(&self) -> Option<Error> {
        self.error.take()
    }

    /// Starts the copy to this device that a later launch would need, if it needs one.
    pub fn upload(&self, memory: &impl Memory) -> Result<()> {
        self.noting(|| {
            memory
                .storage()
                .valid_at(Place::Device(&self.device))
                .map(drop)
        })
    }

    /// Starts the copy to the host that a later read would need, if it needs one.
    pub fn download(&self, memory: &impl Memory) -> Result<()> {
        self.noting(|| memory.storage().valid_at(Place::Host).map(drop))
    }

    /// Overwrites a buffer or an image with another of the same size, on the device.
    pub fn copy<M: Memory>(&self, from: &M, to: &mut M) -> Result<()> {
        self.noting(|| {
            if from.layout() != to.layout() {
                let (from, to) = (from.layout(), to.layout());
                return Err(Error::invalid(format!("cannot copy {from} into {to}")));
            }
            let bytes = 0..from.storage().bytes();
            self.copy_bytes(from.storage(), bytes, to.storage_mut().0, 0)
        })
    }

    /// Copies the elements `range` of one buffer to the index `at` of another, on the device.
    pub fn copy_range<T: Pod>(
        &self,
        from: &Buffer<T>,
        range: Range<usize>,
        to: &mut Buffer<T>,
        at: usize,
    ) -> Result<()> {
        self.noting(|| {
            let fits = at
                .checked_add(range.len())
                .is_some_and(|end| end <= to.len());
            if range.start > range.end || range.end > from.len() || !fits {
                return Err(Error::invalid(format!(
                    "cannot copy {range:?} of {} elements to index {at} of {}",
                    from.len(),
                    to.len()
                )));
            }
            let size = size_of::<T>();
            let bytes = range.start * size..range.end * size;
            self.copy_bytes(&from.storage, bytes, &mut to.storage, at * size)
        })
    }

    fn copy_bytes(
        &self,
        from: &Storage,
        bytes: Range<usize>,
        to: &mut Arc<Storage>,
        at: usize,
    ) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let (source, whole) = (from.readable_on(&self.device)?, bytes.len() == to.bytes());
        let mut target = Storage::exclusive(to, whole)?.writable_on(&self.device, whole)?;
        self.engine.copy(
            Route::Within,
            (source, bytes.start),
            (target.block(), at),
            bytes.len(),
        )?;
        target.commit();
        Ok(())
    }

    /// Waits for all that the job has queued. Reading a buffer waits by itself, and only for that
    /// buffer, so this is seldom needed.
    pub fn synchronize(&self) -> Result<()> {
        self.noting(|| self.engine.synchronize())
    }

    /// Runs `queue`, waits, and returns how long the device took over the launches and copies that it
    /// queued. On a GPU, the GPU's own clock measures this.
    pub fn time(&self, queue: impl FnOnce() -> Result<()>) -> Result<Duration> {
        let engine = &self.engine;
        self.noting(|| {
            let Executor::Kernels(gpu) = engine.core.backend.executor() else {
                let start = Instant::now();
                return queue().map(|()| start.elapsed());
            };
            let start = self.stamp()?;
            let end = queue().and_then(|()| self.stamp());
            let seconds = end.clone().and_then(|end| {
                engine.synchronize()?;
                engine.call(&Label::Other("reading a timer"), |_| {
                    gpu.seconds_between(start, end)
                })
            });
            engine
                .spare_timers
                .borrow_mut()
                .extend([start].into_iter().chain(end));
            Ok(Duration::from_secs_f64(seconds?.max(0.0)))
        })
    }

    /// Records a timed event after all that is queued.
    fn stamp(&self) -> Result<Raw> {
        let (engine, label) = (&self.engine, &Label::Other("a timer"));
        let spare = engine.spare_timers.borrow_mut().pop();
        let event = spare.map_or_else(|| engine.call(label, |it| it.create_event(true)), Ok)?;
        for kind in [LaneKind::Upload, LaneKind::Download] {
            let lane = engine.lane(kind).clone();
            let number = lane.issued();
            engine.order_after(LaneKind::Compute, &Fence { lane, number })?;
        }
        engine.issue(LaneKind::Compute, label, |backend, stream| {
            backend.record(event, stream)
        })?;
        Ok(event)
    }

    /// Tells the job's [`Handle`](crate::Handle) how far it has come, and renews the deadline. A job
    /// that works on the host for long must call it.
    pub fn report_progress(&self, done: u64, total: u64) {
        self.ticket.set_progress(Progress { done, total });
        self.engine.worker.note_progress();
    }

    /// Fails if the job was cancelled, and lets the jobs that are queued on this device run. Their
    /// constants do not leak into this job.
    pub fn checkpoint(&self) -> Result<()> {
        let engine = &self.engine;
        self.noting(|| {
            self.check_cancelled()?;
            let waiting = engine.worker.queued();
            if waiting == 0 || engine.nesting() >= MAX_NESTING {
                return Ok(());
            }
            engine.synchronize()?;
            for _ in 0..waiting {
                worker::run_next(engine);
            }
            self.restore_constants()?;
            self.check_cancelled()
        })
    }

    pub(crate) fn check_cancelled(&self) -> Result<()> {
        match self.ticket.is_cancelled() {
            true => Err(Error::cancelled()),
            false => self.device.status(),
        }
    }
}

impl AsRef<Device> for Job {
    fn as_ref(&self) -> &Device {
        &self.device
    }
}
