//! Reads NVIDIA GPU core dumps: bytes in, a plain summary out.
//!
//! It needs no GPU, no toolkit and no cuda-gdb, and does no I/O. Time and memory are in proportion
//! to the input, whatever that holds.
//!
//! ```no_run
//! let dump = cuwhy_coredump::read(&std::fs::read("core.nvcudmp")?)?;
//! for kernel in dump.devices.iter().flat_map(|device| &device.kernels) {
//!     for place in &kernel.places {
//!         println!("{}: {} warps at {:?}", kernel.name, place.warps, place.frames.last());
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod budget;
mod code;
mod cubin;
mod device;
mod error;
mod exception;
mod inlines;
mod lines;
mod names;
mod places;
mod sass;
mod sections;
mod summary;
mod tables;
mod warps;

pub use error::Error;
pub use names::without_file_prefix;
pub use summary::{Device, Dump, Fault, FaultKind, Kernel, Place, SourceFrame, WarpState};

/// Whether a file that starts with `prefix` is a GPU core dump. It needs the first 20 bytes.
pub fn is_gpu_dump(prefix: &[u8]) -> bool {
    const LITTLE_ENDIAN_ELF64: &[u8] = b"\x7fELF\x02\x01";
    const CORE_FILE_FOR_CUDA: &[u8] = &[4, 0, 190, 0];
    prefix.starts_with(LITTLE_ENDIAN_ELF64) && prefix.get(16..20) == Some(CORE_FILE_FOR_CUDA)
}

/// Summarizes a whole, unpacked dump.
///
/// A damaged cubin inside a sound dump is no error: its kernels lose their names or lines.
pub fn read(bytes: &[u8]) -> Result<Dump, Error> {
    if !is_gpu_dump(bytes) {
        return Err(Error::NotAGpuDump);
    }
    let sections = sections::Sections::parse(bytes)?;
    let budget = budget::Budget::for_input(bytes.len());
    let devices = sections
        .devices()
        .map_while(|entry| device::summarize(entry, &budget))
        .collect();
    if budget.is_spent() {
        return Err(Error::Damaged("it describes more than its size can hold"));
    }
    Ok(Dump { devices })
}
