//! The hardware's exceptions in words. The codes are `CUDBGException_t` in `cudadebugger.h`.

use crate::FaultKind;

pub const ASSERT: u32 = 12;
pub const UNKNOWN: u32 = u32::MAX;

/// `at_trap` says that the guilty instruction is a trap, which has no code of its own.
pub fn describe(code: u32, at_trap: bool) -> (FaultKind, String) {
    use FaultKind::*;
    let (kind, words) = match code {
        1 => (IllegalAddress, "illegal address in one thread"),
        2 | 35 => (StackOverflow, "stack overflow"),
        3 | 9 => (StackOverflow, "hardware stack overflow"),
        4 => (IllegalInstruction, "illegal instruction"),
        5 => (IllegalAddress, "shared or local address out of range"),
        6 | 11 => (MisalignedAddress, "misaligned address"),
        7 => (IllegalAddress, "address in the wrong memory space"),
        8 => (IllegalInstruction, "jump to an invalid address"),
        10 => (IllegalAddress, "illegal address, reported late"),
        ASSERT => (Assert, "failed assertion"),
        13 => (Other, "error in a device-side system call"),
        14 => (IllegalAddress, "illegal address"),
        17 => (IllegalAddress, "cluster address out of range"),
        18 | 34 => (IllegalAddress, "access to a cluster block that is gone"),
        19 => (StackOverflow, "stack canary overwritten"),
        20 => (IllegalAddress, "illegal access to tensor memory"),
        21 => (Other, "tensor memory not freed"),
        22 => (Other, "call that needs a newer driver"),
        23 => (IllegalInstruction, "jump to a misaligned address"),
        24 => (IllegalInstruction, "program counter overflow"),
        25 => (IllegalInstruction, "misaligned register"),
        26 => (IllegalInstruction, "illegal instruction encoding"),
        27 => (IllegalInstruction, "illegal instruction parameter"),
        28 => (IllegalInstruction, "register out of range"),
        29 => (IllegalAddress, "invalid constant address"),
        30 => (IllegalAddress, "illegal address (MMU fault)"),
        31 => (Other, "bad arrival at an asynchronous barrier"),
        32 => (Other, "uncorrectable error in a cluster access"),
        33 => (StackOverflow, "stack limit exceeded"),
        UNKNOWN => (Other, "unknown exception"),
        _ => return (Other, format!("exception {code}")),
    };
    if at_trap && matches!(kind, IllegalInstruction | Other) {
        return (Trap, "trap".into());
    }
    (kind, words.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_future_code_keeps_its_number() {
        assert_eq!(
            describe(99, false),
            (FaultKind::Other, "exception 99".into())
        );
    }

    #[test]
    fn a_trap_nearby_does_not_hide_a_bad_address() {
        assert_eq!(describe(14, true).0, FaultKind::IllegalAddress);
        assert_eq!(describe(4, true).0, FaultKind::Trap);
    }
}
