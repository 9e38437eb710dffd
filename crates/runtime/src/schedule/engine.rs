//! A worker thread's way into its backend: every call is labelled, ordered and watched.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::lane::{Fence, Label, Lane, LaneKind};
use super::worker::Worker;
use crate::backend::{Backend, Raw, Route};
use crate::device::Core;
use crate::launch::loaded::Modules;
use crate::memory::block::Block;
use crate::sync::{Backoff, lock};
use crate::{Error, ErrorKind, Result};

thread_local! {
    static CURRENT: OnceCell<Rc<Engine>> = const { OnceCell::new() };
}

pub(crate) struct Engine {
    pub core: Arc<Core>,
    pub worker: Arc<Worker>,
    pub modules: Modules,
    pub spare_timers: RefCell<Vec<Raw>>,
    /// For each pair of lanes, the last operation of the second that the first was made to wait for.
    awaited: [[Cell<u64>; 3]; 3],
}

impl Engine {
    /// Makes the calling thread a worker.
    pub fn install(core: Arc<Core>, worker: Arc<Worker>) -> Rc<Self> {
        if let Err(error) = core.backend.bind() {
            core.record_fault(error);
        }
        let engine = Self {
            core,
            worker,
            modules: Modules::default(),
            spare_timers: RefCell::default(),
            awaited: Default::default(),
        };
        CURRENT.with(|current| current.get_or_init(|| Rc::new(engine)).clone())
    }

    pub fn current() -> Option<Rc<Self>> {
        let current = CURRENT.try_with(|current| current.get().cloned());
        current.ok().flatten()
    }

    pub fn lane(&self, kind: LaneKind) -> &Arc<Lane> {
        &self.worker.lanes[kind as usize]
    }

    /// Makes a call that a miss can name, and that breaks the device if it reports a fault.
    pub fn call<T>(
        &self,
        label: &Label,
        call: impl FnOnce(&dyn Backend) -> Result<T>,
    ) -> Result<T> {
        self.core.status()?;
        let _inside = self.worker.enter(label);
        call(&*self.core.backend).map_err(|error| match error.kind() {
            ErrorKind::Fault => self.core.record_fault(error),
            _ => error,
        })
    }

    /// Puts one operation on a lane, and returns its number.
    pub fn issue(
        &self,
        kind: LaneKind,
        label: &Label,
        operation: impl FnOnce(&dyn Backend, Raw) -> Result<()>,
    ) -> Result<u64> {
        let lane = self.lane(kind);
        let number = lane.issued() + 1;
        if number - lane.ended() >= lane.depth() {
            self.wait_for(&self.core, lane, number - lane.depth() / 2)?;
        }
        // A job that issues slowly and never waits must still be seen to make progress.
        if self.worker.take_nudge() {
            self.catch_up()?;
        }
        if self.worker.is_drained() {
            self.worker.note_progress();
        }
        self.call(label, |backend| {
            operation(backend, lane.stream)?;
            if let Err(error) = backend.record(lane.event(number), lane.stream) {
                // The operation may run, so its memory must count as in use. The job's next call,
                // or its end, reports the fault.
                self.core.record_fault(label.blame(error));
                return Ok(Fence::NEVER);
            }
            lane.note_issued(number, label);
            Ok(number)
        })
    }

    /// Makes a lane's later operations follow a fence.
    pub fn order_after(&self, kind: LaneKind, fence: &Fence) -> Result<()> {
        // A stream that waited for another worker would share its fate, with no way back.
        if fence.lane.worker != self.worker.id {
            return fence.wait();
        }
        let awaited = &self.awaited[kind as usize][fence.lane.kind as usize];
        if awaited.get() < fence.number && !fence.has_passed() {
            let (stream, event) = (self.lane(kind).stream, fence.lane.event(fence.number));
            let label = Label::Other("ordering two streams");
            self.call(&label, |backend| backend.make_wait(stream, event))?;
            awaited.set(fence.number);
        }
        Ok(())
    }

    /// Orders a lane after the block's writer, and after its readers too if it will write.
    pub fn order_use(&self, kind: LaneKind, block: &Block, writes: bool) -> Result<()> {
        let conflicts = block.conflicts(writes, Some(self.lane(kind)));
        conflicts
            .iter()
            .try_for_each(|fence| self.order_after(kind, fence))
    }

