//! The probe's state in one thread.

use crate::frameworks::tensors::Sampler;
use crate::kernels::KnownKernels;
use crate::nvtx::OpenRanges;
use crate::polls::PollLoop;
use crate::process::Process;
use crate::progress::OwnLanes;
use crate::progress::graphs::edits::Edit;
use crate::side_stack::on_side_stack;
use crate::sites::Sites;
use crate::sys::{self, Errno, keeping_errno};
use crate::writer::Writer;
use core::ffi::c_void;
use cuwhy_ring::{CallRecord, Ring, Shared, ThreadRecord, ThreadSlot};
use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::*;

/// The thread's state: null before its first call, and [`IN_USE`] while that is lent out.
#[inline(always)]
fn current() -> &'static Cell<*mut Thread> {
    // SAFETY: the word begins as 0 and lasts as long as its thread, which a `Cell` cannot leave.
    unsafe { &*crate::arch::thread_word().cast() }
}

const IN_USE: *mut Thread = std::ptr::dangling_mut();

pub struct Thread {
    pub process: &'static Process,
    pub errno: Errno,
    pub writer: Writer,
    pub slot: Option<&'static ThreadSlot>,
    pub sites: Sites,
    pub kernels: KnownKernels,
    pub lanes: OwnLanes,
    pub poll: Option<PollLoop>,
    /// The last edit of an executable graph that is in the ring.
    pub last_edit: Option<Edit>,
    pub ranges: OpenRanges,
    pub tensors: Sampler,
    pub tid: u32,
    definitions_epoch: u32,
}

/// The thread's state, lent out until this is handed back. It has no destructor, because a
/// cancelled thread must be able to unwind through our frames.
pub struct Loan {
    home: &'static Cell<*mut Thread>,
    pub thread: &'static mut Thread,
}

/// `None` inside another call: one made by a signal handler, a profiler or another interposer.
#[inline(always)]
pub fn borrow(process: &'static Process) -> Option<Loan> {
    let home = current();
    let mut thread = home.replace(IN_USE);
    if thread.is_null() {
        thread = start_aside(process);
    }
    (thread != IN_USE).then(|| Loan {
        home,
        // SAFETY: only this thread has the pointer, and it is marked as lent.
        thread: unsafe { &mut *thread },
    })
}

/// Also `None` before the thread's first call.
#[inline(always)]
pub fn borrow_if_started() -> Option<Loan> {
    let home = current();
    (home.get() > IN_USE).then(|| Loan {
        home,
        // SAFETY: as above.
        thread: unsafe { &mut *home.replace(IN_USE) },
    })
}

impl Loan {
    #[inline(always)]
    pub fn hand_back(self) {
        // After a fork it has been cleared, and stays so.
        if self.home.get() == IN_USE {
            self.home.set(self.thread);
        }
    }
}

#[inline(always)]
pub fn with(process: &'static Process, work: impl FnOnce(&mut Thread)) -> Option<()> {
    let loan = borrow(process)?;
    work(loan.thread);
    loan.hand_back();
    Some(())
}

/// After a fork the state belongs to the parent.
pub fn forget() {
    current().set(null_mut());
}

pub fn take_slot(ring: Ring, tid: u32) -> Option<&'static ThreadSlot> {
    // SAFETY: a ring is never unmapped.
    let shared: &'static Shared = unsafe { &*std::ptr::from_ref(ring.shared()) };
    let slot = shared.slots.iter().enumerate().find_map(|(index, slot)| {
        (slot.tid.load(Relaxed) == 0).then_some(())?;
        slot.tid.compare_exchange(0, tid, AcqRel, Relaxed).ok()?;
        shared.slots_used.fetch_max(index as u32 + 1, Release);
        Some(slot)
    });
    shared.lacks_slots.fetch_or(slot.is_none().into(), Relaxed);
    slot
}

pub fn free_slot(slot: &ThreadSlot) {
    slot.clear();
    slot.callback_ns.store(0, Relaxed);
    slot.tid.store(0, Release);
}

#[cold]
#[inline(never)]
fn start_aside(process: &'static Process) -> *mut Thread {
    keeping_errno(|| on_side_stack(|| start(process)))
}

fn start(process: &'static Process) -> *mut Thread {
    crate::clock::use_counter_if_steady();
    let tid = sys::tid();
    let slot = take_slot(process.ring, tid);
    let name = sys::thread_name();
    let mut writer = process.writers.open(tid);
    writer.write(0, &ThreadRecord { tid, ended: 0 }, &[&name]);
    let thread = Box::into_raw(Box::new(Thread {
        process,
        errno: Errno::of_this_thread(),
        writer,
        slot,
        sites: Sites::new(tid, &name),
        kernels: KnownKernels::default(),
        lanes: OwnLanes::default(),
        poll: None,
        last_edit: None,
        ranges: OpenRanges::default(),
        tensors: Sampler::default(),
        tid,
        definitions_epoch: 0,
    }));
    static EXIT_KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    // SAFETY: `end` is given this pointer once, when the thread exits.
    unsafe {
        let make = || {
            let mut key = 0;
            (libc::pthread_key_create(&mut key, Some(end)) == 0).then_some(key)
        };
        if let Some(key) = EXIT_KEY.get_or_init(make) {
            libc::pthread_setspecific(*key, thread.cast());
        }
    }
    thread
}

unsafe extern "C" fn end(thread: *mut c_void) {
    current().set(null_mut());
    // SAFETY: made by `start`, and no longer reachable.
    let mut thread = unsafe { Box::from_raw(thread.cast::<Thread>()) };
    if !Process::attached().is_some_and(|process| std::ptr::eq(process, thread.process)) {
        return std::mem::forget(thread);
    }
    thread.end_poll_loop(cuwhy_ring::NOT_READY);
    thread.lanes.close();
    thread.writer.write(
        sys::now_ns(),
        &ThreadRecord {
            tid: thread.tid,
            ended: 1,
        },
        &[],
    );
    thread.writer.close();
    thread.sites.close(&thread.process.sites);
    thread.slot.into_iter().for_each(free_slot);
}

impl Thread {
    #[inline]
    pub fn publish(&self, call: &CallRecord) {
        if let Some(slot) = self.slot {
            slot.publish(call);
        }
    }

    #[inline]
    pub fn publish_nothing(&self) {
        if let Some(slot) = self.slot {
            slot.clear();
        }
    }

    #[inline(always)]
    pub fn note_backward(&mut self) {
        (self.sites).note_backward(&self.process.sites, &self.lanes, &mut self.writer);
    }

    /// The id of the stack that is making a call in this context and on this stream.
    #[inline(never)]
    pub fn site(&mut self, context: u64, stream: u64) -> u64 {
        let requests = &self.process.ring.shared().requests;
        let epoch = requests.definitions_epoch.load(Relaxed);
        if epoch != self.definitions_epoch {
            self.forget_described(epoch);
        }
        self.sites
            .here(&self.process.sites, (context, stream), &mut self.writer)
    }

    #[cold]
    #[inline(never)]
    fn forget_described(&mut self, epoch: u32) {
        self.definitions_epoch = epoch;
        self.sites.forget_described();
        self.kernels = KnownKernels::default();
    }
}
