//! Small wrappers round the operating system.

pub use crate::clock::now_ns;
use core::ffi::CStr;
use std::sync::atomic::AtomicU32;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub const MILLISECOND: u64 = 1_000_000;

pub fn tid() -> u32 {
    // SAFETY: takes no arguments.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// A thread's `errno`.
#[derive(Clone, Copy)]
pub struct Errno(*mut i32);

impl Errno {
    pub fn of_this_thread() -> Errno {
        // SAFETY: takes no arguments.
        Errno(unsafe { libc::__errno_location() })
    }

    #[inline(always)]
    pub fn get(self) -> i32 {
        // SAFETY: the pointer never leaves its thread.
        unsafe { *self.0 }
    }

    #[inline(always)]
    pub fn set(self, value: i32) {
        // SAFETY: as above.
        unsafe { *self.0 = value }
    }
}

/// Runs our own work without the program seeing its `errno`.
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    let errno = Errno::of_this_thread();
    let saved = errno.get();
    let result = work();
    errno.set(saved);
    result
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits until `done`, or gives up. Returns whether it came true.
pub fn wait_until(limit_ns: u64, mut done: impl FnMut() -> bool) -> bool {
    let start = now_ns();
    while !done() {
        match now_ns().saturating_sub(start) {
            waited if waited > limit_ns => return false,
            0..50_000 => std::hint::spin_loop(),
            _ => std::thread::sleep(Duration::from_micros(200)),
        }
    }
    true
}

/// Sleeps while `word` is 1. Not a private futex: the supervisor wakes it too.
pub fn sleep_on(word: &AtomicU32, limit_ns: Option<u64>) {
    let limit = limit_ns.map(|ns| libc::timespec {
        tv_sec: 0,
        tv_nsec: ns as _,
    });
    let limit = limit.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: both pointers outlive the call.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAIT, 1, limit) };
}

pub fn wake(word: &AtomicU32) {
    // SAFETY: the pointer outlives the call.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, 1) };
}

/// On this thread, as it is while the signal's handler runs.
pub fn is_blocked(signal: i32) -> bool {
    // SAFETY: the set is valid for writing, and the mask is only read.
    unsafe {
        let mut blocked = std::mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut blocked);
        libc::sigismember(&blocked, signal) == 1
    }
}

pub fn thread_name() -> Vec<u8> {
    let mut name = [0u8; 17];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    before_nul(&name).to_vec()
}

pub fn before_nul(bytes: &[u8]) -> &[u8] {
    CStr::from_bytes_until_nul(bytes).map_or(bytes, CStr::to_bytes)
}

pub fn at_most(bytes: &[u8], limit: usize) -> &[u8] {
    bytes.get(..limit).unwrap_or(bytes)
}

/// # Safety
/// `address` must be readable for a `T`.
#[inline(always)]
pub unsafe fn read<T>(address: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { (address as *const T).read_unaligned() }
}

/// For an address that may be wild.
pub fn read_if_mapped(address: usize) -> Option<usize> {
    (address != 0 && address.is_multiple_of(size_of::<usize>())).then_some(())?;
    // SAFETY: the kernel reads the word as a mask, and then refuses the request, which does not exist.
    unsafe {
        libc::syscall(
            libc::SYS_rt_sigprocmask,
            -1,
            address,
            0usize,
            size_of::<u64>(),
        )
    };
    // SAFETY: it has just been read.
    (Errno::of_this_thread().get() == libc::EINVAL).then(|| unsafe { read(address) })
}

/// Folds a word into a hash. Ids are such hashes of content, so threads agree without a lock.
#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    mix_two(hash ^ word, 0)
}

/// Two words at the price of one.
#[inline(always)]
pub fn mix_two(first: u64, second: u64) -> u64 {
    let product =
        u128::from(first ^ 0x243f_6a88_85a3_08d3) * u128::from(second ^ 0x9e37_79b9_7f4a_7c15);
    product as u64 ^ (product >> 64) as u64
}

pub fn hash_bytes(seed: u64, bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(seed, |hash, &byte| mix(hash, byte.into()))
}
