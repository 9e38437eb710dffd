//! The monotonic clock, read mostly from the processor's cycle counter.
//!
//! The C library's way waits for all earlier instructions, and a launch with its tensors reads the
//! clock four times or more. So it is asked once in each window of cycles, and the time since then is
//! reckoned at a slightly slow rate. The result is within half a microsecond of the system's clock,
//! and steps forward at each window's end.

use crate::arch;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*, fence};

/// Under a millisecond.
const WINDOW_CYCLES: u64 = 1 << 21;
/// A reading of the system's clock that takes longer was interrupted, and begins no usable window.
const MAX_READING_CYCLES: u64 = 400;
/// The rate is slow by one part in this many, which over a window outweighs the errors of two readings.
const SLOWNESS: u64 = 2048;
/// A rate must agree with the one before to one part in this many. It does not after a suspend.
const AGREEMENT: u64 = 8192;

/// The present window.
#[repr(align(64))]
struct Window {
    /// Odd while the rest is being written.
    version: AtomicU64,
    cycles: AtomicU64,
    ns: AtomicU64,
    /// Nanoseconds for 2³² cycles: as they were measured, and as they are reckoned or else 0.
    measured_rate: AtomicU64,
    rate: AtomicU64,
}

static WINDOW: Window = Window {
    version: AtomicU64::new(0),
    cycles: AtomicU64::new(0),
    ns: AtomicU64::new(0),
    measured_rate: AtomicU64::new(0),
    rate: AtomicU64::new(0),
};
static IS_COUNTER_STEADY: AtomicBool = AtomicBool::new(false);

/// Linux keeps time by the counter only where that is steady, and the same on all cores.
pub fn use_counter_if_steady() {
    static HAS_ASKED: AtomicBool = AtomicBool::new(false);
    if HAS_ASKED.swap(true, Relaxed) {
        return;
    }
    let source = std::fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
    IS_COUNTER_STEADY.store(source.is_ok_and(|name| name == arch::COUNTER_NAME), Relaxed);
}

#[inline(always)]
pub fn now_ns() -> u64 {
    let version = WINDOW.version.load(Acquire);
    let [cycles, ns, rate] =
        [&WINDOW.cycles, &WINDOW.ns, &WINDOW.rate].map(|word| word.load(Relaxed));
    fence(Acquire);
    if rate != 0 && WINDOW.version.load(Relaxed) == version & !1 {
        let elapsed = arch::cycles().wrapping_sub(cycles);
        if elapsed < WINDOW_CYCLES {
            return ns + ((elapsed * rate) >> 32);
        }
    }
    ask_system(version)
}

/// Also begins the next window, if that is due and no other thread is doing so.
#[inline(never)]
fn ask_system(version: u64) -> u64 {
    // This reading also warms the caches for the one that counts.
    let first_ns = system_ns();
    let earlier = WINDOW.cycles.load(Relaxed);
    let is_due =
        IS_COUNTER_STEADY.load(Relaxed) && arch::cycles().wrapping_sub(earlier) >= WINDOW_CYCLES;
    let even = version & !1;
    if !is_due
        || WINDOW
            .version
            .compare_exchange(even, even + 1, Acquire, Relaxed)
            .is_err()
    {
        return first_ns;
    }
    fence(Release);
    let (before, ns, after) = (
        arch::cycles_in_order(),
        system_ns(),
        arch::cycles_in_order(),
    );
    let elapsed_ns = ns.wrapping_sub(WINDOW.ns.load(Relaxed));
    let rate = (elapsed_ns as f64 / before.wrapping_sub(earlier) as f64 * 2f64.powi(32)) as u64;
    let is_usable = after.wrapping_sub(before) <= MAX_READING_CYCLES
        && rate.abs_diff(WINDOW.measured_rate.load(Relaxed)) <= rate / AGREEMENT;
    WINDOW.cycles.store(before, Relaxed);
    WINDOW.ns.store(ns, Relaxed);
    WINDOW.measured_rate.store(rate, Relaxed);
    WINDOW
        .rate
        .store(if is_usable { rate - rate / SLOWNESS } else { 0 }, Relaxed);
    WINDOW.version.store(even + 2, Release);
    ns
}

#[inline(always)]
fn system_ns() -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid for writing.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
