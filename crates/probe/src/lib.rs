//! The library that `cuwhy run` preloads. It lives inside somebody else's program, so:
//!
//! - Every call reaches the driver with its arguments, and returns its result and `errno`.
//!   Only under `--guard` does the probe serve some itself. A graph's replay may run a marked copy.
//! - It never prints, panics or judges. Trouble ends in less recording.
//! - It never initialises CUDA, retains a context, or adds anything to a capture.
//! - It holds no lock across a call of the program's. It waits without limit only for a driver
//!   call of its own to return, where going on would break a capture or a teardown.
//! - It uses under 4 KiB of the caller's stack. Deeper work runs on a side stack.
//! - Once warm, a launch takes no lock, allocation or system call, but to wake the watcher.
//!   The exceptions are a graph's replay, and a process with very many threads, whose later ones share a writer.
//! - Until the program calls the driver, it only passes on the C library's functions that it stands in front of.
#![cfg(target_os = "linux")]
#![deny(
    clippy::indexing_slicing,
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::print_stderr,
    clippy::print_stdout
)]

mod ablation;
mod arch;
mod call;
mod callbacks;
mod clock;
mod connection;
mod devices;
mod driver;
mod dump;
mod ends;
mod failure;
mod fault_address;
mod frameworks;
mod guard;
mod intercept;
mod kernels;
mod launch;
mod log_callbacks;
mod nccl;
mod nvtx;
mod operands;
mod polls;
mod process;
mod progress;
mod side_stack;
mod sites;
mod sys;
mod table;
mod thread;
mod writer;

// Preloading the system's libgcc_s would displace a newer one that the program ships.
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}
