//! The monitor and the canary against small stand-in libraries, and binaries made here.
#![cfg(target_os = "linux")]

mod canary;
mod embedded;
mod monitor;
mod support;
