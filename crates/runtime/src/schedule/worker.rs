//! A queue of jobs, and the thread that runs them in order.

use std::any::Any;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::*};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use super::engine::Engine;
use super::label::{Label, LabelCell};
use super::lane::{Lane, LaneKind};
use super::ticket::{Outcome, Ticket};
use crate::backend::Backend;
use crate::sync::{lock, spin_until, unique_id};
use crate::{Device, Error, ErrorKind, Job, Result};

pub(crate) struct Task {
    pub ticket: Arc<Ticket>,
    pub device: Device,
    pub body: Box<dyn FnOnce(&Job) -> Outcome + Send>,
}

pub(crate) struct Worker {
    pub id: u64,
    pub lanes: [Arc<Lane>; 3],
    pub state: Mutex<State>,
    pub wake_watchdog: Condvar,
    wake_worker: Condvar,
    /// The queue's length, to spin on.
    queued: AtomicUsize,
    /// Changes whenever the worker gets anywhere.
    progress: AtomicU64,
    /// The watchdog's request to look for finished operations.
    nudge: AtomicBool,
    /// Whether `state.refusal` is set.
    late: AtomicBool,
    /// The backend call or twin that the thread is inside.
    inside: LabelCell,
}

/// No driver call and no user code runs under this lock.
#[derive(Default)]
pub(crate) struct State {
    pub queue: VecDeque<Task>,
    /// The current job last, after those that let it in between their slices.
    pub running: Vec<Arc<Ticket>>,
    pub waits_for_job: bool,
    pub watchdog_sleeps: bool,
    pub closing: bool,
    refusal: Option<Error>,
    worker_sleeps: bool,
}

impl State {
    /// Every job that is running or queued.
    pub fn tickets(&self) -> Vec<Arc<Ticket>> {
        let queued = self.queue.iter().map(|task| &task.ticket);
        self.running.iter().chain(queued).cloned().collect()
    }
}

pub(crate) struct Inside<'a>(&'a Worker);

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        self.0.inside.set(None);
    }
}

impl Worker {
    /// `depth` bounds the launches in flight. It stays under the driver's own queue, where a wait
    /// would be blind.
    pub fn new(backend: &dyn Backend, depth: usize) -> Result<Self> {
        let id = unique_id();
        let lane = |kind, depth| Lane::new(backend, id, kind, depth).map(Arc::new);
        Ok(Self {
            id,
            lanes: [
                lane(LaneKind::Compute, depth)?,
                lane(LaneKind::Upload, depth / 4)?,
                lane(LaneKind::Download, depth / 4)?,
            ],
            state: Mutex::default(),
            wake_watchdog: Condvar::new(),
            wake_worker: Condvar::new(),
            queued: AtomicUsize::new(0),
            progress: AtomicU64::new(0),
            nudge: AtomicBool::new(false),
            late: AtomicBool::new(false),
            inside: LabelCell::default(),
        })
    }

    pub fn enqueue(&self, task: Task) {
        let mut state = lock(&self.state);
        if let Some(refusal) = state.refusal.clone() {
            drop(state);
            return task.ticket.finish(Err(refusal));
        }
        state.queue.push_back(task);
        let (queued, sleeps) = (state.queue.len(), state.worker_sleeps);
        self.queued.store(queued, Release);
        drop(state);
        if sleeps {
            self.wake_worker.notify_one();
        }
    }

    pub fn queued(&self) -> usize {
        self.queued.load(Acquire)
    }

    pub fn close(&self) {
        lock(&self.state).closing = true;
        self.wake_worker.notify_one();
        self.wake_watchdog.notify_one();
    }

    #[cold]
    pub fn refusal(&self) -> Option<Error> {
        lock(&self.state).refusal.clone()
    }

    pub fn set_refusal(&self, state: &mut State, refusal: Option<Error>) {
        self.late.store(refusal.is_some(), Release);
        state.refusal = refusal;
    }

    pub fn is_late(&self) -> bool {
        self.late.load(Acquire)
    }

    pub fn progress(&self) -> u64 {
        self.progress.load(Relaxed)
    }

    /// Only the worker's own thread calls this.
    pub fn note_progress(&self) {
        self.progress.store(self.progress() + 1, Relaxed);
    }

