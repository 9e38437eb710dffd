//! The functions that stand in for the driver's.
//!
//! All have one signature, of 14 words. A function that takes fewer ignores the rest, and
//! reading a few words of the caller's stack does no harm.

use super::dlsym::{beyond_us, driver_library, real_dlsym};
use crate::call::{FREQUENT_CHECKS, dispatch, frequent_check};
use crate::callbacks;
use crate::process::{Process, forked_after_init};
use crate::side_stack::on_side_stack;
use crate::sys::keeping_errno;
use crate::thread::{self, Thread};
use cuwhy_ring::{APIS, ApiId, Kind, NOT_INITIALIZED};
use std::ffi::CString;
use std::sync::atomic::{AtomicUsize, Ordering::*};

pub type Args = [usize; 14];
type W = usize;
type DriverFunction = unsafe extern "C" fn(W, W, W, W, W, W, W, W, W, W, W, W, W, W) -> u32;
type Getter = unsafe extern "C" fn(W, W) -> u32;
type Check = unsafe extern "C" fn(W, W, W) -> u32;
type Targets = [AtomicUsize; APIS.len()];

/// Where each hook leads: the exported ones, and two sets to hand out, because `dlsym` and
/// `cuGetProcAddress` may give different addresses for one function.
static TARGETS: [Targets; 3] = [const { [const { AtomicUsize::new(0) }; APIS.len()] }; 3];

/// # Safety
/// `function` must be a driver function for which `args` are right.
#[inline(always)]
pub unsafe fn forward(function: usize, args: &Args) -> u32 {
    let [a, b, c, d, e, f, g, h, i, j, k, l, m, n] = *args;
    // SAFETY: the caller's promise.
    unsafe {
        std::mem::transmute::<usize, DriverFunction>(function)(
            a, b, c, d, e, f, g, h, i, j, k, l, m, n,
        )
    }
}

fn target(set: usize, api: usize) -> Option<&'static AtomicUsize> {
    TARGETS.get(set)?.get(api)
}

/// The calls that come several times for each launch. None takes over three arguments.
#[inline(always)]
fn is_frequent(api: usize) -> bool {
    APIS.get(api).is_some_and(|row| row.kind == Kind::Getter)
        || FREQUENT_CHECKS.iter().any(|&row| row as usize == api)
}

/// `None` leaves such a call to the usual path.
#[inline(always)]
unsafe fn shortcut(set: usize, api: usize, [a, b, c]: [W; 3]) -> Option<u32> {
    let real = Some(target(set, api)?.load(Acquire)).filter(|&real| real != 0)?;
    // SAFETY: the caller's promise. No getter takes more than two arguments.
    unsafe {
        if APIS.get(api)?.kind != Kind::Getter {
            return frequent_check(api, || std::mem::transmute::<usize, Check>(real)(a, b, c));
        }
        // A getter matters only in a forked child or a host function.
        let real = std::mem::transmute::<usize, Getter>(real);
        (!forked_after_init()).then(|| match callbacks::any_running() {
            true => beside_callback(real, api, a, b),
            false => real(a, b),
        })
    }
}

#[cold]
#[inline(never)]
unsafe fn beside_callback(real: Getter, api: usize, first: W, second: W) -> u32 {
    // SAFETY: the program's own call, unchanged.
    let result = unsafe { real(first, second) };
    let note = |thread: &mut Thread| thread.note_if_in_callback(api as u32, result);
    keeping_errno(|| thread::with(Process::attached()?, note));
    result
}

#[inline(never)]
unsafe fn shared_copy(set: usize, api: usize, args: &mut Args) -> u32 {
    // SAFETY: the caller's promise.
    unsafe { resolve_and_dispatch(set, api, args) }
}

#[cold]
#[inline(never)]
unsafe fn enter_with_three(set: usize, api: usize, a: W, b: W, c: W) -> u32 {
    // SAFETY: the caller's promise.
    unsafe { shared_copy(set, api, &mut [a, b, c, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]) }
}

