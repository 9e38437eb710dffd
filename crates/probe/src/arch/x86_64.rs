//! x86-64.

use crate::intercept::dlsym::choose_lookup;
use core::arch::{asm, naked_asm};
use core::ffi::{CStr, c_char, c_void};
use core::ops::Range;

pub const DLSYM_VERSION: &CStr = c"GLIBC_2.2.5";
pub const UNWIND_VENDOR: gimli::Vendor = gimli::Vendor::Default;
pub const STACK_POINTER: gimli::Register = gimli::X86_64::RSP;
pub const FRAME_POINTER: gimli::Register = gimli::X86_64::RBP;
pub const RETURN_ADDRESS: gimli::Register = gimli::X86_64::RA;
/// From the stack pointer at a signal's return address to the interrupted registers.
pub const SIGNAL_CONTEXT_OFFSET: isize = 0;

/// The program counter, stack pointer and frame pointer of the calling function.
#[inline(always)]
pub fn registers() -> (usize, usize, usize) {
    let (pc, sp, fp);
    // SAFETY: only reads registers.
    unsafe {
        asm!("mov rcx, rbp", "mov rdx, rsp", "lea rax, [rip]",
             out("rax") pc, out("rdx") sp, out("rcx") fp, options(nomem, nostack, preserves_flags));
    }
    (pc, sp, fp)
}

/// The same of the code that a signal has interrupted.
pub fn registers_in(context: &libc::ucontext_t) -> (usize, usize, usize) {
    let saved = |register| {
        (context.uc_mcontext.gregs.get(register as usize)).map_or(0, |&value| value as usize)
    };
    (
        saved(libc::REG_RIP),
        saved(libc::REG_RSP),
        saved(libc::REG_RBP),
    )
}

/// Return addresses are saved as they are.
#[inline]
pub fn code_address(saved: usize) -> usize {
    saved
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    naked_asm!(
        ".cfi_startproc",
        "endbr64",
        "mov rdx, [rsp]",
        "push rdi", "push rsi", "push rdx",
        ".cfi_adjust_cfa_offset 24",
        "call {choose}",
        "pop rdx", "pop rsi", "pop rdi",
        ".cfi_adjust_cfa_offset -24",
        "jmp rax",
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
                "endbr64",
                "mov r9, [rsp]",
                "push rdi", "push rsi", "push rdx", "push rcx", "push r8",
                ".cfi_adjust_cfa_offset 40",
                "call {note}",
                "pop r8", "pop rcx", "pop rdx", "pop rsi", "pop rdi",
                ".cfi_adjust_cfa_offset -40",
                "jmp rax",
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
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov rsp, rdx",
        "call rsi",
        "mov rsp, rbp",
        "pop rbp",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    )
}

/// Takes three cache lines back from the supervisor's core, ahead of a record.
#[inline(always)]
pub fn prefetch_for_writing(address: *const u8) {
    // SAFETY: a prefetch never faults.
    unsafe {
        asm!("prefetchw [{0}]", "prefetchw [{0} + 64]", "prefetchw [{0} + 128]", in(reg) address,
             options(nostack, readonly, preserves_flags));
    }
}

#[inline(always)]
pub fn prefetch(address: *const u8) {
    // SAFETY: a prefetch never faults.
    unsafe {
        asm!("prefetcht0 [{0}]", in(reg) address, options(nostack, readonly, preserves_flags))
    }
}

/// The address of this thread's `cuwhy_thread_word`.
#[inline(always)]
pub fn thread_word() -> *mut usize {
    let address;
    // SAFETY: the ABI's sequence for an initial-exec variable.
    unsafe {
        asm!("mov {0}, fs:0", "add {0}, [rip + cuwhy_thread_word@gottpoff]", out(reg) address,
             options(pure, nomem, nostack));
    }
    address
}

/// A bit for each word, set where its upper half lies in the range.
#[inline(always)]
pub fn upper_halves_within(words: [u64; 4], range: Range<u32>) -> u64 {
    use core::arch::x86_64::*;
    // SAFETY: any bits are a vector, and every x86-64 processor has SSE2.
    unsafe {
        let [low, high]: [__m128; 2] = std::mem::transmute(words);
        let uppers = _mm_castps_si128(_mm_shuffle_ps::<0b11_01_11_01>(low, high));
        // The comparison is signed, so the range is moved to begin at the lowest number.
        let moved = _mm_add_epi32(
            uppers,
            _mm_set1_epi32(i32::MIN.wrapping_sub_unsigned(range.start)),
        );
        let end = _mm_set1_epi32(i32::MIN.wrapping_add_unsigned(range.end - range.start));
        _mm_movemask_ps(_mm_castsi128_ps(_mm_cmplt_epi32(moved, end))) as u64
    }
}

/// As Linux names it among its clock sources.
pub const COUNTER_NAME: &[u8] = b"tsc\n";

#[inline(always)]
pub fn cycles() -> u64 {
    // SAFETY: the C library's clock uses the same instruction.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// Waits for the instructions before it.
#[inline(always)]
pub fn cycles_in_order() -> u64 {
    // SAFETY: every x86-64 processor has SSE2.
    unsafe { core::arch::x86_64::_mm_lfence() };
    cycles()
}
