//! What the marks inside a graph write. The GPU writes it straight into the ring, so it outlives a fault.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};
use zerocopy::{FromBytes, IntoBytes};

/// The slots fill one page of the largest size that Linux uses.
pub const REPLAY_SLOTS: usize = 2048;

/// One executable graph's. The probe's `mark.ptx` knows the size, and the first two fields.
#[repr(C)]
pub struct ReplaySlot {
    /// The [`Stretch`] that the latest mark began.
    position: AtomicU64,
    /// From the first mark to the last in the latest marked replay, or 0.
    pub duration_ns: AtomicU64,
    /// The program's handle for the graph, or 0 once that means another.
    pub executable: AtomicU64,
    /// The [`Stretch::owner`] that counts. It is 0 in a slot that was never used.
    pub owner: AtomicU32,
    /// Not 0 once a replay has been queued without marks.
    pub unmarked: AtomicU32,
}

/// The kernels between two marks, counted from 0 in the graph's order.
///
/// The first mark follows kernel 0. The last one's stretch goes round to there, so its `end` is 1.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Stretch {
    pub start: u16,
    pub end: u16,
    /// In the whole graph.
    pub kernels: u16,
    /// Slots are reused, while the marks of an earlier owner may still run.
    pub owner: u16,
}

impl Stretch {
    pub fn position(self) -> u64 {
        zerocopy::transmute!(self)
    }
}

impl ReplaySlot {
    pub fn assign(&self, executable: u64, kernels: u16, owner: u16) {
        let before_all = Stretch {
            start: kernels,
            end: 1,
            kernels,
            owner,
        };
        self.position.store(before_all.position(), Relaxed);
        self.duration_ns.store(0, Relaxed);
        self.unmarked.store(0, Relaxed);
        self.owner.store(owner.into(), Relaxed);
        self.executable.store(executable, Release);
    }

    /// The graph, and where a replay of it stands if one is running.
    pub fn read(&self) -> Option<(u64, Stretch)> {
        let executable = self.executable.load(Acquire);
        let stretch: Stretch = zerocopy::transmute!(self.position.load(Relaxed));
        let is_current = u32::from(stretch.owner) == self.owner.load(Relaxed);
        // Past the last mark, a replay without marks may be anywhere.
        let is_known = stretch.start < stretch.end || self.unmarked.load(Relaxed) == 0;
        (executable != 0 && is_current && is_known).then_some((executable, stretch))
    }
}
