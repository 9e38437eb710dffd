//! The ways out that run no exit handler, by which a `multiprocessing` worker ends.
//!
//! They may be called in a signal handler or after `vfork`, so they take no lock.
#![allow(non_snake_case)]

use crate::intercept::dlsym::beyond_us;
use crate::progress::teardown;
use core::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::*};

type Exit = unsafe extern "C" fn(c_int) -> !;

fn leave(next: *mut c_void, status: c_int) -> ! {
    // SAFETY: it is null or libc's function of that signature; the system call takes no pointer.
    unsafe {
        if let Some(next) = std::mem::transmute::<*mut c_void, Option<Exit>>(next) {
            next(status)
        }
        loop {
            libc::syscall(libc::SYS_exit_group, status);
        }
    }
}

macro_rules! exits {
    ($($name:ident $symbol:literal),*) => {$(
        mod $name {
            use super::*;

            static NEXT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

            /// A look-up takes the loader's lock, so it is made at start-up.
            #[used]
            #[unsafe(link_section = ".init_array")]
            static AT_START: extern "C" fn() = find_next;

            extern "C" fn find_next() {
                NEXT.store(beyond_us($symbol), Relaxed);
            }

            #[unsafe(no_mangle)]
            extern "C" fn $name(status: c_int) -> ! {
                // Another library's constructor may run before ours.
                if NEXT.load(Relaxed).is_null() {
                    find_next();
                }
                teardown::before_abrupt_exit();
                leave(NEXT.load(Relaxed), status)
            }
        }
    )*};
}

exits!(_exit c"_exit", _Exit c"_Exit");
