//! PyTorch's tensors, as its caching allocator reports them to its profiler.
//!
//! `libc10_cuda` calls two functions of `libc10` through the dynamic loader, whether or not a
//! profiler runs. We export both. Each takes a note and then jumps to the real one, so that no frame
//! of ours is in the way of an exception. The allocator's lock is held meanwhile, which orders the
//! notes of one GPU, so nothing here may wait or call the driver.

use crate::ablation::Part;
use crate::intercept::targets::ByCaller;
use crate::process::Process;
use crate::sys::{mix, now_ns};
use crate::thread::{self, Thread};
use core::ffi::CStr;
use cuwhy_ring::{PoolBlockRecord, PoolRefusalRecord};

/// `c10::reportMemoryUsageToProfiler(void*, int64_t, size_t, size_t, c10::Device)`
const USAGE: &CStr = c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
/// `c10::reportOutOfMemoryToProfiler(int64_t, size_t, size_t, c10::Device)`
const REFUSAL: &CStr = c"_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE";

crate::arch::export_detour!(
    usage_hook,
    "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE",
    note_usage
);
crate::arch::export_detour!(
    refusal_hook,
    "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE",
    note_refusal
);

/// PyTorch's own limit for a small block. Larger ones always get their site.
const SMALL_BYTES: i64 = 1 << 20;
/// A thread's first small blocks all get their site, which covers a short run whole.
const UNSAMPLED_BLOCKS: u64 = 20_000;
/// After those, one in this many does. A site costs more than all the rest of a note.
const SAMPLING_PERIOD: u64 = 16;

pub fn is_hooked(name: &CStr) -> bool {
    name == USAGE || name == REFUSAL
}

/// Chooses which of a thread's small blocks get their site.
#[derive(Default)]
pub struct Sampler {
    small_blocks: u64,
}

impl Sampler {
    /// How many blocks this one stands for, or 0.
    fn weight(&mut self, bytes: i64) -> u32 {
        if bytes >= SMALL_BYTES {
            return 1;
        }
        self.small_blocks += 1;
        match self.small_blocks {
            ..=UNSAMPLED_BLOCKS => 1,
            // Hashed, so that the choice does not fall into step with the program's loop.
            count if mix(mix(0, count), 0).is_multiple_of(SAMPLING_PERIOD) => {
                SAMPLING_PERIOD as u32
            }
            _ => 0,
        }
    }
}

/// The index of a `c10::Device` that is a CUDA GPU. Its type is the low byte, and its index the next.
#[inline(always)]
fn gpu_index(device: u64) -> Option<u32> {
    const CUDA: u8 = 1;
    let [kind, index, ..] = device.to_le_bytes();
    (kind == CUDA && index.cast_signed() >= 0).then_some(index.into())
}

/// A pool has called the driver before it hands out a block, so this never starts a recording.
#[inline(always)]
fn on_this_thread(note: impl FnOnce(&mut Thread)) -> Option<()> {
    thread::with(Process::attached()?, |thread| {
        let errno = thread.errno.get();
        note(thread);
        thread.errno.set(errno);
    })
}

#[inline(always)]
fn site_here(thread: &mut Thread) -> u64 {
    let (context, stream) = thread.lanes.latest_place();
    thread.site(context, stream)
}

/// Returns the function to go on to.
extern "C" fn note_usage(
    address: u64,
    bytes: i64,
    allocated: u64,
    reserved: u64,
    device: u64,
    caller: usize,
) -> usize {
    static REAL: ByCaller = ByCaller::new();
    if let Some(device) = gpu_index(device).filter(|_| Part::Allocator.is_on()) {
        on_this_thread(|thread| {
            let weight = if bytes > 0 {
                thread.tensors.weight(bytes)
            } else {
                0
            };
            let record = PoolBlockRecord {
                address,
                bytes,
                site: if weight == 0 { 0 } else { site_here(thread) },
                allocated,
                reserved,
                device,
                weight,
            };
            thread.writer.write(now_ns(), &record, &[]);
            thread.writer.prefetch();
        });
    }
    REAL.target(caller, USAGE)
}

/// Returns the function to go on to.
extern "C" fn note_refusal(
    bytes: u64,
    allocated: u64,
    reserved: u64,
    device: u64,
    _: u64,
    caller: usize,
) -> usize {
    static REAL: ByCaller = ByCaller::new();
    if let Some(device) = gpu_index(device) {
        on_this_thread(|thread| {
            let record = PoolRefusalRecord {
                bytes,
                site: site_here(thread),
                allocated,
                reserved,
                device: device.into(),
            };
            thread.writer.write(now_ns(), &record, &[]);
        });
    }
    REAL.target(caller, REFUSAL)
}
