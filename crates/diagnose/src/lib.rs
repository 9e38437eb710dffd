//! Evidence in, findings out. Nothing here touches the OS, the clock or CUDA.
//!
//! `model` has the types, and `frameworks` and [`blame`] read stacks. `waits` builds the graph of
//! who waits for whom. `rules` turn evidence and the graph's roots into findings, and `assemble`
//! puts those in order. Each of these uses only the ones before it.

mod activity;
mod assemble;
mod attention;
pub mod blame;
mod catalog;
pub mod check;
mod compose;
mod dumped;
mod frameworks;
mod memory;
mod model;
mod names;
mod neighbours;
pub mod peek;
mod profile;
mod replays;
mod results;
mod rhythm;
mod rules;
#[cfg(test)]
mod testing;
mod totals;
mod waits;
pub mod words;

pub use activity::describe as describe_thread;
pub use attention::{Attention, attention};
pub use catalog::{CATALOG, about};
pub use model::{
    About, Address, Cause, Certainty, Code, Details, Diagnosis, Finding, GpuTime, Idle, Label,
    Location, MemoryChange, MemoryLine, MemoryPoint, MemoryProfile, NearbyMemory, Phase, Pool,
    Profile, Severity, Side, StepKind, WaitKind, WaitStep, is_hang,
};
pub use profile::{diff, profiles};
pub use results::result_name;
pub use rhythm::Rhythms;
pub use totals::Accounts;
pub use waits::locks::has_cycle;
pub use waits::ranks::jobs::jobs;

// Earlier names, which programs may still use.
pub use check as fitness;
pub use peek as unrecorded;

use cuwhy_recording::Recording;
use model::Scene;

/// The root cause comes first.
pub fn diagnose(recording: &Recording) -> Vec<Finding> {
    diagnose_job(std::slice::from_ref(recording))
}

/// The findings of recordings that belong together, as [`jobs`] tells.
pub fn diagnose_job(recordings: &[Recording]) -> Vec<Finding> {
    diagnose_in_detail(recordings).into_findings()
}

/// The same as [`diagnose_job`], with each finding's chain of waits.
pub fn diagnose_in_detail(recordings: &[Recording]) -> Diagnosis {
    waits::with_waits(recordings, assemble::diagnose)
}
