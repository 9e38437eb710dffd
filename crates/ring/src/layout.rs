//! The shared memory. A zeroed ring is a valid, empty one.

use crate::{CallRecord, REPLAY_SLOTS, ReplaySlot};
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::*, fence};

pub const BLOCK_BYTES: usize = 16 << 10;
pub const BLOCKS: usize = 3584;
pub const THREAD_SLOTS: usize = 8192;
pub const HEADER_BYTES: usize = 3 << 19;
pub const RING_BYTES: usize = HEADER_BYTES + BLOCKS * BLOCK_BYTES;
/// A process with tight limits gets a smaller ring, down to this.
pub const MIN_RING_BYTES: usize = HEADER_BYTES + 64 * BLOCK_BYTES;
const CALL_WORDS: usize = size_of::<CallRecord>() / 8;
/// The header ends in pages that only the replay slots use.
const REPLAYS_OFFSET: usize = HEADER_BYTES - size_of::<[ReplaySlot; REPLAY_SLOTS]>();

const _: () = assert!(size_of::<Shared>() <= REPLAYS_OFFSET && RING_BYTES <= 64 << 20);

#[repr(C)]
pub struct Shared {
    pub version: AtomicU32,
    /// One past the highest thread slot that was ever used.
    pub slots_used: AtomicU32,
    pub dropped_records: AtomicU64,
    /// Pieces of work that got no mark.
    pub unmarked_work: AtomicU64,
    /// ABIs of known functions that the table lacks, and so were passed through.
    pub unknown_functions: AtomicU64,
    /// Not 0 if the watcher's thread could not be started.
    pub lacks_watcher: AtomicU32,
    /// Not 0 if a thread found no free slot.
    pub lacks_slots: AtomicU32,
    /// Rises while the driver gathers a dump.
    pub dumper_steps: AtomicU64,
    pub watcher: Watcher,
    pub requests: Requests,
    /// A set bit is a block that a writer took and the supervisor has not yet freed.
    pub taken: [AtomicU64; BLOCKS / 64],
    pub blocks: [BlockState; BLOCKS],
    pub slots: [ThreadSlot; THREAD_SLOTS],
}

#[repr(C, align(64))]
pub struct Watcher {
    /// When its last whole look at all pending work began.
    pub view_ns: AtomicU64,
    /// A futex word: 1 while it sleeps and wants to be woken.
    pub asleep: AtomicU32,
    /// One of the `DUMP_*` answers.
    pub dump_answer: AtomicU32,
}

pub const DUMP_ARMED: u32 = 1;
pub const DUMP_REFUSED: u32 = 2;

/// The only way from the supervisor back to the probe.
#[repr(C, align(64))]
pub struct Requests {
    /// When it changes, the probe describes its sites and kernels anew.
    pub definitions_epoch: AtomicU32,
    /// Arm the dump trigger, with `dump_stem` + `.pipe` and `.core`.
    pub arm_dump: AtomicU32,
    /// The driver is writing a dump, so do not exit.
    pub dump_under_way: AtomicU32,
    pub dump_stem: [AtomicU8; 500],
}

#[repr(C, align(64))]
pub struct BlockState {
    /// Bytes of whole records, with [`SEALED`] once no more will come.
    pub filled: AtomicU32,
    pub tid: AtomicU32,
}

pub const SEALED: u32 = 1 << 31;

/// What one thread is doing now. Only that thread writes it.
#[repr(C, align(64))]
pub struct ThreadSlot {
    /// 0 when the slot is free.
    pub tid: AtomicU32,
    /// Odd while `call` is being written.
    version: AtomicU32,
    call: [AtomicU64; CALL_WORDS],
    /// When the host function that this thread runs began, or 0.
    pub callback_ns: AtomicU64,
    /// The `object` of the call that queued it.
    pub callback_id: AtomicU64,
}

impl ThreadSlot {
    #[inline]
    pub fn publish(&self, call: &CallRecord) {
        let words: [u64; CALL_WORDS] = zerocopy::transmute!(*call);
        let version = self.version.load(Relaxed);
        self.version.store(version | 1, Relaxed);
        fence(Release);
        for (shared, word) in self.call.iter().zip(words) {
            shared.store(word, Relaxed);
        }
        self.version.store((version | 1).wrapping_add(1), Release);
    }

    #[inline]
    pub fn clear(&self) {
        self.call[0].store(0, Release);
    }

    /// The call that the thread is in, or the polling loop that it last was in.
    pub fn call(&self) -> Option<CallRecord> {
        (0..64).find_map(|_| {
            let before = self.version.load(Acquire);
            let words: [u64; CALL_WORDS] = core::array::from_fn(|i| self.call[i].load(Relaxed));
            fence(Acquire);
            let whole = before & 1 == 0 && before == self.version.load(Relaxed);
            whole.then(|| (words[0] != 0).then(|| zerocopy::transmute!(words)))
        })?
    }
}

/// A mapped ring.
#[derive(Clone, Copy)]
pub struct Ring {
    base: *mut u8,
    blocks: usize,
}

// SAFETY: the header is all atomics, and a block's bytes have one writer and are read only
// below its published length.
unsafe impl Send for Ring {}
// SAFETY: as above.
unsafe impl Sync for Ring {}

impl Ring {
    /// # Safety
    /// `base` must be [`RING_BYTES`] of 64-byte-aligned, writable memory that outlives every copy.
    pub unsafe fn new(base: *mut u8) -> Ring {
        // SAFETY: the caller's promise.
        unsafe { Ring::with_bytes(base, RING_BYTES) }
    }

    /// # Safety
    /// As for [`Ring::new`], with `bytes` of memory, which must be at least [`MIN_RING_BYTES`].
    pub unsafe fn with_bytes(base: *mut u8, bytes: usize) -> Ring {
        let blocks = (bytes.min(RING_BYTES) - HEADER_BYTES) / BLOCK_BYTES / 64 * 64;
        Ring { base, blocks }
    }

    pub fn blocks(&self) -> usize {
        self.blocks
    }

    /// The words of [`Shared::taken`] whose blocks exist.
    pub(crate) fn taken(&self) -> impl Iterator<Item = &AtomicU64> {
        self.shared().taken.iter().take(self.blocks / 64)
    }

    #[inline]
    pub fn shared(&self) -> &Shared {
        // SAFETY: by the contract of `new`; any bytes are valid atomics.
        unsafe { &*self.base.cast() }
    }

    pub fn replay_slots(&self) -> &[ReplaySlot; REPLAY_SLOTS] {
        // SAFETY: as for `shared`.
        unsafe { &*self.base.add(REPLAYS_OFFSET).cast() }
    }

    /// They are given out in order.
    pub fn used_replay_slots(&self) -> impl Iterator<Item = &ReplaySlot> {
        (self.replay_slots().iter()).take_while(|slot| slot.owner.load(Relaxed) != 0)
    }

    #[inline]
    pub(crate) fn block(&self, index: usize) -> *mut u8 {
        self.base
            .wrapping_add(HEADER_BYTES + index.min(self.blocks - 1) * BLOCK_BYTES)
    }
}
