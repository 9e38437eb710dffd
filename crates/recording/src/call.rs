use crate::Kind;
use serde::{Deserialize, Serialize};

/// One driver call. History stores these by position: a new field needs a new format version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Call {
    /// A key of [`crate::Symbols::apis`].
    pub api: u16,
    pub kind: Kind,
    pub thread: u32,
    /// A key of [`crate::Process::streams`], or 0.
    pub stream: u32,
    /// Contexts are numbered from 1; 0 is none.
    pub context: u32,
    pub device: Option<u16>,
    pub start_ns: u64,
    /// While the call lasts: 0, or the time of its latest poll.
    pub end_ns: u64,
    pub result: u32,
    /// A key of [`crate::Symbols::sites`], or 0.
    pub site: u64,
    /// These three mean what [`Kind`] says. A kernel is a key of [`crate::Symbols::kernels`].
    pub object: u64,
    pub source: u64,
    pub size: u64,
    /// How many queries this stands for.
    pub polls: u32,
    /// It went into a graph, and did not run by itself.
    pub captured: bool,
    pub shape: Shape,
    pub gpu: GpuSpan,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
}

/// When queued work was at the head of its stream. All 0 where it was never seen to end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuSpan {
    pub begin_ns: u64,
    pub end_ns: u64,
    /// It may have ended this much earlier. 0 under `--timing`.
    pub slack_ns: u32,
}

/// A scalar parameter of a launch, or a word in a larger one that may be a pointer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Argument {
    pub value: u64,
    /// Counted from 0.
    pub parameter: u16,
    /// From the start of all the parameters.
    pub offset: u16,
    pub parameter_bytes: u32,
}

impl Call {
    pub fn kernel(&self) -> Option<u64> {
        (self.kind.names_kernel() && self.object != 0).then_some(self.object)
    }

    pub fn duration_ns(&self) -> u64 {
        self.end_ns.saturating_sub(self.start_ns)
    }
}

impl Argument {
    /// Its parameter as people count, from 1.
    pub fn ordinal(&self) -> u32 {
        u32::from(self.parameter) + 1
    }
}

impl Shape {
    pub fn threads_per_block(&self) -> u64 {
        product(self.block)
    }

    pub fn blocks(&self) -> u64 {
        product(self.grid)
    }
}

fn product(sides: [u32; 3]) -> u64 {
    sides
        .into_iter()
        .map(u64::from)
        .fold(1, u64::saturating_mul)
}

impl GpuSpan {
    pub fn duration_ns(&self) -> u64 {
        self.end_ns.saturating_sub(self.begin_ns)
    }

    /// The time for which the work was seen unfinished.
    pub fn proven_ns(&self) -> u64 {
        self.duration_ns().saturating_sub(self.slack_ns.into())
    }
}
