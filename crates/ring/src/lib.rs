//! The whole contract between the probe, inside a program, and the supervisor outside it.
//!
//! Each process has one ring: a [`Shared`] header and up to [`BLOCKS`] blocks. A thread takes a
//! free block, appends records and seals it; the supervisor reads it and frees it. Threads share
//! nothing but the bitmap of taken blocks, and a full ring drops records instead of waiting.
//! All times are `CLOCK_MONOTONIC` nanoseconds.
#![no_std]

mod api;
mod kind;
mod layout;
mod nccl;
mod reader;
mod records;
mod replays;
mod status;
mod table;
mod writer;

pub use api::{Api, Operand};
pub use kind::Kind;
pub use layout::*;
pub use nccl::{NCCL_IN_PROGRESS, Nccl, grown_communicator};
pub use reader::{Entry, read_entry};
pub use records::*;
pub use replays::{REPLAY_SLOTS, ReplaySlot, Stretch};
pub use status::*;
pub use table::{APIS, ApiId};
pub use writer::Writer;

/// Probe and supervisor ship in one binary, but an old probe may still be preloaded.
pub const VERSION: u32 = 2;

/// Names the abstract socket to which a probe sends its ring.
pub const SOCKET_VARIABLE: &str = "CUWHY_SOCKET";
/// Set when marks are to carry GPU times.
pub const TIMING_VARIABLE: &str = "CUWHY_TIMING";
/// Set when allocations are to be guarded.
pub const GUARD_VARIABLE: &str = "CUWHY_GUARD";
/// Set when the driver dumps at a fault.
pub const DUMP_ON_FAULT_VARIABLE: &str = "CUWHY_DUMP_ON_FAULT";

/// The only environment values that a recording holds.
pub const SETTINGS: &[&str] = &[
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "CUDA_MODULE_LOADING",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_DEVICE_MAX_CONNECTIONS",
    "CUDA_ENABLE_COREDUMP_ON_EXCEPTION",
    "CUDA_ENABLE_USER_TRIGGERED_COREDUMP",
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "MASTER_ADDR",
    "MASTER_PORT",
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
    "PMI_RANK",
    "PMI_SIZE",
    "PMI_KVSNAME",
    "PMIX_RANK",
    "PMIX_NAMESPACE",
    "SLURM_PROCID",
    "SLURM_NTASKS",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
];