    pub fn nudge(&self) {
        self.nudge.store(true, Relaxed);
    }

    pub fn take_nudge(&self) -> bool {
        self.nudge.load(Relaxed) && self.nudge.swap(false, Relaxed)
    }

    pub fn enter(&self, label: &'static Label) -> Inside<'_> {
        self.inside.set(Some(label));
        Inside(self)
    }

    pub fn inside(&self) -> Option<&'static Label> {
        self.inside.get()
    }

    pub fn is_drained(&self) -> bool {
        self.lanes.iter().all(|lane| lane.ended() == lane.issued())
    }

    /// The operations that were not seen to end, with the oldest launch first.
    pub fn unfinished(&self) -> Vec<&'static Label> {
        self.lanes
            .iter()
            .flat_map(|lane| lane.unfinished())
            .collect()
    }

    /// Sleeps until there is a job. Returns false when the device has closed.
    fn await_work(&self) -> bool {
        if spin_until(|| self.queued() > 0) {
            return true;
        }
        let mut state = lock(&self.state);
        state.worker_sleeps = true;
        let idle = |state: &mut State| state.queue.is_empty() && !state.closing;
        let woken = self.wake_worker.wait_while(state, idle);
        let mut state = woken.unwrap_or_else(PoisonError::into_inner);
        state.worker_sleeps = false;
        !state.queue.is_empty()
    }

    fn begin_next(&self) -> Option<Task> {
        let mut state = lock(&self.state);
        let task = state.queue.pop_front()?;
        self.queued.store(state.queue.len(), Release);
        state.running.push(task.ticket.clone());
        self.note_progress();
        if std::mem::take(&mut state.watchdog_sleeps) {
            self.wake_watchdog.notify_one();
        }
        Some(task)
    }

    fn end_current(&self) {
        let mut state = lock(&self.state);
        let ticket = state.running.pop();
        self.note_progress();
        if state.running.is_empty() && state.refusal.is_some() {
            self.set_refusal(&mut state, None);
        }
        drop((state, ticket));
    }
}

/// The worker thread's body.
pub(crate) fn serve(engine: &Rc<Engine>) {
    while engine.worker.await_work() {
        run_next(engine);
    }
}

/// Runs the job at the head of the queue, if there is one.
pub(crate) fn run_next(engine: &Rc<Engine>) {
    let Some(task) = engine.worker.begin_next() else {
        return;
    };
    let ticket = task.ticket.clone();
    // Drops and wakers are user code too, and may panic after the job's own code has returned.
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| run(engine, task))) {
        ticket.finish(Err(ticket.describe(panic_error(&*panic))));
    }
    engine.outlast();
    engine.worker.end_current();
}

fn run(engine: &Rc<Engine>, task: Task) {
    let Task {
        ticket,
        device,
        body,
    } = task;
    if !ticket.start() {
        return;
    }
    let job = Job::new(device, engine.clone(), ticket.clone());
    let returned = engine.prepare().and_then(|()| {
        let returned = catch_unwind(AssertUnwindSafe(|| body(&job)));
        returned.unwrap_or_else(|panic| Err(panic_error(&*panic)))
    });
    let outcome = match (returned, engine.synchronize(), job.take_error()) {
        (Err(error), Ok(()), _) => Err(error),
        (Err(error), Err(_), _) if error.kind() == ErrorKind::Fault => Err(error),
        (_, Err(error), _) => Err(error),
        (Ok(_), Ok(()), Some(ignored)) => {
            Err(ignored.reworded(|why| format!("{why} (the job ignored this error)")))
        }
        (Ok(value), Ok(()), None) => Ok(value),
    };
    let outcome = outcome.map_err(|error| ticket.describe(error.on_device(engine.core.info())));
    // A late job holds its device open until its work ends. Any other lets go first, so that the
    // caller's last handle is the one that closes the device.
    let _held = (!engine.worker.is_drained()).then_some(job);
    ticket.finish(outcome);
    engine.outlast();
}

fn panic_error(panic: &(dyn Any + Send)) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied());
    let message = format!("the job panicked: {}", text.unwrap_or("(no message)"));
    Error::new(ErrorKind::Panic, message)
}
