//! All that depends on the processor. Each file gives the same names, and exports `dlsym`.
//!
//! glibc finds the scope of `RTLD_NEXT` and `RTLD_DEFAULT` by the return address, so `dlsym` ends
//! in a jump. The caller's address travels as a third argument.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "aarch64")]
pub use aarch64::*;

#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

#[cfg(not(any(target_arch = "aarch64", target_arch = "x86_64")))]
compile_error!("the probe supports x86-64 and aarch64 only");

// A thread-local word at a fixed distance from the thread pointer, which a preloaded library may
// have. `thread_local!` would call into the dynamic loader at each use.
core::arch::global_asm!(
    ".pushsection .tbss.cuwhy_thread_word,\"awT\",%nobits",
    ".globl cuwhy_thread_word",
    ".hidden cuwhy_thread_word",
    ".type cuwhy_thread_word, %tls_object",
    ".p2align 3",
    "cuwhy_thread_word: .zero 8",
    ".popsection",
);
