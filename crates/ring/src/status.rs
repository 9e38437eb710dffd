//! The `CUresult` values that both sides act on.

pub const SUCCESS: u32 = 0;
pub const NOT_INITIALIZED: u32 = 3;
pub const NOT_READY: u32 = 600;

/// Whether the GPU raised this error, after which its context is of no further use.
pub const fn is_fault(result: u32) -> bool {
    matches!(
        result,
        214 | 220 | 226 | 700 | 702 | 710 | 714..=719 | 721 | 911
    )
}
