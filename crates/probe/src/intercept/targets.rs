//! Finds the function that a call would have reached without us.

use crate::intercept::dlsym::{beyond_us, in_module_at, is_ours, pin};
use crate::side_stack::on_side_stack;
use crate::sys::{keeping_errno, lock};
use core::ffi::{CStr, c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::*};

/// Where an exported hook leads.
pub struct Export {
    global: AtomicUsize,
    /// Outside the global scope, each caller may have its own copy of NCCL.
    by_caller: Mutex<Vec<(usize, usize)>>,
}

impl Export {
    pub const fn new() -> Export {
        Export {
            global: AtomicUsize::new(0),
            by_caller: Mutex::new(Vec::new()),
        }
    }

    pub fn target(&self, name: &CStr) -> Option<usize> {
        if let known @ 1.. = self.global.load(Acquire) {
            return Some(known);
        }
        on_side_stack(|| self.target_of_caller(name))
    }

    fn target_of_caller(&self, name: &CStr) -> Option<usize> {
        let caller = caller();
        if let Some(&(_, known)) = lock(&self.by_caller).iter().find(|(at, _)| *at == caller) {
            return Some(known);
        }
        let (found, is_global) = find(caller, name)?;
        if is_global {
            self.global.store(found, Release);
        } else {
            lock(&self.by_caller).push((caller, found));
        }
        Some(found)
    }
}

/// Where an exported hook leads that is told its return address. It takes no lock.
pub struct ByCaller {
    /// Return addresses and their targets. PyTorch has six such calls.
    known: [(AtomicUsize, AtomicUsize); 32],
}

impl ByCaller {
    pub const fn new() -> ByCaller {
        ByCaller {
            known: [const { (AtomicUsize::new(0), AtomicUsize::new(0)) }; 32],
        }
    }

    /// Where the process has no such function, the target is one that does nothing.
    #[inline(always)]
    pub fn target(&self, caller: usize, name: &CStr) -> usize {
        let entry = self.known.iter().find(|(at, _)| at.load(Relaxed) == caller);
        match entry.map(|(_, target)| target.load(Acquire)) {
            Some(target @ 1..) => target,
            _ => self.learn(caller, name),
        }
    }

    #[cold]
    #[inline(never)]
    fn learn(&self, caller: usize, name: &CStr) -> usize {
        extern "C" fn do_nothing() {}
        let found = keeping_errno(|| on_side_stack(|| find(caller, name)));
        let found = found.map_or(do_nothing as *const () as usize, |(found, _)| found);
        let take = |at: &AtomicUsize| at.compare_exchange(0, caller, Relaxed, Relaxed).is_ok();
        if let Some((_, target)) = self.known.iter().find(|(at, _)| take(at)) {
            target.store(found, Release);
        }
        found
    }
}

/// The function, which then stays loaded, and whether it is in the global scope.
fn find(caller: usize, name: &CStr) -> Option<(usize, bool)> {
    let global = Some(beyond_us(name) as usize).filter(|&found| found != 0);
    // After a tail call the caller is unknown, so any loaded copy will do.
    let found = global.or_else(|| sibling(caller, name)).or_else(|| {
        loaded_modules()
            .into_iter()
            .find_map(|at| sibling(at, name))
    });
    // SAFETY: only forgets our failed look-ups.
    unsafe { libc::dlerror() };
    pin(found? as _);
    Some((found?, global.is_some()))
}

/// A function as the module at `address` sees it, among its own and those of its libraries.
pub fn sibling(address: usize, name: &CStr) -> Option<usize> {
    let found = on_side_stack(|| in_module_at(address as _, name));
    (!found.is_null() && !is_ours(found)).then_some(found as usize)
}

/// An address in each.
fn loaded_modules() -> Vec<usize> {
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
        // SAFETY: the loader's entry, and the list from below.
        unsafe { (*all.cast::<Vec<usize>>()).push((*info).dlpi_phdr as usize) };
        0
    }
    let mut all = Vec::<usize>::new();
    // SAFETY: the list outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut all).cast()) };
    all
}

/// The first return address outside the probe, or 0.
fn caller() -> usize {
    type Step = extern "C" fn(*mut c_void, *mut usize) -> c_int;
    unsafe extern "C" {
        fn _Unwind_Backtrace(step: Step, found: *mut usize) -> c_int;
        fn _Unwind_GetIP(frame: *mut c_void) -> usize;
        static __ehdr_start: u8;
        static _etext: u8;
    }
    extern "C" fn step(frame: *mut c_void, found: *mut usize) -> c_int {
        const END_OF_STACK: c_int = 5;
        // SAFETY: the unwinder's frame, and the variable from below.
        unsafe {
            let address = _Unwind_GetIP(frame);
            if (&raw const __ehdr_start as usize..&raw const _etext as usize).contains(&address) {
                return 0;
            }
            *found = address;
        }
        END_OF_STACK
    }
    let mut found = 0;
    // SAFETY: the variable outlives the call.
    unsafe { _Unwind_Backtrace(step, &mut found) };
    found
}
