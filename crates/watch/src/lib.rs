//! Runs a program and follows its rings into a recording. It takes stacks and dumps when asked,
//! and judges nothing.
#![cfg(target_os = "linux")]

mod binaries;
mod bystanders;
mod compiled;
mod dumps;
mod ending;
mod feed;
mod followed;
mod gpus;
pub mod inquiry;
mod ledger;
mod listener;
pub mod peek;
mod program;
mod ranks;
mod session;
mod superseded;
mod survey;
mod symbols;

pub use cuwhy_machine::now_ns;
pub use dumps::{DumpFile, Dumps};
pub use followed::{Depth, Followed};
pub use gpus::Gpus;
pub use ledger::Observer;
pub use program::{Inherited, StartError, exit_as, is_asked_to_end, lineage, unpack_probe};
pub use session::{Options, Session};
pub use survey::SURVEYS_TO_COMPARE;

// Earlier names, which programs may still use.
pub use peek as glance;

fn hex(uuid: &[u8]) -> String {
    uuid.iter().map(|byte| format!("{byte:02x}")).collect()
}
