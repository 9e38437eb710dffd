//! What a dump says, as plain data. Recordings store it as JSON.

use serde::{Deserialize, Serialize};

/// The summary of one GPU core dump.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Dump {
    /// Every device that the process could see, idle ones too.
    pub devices: Vec<Device>,
}

/// One GPU at the moment of the dump.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Device {
    /// The CUDA device ID that the driver wrote.
    pub index: u32,
    /// Such as `NVIDIA H100 80GB HBM3`.
    pub name: String,
    /// Such as `sm_90`.
    pub architecture: String,
    /// One for each grid that is resident or has faulted, by rising grid ID.
    pub kernels: Vec<Kernel>,
    /// The exception that stopped the device. A dump of a hang has none.
    pub fault: Option<Fault>,
}

/// One launch of a kernel.
///
/// When a kernel's last warp ends before its fault is reported, the dump holds no grid for it:
/// the names are known, and the ID and the shape are `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Kernel {
    /// The mangled name, as `cuFuncGetName` gives it. Empty when the dump lacks the kernel's code.
    pub symbol: String,
    /// The demangled name, with parameter types.
    pub name: String,
    /// The driver's number for this launch.
    pub grid_id: Option<u64>,
    /// Blocks in the grid.
    pub grid: Option<[u32; 3]>,
    /// Threads in a block.
    pub block: Option<[u32; 3]>,
    /// The device address of the kernel's first instruction.
    pub entry_address: u64,
    /// The launch's arguments, laid out as `cuFuncGetParamInfo` says. Empty when not dumped.
    pub parameters: Vec<u8>,
    /// The ID of the host thread that launched it, as the driver knows it.
    pub host_thread: Option<u32>,
    /// Blocks that were on the GPU. The others had finished or not yet begun.
    pub resident_blocks: u32,
    /// Warps that were on the GPU.
    pub resident_warps: u32,
    /// Whether the kernel was built with line information.
    pub has_lines: bool,
    /// Where the warps are: by state, and then the most crowded first.
    pub places: Vec<Place>,
}

/// Warps in one state at one line of a kernel's own body.
///
/// Without line information, the running warps in one function are one place, and waiting warps
/// have a place for each instruction. A warp whose threads have diverged counts at each of its places.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Place {
    /// Bytes from the kernel's entry to the instruction where most of these warps are, or to the
    /// call that they are in. Where the kernel's own frame is unknown, from the function's entry.
    pub offset: u64,
    /// The stack of most of these warps: innermost first, the kernel's own body last.
    /// Empty without line information.
    pub frames: Vec<SourceFrame>,
    /// Every inlined or called frame in which any of these warps was seen, the commonest first.
    pub inner_frames: Vec<SourceFrame>,
    /// How many warps are here.
    pub warps: u32,
    /// What they are doing.
    pub state: WarpState,
}

/// A line of source in a function.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SourceFrame {
    /// The path as the compiler saw it.
    pub file: String,
    /// Counted from 1.
    pub line: u32,
    /// The demangled name without parameter types, or empty when unknown.
    pub function: String,
}

/// What a warp is doing.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum WarpState {
    /// Stopped by the exception.
    Faulted,
    /// Executing or sleeping. In a hung kernel, these are the warps that loop.
    #[default]
    Running,
    /// Waiting for other warps, at `__syncthreads` or another block or cluster barrier.
    AtBarrier,
    /// Waiting for other threads of the same warp, at `__syncwarp` or where branches meet.
    AtWarpSync,
}

/// A GPU exception.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Fault {
    /// The family of the exception.
    pub kind: FaultKind,
    /// The exception in words, such as `illegal address`.
    pub description: String,
    /// The guilty kernel, as an index into [`Device::kernels`].
    pub kernel: Option<usize>,
    /// The guilty instruction. Its `warps` is 0 when the guilty warps have ended.
    pub place: Option<Place>,
    /// The first block that faulted, unless its warps have ended.
    pub block: Option<[u32; 3]>,
    /// The first thread that the driver blames in that block. It is exact for an assert; for other
    /// faults the hardware blames a whole warp, and this is the warp's first active thread.
    pub thread: Option<[u32; 3]>,
}

/// The families of GPU exceptions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FaultKind {
    /// An access to memory that is unmapped, out of range or in the wrong address space.
    IllegalAddress,
    /// An access that is not aligned to its size.
    MisalignedAddress,
    /// A bad instruction, or a jump to where there is none.
    IllegalInstruction,
    /// A failed `assert`.
    Assert,
    /// A thread's stack overflowed or was overwritten.
    StackOverflow,
    /// `__trap()`, or an abort in device code.
    Trap,
    /// Anything else: see [`Fault::description`].
    #[default]
    Other,
}
