use super::fences::Fences;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::*};

/// Four times the driver's launch queue.
pub const LANE_MARKS: u64 = 4096;

/// How many of the last finished marks lend their events first. A beat finishes about so many.
const WARM_MARKS: u64 = 64;

/// One thread's marks on one stream, numbered from 1.
/// Marks after `recycled` and up to `recorded` hold an event.
#[derive(Default)]
pub struct Lane {
    pub id: u32,
    /// The thread that marks it.
    pub owner: u32,
    pub context: u64,
    pub stream: u64,
    pub events: Box<[AtomicU64]>,
    pub recycled: AtomicU64,
    /// The finished marks up to this one hold events that have not been used for long.
    pub cold: AtomicU64,
    pub recorded: AtomicU64,
    /// Trails `recorded` until the call's record is in the ring.
    pub announced: AtomicU64,
    pub completed: AtomicU64,
    /// The owner, or the watcher, is using the lane's events.
    pub marking: AtomicBool,
    pub querying: AtomicBool,
    /// How many teardowns are keeping both away.
    pub parked: AtomicU32,
    /// It gets no more work.
    pub closed: AtomicBool,
    /// Its events must never be touched again.
    pub dead: AtomicBool,
}

impl Lane {
    #[inline]
    pub fn event(&self, mark: u64) -> u64 {
        self.events
            .get((mark % LANE_MARKS) as usize)
            .map_or(0, |event| event.load(Relaxed))
    }

    #[inline]
    pub fn set_event(&self, mark: u64, event: u64) {
        if let Some(slot) = self.events.get((mark % LANE_MARKS) as usize) {
            slot.store(event, Relaxed);
        }
    }

    /// Takes the event of a finished mark, for the owner. One backlog leaves a lane with a thousand
    /// events, and using them all in turn would miss the caches at each launch.
    #[inline(always)]
    pub fn recycle(&self) -> Option<u64> {
        let (oldest, completed) = (
            self.recycled.load(Relaxed) + 1,
            self.completed.load(Acquire),
        );
        // The last finished mark stays, for the next one's time is measured from it.
        (oldest < completed).then_some(())?;
        self.recycled.store(oldest, Relaxed);
        let warm = (self.cold.load(Relaxed) + 1)
            .max(oldest)
            .max(completed.saturating_sub(WARM_MARKS));
        if warm >= completed {
            return Some(self.event(oldest));
        }
        let event = self.event(warm);
        self.set_event(warm, self.event(oldest));
        self.cold.store(warm, Relaxed);
        Some(event)
    }

    pub fn pending(&self) -> u64 {
        match self.dead.load(Acquire) {
            true => 0,
            false => self
                .announced
                .load(SeqCst)
                .saturating_sub(self.completed.load(Acquire)),
        }
    }

    /// Runs `work` unless the lane is parked or dead. Raising the flag before looking, while a
    /// teardown parks before it looks at the flag, means that one of the two sees the other.
    #[inline(always)]
    pub fn using<T>(
        &self,
        flag: &AtomicBool,
        fences: &Fences,
        work: impl FnOnce() -> Option<T>,
    ) -> Option<T> {
        flag.store(true, Relaxed);
        fences.light();
        let usable = self.parked.load(SeqCst) == 0 && !self.dead.load(Acquire);
        let result = if usable { work() } else { None };
        flag.store(false, Release);
        result
    }

    /// A signal handler may have interrupted this thread's own mark, which can't be waited for.
    pub fn is_marked_by_another(&self) -> bool {
        self.marking.load(SeqCst) && self.owner != crate::sys::tid()
    }

    pub fn kill(&self) {
        self.dead.store(true, Release);
        self.closed.store(true, Release);
    }
}