    /// Queues a copy between two blocks, each with an offset.
    pub fn copy(
        &self,
        route: Route<'_>,
        (from, from_offset): (&Block, usize),
        (to, to_offset): (&Block, usize),
        bytes: usize,
    ) -> Result<()> {
        assert!(from_offset + bytes <= from.bytes() && to_offset + bytes <= to.bytes());
        if bytes == 0 {
            return Ok(());
        }
        let tally = &self.core.tally;
        let (kind, what, counts) = match route {
            Route::Upload => (
                LaneKind::Upload,
                "a copy to the device",
                Some((&tally.uploads, &tally.uploaded_bytes)),
            ),
            Route::Download => (
                LaneKind::Download,
                "a copy to the host",
                Some((&tally.downloads, &tally.downloaded_bytes)),
            ),
            Route::From(_) => (
                LaneKind::Upload,
                "a copy from another device",
                Some((&tally.peer_copies, &tally.peer_bytes)),
            ),
            Route::Within => (LaneKind::Compute, "a copy within the device", None),
        };
        self.order_use(kind, from, false)?;
        self.order_use(kind, to, true)?;
        let (source, target) = (from.address() + from_offset, to.address() + to_offset);
        let number = self.issue(kind, &Label::Other(what), |backend, stream| {
            // SAFETY: the ranges lie in their blocks, and the lane follows every conflicting use.
            // The uses noted below keep the memory alive and others away.
            unsafe { backend.copy(stream, route, source, target, bytes) }
        })?;
        from.note_use(self.lane(kind), number, false);
        to.note_use(self.lane(kind), number, true);
        if let Some((copies, copied_bytes)) = counts {
            copies.add(1);
            copied_bytes.add(bytes);
        }
        Ok(())
    }

    pub fn zero(&self, block: &Block, bytes: usize) -> Result<()> {
        assert!(bytes <= block.bytes());
        let (kind, label) = (LaneKind::Compute, Label::Other("zeroing a buffer"));
        self.order_use(kind, block, true)?;
        let number = self.issue(kind, &label, |backend, stream| {
            // SAFETY: as in `copy`.
            unsafe { backend.zero(stream, block.address(), bytes) }
        })?;
        block.note_use(self.lane(kind), number, true);
        Ok(())
    }

    /// Polls until an operation on a lane of `owner` ends, or either device is late or broken.
    pub fn wait_for(&self, owner: &Core, lane: &Lane, number: u64) -> Result<()> {
        let backoff = Backoff::new();
        while lane.ended() < number {
            owner.status()?;
            self.core.status()?;
            if self.poll(owner, lane, number)? {
                break;
            }
            if backoff.elapsed() > Duration::from_micros(100) {
                self.catch_up()?;
                if lane.worker != self.worker.id {
                    self.follow(owner, lane)?;
                }
            }
            backoff.pause();
        }
        Ok(())
    }

    /// Waits for all that this worker has issued.
    pub fn synchronize(&self) -> Result<()> {
        for lane in &self.worker.lanes {
            self.wait_for(&self.core, lane, lane.issued())?;
        }
        self.core.status()
    }

    /// Waits without a deadline for a late job's work. Nobody waits for this in turn.
    pub fn outlast(&self) {
        while !self.worker.is_drained() && self.core.fault().is_none() && self.catch_up().is_ok() {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Learns how far each lane has come. That renews the deadline, and narrows the blame.
    fn catch_up(&self) -> Result<()> {
        let mut lanes = self.worker.lanes.iter();
        lanes.try_for_each(|lane| self.follow(&self.core, lane))
    }

    fn follow(&self, owner: &Core, lane: &Lane) -> Result<()> {
        loop {
            let next = lane.ended() + 1;
            if next > lane.issued() || !self.poll(owner, lane, next)? {
                return Ok(());
            }
        }
    }

    fn poll(&self, owner: &Core, lane: &Lane, number: u64) -> Result<bool> {
        let answer = owner.backend.has_happened(lane.event(number));
        let ended = answer.map_err(|error: Error| owner.record_fault(error))?;
        if ended {
            lane.note_ended(number);
            self.worker.note_progress();
        }
        Ok(ended)
    }

    /// How many jobs are on this thread's stack.
    pub fn nesting(&self) -> usize {
        lock(&self.worker.state).running.len()
    }
}
