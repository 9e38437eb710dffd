//! The `cuwhy` binary as a user meets it, on the stand-in driver.

#![cfg(target_os = "linux")]

mod generated_job;
mod support;
mod terminal;

mod as_bare;
mod cases;
mod check;
mod completions;
mod ends;
mod exits;
mod explain;
mod flags;
mod guard;
mod hangs;
mod hooks;
mod host_waits;
mod inheritance;
mod inquiry;
mod job_control;
mod jupyter;
mod large_jobs;
mod launch_path;
mod limits;
mod memory;
mod metrics;
mod outputs;
mod peek;
mod probe;
mod profile;
mod python;
mod rank_evidence;
mod ranks;
mod recordings;
mod replays;
mod signals;
mod survival;
mod victims;
