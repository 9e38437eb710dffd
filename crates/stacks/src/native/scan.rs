//! Finds a frame's caller without the frame pointer, which `/proc` does not give.
//!
//! A stack is littered with the return addresses of finished calls. The scan skips the function's
//! locals, and takes a frame record only if the call before its return address can reach the function.

use std::ops::Range;

use super::stack::Stack;
use super::unwind::{Frame, Step, Unwinder};
use crate::arch::{self, Target};

const SCANNED_BYTES: u64 = 64 << 10;
/// How far past a call through a pointer the scan goes on, hoping for a direct one.
const SCANNED_FOR_BETTER_BYTES: u64 = 2 << 10;
const PROLOGUE_BYTES: usize = 96;
const PAGE_BYTES: u64 = 4096;
const RECORD_ALIGNMENT: u64 = 16;
const LONGEST_FUNCTION: u64 = 32 << 10;
const TAIL_CALLS_FOLLOWED: u32 = 2;
const FRAMES_CHECKED: usize = 8;

pub struct Found {
    pub caller: Frame,
    pub is_sure: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    No,
    /// Through a pointer.
    Maybe,
    Yes,
}

pub fn find_caller(unwinder: &mut Unwinder, frame: Frame, stack: &Stack) -> Option<Found> {
    let at = frame.registers;
    let function = unwinder.function(frame.address());
    let (offset, is_fixed) = function.as_ref().map_or((0, false), |function| {
        let length = at
            .pc
            .saturating_sub(function.range.start)
            .min(LONGEST_FUNCTION);
        let code = unwinder.memory.up_to(function.range.start, length as usize);
        let prologue = &code[..code.len().min(PROLOGUE_BYTES)];
        let offset = arch::record_offset(prologue, function.saved_bytes);
        match arch::grows_frame(&code) {
            // The whole pages may belong to a probing loop that never ran.
            true => (offset % PAGE_BYTES, false),
            false => (offset, true),
        }
    });
    let function = function.map(|function| function.range);
    let expected = at.sp.checked_add(offset)? / RECORD_ALIGNMENT * RECORD_ALIGNMENT;
    let mut end = expected.checked_add(SCANNED_BYTES)?;
    let mut possible = None;
    for record in (expected..end).step_by(RECORD_ALIGNMENT as usize) {
        let words = stack
            .word(record)
            .zip(stack.word(record + 8))
            .filter(|_| record < end);
        let Some((saved_fp, return_address)) = words else {
            break;
        };
        let registers = arch::above_record(record, saved_fp, return_address);
        let caller = Frame {
            registers,
            is_caller: true,
        };
        let Some(reach) = reach_from(unwinder, caller, function.as_ref()) else {
            continue;
        };
        let is_expected = is_fixed && record == expected;
        if reach == Reach::Yes || (is_expected && leads_on(unwinder, caller, stack)) {
            return Some(Found {
                caller,
                is_sure: is_expected && reach != Reach::No,
            });
        }
        // A finished call that this function made through a pointer looks like recursion.
        let is_own = function
            .as_ref()
            .is_some_and(|function| function.contains(&caller.address()));
        if possible.is_none()
            && reach == Reach::Maybe
            && !is_own
            && leads_on(unwinder, caller, stack)
        {
            possible = Some(Found {
                caller,
                is_sure: false,
            });
            end = record + SCANNED_FOR_BETTER_BYTES;
        }
    }
    possible
}

/// None unless `caller` is at a return address.
fn reach_from(
    unwinder: &mut Unwinder,
    caller: Frame,
    function: Option<&Range<u64>>,
) -> Option<Reach> {
    let (memory, at) = (unwinder.memory, caller.registers);
    if !unwinder.is_code(at.pc) {
        return None;
    }
    match (arch::call_before(memory, at.pc), function) {
        (Some(Target::Address(target)), Some(function)) => {
            Some(reaches(unwinder, target, function, TAIL_CALLS_FOLLOWED))
        }
        (Some(Target::Address(target)), None) if !unwinder.is_code(target) => None,
        (Some(_), _) => Some(Reach::Maybe),
        (None, _) => arch::before_signal(memory, at).map(|_| Reach::Maybe),
    }
}

/// Whether a call of `target` can be running `function`, through stubs and tail calls.
fn reaches(unwinder: &mut Unwinder, target: u64, function: &Range<u64>, depth: u32) -> Reach {
    if !unwinder.is_code(target) {
        return Reach::No;
    }
    let target = arch::stub_target(unwinder.memory, target).unwrap_or(target);
    if function.contains(&target) {
        return Reach::Yes;
    }
    let callee = (depth > 0).then(|| unwinder.function(target)).flatten();
    let Some(callee) = callee.filter(|callee| callee.range.start == target) else {
        return Reach::No;
    };
    let length = callee
        .range
        .end
        .saturating_sub(target)
        .min(LONGEST_FUNCTION);
    let code = unwinder.memory.up_to(target, length as usize);
    let each = arch::jumps(&code, target).map(|jump| match jump {
        Target::Address(next) if callee.range.contains(&next) => Reach::No,
        Target::Address(next) => reaches(unwinder, next, function, depth - 1),
        Target::Computed => Reach::Maybe,
    });
    each.max().unwrap_or(Reach::No)
}

/// Whether unwinding on from `frame` keeps finding return addresses.
fn leads_on(unwinder: &mut Unwinder, mut frame: Frame, stack: &Stack) -> bool {
    for _ in 0..FRAMES_CHECKED {
        frame = match unwinder.step(frame, stack) {
            Step::To(caller) => caller,
            Step::End => return true,
            Step::Lost => return unwinder.function(frame.address()).is_none(),
        };
        let (memory, at) = (unwinder.memory, frame.registers);
        if frame.is_caller && arch::call_before(memory, at.pc).is_none() {
            return arch::before_signal(memory, at).is_some();
        }
    }
    true
}
