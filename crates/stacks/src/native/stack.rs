//! A copy of a thread's stack.

use crate::arch::Registers;
use crate::memory::{Memory, u64_at};

/// A leaf function may keep registers this far below the stack pointer.
const RED_ZONE: u64 = 128;

pub struct Stack {
    pub registers: Registers,
    memory: Memory,
    start: u64,
    bytes: Vec<u8>,
}

impl Stack {
    pub fn copy(memory: Memory, registers: Registers, length: usize) -> Self {
        let from = |start| Self {
            registers,
            memory,
            start,
            bytes: memory.up_to(start, length),
        };
        let stack = from(registers.sp.saturating_sub(RED_ZONE));
        if stack.bytes.is_empty() {
            from(registers.sp)
        } else {
            stack
        }
    }

    /// Beyond the copy this reads the live stack, whose outer frames seldom change.
    pub fn word(&self, address: u64) -> Option<u64> {
        let copied = address
            .checked_sub(self.start)
            .and_then(|offset| u64_at(&self.bytes, offset as usize));
        copied.or_else(|| self.memory.u64(address))
    }
}