/// Launches get a copy of their own, in which the row's operands are constants.
#[inline(always)]
unsafe fn enter(set: usize, api: usize, args: &mut Args) -> u32 {
    let is_hot = APIS
        .get(api)
        .is_some_and(|row| row.kind == Kind::Launch && matches!(row.since, 4000 | 11060));
    // SAFETY: the caller's promise.
    unsafe {
        if is_hot {
            resolve_and_dispatch(set, api, args)
        } else {
            shared_copy(set, api, args)
        }
    }
}

#[inline(always)]
unsafe fn resolve_and_dispatch(set: usize, api: usize, args: &mut Args) -> u32 {
    let Some(target) = target(set, api) else {
        return NOT_INITIALIZED;
    };
    if target.load(Acquire) == 0 {
        keeping_errno(|| first_call(api));
    }
    match target.load(Acquire) {
        0 => NOT_INITIALIZED,
        // SAFETY: the program's own call, unchanged.
        real => unsafe { dispatch(api, real, args) },
    }
}

/// The ring is sent first, since the look-ups may wait for the loader's lock.
#[cold]
#[inline(never)]
fn first_call(api: usize) {
    if (APIS.get(api)).is_some_and(|row| !matches!(row.kind, Kind::Getter | Kind::Lookup)) {
        Process::attach(Some(api));
    }
    on_side_stack(resolve_exports);
}

/// All at once, so that no later call needs the loader's lock.
#[cold]
fn resolve_exports() {
    for (api, target) in APIS.iter().zip(&TARGETS[0]) {
        let Ok(symbol) = CString::new(api.symbol) else {
            continue;
        };
        let mut next = beyond_us(&symbol);
        // A Python extension keeps its libraries out of the global scope.
        if let (true, Some(driver)) = (next.is_null(), driver_library()) {
            // SAFETY: a live handle and a C string.
            next = unsafe { real_dlsym()(driver, symbol.as_ptr()) };
        }
        target.store(next as usize, Release);
    }
    // SAFETY: only forgets our failed look-ups.
    unsafe { libc::dlerror() };
}

/// A hook that leads to `real`, or `real` itself when none is left.
pub fn hook_for(api: usize, real: usize) -> usize {
    let claim = |set: usize| {
        let held = target(set + 1, api)?.compare_exchange(0, real, AcqRel, Acquire);
        let hook = HANDED_OUT.get(api)?.get(set)?;
        (held.is_ok() || held == Err(real)).then_some(*hook as usize)
    };
    claim(0).or_else(|| claim(1)).unwrap_or(real)
}

macro_rules! hook {
    ($(#[$attribute:meta])* $name:ident [$($generics:tt)*] $set:expr, $api:expr) => {
        $(#[$attribute])*
        unsafe extern "C" fn $name<$($generics)*>(
            a: W, b: W, c: W, d: W, e: W, f: W, g: W, h: W, i: W, j: W, k: W, l: W, m: W, n: W,
        ) -> u32 {
            // SAFETY: the program's own call, unchanged.
            unsafe {
                if !is_frequent($api) {
                    return enter($set, $api, &mut [a, b, c, d, e, f, g, h, i, j, k, l, m, n]);
                }
                shortcut($set, $api, [a, b, c]).unwrap_or_else(|| enter_with_three($set, $api, a, b, c))
            }
        }
    };
}

hook!(handed_out [const SET: usize, const API: usize] SET, API);

macro_rules! hooks {
    ($($symbol:ident $(/ $twin:ident)? @ $since:literal => $kind:ident $({ $($operands:tt)* })?;)*) => {
        hooks!(@all $($symbol $($twin)?)*);
    };
    (@all $($symbol:ident)*) => {
        $(hook!(#[unsafe(no_mangle)] $symbol [] 0, ApiId::$symbol as usize);)*

        static HANDED_OUT: [[DriverFunction; 2]; APIS.len()] = [$([
            handed_out::<1, { ApiId::$symbol as usize }>,
            handed_out::<2, { ApiId::$symbol as usize }>,
        ]),*];
    };
}

cuwhy_ring::driver_calls!(hooks);
