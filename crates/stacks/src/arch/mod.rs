//! All that depends on the processor. Each file offers the same items.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "aarch64")]
pub use aarch64::*;

#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

/// Stands for a register whose value is not known. Nothing is ever mapped near it.
pub const UNKNOWN: u64 = 0x00ff_0000_0000_0000;

/// What unwinding needs of a thread's registers.
#[derive(Clone, Copy, Debug)]
pub struct Registers {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    #[cfg_attr(target_arch = "x86_64", allow(dead_code))]
    pub link: u64,
}

/// Where a call or a jump leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Address(u64),
    /// It depends on a register.
    Computed,
}
