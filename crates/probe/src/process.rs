//! The probe's state in one process, made at its first driver call.

use crate::devices::Devices;
use crate::driver::Driver;
use crate::failure::DriverLog;
use crate::guard::Guard;
use crate::intercept::dlsym::{driver_library, is_driver_listed};
use crate::kernels::Kernels;
use crate::nccl::Communicators;
use crate::progress::Progress;
use crate::progress::graphs::Graphs;
use crate::side_stack::on_side_stack;
use crate::sites::SharedSites;
use crate::sys::{self, MILLISECOND, keeping_errno};
use crate::writer::Writers;
use cuwhy_ring::{CallRecord, Ring};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};

const NOT_ATTACHED: usize = 0;
const ATTACHING: usize = 1;
const GAVE_UP: usize = 2;
/// One of the above, or the address of the `Process`.
static STATE: AtomicUsize = AtomicUsize::new(NOT_ATTACHED);
static FORKED_AFTER_INIT: AtomicBool = AtomicBool::new(false);

pub struct Process {
    pub pid: u32,
    pub ring: Ring,
    pub writers: Writers,
    pub driver: Driver,
    /// Until a call of the program's has succeeded, we ask the driver nothing.
    pub initialized: AtomicBool,
    pub exiting: AtomicBool,
    pub guard: Option<Box<Guard>>,
    pub progress: Progress,
    pub graphs: Graphs,
    pub kernels: Kernels,
    pub devices: Devices,
    pub sites: SharedSites,
    pub log: DriverLog,
    pub communicators: Communicators,
}

impl Process {
    #[inline]
    pub fn attached() -> Option<&'static Process> {
        let state = STATE.load(Acquire);
        // SAFETY: it is the address of a `Process` that is never freed.
        (state > GAVE_UP).then(|| unsafe { &*(state as *const Process) })
    }

    /// `None` also in a child of `vfork`, which sees its parent's.
    pub fn own() -> Option<&'static Process> {
        Process::attached().filter(|process| process.pid == std::process::id())
    }

    /// `api` is the row of the driver call that the thread is in, if any.
    #[inline]
    pub fn attach(api: Option<usize>) -> Option<&'static Process> {
        Process::attached().or_else(|| keeping_errno(|| attach_once(api)))
    }
}

#[inline]
pub fn forked_after_init() -> bool {
    FORKED_AFTER_INIT.load(Relaxed)
}

#[cold]
#[inline(never)]
fn attach_once(api: Option<usize>) -> Option<&'static Process> {
    if STATE
        .compare_exchange(NOT_ATTACHED, ATTACHING, AcqRel, Acquire)
        .is_ok()
    {
        static FORK_HANDLED: AtomicBool = AtomicBool::new(false);
        if !FORK_HANDLED.swap(true, Relaxed) {
            // SAFETY: the handler only stores to atomics and to this thread's own variable.
            unsafe { libc::pthread_atfork(None, None, Some(forget_parent)) };
        }
        let process = on_side_stack(|| new_process(api)).map(|new| Box::into_raw(new) as usize);
        STATE.store(process.unwrap_or(GAVE_UP), Release);
        if let Some(process) = Process::attached() {
            on_side_stack(|| crate::ends::begin_watching(process.sites.python()));
        }
    } else if STATE.load(Acquire) == ATTACHING {
        sys::wait_until(500 * MILLISECOND, || STATE.load(Acquire) != ATTACHING);
    }
    Process::attached()
}

/// The parent's locks may be held and its ring is not ours, so a child starts afresh.
unsafe extern "C" fn forget_parent() {
    if Process::attached().is_some_and(|parent| parent.initialized.load(Relaxed)) {
        FORKED_AFTER_INIT.store(true, Relaxed);
    }
    STATE.store(NOT_ATTACHED, Release);
    crate::thread::forget();
}

fn new_process(api: Option<usize>) -> Option<Box<Process>> {
    (is_driver_listed() || driver_library().is_some()).then_some(())?;
    let ring = crate::connection::open()?;
    // Look-ups take the loader's lock, and a deadlock on that must show as an open call.
    let slot = crate::thread::take_slot(ring, sys::tid());
    if let Some((slot, api)) = slot.zip(api) {
        slot.publish(&CallRecord {
            start_ns: sys::now_ns(),
            api: api as u16,
            ..CallRecord::default()
        });
    }
    let (driver, sites) = (Driver::find(), SharedSites::new());
    slot.into_iter().for_each(crate::thread::free_slot);
    Some(Box::new(Process {
        pid: std::process::id(),
        ring,
        writers: Writers::new(ring),
        driver: driver?,
        initialized: AtomicBool::new(false),
        exiting: AtomicBool::new(false),
        guard: Guard::if_asked(),
        progress: Progress::new(),
        graphs: Graphs::new(),
        kernels: Kernels::new(),
        devices: Devices::default(),
        sites,
        log: DriverLog::default(),
        communicators: Communicators::default(),
    }))
}
