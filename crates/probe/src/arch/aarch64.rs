//! 64-bit Arm.

use crate::intercept::dlsym::choose_lookup;
use core::arch::{asm, naked_asm};
use core::ffi::{CStr, c_char, c_void};
use core::ops::Range;

pub const DLSYM_VERSION: &CStr = c"GLIBC_2.17";
/// Code that signs its return addresses says so with an instruction of Arm's own.
pub const UNWIND_VENDOR: gimli::Vendor = gimli::Vendor::AArch64;
pub const STACK_POINTER: gimli::Register = gimli::AArch64::SP;
pub const FRAME_POINTER: gimli::Register = gimli::AArch64::X29;
pub const RETURN_ADDRESS: gimli::Register = gimli::AArch64::X30;
/// From the stack pointer at a signal's return address to the interrupted registers.
pub const SIGNAL_CONTEXT_OFFSET: isize = size_of::<libc::siginfo_t>() as isize;

/// The program counter, stack pointer and frame pointer of the calling function.
#[inline(always)]
pub fn registers() -> (usize, usize, usize) {
    let (pc, sp, fp);
    // SAFETY: only reads registers. Writing x30 makes the caller put its return address on the
    // stack first, where the unwinding looks for it.
    unsafe {
        asm!("mov {fp}, x29", "mov {sp}, sp", "adr x30, .",
             out("x30") pc, sp = out(reg) sp, fp = out(reg) fp, options(nomem, nostack, preserves_flags));
    }
    (pc, sp, fp)
}

/// The same of the code that a signal has interrupted.
pub fn registers_in(context: &libc::ucontext_t) -> (usize, usize, usize) {
    let saved = &context.uc_mcontext;
    (
        saved.pc as usize,
        saved.sp as usize,
        saved.regs[29] as usize,
    )
}

/// A saved return address, without its signature.
#[inline]
pub fn code_address(mut saved: usize) -> usize {
    // SAFETY: changes x30 alone, and does nothing on a processor that signs no pointers.
    unsafe {
        asm!("xpaclri", inout("x30") saved, options(pure, nomem, nostack, preserves_flags));
    }
    saved
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    naked_asm!(
        ".cfi_startproc",
        "bti c",
        "stp x29, x30, [sp, #-32]!",
        ".cfi_def_cfa_offset 32",
        ".cfi_offset x29, -32", ".cfi_offset x30, -24",
        "mov x29, sp",
        "stp x0, x1, [sp, #16]",
        "mov x2, x30",
        "bl {choose}",
        // A guarded function takes a jump only through x16 or x17.
        "mov x16, x0",
        "ldp x0, x1, [sp, #16]",
        "ldp x29, x30, [sp], #32",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29", ".cfi_restore x30",
        "mov x2, x30",
        "br x16",
        ".cfi_endproc",
        choose = sym choose_lookup,
    )
}

/// Exports a function of up to five word-sized arguments. It calls `$note` with those and its return
/// address, and then jumps to the function that `$note` returns.
macro_rules! export_detour {
    ($name:ident, $symbol:literal, $note:path) => {
        #[unsafe(naked)]
        #[unsafe(export_name = $symbol)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "bti c",
                "stp x29, x30, [sp, #-64]!",
                ".cfi_def_cfa_offset 64",
                ".cfi_offset x29, -64", ".cfi_offset x30, -56",
                "mov x29, sp",
                "stp x0, x1, [sp, #16]",
                "stp x2, x3, [sp, #32]",
                "str x4, [sp, #48]",
                "mov x5, x30",
                "bl {note}",
                "mov x16, x0",
                "ldp x0, x1, [sp, #16]",
                "ldp x2, x3, [sp, #32]",
                "ldr x4, [sp, #48]",
                "ldp x29, x30, [sp], #64",
                ".cfi_def_cfa_offset 0",
                ".cfi_restore x29", ".cfi_restore x30",
                "br x16",
                ".cfi_endproc",
                note = sym $note,
            )
        }
    };
}
pub(crate) use export_detour;

/// Calls `work(argument)` with the stack pointer at `top`. Unwinders can follow it back.
///
/// # Safety
/// `top` must be the 16-byte-aligned end of a stack that nothing else uses.
#[unsafe(naked)]
pub unsafe extern "C" fn call_on_stack(
    argument: *mut c_void,
    work: unsafe extern "C" fn(*mut c_void),
    top: usize,
) {
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, #-16]!",
        "mov x29, sp",
        ".cfi_def_cfa x29, 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov sp, x2",
        "blr x1",
        "mov sp, x29",
        "ldp x29, x30, [sp], #16",
        ".cfi_def_cfa sp, 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
    )
}

/// Takes three cache lines back from the supervisor's core, ahead of a record.
#[inline(always)]
pub fn prefetch_for_writing(address: *const u8) {
    // SAFETY: a prefetch never faults.
    unsafe {
        asm!("prfm pstl1keep, [{0}]", "prfm pstl1keep, [{0}, #64]", "prfm pstl1keep, [{0}, #128]",
             in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

#[inline(always)]
pub fn prefetch(address: *const u8) {
    // SAFETY: a prefetch never faults.
    unsafe {
        asm!("prfm pldl1keep, [{0}]", in(reg) address, options(nostack, readonly, preserves_flags))
    }
}

/// The address of this thread's `cuwhy_thread_word`.
#[inline(always)]
pub fn thread_word() -> *mut usize {
    let address;
    // SAFETY: the ABI's sequence for an initial-exec variable.
    unsafe {
        asm!("mrs {0}, tpidr_el0", "adrp {1}, :gottprel:cuwhy_thread_word",
             "ldr {1}, [{1}, :gottprel_lo12:cuwhy_thread_word]", "add {0}, {0}, {1}",
             out(reg) address, out(reg) _, options(pure, nomem, nostack, preserves_flags));
    }
    address
}

/// A bit for each word, set where its upper half lies in the range.
#[inline(always)]
pub fn upper_halves_within(words: [u64; 4], range: Range<u32>) -> u64 {
    let is_within = |word: u64| range.contains(&((word >> 32) as u32));
    (words.into_iter().rev()).fold(0, |bits, word| bits << 1 | u64::from(is_within(word)))
}

/// No clock source has this name. Arm's counter may tick too slowly for the clock's windows.
pub const COUNTER_NAME: &[u8] = b"";

pub fn cycles() -> u64 {
    0
}

pub use cycles as cycles_in_order;
