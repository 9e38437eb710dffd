//! What rules read and what they produce. Nothing here knows any rule.

mod address;
mod code;
mod diagnosis;
mod finding;
mod memory;
mod profile;
mod scene;
pub(crate) mod signals;

pub use address::{Address, NearbyMemory, Side};
pub use code::{About, Code, is_hang};
pub(crate) use diagnosis::Verdict;
pub use diagnosis::{Details, Diagnosis, StepKind, WaitKind, WaitStep};
pub use finding::*;
pub use memory::{MemoryChange, MemoryLine, MemoryPoint, MemoryProfile, Pool};
pub use profile::{Cause, GpuTime, Idle, Phase, Profile};
pub(crate) use scene::{ProcessId, Scene};

/// No report is read beyond this many findings.
pub(crate) const MAX_FINDINGS: usize = 4096;
