//! Reads NVIDIA GPU core dumps: bytes in, a plain summary out.

mod error;
mod summary;

pub use error::Error;
pub use summary::{Device, Dump, Fault, FaultKind, Kernel, Place, SourceFrame, WarpState};

/// Whether a file that starts with `prefix` is a GPU core dump. It needs the first 20 bytes.
pub fn is_gpu_dump(prefix: &[u8]) -> bool {
    prefix.starts_with(b"\x7fELF\x02\x01") && prefix.get(16..20) == Some(&[4, 0, 190, 0])
}

/// Summarizes a whole, unpacked dump.
pub fn read(bytes: &[u8]) -> Result<Dump, Error> {
    if !is_gpu_dump(bytes) {
        return Err(Error::NotAGpuDump);
    }
    Err(Error::Damaged("its tables cannot be read yet"))
}
