//! A pair of fences of which the launch path's half is free.
//!
//! Each side stores a flag, fences, and loads the other's. With `membarrier`, the rare side
//! makes every thread of the process fence.

use std::sync::atomic::{AtomicBool, Ordering::*, compiler_fence, fence};

#[derive(Default)]
pub struct Fences {
    is_lopsided: AtomicBool,
}

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: takes no pointer.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

impl Fences {
    /// Takes milliseconds, so it gets a thread of its own.
    pub fn register(&self) {
        self.is_lopsided.store(
            membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED),
            SeqCst,
        );
    }

    #[inline(always)]
    pub fn light(&self) {
        if self.is_lopsided.load(Acquire) {
            compiler_fence(SeqCst)
        } else {
            fence(SeqCst)
        }
    }

    pub fn heavy(&self) {
        fence(SeqCst);
        if self.is_lopsided.load(SeqCst) {
            membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
        }
    }
}
