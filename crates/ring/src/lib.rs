//! The whole contract between the probe, inside a program, and the supervisor outside it.
//!
//! Each process has one ring: a [`Shared`] header and [`BLOCKS`] blocks. A thread takes a free
//! block, appends records and seals it; the supervisor reads it and frees it. Threads share
//! nothing but the bitmap of taken blocks, and a full ring drops records instead of waiting.
//! All times are `CLOCK_MONOTONIC` nanoseconds.
#![no_std]

mod api;
mod kind;
mod layout;
mod reader;
mod records;
mod status;
mod table;
mod writer;

pub use api::{Api, Operand};
pub use kind::Kind;
pub use layout::*;
pub use reader::{Entry, read_entry};
pub use records::*;
pub use status::*;
pub use table::{APIS, ApiId};
pub use writer::Writer;

/// Probe and supervisor ship in one binary, but an old probe may still be preloaded.
pub const VERSION: u32 = 1;

/// Names the abstract socket to which a probe sends its ring.
pub const SOCKET_VARIABLE: &str = "CUWHY_SOCKET";
/// Set when marks are to carry GPU times.
pub const TIMING_VARIABLE: &str = "CUWHY_TIMING";
/// Set when the driver dumps at a fault.
pub const DUMP_ON_FAULT_VARIABLE: &str = "CUWHY_DUMP_ON_FAULT";
