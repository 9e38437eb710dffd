//! A worker thread's way into its backend: every call is labelled, ordered and watched.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::label::Label;
use super::lane::{Fence, Lane, LaneKind};
use super::marks::Streak;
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
    streak: Streak,
    bound: Cell<bool>,
}

impl Engine {
    /// Makes the calling thread a worker.
    pub fn install(core: Arc<Core>, worker: Arc<Worker>) -> Rc<Self> {
        let engine = Self {
            core,
            worker,
            modules: Modules::default(),
            spare_timers: RefCell::default(),
            awaited: Default::default(),
            streak: Streak::default(),
            bound: Cell::new(false),
        };
        CURRENT.with(|current| current.get_or_init(|| Rc::new(engine)).clone())
    }

    pub fn current() -> Option<Rc<Self>> {
        let current = CURRENT.try_with(|current| current.get().cloned());
        current.ok().flatten()
    }

    /// Says whether a job may begin. The first one binds the thread, so that a deadline covers that.
    pub fn prepare(&self) -> Result<()> {
        if !self.bound.get() {
            self.call(&Label::Other("selecting the device"), |backend| {
                backend.bind()
            })?;
            self.bound.set(true);
        }
        self.core.status()
    }

    pub fn lane(&self, kind: LaneKind) -> &Arc<Lane> {
        &self.worker.lanes[kind as usize]
    }

    /// Makes a call that a miss can name, and that breaks the device if it reports a fault.
    pub fn call<T>(
        &self,
        label: &'static Label,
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
        label: &'static Label,
        operation: impl FnOnce(&dyn Backend, Raw) -> Result<()>,
    ) -> Result<u64> {
        let lane = self.lane(kind);
        let number = lane.issued() + 1;
        if number - lane.ended() >= lane.depth() {
            self.wait_for(&self.core, lane, number - lane.depth() / 2)?;
        }
        let stood_still = self.worker.take_nudge();
        if stood_still || !self.streak.continues_with(label) {
            self.mark_streak()?;
            self.streak.restart(label);
        }
        // A job that issues slowly and never waits must still be seen to make progress.
        if stood_still {
            self.catch_up()?;
        }
        if let Some(proof) = self.streak.proof(number - 1)
            && (lane.ended() >= proof || self.poll(&self.core, lane, proof)?)
        {
            self.streak.note_quick();
            // Buffers whose uploads are known to have ended are cheaper to launch with.
            self.follow(&self.core, self.lane(LaneKind::Upload))?;
        }
        if self.worker.is_drained() {
            self.worker.note_progress();
        }
        self.call(label, |backend| {
            operation(backend, lane.stream)?;
            lane.note_issued(number, label);
            // The operation may run whatever happens now, so the caller must note its uses. The
            // job's next call, or its end, reports the fault.
            if self.streak.extend()
                && let Err(error) = lane.mark(backend)
            {
                self.core.record_fault(error);
            }
            Ok(number)
        })
    }

    /// Gives the last launch an event, if it went without.
    fn mark_streak(&self) -> Result<()> {
        if !self.streak.is_quick() {
            return Ok(());
        }
        let lane = self.lane(LaneKind::Compute);
        self.call(&Label::Other("recording an event"), |backend| {
            lane.mark(backend)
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
            self.mark_streak()?;
            let label = &Label::Other("ordering two streams");
            self.call(label, |backend| {
                let mark = fence.lane.next_mark(fence.number);
                let (_, event) = mark.expect("only a streak's launches lack an event");
                backend.make_wait(self.lane(kind).stream, event)
            })?;
            awaited.set(fence.number);
        }
        Ok(())
    }

    /// Orders a lane after the block's writer, and after its readers too if it will write.
    pub fn order_use(&self, kind: LaneKind, block: &Block, writes: bool) -> Result<()> {
        let conflicts = block.uses().conflicts(writes);
        let mut elsewhere = conflicts
            .iter()
            .filter(|it| !Arc::ptr_eq(&it.lane, self.lane(kind)));
        elsewhere.try_for_each(|fence| self.order_after(kind, fence))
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
        let (kind, label, counts) = match route {
            Route::Upload => (
                LaneKind::Upload,
                &Label::Other("a copy to the device"),
                Some((&tally.uploads, &tally.uploaded_bytes)),
            ),
            Route::Download => (
                LaneKind::Download,
                &Label::Other("a copy to the host"),
                Some((&tally.downloads, &tally.downloaded_bytes)),
            ),
            Route::From(_) => (
                LaneKind::Upload,
                &Label::Other("a copy from another device"),
                Some((&tally.peer_copies, &tally.peer_bytes)),
            ),
            Route::Within => (
                LaneKind::Compute,
                &Label::Other("a copy within the device"),
                None,
            ),
        };
        self.order_use(kind, from, false)?;
        self.order_use(kind, to, true)?;
        let (source, target) = (from.address() + from_offset, to.address() + to_offset);
        let number = self.issue(kind, label, |backend, stream| {
            // SAFETY: the ranges lie in their blocks, and the lane follows every conflicting use.
            // The uses noted below keep the memory alive and others away.
            unsafe { backend.copy(stream, route, source, target, bytes) }
        })?;
        from.uses().note_other(self.lane(kind), number, false);
        to.uses().note_other(self.lane(kind), number, true);
        if let Some((copies, copied_bytes)) = counts {
            copies.add(1);
            copied_bytes.add(bytes);
        }
        Ok(())
    }

    pub fn zero(&self, block: &Block, bytes: usize) -> Result<()> {
        assert!(bytes <= block.bytes());
        let (kind, label) = (LaneKind::Compute, &Label::Other("zeroing a buffer"));
        self.order_use(kind, block, true)?;
        let number = self.issue(kind, label, |backend, stream| {
            // SAFETY: as in `copy`.
            unsafe { backend.zero(stream, block.address(), bytes) }
        })?;
        block.uses().note_other(self.lane(kind), number, true);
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
        // The next launches may be given quite other work.
        self.streak.restart(&Label::Other("a wait"));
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
        let answer = lane.poll(&*owner.backend, number);
        let ended = answer.map_err(|error: Error| owner.record_fault(error))?;
        if ended {
            self.worker.note_progress();
        }
        Ok(ended)
    }

    /// How many jobs are on this thread's stack.
    pub fn nesting(&self) -> usize {
        lock(&self.worker.state).running.len()
    }
}
