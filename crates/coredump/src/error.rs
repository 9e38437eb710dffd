//! Why a dump could not be read.

use std::fmt;

/// Why a dump could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The bytes are something else, such as a CPU core dump or a cubin.
    NotAGpuDump,
    /// The dump ends early.
    Truncated {
        /// The bytes that are there.
        size: u64,
    },
    /// The dump contradicts itself, in the way given.
    Damaged(&'static str),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotAGpuDump => f.write_str("this is not a GPU core dump"),
            Self::Truncated { size } => write!(
                f,
                "the GPU core dump is truncated at {size} bytes: the driver broke off while \
                 writing it, or the file was cut short later; add `skip_constbank_memory` to \
                 CUDA_COREDUMP_GENERATION_FLAGS, check the free disk space, and dump again"
            ),
            Self::Damaged(how) => write!(f, "the GPU core dump is damaged: {how}"),
        }
    }
}

impl std::error::Error for Error {}
