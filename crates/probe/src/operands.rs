//! Reads a call's operands as its row in the table says.

use crate::intercept::hooks::Args;
use crate::sys::read;
use cuwhy_ring::{Api, LEGACY_STREAM, Operand, PER_THREAD_STREAM};

#[inline(always)]
pub fn arg(args: &Args, index: u8) -> usize {
    args.get(usize::from(index)).copied().unwrap_or(0)
}

/// A null pointer is the driver's to refuse; any other it would read too.
#[inline(always)]
unsafe fn word(pointer: usize, offset: usize) -> u64 {
    if pointer == 0 {
        0
    } else {
        // SAFETY: the caller's promise.
        unsafe { read(pointer + offset) }
    }
}

/// # Safety
/// `args` must belong to the row that `operand` is from.
#[inline(always)]
pub unsafe fn input(operand: Operand, args: &Args) -> u64 {
    // SAFETY: the table says what each argument points to.
    unsafe {
        match operand {
            Operand::Arg(index) => arg(args, index) as u64,
            Operand::Int(index) => u64::from(arg(args, index) as u32),
            Operand::Field(index, offset) => word(arg(args, index), offset.into()),
            Operand::Extent(offset, words) => (0..usize::from(words))
                .map(|index| word(args[0], usize::from(offset) + 8 * index))
                .fold(1, u64::saturating_mul),
            _ => 0,
        }
    }
}

/// # Safety
/// As for [`input`], and the call must have succeeded.
#[inline(always)]
pub unsafe fn output(operand: Operand, args: &Args) -> Option<u64> {
    // SAFETY: the driver has just written there.
    unsafe {
        match operand {
            Operand::Out(index) => Some(word(arg(args, index), 0)),
            Operand::Pitched(pitch, rows) => {
                Some(word(arg(args, pitch), 0).saturating_mul(arg(args, rows) as u64))
            }
            _ => None,
        }
    }
}

/// The call's stream, with handle 0 spelled out; 0 if it has none.
///
/// # Safety
/// As for [`input`].
#[inline(always)]
pub unsafe fn stream(api: &Api, args: &Args) -> u64 {
    // SAFETY: the caller's promise.
    match (api.stream, unsafe { input(api.stream, args) }) {
        (Operand::None, _) => 0,
        (_, 0) if api.per_thread => PER_THREAD_STREAM,
        (_, 0) => LEGACY_STREAM,
        (_, handle) => handle,
    }
}
