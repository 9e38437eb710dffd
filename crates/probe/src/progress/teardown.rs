//! No call of ours may run while a context is destroyed, and its events are dead afterwards.

use super::lane::Lane;
use crate::call::Call;
use crate::driver::ask;
use crate::process::Process;
use crate::sys::{self, MILLISECOND, keeping_errno, lock};
use cuwhy_ring::{CONTEXT_ENDED, CallRecord, Operand, SUCCESS};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::*;

/// How long pending work is given to show a fault. The driver takes up to 400 ms to tell.
const SETTLE_NS: u64 = 500 * MILLISECOND;
const LONGEST_DUMP_NS: u64 = 120_000 * MILLISECOND;
/// How long our own calls are waited for where the context is not about to go.
const COURTESY_NS: u64 = 2000 * MILLISECOND;

#[inline(never)]
pub fn guard(process: &'static Process, call: &Call, record: &mut CallRecord) -> u32 {
    let (driver, progress) = (&process.driver, &process.progress);
    let device = record.source as u32;
    let is_release = call.api.name() == "cuDevicePrimaryCtxRelease";
    let (lanes, id_before) = keeping_errno(|| {
        let mut likely_last = true;
        if call.api.object == Operand::None {
            let mut primaries = lock(&process.devices.primaries);
            let primary = primaries.entry(device).or_default();
            primary.references = primary.references.saturating_sub(is_release.into());
            likely_last = !is_release || primary.references == 0;
            record.object = primary.context;
        } else if call.api.name() == "cuGreenCtxDestroy" {
            // SAFETY: the handle that the program is about to pass itself.
            record.object = unsafe { driver.as_context(record.object) };
        }
        let lanes = progress.lanes_where(|lane| lane.context == record.object);
        if likely_last {
            settle(process, &lanes);
        }
        park(process, &lanes);
        if likely_last {
            await_own_calls(process, &lanes);
        }
        (
            lanes,
            is_release
                .then(|| primary_id(process, device, record.object))
                .flatten(),
        )
    });
    let result = call.forward();
    keeping_errno(|| {
        let survived =
            id_before.is_some() && id_before == primary_id(process, device, record.object);
        if !survived && (result == SUCCESS || cuwhy_ring::is_fault(result)) {
            record.flags |= CONTEXT_ENDED;
            // Another thread may have opened a lane since the others were parked.
            for lane in progress.lanes_where(|lane| lane.context == record.object) {
                lane.kill();
            }
            lock(&progress.events).remove(&record.object);
            process.graphs.context_ended(record.object);
        }
        for lane in &lanes {
            lane.parked.fetch_sub(1, SeqCst);
        }
    });
    result
}

/// Tells one life of a primary context from the next. `None` while it is inactive.
fn primary_id(process: &Process, device: u32, context: u64) -> Option<u64> {
    (context != 0 && !process.exiting.load(Acquire)).then_some(())?;
    // SAFETY: a primary context's handle stays valid.
    unsafe {
        ask(|active| process.driver.primary_state(device, &mut 0, active)).filter(|&on| on != 0)?;
        Some(ask(|id| process.driver.context_id(context, id)).unwrap_or(0))
    }
}

/// Lets the watcher see the end of pending work, or its fault, in a program that never checks.
fn settle(process: &'static Process, lanes: &[Arc<Lane>]) {
    let began = sys::now_ns();
    let had_work = lanes.iter().any(|lane| lane.pending() != 0);
    sys::wait_until(SETTLE_NS, || lanes.iter().all(|lane| lane.pending() == 0));
    if let Some(guard) = &process.guard {
        let live = lanes.iter().filter(|lane| !lane.dead.load(Acquire));
        for context in BTreeSet::from_iter(live.map(|lane| lane.context)) {
            guard.sweep(process, context);
        }
    }
    if process.progress.dump_on_fault && lanes.iter().any(|lane| !lane.dead.load(Acquire)) {
        let busy_ns = if had_work {
            began
        } else {
            process.progress.busy_ns.load(Acquire)
        };
        await_dump(process, busy_ns);
    }
}

/// With dumps armed, faulting work seems to succeed, and the dump begins a little later.
fn await_dump(process: &Process, busy_ns: u64) {
    // The driver aborts when its dump is done, and the program's handler for that may exit.
    if sys::is_blocked(libc::SIGABRT) {
        return;
    }
    let dumping = || process.ring.shared().requests.dump_under_way.load(Acquire) != 0;
    sys::wait_until((busy_ns + SETTLE_NS).saturating_sub(sys::now_ns()), dumping);
    sys::wait_until(LONGEST_DUMP_NS, || !dumping());
}

fn park(process: &Process, lanes: &[Arc<Lane>]) {
    for lane in lanes {
        lane.parked.fetch_add(1, SeqCst);
    }
    process.progress.fences.heavy();
    let idle = |lane: &Arc<Lane>| !lane.is_marked_by_another() && !lane.querying.load(SeqCst);
    sys::wait_until(COURTESY_NS, || lanes.iter().all(idle));
}

/// A context must outlive our calls on it, however long they take. An exit does not wait for a mark
/// that is stuck in a full queue: without us, that thread would be stuck in its next launch.
fn await_own_calls(process: &Process, lanes: &[Arc<Lane>]) {
    let is_exiting = process.exiting.load(Acquire);
    let idle = |lane: &Arc<Lane>| {
        !lane.querying.load(SeqCst) && (is_exiting || !lane.is_marked_by_another())
    };
    sys::wait_until(u64::MAX, || lanes.iter().all(idle));
}

/// Arming dumps has hidden any fault from the program, so its dump must not be cut off.
pub fn before_abrupt_exit() {
    if let Some(process) = Process::own()
        && process.progress.dump_on_fault
        && process.progress.watcher_started.load(Acquire)
        && !process.exiting.load(Acquire)
    {
        await_dump(process, sys::now_ns());
    }
}

/// Registered after the driver's and the runtime's exit handlers, so it runs before them.
pub fn watch_exit() {
    extern "C" fn at_exit() {
        let Some(process) = Process::own() else {
            return;
        };
        let lanes = process.progress.lanes_where(|_| true);
        settle(process, &lanes);
        process.exiting.store(true, Release);
        park(process, &lanes);
        lanes.iter().for_each(|lane| lane.kill());
    }
    // SAFETY: the probe is never unloaded.
    unsafe { libc::atexit(at_exit) };
}
